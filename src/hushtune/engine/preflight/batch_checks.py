"""The preflight's checks of a batch of new units. None stops a batch for its size, which is private."""

from collections.abc import Iterator, Sequence
from functools import partial

from hushtune.base.files import Json
from hushtune.base.formats import decode_arrays
from hushtune.engine import batches, ingest
from hushtune.engine.checks import BatchCheck
from hushtune.engine.findings import PreflightFinding, PrivateData
from hushtune.engine.plan import RunPlan
from hushtune.privacy import composition
from hushtune.privacy.boundary import newcomers, releases, signatures, snapshots
from hushtune.privacy.boundary.checks import CHANGED_UNITS, OUTDATED, RESTORED, WARNING
from hushtune.privacy.boundary.guard import run_guarded
from hushtune.privacy.ledger import amendments, inputs
from hushtune.privacy.ledger.accounts import Account, get_operator

_EXAMINED = "examine"


def find_outdated(plan: RunPlan) -> Iterator[PreflightFinding]:
    """Yield a finding if the plan's batch is not the next of its chain. It reads no private data.

    A batch is charged once, and only while it is the next.
    """
    workspace, account = plan.workspace, plan.account
    if not (batch := plan.snapshot.batch):
        return
    follows = snapshots.find(account, batch.follows)
    is_next = follows and batches.find_chain_end(workspace, account, follows).id == follows.id
    if not (is_next and plan.base_releases and plan.used_units.is_complete):
        yield PreflightFinding(
            OUTDATED,
            "This workspace is on a batch of new units, which cannot be drawn now with these settings. For "
            f"the next batch: {workspace.command('approve', refresh=True, new_only=True)}. For the whole "
            f"file: {workspace.command('approve', refresh=True)}",
        )


def find_in_whole_file(plan: RunPlan, present: Sequence[Json] = ()) -> Iterator[PreflightFinding]:
    """Yield the pipeline's findings on what the private file as a whole lacks for a batch.

    An unattended run passes no records.
    """
    # A run finishes the others before it asks.
    stored = {name: release for name, release in plan.base_releases.items() if release.sha256}
    earlier = {name: decode_arrays(releases.read_stored_bytes(plan.account, r)) for name, r in stored.items()}
    file = PrivateData("", plan.workspace.private, present)
    for check in plan.workspace.stages.select_checks(BatchCheck):
        yield from check.run(earlier, file)


def examine_batch(plan: RunPlan, present: Sequence[Json], is_standing: bool) -> Iterator[PreflightFinding]:
    """Yield the findings of the exact checks of a batch: after a restore, with changed ids, or too small.

    Under a standing approval, its size today says nothing of later ones.
    """
    workspace, account = plan.workspace, plan.account
    yield from find_in_whole_file(plan, present)
    if _was_restored_since(plan):
        yield PreflightFinding(
            RESTORED,
            "This ledger was restored from a backup, and the units of any batch after that backup would look "
            "new. Run hushtune budget reconcile in every workspace. Waive this only once the ledger lacks no "
            "charge, or pay for the whole file: hushtune approve --refresh.",
        )
    new = newcomers.select_unused_units(newcomers.derive_mark_key(account), present, plan.used_units.marks)
    if signatures.is_beyond_chance(compare_with_used(plan, new, present)):
        yield PreflightFinding(
            CHANGED_UNITS,
            f"Some {account.unit}s who look new have the records of used ones, or their ids in another "
            "spelling, such as 1 for 00001. Export the file with the same ids as before.",
        )
    forecast, units = workspace.recipe.forecast, len({r[newcomers.get_id_field(r)] for r in new})
    if not is_standing and forecast and forecast(workspace.settings, max(units, 1)).outlook == "hopeless":
        yield PreflightFinding(
            WARNING, f"So few {account.unit}s are new that the batch will add next to nothing."
        )


def compare_with_used(
    plan: RunPlan, new: Sequence[Json], file: Sequence[Json]
) -> list[signatures.Comparison]:
    """Compare a batch's units with those that its chain has used, on the fields that its releases read."""
    assert plan.snapshot.batch is not None
    trim = ingest.make_trimmer(plan.workspace, plan.account, plan.snapshot.batch)
    return newcomers.compare_with_used(plan.account, plan.used_units.snapshots, new, file, trim)


def recount_old_batches(account: Account) -> None:
    """Charge again for stored batches that turn out to hold earlier users under other ids.

    It examines, once, the batches of users that format 2 drew with a weaker check of their ids. One that
    fails is counted on top of the earlier charges. It is for an operator.
    """
    budget, snapshot_ids = account.budget(), inputs.read_charged_snapshots(account)
    unexamined = [c for c in budget.charges if "batch" in c and "key" not in c["batch"]]
    if not unexamined or budget.count_charges_before(_EXAMINED):
        return
    for charge in unexamined:
        if run_guarded(account, "preflight", partial(_repeats_users, account, snapshot_ids[charge["id"]])):
            earlier = budget.charges[: budget.charges.index(charge)]
            amendments.widen_batch(account, charge["id"], composition.build_unproved_terms(earlier))
    amendments.append_to_log(account, _EXAMINED, f"the stored batches, for changed ids, by {get_operator()}")


def _repeats_users(account: Account, snapshot_id: str | None) -> bool:
    """Return whether a stored batch holds users of the snapshots before it, under other ids."""
    snapshot = snapshots.find(account, snapshot_id)
    records = snapshots.read_verified_records(account, snapshot) if snapshot else None
    if not (snapshot and records):
        return False
    earlier = snapshots.trace_chain(account, snapshot)[1:]
    return signatures.is_beyond_chance(newcomers.compare_with_used(account, earlier, records, file=[]))


def _was_restored_since(plan: RunPlan) -> bool:
    """Return whether the ledger was restored after the plan's chain of batches was last paid for."""
    budget = plan.account.budget()
    if not (restores := budget.count_charges_before("restore")):
        return False
    since = {charge["id"] for charge in budget.charges[restores[-1] :]}
    return since.isdisjoint(
        inputs.find_charges(plan.account, {each.id for each in plan.used_units.snapshots})
    )
