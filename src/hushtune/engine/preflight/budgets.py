"""Whether records that are about to be paid for have been paid for under another name."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

from hushtune.base.errors import BadInput
from hushtune.base.files import Json
from hushtune.engine import site_setup
from hushtune.engine.findings import PreflightFinding, PrivateData
from hushtune.engine.pipeline import load_pipeline
from hushtune.engine.preflight.similarity import hash_texts, shares_table, shares_texts
from hushtune.engine.same_text import hash_text
from hushtune.engine.workspace import Workspace
from hushtune.privacy.boundary import newcomers, snapshots, vault
from hushtune.privacy.boundary.checks import SECOND_BUDGET
from hushtune.privacy.boundary.snapshots import Snapshot
from hushtune.privacy.ledger import marks
from hushtune.privacy.ledger.accounts import Account, find_account, list_accounts
from hushtune.readers.record_texts import join_content
from hushtune.readers.sources import resolve_source, sources_overlap
from hushtune.sites.site import parse_snapshot

# A shorter record, such as a word of thanks, says nothing about whose it is.
_TELLING = 35
_FEW_IDS = 5
# An email address, a UUID or a long digest. Unlike a serial number, none is in two data sets by chance.
_GLOBAL_ID = re.compile(r"[^@\s]++@[^@\s.]++\.[^@\s]++|(?=.*[a-f])(?:[0-9a-f]-?){24,}", re.IGNORECASE)


def compare_with_copies(
    private: Sequence[PrivateData], is_table: bool, ours: Collection[str]
) -> Iterator[PreflightFinding]:
    """Yield a finding for each other budget whose copies in this vault share records with `private`.

    `ours` names the budgets that pay for this plan.
    """
    accounts = list_accounts(vault.ledger_path())
    own_folders = _list_site_folders(ours)
    parts = with_their_union([data.records for data in private])
    for other in (account for account in accounts if account.name not in ours and _has_spent(account)):
        pipelines = {release.description["mechanism"].partition(".")[0] for release in other.releases()}
        are_tables = is_table and any(load_pipeline(name).layout.is_table for name in pipelines)
        shares = shares_table if are_tables else _shares_text
        if any(shares(part, copy) for copy in read_copies(other, own_folders) for part in parts):
            yield _second_budget_finding(other.name)


def compare_with_fingerprints(
    workspace: Workspace, private: Sequence[PrivateData], ours: Collection[str]
) -> Iterator[PreflightFinding]:
    """Yield a finding for each other budget that has spent on the same data, and has no copy in the vault.

    After a purge, a restore or a change of vault, there is only a fingerprint, or the file's name.
    """
    for other in list_accounts(vault.ledger_path()):
        if other.name not in ours and _has_spent(other) and not _has_copies(other):
            prints = {
                snapshots.compute_fingerprint(other, r)
                for r in _read_as_other_budget(workspace, private, other)
            }
            if any({s.fingerprint, s.file} & prints for s in snapshots.list_paid(other)):
                yield _second_budget_finding(other.name)
    for name, pin in workspace.read_lock_entries().items():
        known = find_account(vault.ledger_path(), name)
        if name in ours or name.startswith("sample-") or (known and _has_copies(known)):
            continue
        has_spent = pin.get("budget", {}).get("charges")
        if (
            has_spent
            and "file" in pin
            and sources_overlap(resolve_source(pin["file"], workspace.root), workspace.private)
        ):
            yield _second_budget_finding(name)


def compare_ids(private: Sequence[PrivateData], ours: Collection[str]) -> Iterator[PreflightFinding]:
    """Yield a finding for each other budget that has spent on the same units, going by their ids."""
    others = [
        each for each in list_accounts(vault.ledger_path()) if each.name not in ours and _has_spent(each)
    ]
    if not others:
        return
    ids = {record[newcomers.get_id_field(record)] for data in private for record in data.records}
    own_folders = _list_site_folders(ours)
    for other in others:
        if _shares_marks(ids, other) or _shares_global_id(ids, read_copies(other, own_folders)):
            yield PreflightFinding(
                SECOND_BUDGET,
                f"The budget of {other.name} has spent, or is approved to, on some of the same ids, "
                "and for people in both the epsilons add up. If they are the same people, set "
                f"data.name to {other.name}.",
            )


def _list_site_folders(names: Collection[str]) -> set[Path]:
    """Return the folders of the sites on this machine that hold the rows of these budgets."""
    accounts = (account for account in list_accounts(vault.ledger_path()) if account.name in names)
    return {folder for account in accounts for folder in vault.list_site_folders(account)}


def _shares_global_id(ids: Collection[str], copies: Iterable[Sequence[Json]]) -> bool:
    """Return whether the copies have, in any letter case, one of these ids that cannot recur by chance."""
    ours = {name.casefold() for name in ids if _GLOBAL_ID.fullmatch(name)}
    if not ours:
        return False
    theirs = (record.get(newcomers.get_id_field(record), "") for copy in copies for record in copy)
    return not ours.isdisjoint(map(str.casefold, theirs))


def _shares_marks(ids: Collection[str], other: Account) -> bool:
    """Return whether the ledger shows that another budget has read these ids, beyond what chance explains.

    Serial numbers recur in unrelated data sets. They count only if most are shared, and the vault has no
    records of the other budget by which to tell.
    """
    paid = (marks.read_marks(other, each.id) or () for each in snapshots.list_paid(other) if each.key)
    theirs, key = set(chain.from_iterable(paid)), newcomers.derive_mark_key(other)
    # A mark is of one spelling, so the usual ones are tried.
    spellings = {
        form for name in filter(_GLOBAL_ID.fullmatch, ids) for form in (name, name.lower(), name.upper())
    }
    if any(newcomers.compute_mark(key, name) in theirs for name in spellings):
        return True
    shared = [name for name in ids if newcomers.compute_mark(key, name) in theirs]
    return len(shared) > max(_FEW_IDS, min(len(ids), len(theirs)) / 2) and not _has_copies(other)


def _second_budget_finding(name: str) -> PreflightFinding:
    """Return the finding that the budget `name` has spent on the same records."""
    return PreflightFinding(
        SECOND_BUDGET,
        f"The budget of {name} has spent on the same records, or is approved to, and for people in both the "
        f"epsilons add up. Set data.name to {name}. If its cap is reached: hushtune budget raise {name} "
        "--epsilon NEW --reason TEXT.",
    )


def _has_spent(account: Account) -> bool:
    """Return whether a budget of real data has been charged, or has an approved snapshot.

    An approval counts, since the run that uses it will not look at the records again.
    """
    return not account.is_sample and bool(account.budget().charges or _list_paid_or_approved(account))


def _list_paid_or_approved(account: Account) -> list[Snapshot]:
    """Return the account's snapshots that are paid for or approved."""
    every = snapshots.list_snapshots(account)
    return [
        each for each in every if snapshots.is_paid(account, each) or snapshots.is_approved(account, each)
    ]


def _has_copies(account: Account) -> bool:
    """Return whether the vault still has a copy of each paid or approved snapshot, and there is one."""
    known = _list_paid_or_approved(account)
    if not (known and all(snapshots.snapshot_path(account, snapshot).exists() for snapshot in known)):
        return False
    # A federation's own snapshot only names the copies at its sites, which `forget` may have deleted.
    folders = vault.list_site_folders(account)
    return all(any(folder.glob("*.snapshot")) for folder in folders)


def read_copies(account: Account, but: Collection[Path] = ()) -> Iterator[Sequence[Json]]:
    """Yield the records of each paid or approved snapshot in the vault, outside the site folders in `but`."""
    for snapshot in _list_paid_or_approved(account):
        records = snapshots.read_verified_records(account, snapshot)
        if records and not newcomers.is_site_list(records):
            yield records
    site_folders = (site_folder for site_folder in vault.list_site_folders(account) if site_folder not in but)
    parts: list[Sequence[Json]] = [
        parse_snapshot(path.read_bytes())
        for site_folder in site_folders
        for path in site_folder.glob("*.snapshot")
    ]
    if _has_spent(account):
        yield from with_their_union(parts)


def with_their_union(parts: list[Sequence[Json]]) -> list[Sequence[Json]]:
    """Return the sets of records, and if there are several also all of them together.

    A copy may be of one site's rows, or of the table that was dealt to them.
    """
    return [*parts, list(chain.from_iterable(parts))] if len(parts) > 1 else parts


def _shares_text(ours: Sequence[Json], theirs: Sequence[Json]) -> bool:
    """Return whether two sets of records share a whole record, or more texts than chance explains."""
    if not _hash_long_records(ours).isdisjoint(_hash_long_records(theirs)):
        return True
    return shares_texts(hash_texts(ours).own, hash_texts(theirs), one_is_enough=True)


def _hash_long_records(records: Sequence[Json]) -> set[int]:
    """Return the hash of each record's content, if it is long enough to be one person's."""
    return {hash_text(content) for content in map(join_content, records) if len(content) >= _TELLING}


def _read_as_other_budget(
    workspace: Workspace, private: Sequence[PrivateData], other: Account
) -> Iterator[Sequence[Json]]:
    """Yield our records in each form in which the `other` budget might have taken their fingerprint.

    A fingerprint covers the users as the other budget reads them.
    """
    if workspace.stages.has_sites:
        yield site_setup.identify_site_records(other, {data.site: list(data.records) for data in private})
    yield from (data.records for data in private)
    column = other.budget().user_column
    if column != workspace.user_column and not workspace.stages.has_sites:
        settings = workspace.settings
        changes = {
            "privacy": settings.privacy.model_copy(update={"unit": other.unit}),
            "data": settings.data.model_copy(update={"user_column": column or settings.data.user_column}),
        }
        with suppress(BadInput):
            yield replace(workspace, settings=settings.model_copy(update=changes)).read_private()
