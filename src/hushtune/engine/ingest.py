"""Reading the private file into a snapshot, and keeping the vault's copy of it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from hushtune.base.errors import BadInput, Refused
from hushtune.base.files import Json, remove
from hushtune.base.records import content_digest, where
from hushtune.engine import site_setup, stamps
from hushtune.engine.stage import INGEST
from hushtune.engine.workspace import Workspace
from hushtune.privacy.boundary import newcomers, snapshots, vault
from hushtune.privacy.boundary.erasure import Forgotten
from hushtune.privacy.boundary.guard import guarded
from hushtune.privacy.boundary.signatures import comparable_text, comparable_value
from hushtune.privacy.boundary.snapshots import Snapshot
from hushtune.privacy.ledger import marks
from hushtune.privacy.ledger.accounts import Account
from hushtune.readers.faults import NoRecords, skipping_faulty_rows
from hushtune.readers.sources import is_there


def read_file(
    workspace: Workspace, account: Account, is_exact: bool = True, may_be_empty: bool = False
) -> Snapshot:
    """Read the present file into a new snapshot, which is not stored yet.

    With `is_exact`, a faulty row raises `BadInput`, which only an operator may learn. Otherwise it is left
    out, and only a fault of the whole file raises.
    """
    if workspace.stages.has_sites:
        return _read_sites(workspace, account, is_exact)
    stamp = _stamp_file(workspace, account)
    records = guarded(account, INGEST, lambda: _read(workspace, is_exact or account.is_sample, may_be_empty))
    if account.is_sample and content_digest(records) not in workspace.pipeline.sample.digests:
        raise Refused(
            f"{account.name} is a sample's budget, and data.private is not the bundled sample. Give your "
            "data its own data.name, and open its budget: hushtune budget open NAME --epsilon 8 --delta 1e-5"
        )
    # The file may have been written to meanwhile.
    stamp = stamp if stamp == _stamp_file(workspace, account) else None
    kept = Forgotten.by(account).left_out_of(records)
    return replace(snapshots.of_records(account, kept, workspace.unit_key), stamp=stamp)


def read_for_charge(workspace: Workspace, account: Account, snapshot: Snapshot, is_exact: bool) -> Snapshot:
    """Read the present file, which a new charge on `snapshot` needs."""
    try:
        return read_file(workspace, account, is_exact, may_be_empty=bool(snapshot.batch))
    except BadInput as error:
        raise type(error)(f"{error} A new charge reads the present file.") from None


def store(workspace: Workspace, account: Account, snapshot: Snapshot, is_exact: bool) -> bool:
    """Copy a snapshot that was just read into the vault. Return whether the vault knew it before."""
    is_known = snapshots.is_kept(account, snapshot)
    if snapshot.records is not None and not is_known:
        if workspace.stages.has_sites:
            with site_setup.sites_of(workspace, vault.folder_of(account), is_exact=is_exact) as sites:
                sites.hold(list(snapshot.records))
        snapshots.store(account, snapshot, snapshot.records)
    if stamp := snapshot.stamp:
        guarded(account, INGEST, lambda: vault.store(stamp, snapshot.file.encode()))
    return is_known


def records_of(workspace: Workspace, account: Account, snapshot: Snapshot) -> Sequence[Json]:
    """Return the records of the vault's copy. One that is lost is made again from the file."""
    in_ledger = snapshots.find(account, snapshot.id) or snapshot
    if snapshot.records is not None and snapshot.content == in_ledger.content:
        if not snapshots.is_intact(account, snapshot):
            snapshots.store(account, snapshot, snapshot.records)
        return snapshot.records
    records = snapshots.stored_records(account, in_ledger)
    if records is None and (records := _recover(workspace, account, in_ledger)) is not None:
        snapshots.rewrite(account, in_ledger, records)
    if records is None:
        raise Refused(
            "This workspace's snapshot was deleted or is damaged, and the private file no longer has its "
            "records. To move to the file's present content: hushtune approve --refresh"
        )
    return records


def leave_out_departed(workspace: Workspace, account: Account, snapshot: Snapshot) -> None:
    """Take the units that have left the file out of the snapshot, just before it is charged for.

    To refuse the charge instead would tell that someone has left. Sites keep the copy that was approved.
    """
    if workspace.stages.has_sites or stamped(workspace, account) == snapshot.file:
        return
    present = read_for_charge(workspace, account, snapshot, is_exact=False).records or []
    records = records_of(workspace, account, snapshot)
    kept = guarded(account, INGEST, lambda: where(records, _still_there(records, present, snapshot.key)))
    if not (kept or snapshot.batch):
        raise Refused(
            "The private file holds none of the records that were approved. To spend on its present "
            f"content: {workspace.command('approve', refresh=True)}"
        )
    if len(kept) < len(records):
        remove(vault.folder_of(account) / "intermediates")
        snapshots.rewrite(account, snapshot, kept)


def stamped(workspace: Workspace, account: Account) -> str | None:
    """The fingerprint of the file's records, if the vault has read these very bytes in this way before."""
    stamp = None if workspace.stages.has_sites else _stamp_file(workspace, account)
    return stamp.read_text("ascii", "replace") if stamp and stamp.exists() else None


def _still_there(records: Sequence[Json], present: Sequence[Json], key: str | None) -> Iterator[bool]:
    """By parsed values, so that saving the file again does not make its records leave."""

    def name_of(record: Json) -> int:
        if key is None:
            return hash(comparable_text(record))
        return hash(comparable_value(record.get(newcomers.user_field(record), "")))

    left = Counter(map(name_of, present))
    for name in map(name_of, records):
        yield left[name] > 0
        if key is None:
            left[name] -= 1


def _recover(workspace: Workspace, account: Account, snapshot: Snapshot) -> Sequence[Json] | None:
    """The snapshot's units as the file has them now. No other unit enters, so the charge still covers it."""
    if not (workspace.stages.has_sites or is_there(workspace.private)):
        return None
    present = read_file(workspace, account, is_exact=False, may_be_empty=bool(snapshot.batch))
    records = present.records or []
    held = marks.of_snapshot(account, snapshot.id) if present.key == snapshot.key else None
    if held is None or workspace.stages.has_sites:
        return records if present.content == snapshot.content else None
    found = newcomers.marks_of(newcomers.key_of(account), records, has_keys=snapshot.key is not None)
    kept = where(records, (mark in held for mark in found))
    return kept if kept or snapshot.batch else None


def _read(workspace: Workspace, is_exact: bool, may_be_empty: bool) -> Sequence[Json]:
    try:
        with nullcontext() if is_exact else skipping_faulty_rows():
            return workspace.read_private().by_digest()
    except NoRecords:
        if may_be_empty:
            return []
        raise


def _stamp_file(workspace: Workspace, account: Account) -> Path | None:
    reading = f"{account.secret} {stamps.reading_of(workspace)}"
    stamp = guarded(account, INGEST, lambda: stamps.stamp_of(workspace.private, reading))
    return vault.stored_path(account, "stamps", stamp) if stamp else None


def _read_sites(workspace: Workspace, account: Account, is_exact: bool) -> Snapshot:
    """The sites keep their rows. Here, each is one record: its name, and the id of its own snapshot."""
    with site_setup.sites_of(workspace, vault.folder_of(account), is_exact=is_exact) as sites:
        records = sites.identify(workspace.pipeline.sample.digests if account.is_sample else None)
    return snapshots.of_records(account, records, workspace.unit_key)
