"""Whom each snapshot held, and who is to be forgotten. A unit stands as its mark, which is a keyed digest.

They lie in the ledger, so that no backup, restore or move can bring a charge without them.
"""

import hashlib
from collections.abc import Collection, Iterable, Mapping

from hushtune.privacy.ledger import database
from hushtune.privacy.ledger.accounts import Account, get_operator, log

MARK_BYTES, ID_DIGEST_BYTES = 16, 8


def read_marks(account: Account, snapshot: str) -> set[bytes] | None:
    """Return the marks of a snapshot's units, or None if they were never recorded or are damaged."""
    with database.transaction(account.path) as db:
        row = db.execute("SELECT marks, sha256 FROM units WHERE snapshot = ?", (snapshot,)).fetchone()
    if row is None or not isinstance(row[0], bytes) or _digest(snapshot, row[0]) != row[1]:
        return None
    joined = row[0]
    return {joined[start : start + MARK_BYTES] for start in range(0, len(joined), MARK_BYTES)}


def record_marks(account: Account, snapshot: str, marks: Iterable[bytes]) -> None:
    """Store the marks of a snapshot's units in the ledger."""
    joined = b"".join(sorted(set(marks)))
    with database.transaction(account.path, write=True) as db:
        row = snapshot, account.id, joined, _digest(snapshot, joined)
        db.execute("INSERT OR REPLACE INTO units VALUES (?, ?, ?, ?, NULL)", row)


def read_id_digests(account: Account, snapshot: str) -> dict[bytes, bytes] | None:
    """Return a digest of each unit's id, in any spelling, by its mark. None if they were never noted."""
    with database.transaction(account.path) as db:
        row = db.execute("SELECT id_digests FROM units WHERE snapshot = ?", (snapshot,)).fetchone()
    if row is None or row[0] is None:
        return None
    size = MARK_BYTES + ID_DIGEST_BYTES
    entries = (row[0][start : start + size] for start in range(0, len(row[0]), size))
    return {entry[:MARK_BYTES]: entry[MARK_BYTES:] for entry in entries}


def record_id_digests(account: Account, snapshot: str, digests: Mapping[bytes, bytes]) -> None:
    """Store, by mark, the digest of each of a snapshot's ids."""
    joined = b"".join(mark + digests[mark] for mark in sorted(digests))
    with database.transaction(account.path, write=True) as db:
        db.execute("UPDATE units SET id_digests = ? WHERE snapshot = ?", (joined, snapshot))


def drop_unpaid(account: Account) -> None:
    """Delete the marks of the snapshots that no charge has read."""
    with database.transaction(account.path, write=True) as db:
        db.execute("PRAGMA secure_delete = ON")
        paid = "SELECT 1 FROM charges WHERE charges.snapshot = units.snapshot"
        db.execute(f"DELETE FROM units WHERE data_set = ? AND NOT EXISTS ({paid})", (account.id,))


def read_forgotten(account: Account) -> dict[bytes, bool]:
    """Return the mark of each user to forget, with whether the erasure has been finished."""
    with database.transaction(account.path) as db:
        return {row["mark"]: bool(row["erased"]) for row in account.rows(db, "forgotten")}


def forget(account: Account, marks: Collection[bytes], source: str = "") -> None:
    """Add users, by their marks, to those whom the data set must forget.

    From here on they are left out, and the next process to lock the data set finishes their erasure.
    """
    with database.transaction(account.path, write=True) as db:
        db.executemany("INSERT OR REPLACE INTO forgotten VALUES (?, ?, 0)", [(account.id, m) for m in marks])
        log(db, account.id, "forget", f"from {source}" if source else f"asked for by {get_operator()}")


def mark_erased(account: Account) -> None:
    """Record that every forgotten user has been erased from the vault's copies."""
    with database.transaction(account.path, write=True) as db:
        db.execute("UPDATE forgotten SET erased = 1 WHERE data_set = ?", (account.id,))


def _digest(snapshot: str, joined: bytes) -> str:
    """Return the checksum by which damage to a snapshot's marks shows."""
    return hashlib.sha256(snapshot.encode() + joined).hexdigest()
