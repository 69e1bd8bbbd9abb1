"""Immutable copies of the private records. Only a snapshot's random id leaves the vault."""

import hmac
from dataclasses import dataclass, field, replace
from pathlib import Path

from hushtune.base.errors import BadInput
from hushtune.base.files import Json
from hushtune.base.formats import content_digest, parquet_bytes, read_parquet
from hushtune.privacy.boundary import vault
from hushtune.privacy.boundary.guard import guarded
from hushtune.privacy.ledger import inputs
from hushtune.privacy.ledger.accounts import Account


@dataclass(frozen=True)
class Snapshot:
    id: str
    """Random, so it may leave the vault."""
    fingerprint: str = field(repr=False)
    records: list[Json] | None = field(default=None, repr=False)
    """Present when the snapshot was just read from the file."""
    notes: tuple[str, ...] = ()
    stamp: Path | None = field(default=None, repr=False)
    """Where the vault may note that the bytes just read give this snapshot."""


def as_known(account: Account, snapshot: Snapshot) -> Snapshot:
    """Under the id that the ledger has for its content, if it has one."""
    ids = {known.fingerprint: known.id for known in all_of(account)}
    return replace(snapshot, id=ids.get(snapshot.fingerprint, snapshot.id))


def is_kept(account: Account, snapshot: Snapshot) -> bool:
    """One that was paid for counts even when its copy was deleted: it is copied again only on need."""
    return path_of(account, snapshot).exists() or is_paid(account, snapshot)


def is_paid(account: Account, snapshot: Snapshot) -> bool:
    return inputs.mentions(account, "charges", snapshot.id)


def is_approved(account: Account, snapshot: Snapshot) -> bool:
    return inputs.mentions(account, "approvals", snapshot.id)


def all_of(account: Account) -> list[Snapshot]:
    return [Snapshot(*known) for known in inputs.fingerprints(account).items()]


def paid(account: Account) -> list[Snapshot]:
    return [snapshot for snapshot in all_of(account) if is_paid(account, snapshot)]


def stored_records(account: Account, snapshot: Snapshot) -> list[Json] | None:
    """None if the vault's copy is missing or damaged."""
    try:
        rows = read_parquet(path_of(account, snapshot))
    except BadInput:
        return None
    # Parquet gives every row every column.
    records = [{name: value for name, value in row.items() if value is not None} for row in rows]
    return records if fingerprint_of(account, records) == snapshot.fingerprint else None


def store(account: Account, snapshot: Snapshot, records: list[Json]) -> None:
    inputs.add_snapshot(account, snapshot.id, snapshot.fingerprint)
    guarded(account, "ingest", lambda: vault.store(path_of(account, snapshot), parquet_bytes(records)))


def path_of(account: Account, snapshot: Snapshot) -> Path:
    return vault.stored_path(account, "snapshots", f"{snapshot.id}.parquet")


def fingerprint_of(account: Account, records: list[Json]) -> str:
    return hmac.digest(bytes.fromhex(account.secret), content_digest(records).encode(), "sha256").hex()
