"""What the ledger knows of a release's inputs: each snapshot's fingerprint, and each model's revision."""

import json
from collections.abc import Collection, Mapping
from typing import Literal

from hushtune.base.files import Json
from hushtune.privacy.ledger import database
from hushtune.privacy.ledger.accounts import Account


def read_snapshot_rows(account: Account) -> list[Json]:
    """Return each snapshot's row, oldest first."""
    with database.transaction(account.path) as db:
        rows = account.rows(db, "snapshots")
    return [
        dict(row)
        | {"content": row["content"] or row["fingerprint"], "batch": json.loads(row["batch"] or "null")}
        for row in rows
    ]


def add_snapshot(account: Account, snapshot: Json) -> None:
    """Enter a snapshot in the ledger, unless it is there."""
    row = snapshot | {"data_set": account.id, "batch": snapshot["batch"] and json.dumps(snapshot["batch"])}
    values = ":id, :data_set, :fingerprint, :content, :batch, :key, :replaces"
    with database.transaction(account.path, write=True) as db:
        db.execute(f"INSERT INTO snapshots VALUES ({values}) ON CONFLICT (id) DO NOTHING", row)


def set_content(account: Account, snapshot: str, content: str) -> None:
    """Record the fingerprint of the records that a snapshot holds now."""
    with database.transaction(account.path, write=True) as db:
        db.execute("UPDATE snapshots SET content = ? WHERE id = ?", (content, snapshot))


def read_charged_snapshots(account: Account) -> dict[str, str | None]:
    """Return the id of each charge's snapshot, oldest first. A reconciled or a site's charge has none."""
    with database.transaction(account.path) as db:
        return {row["id"]: row["snapshot"] for row in account.rows(db, "charges")}


def find_charges(account: Account, snapshot_ids: Collection[str]) -> set[str]:
    """Return the ids of the charges that read one of these snapshots."""
    return {
        charge for charge, snapshot in read_charged_snapshots(account).items() if snapshot in snapshot_ids
    }


def is_snapshot_referenced(account: Account, table: Literal["charges", "approvals"], snapshot: str) -> bool:
    """Return whether any charge, or any approval, names the snapshot."""
    with database.transaction(account.path) as db:
        return db.execute(f"SELECT 1 FROM {table} WHERE snapshot = ?", (snapshot,)).fetchone() is not None


def read_revisions(account: Account) -> dict[str, str]:
    """Return the revision to which the data set keeps each model, by the model's name."""
    with database.transaction(account.path) as db:
        return {row["name"]: row["revision"] for row in account.rows(db, "models")}


def add_revisions(account: Account, by_name: Mapping[str, str]) -> None:
    """Record the models' revisions.

    A name keeps its first revision, so that an update on the hub never asks for a new charge.
    """
    with database.transaction(account.path, write=True) as db:
        rows = [(account.id, name, revision) for name, revision in by_name.items()]
        db.executemany("INSERT OR IGNORE INTO models VALUES (?, ?, ?)", rows)
