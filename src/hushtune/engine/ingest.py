"""Reading the private file into a snapshot, and keeping the vault's copy of it."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

from hushtune.base.errors import BadInput, Refused
from hushtune.base.files import Json, remove
from hushtune.base.formats import decode_arrays
from hushtune.base.records import Spool, filter_records, hash_records
from hushtune.engine import site_setup, stamps
from hushtune.engine.samples import is_sample
from hushtune.engine.stage import INGEST
from hushtune.engine.workspace import Workspace
from hushtune.privacy.boundary import newcomers, releases, snapshots, vault
from hushtune.privacy.boundary.erasure import Forgotten
from hushtune.privacy.boundary.guard import run_guarded
from hushtune.privacy.boundary.snapshots import Batch, Snapshot
from hushtune.privacy.ledger import marks
from hushtune.privacy.ledger.accounts import Account
from hushtune.readers.faults import NoRecords, skipping_faulty_rows
from hushtune.readers.sources import list_local_files, source_exists
from hushtune.readers.users import parse_user_id


def read_private_file(
    workspace: Workspace, account: Account, is_exact: bool = True, may_be_empty: bool = False
) -> Snapshot:
    """Read the present file into a new snapshot, which is not stored yet.

    With `is_exact`, a faulty row raises `BadInput`, which only an operator may learn. Otherwise it is left
    out, and only a fault of the whole file raises.
    """
    if workspace.stages.has_sites:
        with _hiding_causes_from_samples(workspace, account):
            return _read_sites(workspace, account, is_exact)
    stamp = _compute_stamp_path(workspace, account)
    reading = nullcontext() if is_exact else _skipping_faults(workspace, account)
    with _hiding_causes_from_samples(workspace, account):
        records = run_guarded(account, INGEST, lambda: _read_records(workspace, reading, may_be_empty))
    if account.is_sample and hash_records(records) not in workspace.pipeline.sample.digests:
        raise _not_the_sample_error(account)
    # The file may have been written to meanwhile.
    stamp = stamp if stamp == _compute_stamp_path(workspace, account) else None
    kept = Forgotten.by(account).filter_out(records)
    return replace(snapshots.build_snapshot(account, kept, workspace.unit_key), stamp=stamp)


def read_for_charge(workspace: Workspace, account: Account, snapshot: Snapshot) -> Snapshot:
    """Read the private file as it is now, for an operator's command to compare with `snapshot`."""
    try:
        return read_private_file(workspace, account, may_be_empty=bool(snapshot.batch))
    except BadInput as error:
        raise type(error)(f"{error} A new charge reads the present file.") from None


def require_private_file(workspace: Workspace) -> None:
    """Raise `BadInput` if the private file was taken away. What it holds is not looked at."""
    if not (workspace.stages.has_sites or source_exists(workspace.private)):
        raise BadInput(
            f"{workspace.private} cannot be read: no such file or directory. A new charge needs the file."
        )


def make_trimmer(workspace: Workspace, account: Account, batch: Batch) -> newcomers.Trimmer:
    """Return the function that drops from records the fields which the releases before a batch ignore."""
    if (trim := workspace.pipeline.reader.trim_batch) is None:
        return iter
    by_id = {release.id: release for release in account.releases() if release.sha256}
    earlier = {
        stage: decode_arrays(releases.read_stored_bytes(account, by_id[release_id]))
        for stage, release_id in batch.releases.items()
        if release_id in by_id
    }
    return partial(trim, earlier)


def trim_batch(
    workspace: Workspace, account: Account, batch: Batch, records: Sequence[Json]
) -> Sequence[Json]:
    """Return a batch's records without the fields that the releases before it ignore."""
    if workspace.pipeline.reader.trim_batch is None:
        return records
    trim = make_trimmer(workspace, account, batch)
    return run_guarded(account, INGEST, lambda: Spool(trim(records), vault.vault_home()).sort_by_digest())


def store_snapshot(workspace: Workspace, account: Account, snapshot: Snapshot) -> bool:
    """Copy a snapshot that was just read into the vault. Return whether the vault knew it before."""
    is_known = snapshots.is_stored_or_paid(account, snapshot)
    if snapshot.records is not None and not is_known:
        if workspace.stages.has_sites:
            _hold_at_sites(workspace, account, snapshot.records)
        snapshots.store(account, snapshot, snapshot.records)
    if stamp := snapshot.stamp:
        run_guarded(account, INGEST, lambda: vault.store(stamp, snapshot.file.encode()))
    return is_known


def load_snapshot_records(
    workspace: Workspace, account: Account, snapshot: Snapshot, is_operator: bool = False
) -> Sequence[Json]:
    """Return a snapshot's records from the vault's copy, and make a lost paid copy again from the file.

    That can fail for what the file holds, so it takes an operator. A batch may be empty, and takes none.
    """
    in_ledger = snapshots.find(account, snapshot.id) or snapshot
    if snapshot.records is not None and snapshot.content == in_ledger.content:
        if not snapshots.is_intact(account, snapshot):
            snapshots.store(account, snapshot, snapshot.records)
        return snapshot.records
    if (records := snapshots.read_verified_records(account, in_ledger)) is not None:
        return records
    if not snapshots.is_paid(account, in_ledger):
        is_batch = bool(in_ledger.batch)
        again = workspace.command("approve", refresh=is_batch or bool(in_ledger.replaces), new_only=is_batch)
        raise Refused(
            f"The approved snapshot was deleted or is damaged, and nothing was spent on it. Run: {again}"
        )
    if not (is_operator or account.is_sample or in_ledger.batch):
        raise Refused(
            "This workspace's snapshot was deleted or is damaged. To copy it again from the private file: "
            f"{workspace.command('approve')}"
        )
    if (records := _recover_records(workspace, account, in_ledger)) is None:
        raise Refused(
            "This workspace's snapshot was deleted or is damaged, and the private file no longer has its "
            "records. To move to the file's present content: hushtune approve --refresh"
        )
    snapshots.rewrite(account, in_ledger, records)
    return records


def ensure_copy(workspace: Workspace, account: Account, snapshot: Snapshot) -> None:
    """Make again any copy of the snapshot that the vault or a site has lost. It is for an operator."""
    records = load_snapshot_records(workspace, account, snapshot, is_operator=True)
    if workspace.stages.has_sites:
        _hold_at_sites(workspace, account, records)


def record_final_newline(workspace: Workspace, account: Account) -> None:
    """Record in the vault whether the private file that an operator approves ends in a newline.

    If it does, a later one that does not is still being written, and its last cell, which may be the id, may
    be cut short.
    """
    last_bytes = set()
    for path in filter(Path.is_file, list_local_files(workspace.private)):
        with path.open("rb") as file:
            file.seek(max(path.stat().st_size - 1, 0))
            last_bytes.add(file.read())
    if last_bytes == {b"\n"}:
        vault.store(_final_newline_path(workspace, account), b"")
    else:
        remove(_final_newline_path(workspace, account))


def read_stamped_fingerprint(workspace: Workspace, account: Account) -> str | None:
    """Return the fingerprint of the file's records if the vault has read these bytes this way before."""
    stamp = None if workspace.stages.has_sites else _compute_stamp_path(workspace, account)
    return stamp.read_text("ascii", "replace") if stamp and stamp.exists() else None


def _hold_at_sites(workspace: Workspace, account: Account, records: Sequence[Json]) -> None:
    """Have each site keep a copy of its part of the snapshot that `records` name."""
    with site_setup.open_sites(workspace, vault.account_folder(account), is_exact=True) as sites:
        sites.hold(list(records))


def _recover_records(workspace: Workspace, account: Account, snapshot: Snapshot) -> Sequence[Json] | None:
    """Return the records of a lost snapshot's units as the private file has them now, or None if it cannot.

    No other unit enters, so the charge still covers them.
    """
    if not (workspace.stages.has_sites or source_exists(workspace.private)):
        return None
    present = read_private_file(workspace, account, is_exact=False, may_be_empty=bool(snapshot.batch))
    records = present.records or []
    held = marks.read_marks(account, snapshot.id) if present.key == snapshot.key else None
    must_be_same = workspace.pipeline.reader.publishes_names(workspace.settings) and not snapshot.batch
    if held is None or workspace.stages.has_sites or must_be_same:
        return records if present.content == snapshot.content else None
    found = newcomers.compute_marks(
        newcomers.derive_mark_key(account), records, has_keys=snapshot.key is not None
    )
    kept = filter_records(records, (mark in held for mark in found))
    if snapshot.batch:
        return trim_batch(workspace, account, snapshot.batch, kept)
    return kept or None


@contextmanager
def _hiding_causes_from_samples(workspace: Workspace, account: Account) -> Iterator[None]:
    """Replace a reading error by a fixed refusal, if a sample's budget is pointed at some other file.

    A sample's runs need no approval, so they may not tell whether settings can read some other file.
    """
    try:
        yield
    except BadInput:
        others = [
            source for source in workspace.all_private if source_exists(source) and not is_sample(source)
        ]
        if account.is_sample and others:
            raise _not_the_sample_error(account) from None
        raise


def _not_the_sample_error(account: Account) -> Refused:
    """Return the refusal for a sample's budget that is used with other data."""
    return Refused(
        f"{account.name} is a sample's budget, and data.private is not the bundled sample. Give your "
        "data its own data.name, and open its budget: hushtune budget open NAME --epsilon 8 --delta 1e-5"
    )


def _skipping_faults(workspace: Workspace, account: Account) -> AbstractContextManager[None]:
    """Return a context in which the readers leave out faulty rows, as an unattended run must."""
    id_column = workspace.settings.protected_column()
    return skipping_faulty_rows(
        lines_must_end=_final_newline_path(workspace, account).exists(),
        read_id=partial(parse_user_id, column=id_column) if id_column else None,
    )


def _read_records(
    workspace: Workspace, reading: AbstractContextManager[None], may_be_empty: bool
) -> Sequence[Json]:
    """Read the private file's records within the context `reading`, sorted by their digests."""
    try:
        with reading:
            return workspace.read_private().sort_by_digest()
    except NoRecords:
        if may_be_empty:
            return []
        raise


def _final_newline_path(workspace: Workspace, account: Account) -> Path:
    """Return the path of the vault's marker that the approved private file ended in a newline."""
    return vault.stored_path(account, "line_ends", stamps.digest_reading(workspace))


def _compute_stamp_path(workspace: Workspace, account: Account) -> Path | None:
    """Return the path at which the vault keeps the fingerprint of the private file's present bytes.

    It is None for a file that cannot be hashed, such as a pipe.
    """
    reading = f"{account.secret} {stamps.digest_reading(workspace)}"
    stamp = run_guarded(account, INGEST, lambda: stamps.compute_stamp(workspace.private, reading))
    return vault.stored_path(account, "stamps", stamp) if stamp else None


def _read_sites(workspace: Workspace, account: Account, is_exact: bool) -> Snapshot:
    """Return a snapshot with one record for each site: its name, and the id of its own snapshot.

    The sites keep their rows.
    """
    with site_setup.open_sites(workspace, vault.account_folder(account), is_exact=is_exact) as sites:
        records = sites.identify(workspace.pipeline.sample.digests if account.is_sample else None)
    return snapshots.build_snapshot(account, records, workspace.unit_key)
