"""Copies of the private records, which change only when someone is forgotten. Only a snapshot's random id
leaves the vault."""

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
from hushtune.privacy.ledger import inputs, marks
from hushtune.privacy.ledger.accounts import Account


@dataclass(frozen=True)
class Batch:
    """What makes a snapshot one of new units only."""

    follows: str
    """The snapshot whose results it adds to."""
    releases: dict[str, str]
    """The ids of those results, by stage."""
    after: str
    """The data set's last charge when the units were found to be new."""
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
    records: Sequence[Json] | None = field(default=None, repr=False)
    """Present when the snapshot was just read from the file."""
    marks: list[bytes] | None = field(default=None, repr=False)
    """Those of a batch's `records`."""
    notes: tuple[str, ...] = ()
    stamp: Path | None = field(default=None, repr=False)
    """Where the vault may note that the bytes just read give this snapshot."""

    @property
    def file(self) -> str:
        """The fingerprint of the file that it was taken from."""
        return self.batch.file if self.batch else self.content


def of_records(account: Account, records: Sequence[Json], batch: Batch | None = None) -> Snapshot:
    """Under the id that the ledger has for it, if it has one."""
    content = fingerprint_of(account, records)
    fingerprint = digest_of([content, asdict(batch)]) if batch else content
    ids = {known.fingerprint: known.id for known in all_of(account)}
    return Snapshot(ids.get(fingerprint) or random_id(), fingerprint, content, batch, records)


def is_kept(account: Account, snapshot: Snapshot) -> bool:
    """One that was paid for counts even when its copy was deleted: it is copied again only on need."""
    return path_of(account, snapshot).exists() or is_paid(account, snapshot)


def is_paid(account: Account, snapshot: Snapshot) -> bool:
    return inputs.mentions(account, "charges", snapshot.id)


def is_approved(account: Account, snapshot: Snapshot) -> bool:
    return inputs.mentions(account, "approvals", snapshot.id)


def all_of(account: Account) -> list[Snapshot]:
    return [Snapshot(*row[:3], Batch(**row[3]) if row[3] else None) for row in inputs.snapshots(account)]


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
    batch = asdict(snapshot.batch) if snapshot.batch else None
    inputs.add_snapshot(account, snapshot.id, snapshot.fingerprint, snapshot.content, batch)
    if snapshot.marks is not None:
        marks.note(account, snapshot.id, snapshot.marks)

    def write() -> None:
        with replacing(path_of(account, snapshot), mode=0o600) as file:
            write_parquet(file, records)

    guarded(account, "ingest", write)


def path_of(account: Account, snapshot: Snapshot) -> Path:
    return vault.stored_path(account, "snapshots", f"{snapshot.id}.parquet")


def fingerprint_of(account: Account, records: Iterable[Json]) -> str:
    return hmac.digest(bytes.fromhex(account.secret), content_digest(records).encode(), "sha256").hex()
