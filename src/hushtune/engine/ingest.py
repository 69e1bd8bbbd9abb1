"""From the private file to a snapshot, and a workspace's pin to one."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from hushtune.base.errors import Refused
from hushtune.base.files import Json
from hushtune.base.records import content_digest, where
from hushtune.engine import site_setup, stamps
from hushtune.engine.stage import INGEST
from hushtune.engine.workspace import Workspace
from hushtune.privacy.boundary import newcomers, snapshots, vault
from hushtune.privacy.boundary.erasure import Forgotten
from hushtune.privacy.boundary.guard import guarded
from hushtune.privacy.boundary.snapshots import Snapshot
from hushtune.privacy.ledger import marks
from hushtune.privacy.ledger.accounts import Account
from hushtune.readers.faults import NoRecords
from hushtune.readers.sources import is_there


def pinned(workspace: Workspace, account: Account, role: str = "snapshot") -> Snapshot | None:
    pin = workspace.pin()
    # Another column means other people are protected, so the old snapshot does not answer.
    if pin.get("user_column") != workspace.user_column or pin.get("form") != workspace.form:
        return None
    return next((snapshot for snapshot in snapshots.all_of(account) if snapshot.id == pin.get(role)), None)


def keep(workspace: Workspace, account: Account, snapshot: Snapshot, hold: bool = False) -> bool:
    """Stores the snapshot and pins the workspace to it. Returns whether the vault knew it before."""
    known, before = snapshots.is_kept(account, snapshot), pinned(workspace, account)
    pin: Json = {"budget_id": account.id, "snapshot": snapshot.id}
    if snapshot.records is not None or before is None or before.id != snapshot.id:
        pin |= {"file": workspace.settings.data.private, "user_column": workspace.user_column}
        if workspace.form or "form" in workspace.pin():
            pin["form"] = workspace.form
    if snapshot.records is not None and not known:
        if workspace.stages.has_sites:
            with site_setup.sites_of(workspace, vault.folder_of(account)) as sites:
                sites.hold(list(snapshot.records))
        snapshots.store(account, snapshot, snapshot.records)
    if stamp := snapshot.stamp:
        guarded(account, INGEST, lambda: vault.store(stamp, snapshot.file.encode()))
    if hold:
        pin["refreshed"] = snapshot.id
    if before and before.id != snapshot.id and snapshots.is_paid(account, before):
        pin["previous"] = before.id
    elif before is None and workspace.pin().get("form") != workspace.form:
        pin["previous"] = None
    workspace.update_pin(**pin)
    return known


def records_of(workspace: Workspace, account: Account, snapshot: Snapshot) -> Sequence[Json]:
    """From the vault's copy. One that is lost is made again, if the file still has the same content."""
    if snapshot.records is not None and snapshots.is_intact(account, snapshot):
        return snapshot.records
    records = snapshots.stored_records(account, snapshot)
    if records is None and (workspace.stages.has_sites or is_there(workspace.private)):
        present = from_file(workspace, account, may_be_empty=bool(snapshot.batch))
        again = _part_in(account, snapshot, present.records or [])
        if again is not None and snapshots.fingerprint_of(account, again) == snapshot.content:
            snapshots.store(account, snapshot, records := again)
    if records is None:
        raise Refused(
            "This workspace's snapshot was deleted or is damaged, and the private file no longer equals it. "
            "To move to the file's present content: hushtune approve --refresh"
        )
    return records


def _part_in(account: Account, snapshot: Snapshot, records: Sequence[Json]) -> Sequence[Json] | None:
    if not snapshot.batch:
        return records
    if (held := marks.of_snapshot(account, snapshot.id)) is None:
        return None
    found = newcomers.marks_of(newcomers.key_of(account), account.unit, records)
    return where(records, (mark in held for mark in found))


def from_file(workspace: Workspace, account: Account, may_be_empty: bool = False) -> Snapshot:
    if workspace.stages.has_sites:
        return _of_sites(workspace, account)
    stamp = _stamp_file(workspace, account)
    records = guarded(account, INGEST, lambda: _read(workspace, may_be_empty))
    if account.is_sample and content_digest(records) not in workspace.pipeline.sample.digests:
        raise Refused(
            f"{account.name} is a sample's budget, and data.private is not the bundled sample. Give your "
            "data its own data.name, and open its budget: hushtune budget open NAME --epsilon 8 --delta 1e-5"
        )
    # The file may have been written to meanwhile.
    stamp = stamp if stamp == _stamp_file(workspace, account) else None
    return replace(snapshots.of_records(account, Forgotten.by(account).left_out_of(records)), stamp=stamp)


def _read(workspace: Workspace, may_be_empty: bool) -> Sequence[Json]:
    try:
        return workspace.read_private().by_digest()
    except NoRecords:
        if may_be_empty:
            return []
        raise


def stamped(workspace: Workspace, account: Account) -> str | None:
    """The fingerprint of the file's records, if the vault has read these very bytes in this way before."""
    stamp = None if workspace.stages.has_sites else _stamp_file(workspace, account)
    return stamp.read_text("ascii", "replace") if stamp and stamp.exists() else None


def _stamp_file(workspace: Workspace, account: Account) -> Path | None:
    reading = f"{account.secret} {stamps.reading_of(workspace)}"
    stamp = guarded(account, INGEST, lambda: stamps.stamp_of(workspace.private, reading))
    return vault.stored_path(account, "stamps", stamp) if stamp else None


def _of_sites(workspace: Workspace, account: Account) -> Snapshot:
    """The sites keep their rows. Here, each is one record: its name, and the id of its own snapshot."""
    with site_setup.sites_of(workspace, vault.folder_of(account)) as sites:
        records = sites.identify(workspace.pipeline.sample.digests if account.is_sample else None)
    return snapshots.of_records(account, records)
