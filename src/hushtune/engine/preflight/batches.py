"""What is asked of a batch of new units. No check stops one for its size, which is private."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

from hushtune.base.files import Json
from hushtune.base.formats import arrays_from
from hushtune.base.records import row_digest
from hushtune.engine.findings import Finding, PrivateData
from hushtune.engine.plan import RunPlan
from hushtune.engine.preflight import budgets
from hushtune.engine.preflight.likeness import shares_rows
from hushtune.privacy.boundary import newcomers, releases
from hushtune.privacy.boundary.checks import CHANGED_UNITS, OUTDATED, RESTORED, WARNING
from hushtune.privacy.ledger import inputs, standing


def outdated(plan: RunPlan) -> Iterator[Finding]:
    """A batch is charged once, and only while its units are known to be new."""
    if (batch := plan.snapshot.batch) and (
        not plan.earlier or plan.used.is_lost or batch.after != list(inputs.charged(plan.account))[-1]
    ):
        command = plan.workspace.command
        text = (
            "This workspace is on a batch of new units, which cannot be drawn now with these settings. For "
            f"the next batch: {command('approve', refresh=True, new_only=True)}. For the whole file: "
            f"{command('approve', refresh=True)}"
        )
        yield Finding(OUTDATED, text)


def findings(plan: RunPlan, present: Sequence[Json]) -> Iterator[Finding]:
    workspace, account = plan.workspace, plan.account
    # A run finishes the others before it asks.
    earlier = {n: arrays_from(releases.stored_bytes(account, r)) for n, r in plan.earlier.items() if r.sha256}
    yield from workspace.pipeline.preflight.for_batch(earlier, PrivateData("", workspace.private, present))
    if standing.may_have_missed_batches(account):
        yield Finding(
            RESTORED,
            "This ledger was restored from a time when a schedule could draw batches, and the units of any "
            "later batch would look new. Waive this only if none was drawn after the backup.",
        )
    reading = newcomers.key_of(account), account.unit, present
    new, marks = newcomers.among(*reading, plan.used.marks)
    if account.unit == "record" and not plan.used.recent <= set(newcomers.marks_of(*reading)):
        yield Finding(
            CHANGED_UNITS,
            "Records that a release has used are gone from the file. If they were edited, they would pass "
            "for new ones, and be spent on twice. Put them back as they were, and only add to the file.",
        )
    if account.unit == "user" and _are_renamed(plan, present, new):
        yield Finding(
            CHANGED_UNITS,
            "Users who look new have the very records of users who have left the file, so the ids seem to "
            "have changed. Export the file with the same ids as before.",
        )
    forecast = workspace.pipeline.forecast
    if forecast and forecast(workspace.settings, max(len(set(marks)), 1)).outlook == "hopeless":
        yield Finding(WARNING, f"So few {account.unit}s are new that the batch will add next to nothing.")


def _are_renamed(plan: RunPlan, present: Sequence[Json], new: Sequence[Json]) -> bool:
    gone: dict[str, Hashable] = {}
    here = _by_user(present)
    for copy in budgets.copies_of(plan.account):
        gone |= {user: rows for user, rows in _by_user(copy).items() if user not in here}
    return shares_rows(Counter(gone.values()), Counter(_by_user(new).values()))


def _by_user(records: Sequence[Json]) -> dict[str, Hashable]:
    """What each user's records hold, without the id."""
    rows: dict[str, list[bytes]] = {}
    for record in records:
        field = newcomers.user_field(record)
        rows.setdefault(record.get(field, ""), []).append(row_digest(record | {field: ""}))
    return {user: tuple(sorted(digests)) for user, digests in rows.items()}
