"""Reading the private file into a snapshot, and keeping the vault's copy of it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

from hushtune.base.errors import BadInput, Refused
from hushtune.base.files import Json, remove
from hushtune.base.records import content_digest, where
from hushtune.engine import site_setup, stamps
from hushtune.engine.findings import units_in
from hushtune.engine.samples import is_sample
from hushtune.engine.stage import INGEST
from hushtune.engine.workspace import Workspace
from hushtune.privacy.boundary import newcomers, snapshots, vault
from hushtune.privacy.boundary.erasure import Forgotten
from hushtune.privacy.boundary.guard import guarded, tell_operator
from hushtune.privacy.boundary.signatures import comparable_text, comparable_value
from hushtune.privacy.boundary.snapshots import Snapshot
from hushtune.privacy.ledger import marks
from hushtune.privacy.ledger.accounts import Account
from hushtune.readers.faults import NoRecords, skipping_faulty_rows
from hushtune.readers.sources import is_there, local_files

# With more units gone than this number and this share, the export has broken or is of other people.
_FEW_DEPARTED, _MOST_DEPARTED = 5, 0.2


def read_file(
    workspace: Workspace, account: Account, is_exact: bool = True, may_be_empty: bool = False
) -> Snapshot:
    """Read the present file into a new snapshot, which is not stored yet.

    With `is_exact`, a faulty row raises `BadInput`, which only an operator may learn. Otherwise it is left
    out, and only a fault of the whole file raises.
    """
    if workspace.stages.has_sites:
        with _hiding_causes_from_samples(workspace, account):
            return _read_sites(workspace, account, is_exact)
    stamp = _stamp_file(workspace, account)
    lines_must_end = _line_end_note(workspace, account).exists()
    reading = nullcontext() if is_exact else skipping_faulty_rows(lines_must_end)
    with _hiding_causes_from_samples(workspace, account):
        records = guarded(account, INGEST, lambda: _read(workspace, reading, may_be_empty))
    if account.is_sample and content_digest(records) not in workspace.pipeline.sample.digests:
        raise _not_the_sample(account)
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


def store(workspace: Workspace, account: Account, snapshot: Snapshot) -> bool:
    """Copy a snapshot that was just read into the vault. Return whether the vault knew it before."""
    is_known = snapshots.is_kept(account, snapshot)
    if snapshot.records is not None and not is_known:
        if workspace.stages.has_sites:
            with site_setup.sites_of(workspace, vault.folder_of(account), is_exact=True) as sites:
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
    if records is None and not snapshots.is_paid(account, in_ledger):
        is_batch = bool(in_ledger.batch)
        again = workspace.command("approve", refresh=is_batch or bool(in_ledger.replaces), new_only=is_batch)
        raise Refused(
            f"The approved snapshot was deleted or is damaged, and nothing was spent on it. Run: {again}"
        )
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

    To refuse the charge instead would tell that someone has left. So only a gross change is refused, as a
    fault of the whole file. Sites keep the copy that was approved.
    """
    if workspace.stages.has_sites or stamped(workspace, account) == snapshot.file:
        return
    present = read_for_charge(workspace, account, snapshot, is_exact=False).records or []
    records = records_of(workspace, account, snapshot)
    kept = guarded(account, INGEST, lambda: where(records, _still_there(records, present, snapshot.key)))
    units, staying = (_count_units(some, snapshot.key) for some in (records, kept))
    if units - staying > max(_FEW_DEPARTED, _MOST_DEPARTED * units):
        command = workspace.command("approve", refresh=True, new_only=bool(snapshot.batch))
        raise Refused(
            "The private file lacks much of what was approved, so nothing was spent. To spend on its present "
            f"content: {command}"
        )
    if len(kept) < len(records):
        tell_operator(
            account, [f"Records that left the file after the approval: {len(records) - len(kept)}."]
        )
        remove(vault.folder_of(account) / "intermediates")
        snapshots.rewrite(account, snapshot, kept)


def note_line_ends(workspace: Workspace, account: Account) -> None:
    """Note whether the file that an operator approves ends in a newline. If it does, a later one that does
    not is still being written, and its last cell, which may be the id, may be cut short."""
    last_bytes = set()
    for path in filter(Path.is_file, local_files(workspace.private)):
        with path.open("rb") as file:
            file.seek(max(path.stat().st_size - 1, 0))
            last_bytes.add(file.read())
    if last_bytes == {b"\n"}:
        vault.store(_line_end_note(workspace, account), b"")
    else:
        remove(_line_end_note(workspace, account))


def stamped(workspace: Workspace, account: Account) -> str | None:
    """The fingerprint of the file's records, if the vault has read these very bytes in this way before."""
    stamp = None if workspace.stages.has_sites else _stamp_file(workspace, account)
    return stamp.read_text("ascii", "replace") if stamp and stamp.exists() else None


def _count_units(records: Sequence[Json], key: str | None) -> int:
    return units_in(records, newcomers.user_field(records[0])) if key and records else len(records)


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
    must_be_same = workspace.pipeline.reader.publishes_names(workspace.settings) and not snapshot.batch
    if held is None or workspace.stages.has_sites or must_be_same:
        return records if present.content == snapshot.content else None
    found = newcomers.marks_of(newcomers.key_of(account), records, has_keys=snapshot.key is not None)
    kept = where(records, (mark in held for mark in found))
    return kept if kept or snapshot.batch else None


@contextmanager
def _hiding_causes_from_samples(workspace: Workspace, account: Account) -> Iterator[None]:
    """A sample's runs need no approval, so they may not tell whether settings can read some other file."""
    try:
        yield
    except BadInput:
        others = [source for source in workspace.all_private if is_there(source) and not is_sample(source)]
        if account.is_sample and others:
            raise _not_the_sample(account) from None
        raise


def _not_the_sample(account: Account) -> Refused:
    return Refused(
        f"{account.name} is a sample's budget, and data.private is not the bundled sample. Give your "
        "data its own data.name, and open its budget: hushtune budget open NAME --epsilon 8 --delta 1e-5"
    )


def _read(workspace: Workspace, reading: AbstractContextManager[None], may_be_empty: bool) -> Sequence[Json]:
    try:
        with reading:
            return workspace.read_private().by_digest()
    except NoRecords:
        if may_be_empty:
            return []
        raise


def _line_end_note(workspace: Workspace, account: Account) -> Path:
    return vault.stored_path(account, "line_ends", stamps.reading_of(workspace))


def _stamp_file(workspace: Workspace, account: Account) -> Path | None:
    reading = f"{account.secret} {stamps.reading_of(workspace)}"
    stamp = guarded(account, INGEST, lambda: stamps.stamp_of(workspace.private, reading))
    return vault.stored_path(account, "stamps", stamp) if stamp else None


def _read_sites(workspace: Workspace, account: Account, is_exact: bool) -> Snapshot:
    """The sites keep their rows. Here, each is one record: its name, and the id of its own snapshot."""
    with site_setup.sites_of(workspace, vault.folder_of(account), is_exact=is_exact) as sites:
        records = sites.identify(workspace.pipeline.sample.digests if account.is_sample else None)
    return snapshots.of_records(account, records, workspace.unit_key)
