"""What the ledger knows of a release's inputs: each snapshot's fingerprint, and each model's revision."""

from collections.abc import Mapping
from typing import Literal

from hushtune.privacy.ledger import database
from hushtune.privacy.ledger.accounts import Account


def fingerprints(account: Account) -> dict[str, str]:
    """By snapshot, oldest first."""
    with database.transaction(account.path) as db:
        return {row["id"]: row["fingerprint"] for row in account.rows(db, "snapshots")}


def add_snapshot(account: Account, snapshot: str, fingerprint: str) -> None:
    with database.transaction(account.path, write=True) as db:
        db.execute("INSERT OR IGNORE INTO snapshots VALUES (?, ?, ?)", (snapshot, account.id, fingerprint))


def mentions(account: Account, table: Literal["charges", "approvals"], snapshot: str) -> bool:
    with database.transaction(account.path) as db:
        return db.execute(f"SELECT 1 FROM {table} WHERE snapshot = ?", (snapshot,)).fetchone() is not None


def revisions(account: Account) -> dict[str, str]:
    """By the model's name."""
    with database.transaction(account.path) as db:
        return {row["name"]: row["revision"] for row in account.rows(db, "models")}


def add_revisions(account: Account, by_name: Mapping[str, str]) -> None:
    """A name keeps its first revision, so that an update on the hub never asks for a new charge."""
    with database.transaction(account.path, write=True) as db:
        rows = [(account.id, name, revision) for name, revision in by_name.items()]
        db.executemany("INSERT OR IGNORE INTO models VALUES (?, ?, ?)", rows)
