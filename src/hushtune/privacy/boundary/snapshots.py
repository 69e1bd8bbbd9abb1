"""Copies of the private records. No unit ever enters one later, and only its random id leaves the vault."""

import hmac
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from hushtune.base.errors import BadInput
from hushtune.base.files import Json, hash_json, open_atomically, random_id
from hushtune.base.formats import iter_parquet_rows, write_parquet
from hushtune.base.records import Spool, hash_records
from hushtune.privacy.boundary import vault
from hushtune.privacy.boundary.guard import run_guarded
from hushtune.privacy.ledger import inputs
from hushtune.privacy.ledger.accounts import Account


@dataclass(frozen=True)
class Batch:
    """What makes a snapshot one of new units only."""

    follows: str
    """The last snapshot of its chain."""
    releases: dict[str, str]
    """The ids of the results that it adds to, by stage."""
    file: str = field(repr=False)
    """The fingerprint of the whole file."""


@dataclass(frozen=True)
class Snapshot:
    """The private records as they were read at one time."""

    id: str
    """Random, so it may leave the vault."""
    fingerprint: str = field(repr=False)
    """In the keys of its releases, so it never changes."""
    content: str = field(repr=False)
    """The fingerprint of the records that it holds now."""
    batch: Batch | None = None
    key: str | None = None
    """What its units are known by, such as `user`. None for records that have no key."""
    replaces: str | None = None
    """For a refresh, the last snapshot of the chain before it."""
    records: Sequence[Json] | None = field(default=None, repr=False)
    """Present when the snapshot was just read from the file."""
    file_records: Sequence[Json] | None = field(default=None, repr=False)
    """Those of the whole file, when a batch was just taken from it."""
    notes: tuple[str, ...] = ()
    """What any log may say of it."""
    exact_notes: tuple[str, ...] = field(default=(), repr=False)
    """What one unit could change, which is for the operator alone."""
    stamp: Path | None = field(default=None, repr=False)
    """Where the vault may note that the bytes just read give this snapshot."""

    @property
    def file(self) -> str:
        """The fingerprint of the file that it was taken from."""
        return self.batch.file if self.batch else self.content


def build_snapshot(
    account: Account, records: Sequence[Json], key: str | None, batch: Batch | None = None
) -> Snapshot:
    """Make a snapshot with a new id, even of records that an earlier one holds. It stores nothing.

    To take the earlier id would tell whoever sees the lock file or the charges that no unit has changed.
    """
    snapshot_id, content = random_id(), compute_fingerprint(account, records)
    is_taken = batch is not None or any(known.fingerprint == content for known in list_snapshots(account))
    fingerprint = hash_json([content, snapshot_id]) if is_taken else content
    return Snapshot(snapshot_id, fingerprint, content, batch, key, records=records)


def is_stored_or_paid(account: Account, snapshot: Snapshot) -> bool:
    """Return whether the vault has a copy of the snapshot, or a charge has read it.

    One that was paid for counts even when its copy was deleted: it is copied again only on need.
    """
    return snapshot_path(account, snapshot).exists() or is_paid(account, snapshot)


def is_paid(account: Account, snapshot: Snapshot) -> bool:
    """Return whether a charge has read the snapshot."""
    return inputs.is_snapshot_referenced(account, "charges", snapshot.id)


def is_approved(account: Account, snapshot: Snapshot) -> bool:
    """Return whether an approval names the snapshot."""
    return inputs.is_snapshot_referenced(account, "approvals", snapshot.id)


def list_snapshots(account: Account) -> list[Snapshot]:
    """Return every snapshot that the ledger knows, oldest first and without records."""
    return [
        Snapshot(
            *(row["id"], row["fingerprint"], row["content"]),
            Batch(**row["batch"]) if row["batch"] else None,
            *(row["key"], row["replaces"]),
        )
        for row in inputs.read_snapshot_rows(account)
    ]


def find(account: Account, snapshot_id: str | None) -> Snapshot | None:
    """Return the ledger's snapshot with this id, or None."""
    return next((snapshot for snapshot in list_snapshots(account) if snapshot.id == snapshot_id), None)


def trace_chain(account: Account, last: Snapshot) -> list[Snapshot]:
    """Return the snapshot and all that it follows or replaces, newest first."""
    known, chain = {snapshot.id: snapshot for snapshot in list_snapshots(account)}, [last]
    while earlier := known.get(last.batch.follows if last.batch else last.replaces or ""):
        chain.append(earlier)
        last = earlier
    return chain


def list_paid(account: Account) -> list[Snapshot]:
    """Return the snapshots that a charge has read, oldest first."""
    charged = set(inputs.read_charged_snapshots(account).values())
    return [snapshot for snapshot in list_snapshots(account) if snapshot.id in charged]


def read_verified_records(account: Account, snapshot: Snapshot) -> Sequence[Json] | None:
    """Return the records of the vault's copy, or None if it is missing or damaged."""
    records = read_unverified_records(account, snapshot)
    return (
        records if records is not None and compute_fingerprint(account, records) == snapshot.content else None
    )


def is_intact(account: Account, snapshot: Snapshot) -> bool:
    """Return whether the vault's copy has the snapshot's fingerprint, without holding its records."""
    try:
        return compute_fingerprint(account, _iter_records(account, snapshot)) == snapshot.content
    except BadInput:
        return False


def read_unverified_records(account: Account, snapshot: Snapshot) -> Sequence[Json] | None:
    """Return the records of the vault's copy, whatever its fingerprint, or None if it cannot be read."""
    try:
        return Spool(_iter_records(account, snapshot), account.path.parent)
    except BadInput:
        return None


def _iter_records(account: Account, snapshot: Snapshot) -> Iterator[Json]:
    """Yield the records in the vault's copy of a snapshot."""
    # Parquet gives every row every column.
    for row in iter_parquet_rows(snapshot_path(account, snapshot)):
        yield {name: value for name, value in row.items() if value is not None}


def store(account: Account, snapshot: Snapshot, records: Sequence[Json]) -> None:
    """Enter the snapshot in the ledger, and write its records into the vault."""
    row = {name: getattr(snapshot, name) for name in ("id", "fingerprint", "content", "key", "replaces")}
    inputs.add_snapshot(account, row | {"batch": asdict(snapshot.batch) if snapshot.batch else None})

    def write() -> None:
        with open_atomically(snapshot_path(account, snapshot), mode=0o600) as file:
            write_parquet(file, records)

    run_guarded(account, "ingest", write)


def rewrite(account: Account, snapshot: Snapshot, records: Sequence[Json]) -> None:
    """Replace the records of a stored snapshot. After a kill, its copy is whole or counts as damaged."""
    inputs.set_content(account, snapshot.id, compute_fingerprint(account, records))
    store(account, snapshot, records)


def snapshot_path(account: Account, snapshot: Snapshot) -> Path:
    """Return where the vault keeps a snapshot's records."""
    return vault.stored_path(account, "snapshots", f"{snapshot.id}.parquet")


def compute_fingerprint(account: Account, records: Iterable[Json]) -> str:
    """Return a keyed digest of the records that is the same in any order."""
    return hmac.digest(bytes.fromhex(account.secret), hash_records(records).encode(), "sha256").hex()
