"""Whether records that are about to be paid for have been paid for under another name."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

from hushtune.base.errors import BadInput
from hushtune.base.files import Json
from hushtune.engine import site_setup
from hushtune.engine.findings import Finding, PrivateData
from hushtune.engine.pipeline import pipeline_named
from hushtune.engine.preflight.likeness import NOT_TEXT, shares_table, shares_texts, texts_in
from hushtune.engine.workspace import Workspace
from hushtune.privacy.boundary import newcomers, snapshots, vault
from hushtune.privacy.boundary.checks import SECOND_BUDGET
from hushtune.privacy.boundary.snapshots import Snapshot
from hushtune.privacy.ledger import marks
from hushtune.privacy.ledger.accounts import Account, accounts_in, find_account
from hushtune.readers.sources import located, overlap
from hushtune.sites.site import records_in

# A shorter record, such as a word of thanks, says nothing about whose it is.
_TELLING = 35
_FEW_IDS = 5


def with_copies(private: Sequence[PrivateData], is_table: bool, ours: Collection[str]) -> Iterator[Finding]:
    """Against the copies in this machine's vault. `ours` names the budgets that pay for this plan."""
    accounts = accounts_in(vault.ledger_path())
    own_folders = {
        site_folder for a in accounts if a.name in ours for site_folder in vault.site_folders_of(a)
    }
    parts = with_their_union([data.records for data in private])
    for other in (account for account in accounts if account.name not in ours and _has_spent(account)):
        pipelines = {release.description["mechanism"].partition(".")[0] for release in other.releases()}
        are_tables = is_table and any(pipeline_named(name).layout.is_table for name in pipelines)
        shares = shares_table if are_tables else _shares_text
        if any(shares(part, copy) for copy in copies_of(other, own_folders) for part in parts):
            yield _finding(other.name)


def without_copies(
    workspace: Workspace, private: Sequence[PrivateData], ours: Collection[str]
) -> Iterator[Finding]:
    """After a purge, a restore or a change of vault, there are only digests, or the file's name."""
    for other in accounts_in(vault.ledger_path()):
        if other.name not in ours and _has_spent(other) and not _has_copies(other):
            prints = {snapshots.fingerprint_of(other, r) for r in _readings(workspace, private, other)}
            if any({s.fingerprint, s.file} & prints for s in snapshots.paid(other)):
                yield _finding(other.name)
            elif workspace.unit_key and _shares_ids(private, other):
                yield Finding(
                    SECOND_BUDGET,
                    f"The budget of {other.name} has spent on mostly the same ids, and its records are gone "
                    f"from the vault. If they are the same people, set data.name to {other.name}.",
                )
    for name, pin in workspace.pins().items():
        known = find_account(vault.ledger_path(), name)
        if name in ours or name.startswith("sample-") or (known and _has_copies(known)):
            continue
        has_spent = pin.get("budget", {}).get("charges")
        if has_spent and "file" in pin and overlap(located(pin["file"], workspace.root), workspace.private):
            yield _finding(name)


def _shares_ids(private: Sequence[PrivateData], other: Account) -> bool:
    """Return whether most ids of the smaller side are in both, going by the other budget's marks."""
    paid = (marks.of_snapshot(other, each.id) or () for each in snapshots.paid(other) if each.key)
    theirs, key = set(chain.from_iterable(paid)), newcomers.key_of(other)
    ours = {mark for data in private for mark in newcomers.marks_of(key, data.records)}
    return len(ours & theirs) > max(_FEW_IDS, min(len(ours), len(theirs)) / 2)


def _finding(name: str) -> Finding:
    return Finding(
        SECOND_BUDGET,
        f"The budget of {name} has spent on the same records, or is approved to, and for people in both the "
        f"epsilons add up. Set data.name to {name}. If its cap is reached: hushtune budget raise {name} "
        "--epsilon NEW --reason TEXT.",
    )


def _has_spent(account: Account) -> bool:
    """An approval counts, since the run that uses it will not look at the records again."""
    return not account.is_sample and bool(account.budget().charges or _copied(account))


def _copied(account: Account) -> list[Snapshot]:
    every = snapshots.all_of(account)
    return [
        each for each in every if snapshots.is_paid(account, each) or snapshots.is_approved(account, each)
    ]


def _has_copies(account: Account) -> bool:
    paths = [snapshots.path_of(account, snapshot) for snapshot in _copied(account)]
    return bool(paths) and all(path.exists() for path in paths)


def copies_of(account: Account, but: Collection[Path] = ()) -> Iterator[Sequence[Json]]:
    """The records of each paid or approved snapshot that the vault still has, outside the given folders."""
    for snapshot in _copied(account):
        records = snapshots.stored_records(account, snapshot)
        if records and not newcomers.are_sites(records):
            yield records
    site_folders = (site_folder for site_folder in vault.site_folders_of(account) if site_folder not in but)
    parts: list[Sequence[Json]] = [
        records_in(path.read_bytes())
        for site_folder in site_folders
        for path in site_folder.glob("*.snapshot")
    ]
    yield from with_their_union(parts) if _has_spent(account) else ()


def with_their_union(parts: list[Sequence[Json]]) -> list[Sequence[Json]]:
    """A copy may be of one site's rows, or of the table that was dealt to them."""
    return [*parts, list(chain.from_iterable(parts))] if len(parts) > 1 else parts


def _shares_text(ours: Sequence[Json], theirs: Sequence[Json]) -> bool:
    if not _wholes(ours).isdisjoint(_wholes(theirs)):
        return True
    return shares_texts(texts_in(ours).own, texts_in(theirs), one_is_enough=True)


def _wholes(records: Sequence[Json]) -> set[int]:
    """Without the label or the unit: two exports of one table may number their users differently."""
    wholes = ("\n".join(str(r[field]) for field in sorted(r) if field not in NOT_TEXT) for r in records)
    return {hash(whole) for whole in wholes if len(whole) >= _TELLING}


def _readings(
    workspace: Workspace, private: Sequence[PrivateData], other: Account
) -> Iterator[Sequence[Json]]:
    """A fingerprint covers the users as the other budget reads them."""
    if workspace.stages.has_sites:
        yield site_setup.as_identified(other, {data.site: list(data.records) for data in private})
    yield from (data.records for data in private)
    if (column := other.budget().user_column) != workspace.user_column and not workspace.stages.has_sites:
        settings = workspace.settings
        changes = {
            "privacy": settings.privacy.model_copy(update={"unit": other.unit}),
            "data": settings.data.model_copy(update={"user_column": column or settings.data.user_column}),
        }
        with suppress(BadInput):
            yield replace(workspace, settings=settings.model_copy(update=changes)).read_private()
