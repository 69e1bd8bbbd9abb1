"""Which snapshot a run works on. No other module decides that, or knows how the lock file records it.

| State | The lock file names | An unattended run takes | An operator's command takes |
|---|---|---|---|
| approved | an unpaid snapshot with an approval | it | it if it is a refresh or a batch, or else the file |
| paid | a paid snapshot | it, or the next batch if one is due | the same |
| unknown | neither | the ledger's for these settings, or else it is refused | the file |

Where an operator's command takes the file, a stored snapshot of the same records stands for it, and failing
that one which the ledger has paid for with these settings. `--refresh` always takes a new snapshot, and
`--new-only` the next batch. What an unattended run takes never depends on what the file holds. Nor
does it take a snapshot by settings that nobody approved: whether they find a sound row would answer a guess.
"""

from dataclasses import asdict, dataclass, field, fields, replace
from enum import Enum, auto
from typing import Self

from hushtune.base.errors import BadInput, HushtuneError
from hushtune.base.files import random_id
from hushtune.engine import batches, ingest, stamps
from hushtune.engine.plan import RunPlan
from hushtune.engine.receipts import compute_stage_key, read_receipt
from hushtune.engine.stage import INGEST
from hushtune.engine.workspace import Workspace
from hushtune.privacy.boundary import snapshots as stored
from hushtune.privacy.boundary.snapshots import Snapshot
from hushtune.privacy.ledger import standing
from hushtune.privacy.ledger.accounts import Account
from hushtune.readers.sources import source_exists

_CHANGED = (
    "The private file has changed. The run stays on the snapshot, which holds the records as they were. "
    "To move to the new content, at a new charge: hushtune approve --refresh"
)
_NEW_ONLY = "To add only those who are new, at no cost to the others: hushtune approve --refresh --new-only"
_GONE = "The private file is not there. The run stays on this workspace's snapshot, which is in the vault."
_PAID_BEFORE = "The ledger has paid for these settings before, which hushtune.lock did not know."
_STANDING = "A standing approval lets this run add the units that are new, if there are any."
_OTHER_TERMS = (
    "The standing approval is for other settings or releases. Renew it: hushtune approve --standing"
)


class State(Enum):
    """Whether the snapshot that the lock file names is approved, paid for, or neither."""

    APPROVED = auto()
    PAID = auto()
    UNKNOWN = auto()


@dataclass(frozen=True)
class LockEntry:
    """What `hushtune.lock` says of a data set's snapshots. It holds random ids and public settings."""

    snapshot: str | None = None
    previous: str | None = None
    """The last paid one, to go back to if `snapshot` is never paid for."""
    file: str | None = None
    user_column: str | None = None
    form: str | None = None
    """The kind of snapshot that the settings asked for. One kind cannot serve for another."""
    other_forms: dict[str, str] = field(default_factory=dict)
    """The last paid snapshot of each kind that the workspace has left."""
    reading: str | None = None
    """A digest of the settings by which `snapshot` was read."""

    @classmethod
    def read(cls, workspace: Workspace) -> Self:
        """Read the entry of the workspace's data set from the lock file."""
        entry = workspace.read_lock_entry()
        return cls(**{each.name: entry[each.name] for each in fields(cls) if each.name in entry})

    def write(self, workspace: Workspace) -> None:
        """Write the entry into the lock file. An empty field that the file lacks is left out."""
        known = workspace.read_lock_entry()
        workspace.update_lock_entry(
            **{name: value for name, value in asdict(self).items() if value or name in known}
        )

    def select_ids(self, workspace: Workspace) -> tuple[str | None, str | None]:
        """Return the ids of the present and the previous snapshot that could serve these settings."""
        if self.user_column != workspace.user_column:
            return None, None
        if self.form != workspace.snapshot_kind:
            return None, self.other_forms.get(workspace.snapshot_kind or "")
        return self.snapshot, self.previous


def read_state(workspace: Workspace, account: Account) -> tuple[State, Snapshot | None]:
    """Return the workspace's state, and the snapshot that its lock file names. It reads no private data."""
    entry = LockEntry.read(workspace)
    current = stored.find(account, entry.select_ids(workspace)[0])
    is_read_alike = entry.reading in (None, stamps.digest_reading(workspace))
    unpaid = current if current and is_read_alike and not stored.is_paid(account, current) else None
    if unpaid and stored.is_approved(account, unpaid):
        return State.APPROVED, unpaid
    if paid := _find_last_paid(workspace, account):
        return State.PAID, batches.find_last_drawn(workspace, account, paid)
    return State.UNKNOWN, None


def find_current(workspace: Workspace, account: Account) -> Snapshot | None:
    """Return the stored snapshot that the workspace is on, if there is one. It reads no private data."""
    return read_state(workspace, account)[1] or _find_in_ledger(workspace, account)


def choose(workspace: Workspace, account: Account, is_operator: bool) -> Snapshot:
    """Return the snapshot to run on when no batch of new units is due. It stores nothing."""
    state, named = read_state(workspace, account)
    is_first_plan = state is State.APPROVED and not _find_last_paid(workspace, account)
    # A sample is public, so its runs may look at it.
    is_exact = is_operator or account.is_sample
    if is_exact and (state is State.UNKNOWN or is_first_plan):
        return _follow_file(workspace, account)
    if snapshot := named or _find_in_ledger(workspace, account):
        return _compare_with_file(workspace, account, snapshot, is_exact)
    unread = RunPlan(workspace, account, Snapshot(random_id(), random_id(), content=""))
    assert unread.bill is not None
    workspace.check_inputs(workspace.stages)
    account.check_cap(unread.bill)
    raise account.build_unapproved_error(unread.bill)


def choose_for_run(workspace: Workspace, account: Account, is_operator: bool) -> Snapshot:
    """Return the snapshot to run on: the next batch if a standing approval makes one due, else the usual one.

    Whether a batch is due follows from the settings and the calendar. One that cannot be read raises
    `BadInput`.
    """
    approval = standing.find_approval(account)
    snapshot = find_current(workspace, account) if approval else None
    if approval is None or snapshot is None or not stored.is_paid(account, snapshot):
        return choose(workspace, account, is_operator)
    last = batches.find_chain_end(workspace, account, snapshot)
    drawn = batches.find_last_drawn(workspace, account, last)
    chain = RunPlan(workspace, account, last).snapshot_ids
    if RunPlan(workspace, account, drawn).settings_digest != approval.terms or approval.snapshot not in chain:
        chosen = choose(workspace, account, is_operator)
        return replace(chosen, notes=(*chosen.notes, _OTHER_TERMS))
    if not standing.is_due(account, approval, chain):
        return drawn
    return replace(batches.read_next_batch(workspace, account, last, is_operator), notes=(_STANDING,))


def choose_refresh(workspace: Workspace, account: Account) -> Snapshot:
    """Return a snapshot of the whole file that nothing has been paid for, whether or not it has changed."""
    paid = _find_last_paid(workspace, account)
    replaces = batches.find_chain_end(workspace, account, paid).id if paid else None
    return _reuse_waiting_id(
        workspace, account, replace(ingest.read_private_file(workspace, account), replaces=replaces)
    )


def choose_batch(workspace: Workspace, account: Account) -> Snapshot:
    """Return a snapshot of the units that are new, which gives up any refresh that waits.

    Before the first charge everyone is new, and it is the whole file.
    """
    batches.check_can_take_batches(workspace)
    snapshot = _find_last_paid(workspace, account) or choose(workspace, account, is_operator=True)
    if not stored.is_paid(account, snapshot):
        return snapshot
    last = batches.find_chain_end(workspace, account, snapshot)
    return _reuse_waiting_id(
        workspace, account, batches.read_next_batch(workspace, account, last, is_exact=True)
    )


def find_last_ingested(workspace: Workspace, account: Account) -> Snapshot | None:
    """Return the snapshot that ingest chose for these settings, so that a run's later stages keep to it."""
    stage = workspace.stages[INGEST]
    receipt, snapshot_id = read_receipt(workspace, stage), LockEntry.read(workspace).select_ids(workspace)[0]
    is_current = (receipt.get("id"), receipt.get("key")) == (snapshot_id, compute_stage_key(workspace, stage))
    return stored.find(account, snapshot_id) if is_current else None


def pin_snapshot(workspace: Workspace, account: Account, snapshot: Snapshot) -> bool:
    """Store the snapshot, and name it in the lock file. Return whether the vault knew it before."""
    is_known = ingest.store_snapshot(workspace, account, snapshot)
    entry, paid = LockEntry.read(workspace), _find_last_paid(workspace, account)
    if entry.form and entry.form != workspace.snapshot_kind:
        left = _find_first_paid(account, entry.snapshot, entry.previous)
        entry = replace(entry, other_forms=entry.other_forms | ({entry.form: left.id} if left else {}))
    if entry.snapshot != snapshot.id or entry.form != workspace.snapshot_kind:
        previous = paid.id if paid and paid.id != snapshot.id else None
        entry = replace(entry, snapshot=snapshot.id, previous=previous, form=workspace.snapshot_kind)
        entry = replace(entry, file=workspace.settings.data.private, user_column=workspace.user_column)
    if snapshot.records is not None:
        entry = replace(entry, file=workspace.settings.data.private, reading=stamps.digest_reading(workspace))
    workspace.update_lock_entry(budget_id=account.id)
    entry.write(workspace)
    return is_known


def _find_last_paid(workspace: Workspace, account: Account) -> Snapshot | None:
    """Return the latest paid snapshot that the lock file names for these settings, or None."""
    return _find_first_paid(account, *LockEntry.read(workspace).select_ids(workspace))


def _find_first_paid(account: Account, *snapshot_ids: str | None) -> Snapshot | None:
    """Return the first of the snapshots with these ids that has been paid for, or None."""
    paid = {snapshot.id: snapshot for snapshot in stored.list_paid(account)}
    return next((paid[snapshot_id] for snapshot_id in snapshot_ids if snapshot_id in paid), None)


def _find_in_ledger(workspace: Workspace, account: Account) -> Snapshot | None:
    """Return the latest snapshot that the lock file lacks and that is paid or approved for these settings."""
    seen = {charge["id"] for charge in workspace.read_lock_entry().get("budget", {}).get("charges", ())}
    for snapshot in reversed(stored.list_paid(account)):
        plan = RunPlan(workspace, account, snapshot)
        own = (release for release in plan.releases.values() if release not in plan.base_releases.values())
        if any(release.charge and release.charge not in seen for release in own):
            return replace(snapshot, notes=(_PAID_BEFORE,))
    for snapshot in reversed(stored.list_snapshots(account)):
        bill = RunPlan(workspace, account, snapshot).bill if stored.is_approved(account, snapshot) else None
        if bill and not snapshot.batch and account.has_approved(bill):
            return snapshot
    return None


def _follow_file(workspace: Workspace, account: Account) -> Snapshot:
    """Read the private file and return its snapshot, or a stored snapshot that can stand for it.

    One with the same records can, and failing that one which the ledger has paid for with these settings.
    """
    present = ingest.read_private_file(workspace, account)
    equal = [each for each in reversed(stored.list_snapshots(account)) if _holds_the_same(each, present)]
    paid = [each for each in equal if stored.is_paid(account, each)]
    found = _find_in_ledger(workspace, account)
    if found and stored.is_paid(account, found) and (not paid or found.file == present.content):
        return _compare_with_file(workspace, account, found, is_exact=True)
    approved = [each for each in equal if stored.is_approved(account, each)]
    same = next(iter(paid or approved or equal), None)
    return replace(same, records=present.records, stamp=present.stamp) if same else present


def _holds_the_same(one: Snapshot, other: Snapshot) -> bool:
    """Return whether two snapshots have the same records, the same key for units, and the same batch."""
    return (one.content, one.key, one.batch) == (other.content, other.key, other.batch)


def _reuse_waiting_id(workspace: Workspace, account: Account, new: Snapshot) -> Snapshot:
    """Give a new snapshot the id of the unpaid one that the lock file names, if the two are the same.

    Asking twice for one refresh or batch gives one snapshot, and so one charge.
    """
    waiting = stored.find(account, LockEntry.read(workspace).select_ids(workspace)[0])
    if waiting is None or stored.is_paid(account, waiting):
        return new
    is_same = _holds_the_same(waiting, new) and waiting.replaces == new.replaces
    return replace(new, id=waiting.id, fingerprint=waiting.fingerprint) if is_same else new


def _compare_with_file(
    workspace: Workspace, account: Account, snapshot: Snapshot, is_exact: bool
) -> Snapshot:
    """Return the snapshot with notes on how the private file now differs from it.

    Unless `is_exact`, what the file holds changes nothing but the exact notes, which reach no log.
    """
    is_same_name = LockEntry.read(workspace).file in (None, workspace.settings.data.private)
    if not (workspace.stages.has_sites or source_exists(workspace.private)):
        if not is_same_name:
            raise BadInput(f"{workspace.private} cannot be read: no such file or directory.")
        return replace(snapshot, notes=(*snapshot.notes, _GONE))
    try:
        if ingest.read_stamped_fingerprint(workspace, account) == snapshot.file:
            return snapshot
        present = ingest.read_private_file(workspace, account, is_exact)
    except HushtuneError as error:
        # It may be the very file that was paid for, which an earlier version read less strictly.
        if is_exact and not (is_same_name and isinstance(error, BadInput)):
            raise
        return replace(snapshot, exact_notes=(f"{error} The run stays on this workspace's snapshot.",))
    if present.content != snapshot.file:
        advice = (_CHANGED, _NEW_ONLY) if batches.can_take_batches(workspace) else (_CHANGED,)
        return replace(snapshot, exact_notes=advice)
    records = present.records if is_exact and not snapshot.batch else None
    return replace(snapshot, records=records, stamp=present.stamp)
