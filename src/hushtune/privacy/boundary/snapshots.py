"""Copies of the private records. No unit ever enters one later, and only its random id leaves the vault."""

import hmac
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from hushtune.base.errors import BadInput
from hushtune.base.files import Json, digest_of, random_id, replacing
from hushtune.base.formats import parquet_rows, write_parquet
from hushtune.base.records import Spool, content_digest
from hushtune.privacy.boundary import vault
from hushtune.privacy.boundary.guard import guarded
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


def of_records(
    account: Account, records: Sequence[Json], key: str | None, batch: Batch | None = None
) -> Snapshot:
    """Make a snapshot with a new id, even of records that an earlier one holds. It stores nothing.

    To take the earlier id would tell whoever sees the lock file or the charges that no unit has changed.
    """
    snapshot_id, content = random_id(), fingerprint_of(account, records)
    is_taken = batch is not None or any(known.fingerprint == content for known in all_of(account))
    fingerprint = digest_of([content, snapshot_id]) if is_taken else content
    return Snapshot(snapshot_id, fingerprint, content, batch, key, records=records)


def is_kept(account: Account, snapshot: Snapshot) -> bool:
    """One that was paid for counts even when its copy was deleted: it is copied again only on need."""
    return path_of(account, snapshot).exists() or is_paid(account, snapshot)


def is_paid(account: Account, snapshot: Snapshot) -> bool:
    return inputs.mentions(account, "charges", snapshot.id)


def is_approved(account: Account, snapshot: Snapshot) -> bool:
    return inputs.mentions(account, "approvals", snapshot.id)


def all_of(account: Account) -> list[Snapshot]:
    return [
        Snapshot(
            *(row["id"], row["fingerprint"], row["content"]),
            Batch(**row["batch"]) if row["batch"] else None,
            *(row["key"], row["replaces"]),
        )
        for row in inputs.snapshots(account)
    ]


def find(account: Account, snapshot_id: str | None) -> Snapshot | None:
    return next((snapshot for snapshot in all_of(account) if snapshot.id == snapshot_id), None)


def chain_of(account: Account, last: Snapshot) -> list[Snapshot]:
    """Return the snapshot and all that it follows or replaces, newest first."""
    known, chain = {snapshot.id: snapshot for snapshot in all_of(account)}, [last]
    while earlier := known.get(last.batch.follows if last.batch else last.replaces or ""):
        chain.append(last := earlier)
    return chain


def paid(account: Account) -> list[Snapshot]:
    charged = set(inputs.charged(account).values())
    return [snapshot for snapshot in all_of(account) if snapshot.id in charged]


def stored_records(account: Account, snapshot: Snapshot) -> Sequence[Json] | None:
    """None if the vault's copy is missing or damaged."""
    records = unchecked_records(account, snapshot)
    return records if records is not None and fingerprint_of(account, records) == snapshot.content else None


def is_intact(account: Account, snapshot: Snapshot) -> bool:
    """Without holding its records."""
    try:
        return fingerprint_of(account, _each_record(account, snapshot)) == snapshot.content
    except BadInput:
        return False


def unchecked_records(account: Account, snapshot: Snapshot) -> Sequence[Json] | None:
    try:
        return Spool(_each_record(account, snapshot), account.path.parent)
    except BadInput:
        return None


def _each_record(account: Account, snapshot: Snapshot) -> Iterator[Json]:
    # Parquet gives every row every column.
    for row in parquet_rows(path_of(account, snapshot)):
        yield {name: value for name, value in row.items() if value is not None}


def store(account: Account, snapshot: Snapshot, records: Sequence[Json]) -> None:
    row = {name: getattr(snapshot, name) for name in ("id", "fingerprint", "content", "key", "replaces")}
    inputs.add_snapshot(account, row | {"batch": asdict(snapshot.batch) if snapshot.batch else None})

    def write() -> None:
        with replacing(path_of(account, snapshot), mode=0o600) as file:
            write_parquet(file, records)

    guarded(account, "ingest", write)


def rewrite(account: Account, snapshot: Snapshot, records: Sequence[Json]) -> None:
    """Replace the records of a stored snapshot. After a kill, its copy is whole or counts as damaged."""
    inputs.set_content(account, snapshot.id, fingerprint_of(account, records))
    store(account, snapshot, records)


def path_of(account: Account, snapshot: Snapshot) -> Path:
    return vault.stored_path(account, "snapshots", f"{snapshot.id}.parquet")


def fingerprint_of(account: Account, records: Iterable[Json]) -> str:
    return hmac.digest(bytes.fromhex(account.secret), content_digest(records).encode(), "sha256").hex()
