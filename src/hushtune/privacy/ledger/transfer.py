"""A data set's rows on their way to another ledger. At no moment can both spend from it."""

import sqlite3
from pathlib import Path

from hushtune.base.errors import Refused
from hushtune.privacy.ledger import database
from hushtune.privacy.ledger.accounts import OPEN, Account, log
from hushtune.privacy.ledger.amendments import forfeit

# Parents first, for the foreign keys. Approvals stay behind: whoever runs the new host gives their own.
_TABLES = ("data_sets", "snapshots", "units", "models", "charges", "releases", "log")


def close(account: Account, target: str) -> None:
    """Close the data set in this ledger, as moved to the vault with the id `target`."""
    with database.transaction(account.path, write=True) as db:
        row = account.row(db)
        if row["state"] != _format_moved_state(target):
            account.check_open(row)
            db.execute(
                "UPDATE data_sets SET state = ? WHERE id = ?", (_format_moved_state(target), account.id)
            )
            db.execute("DELETE FROM approvals WHERE data_set = ?", (account.id,))
            log(db, account.id, "export", f"to vault {target}")


def extract(account: Account, ledger: Path) -> None:
    """Copies the data set into an empty ledger."""
    with database.transaction(account.path) as source, database.transaction(ledger, write=True) as db:
        _copy_rows(source, db, account.id)


def is_addressed_to(sent: Account, ledger: Path) -> bool:
    """Return whether the exported data set was meant for the vault of this ledger."""
    return database.exists(ledger) and sent.budget().state == _format_moved_state(
        database.read_vault_id(ledger)
    )


def admit(sent: Account, ledger: Path) -> None:
    """Opens the extracted data set in `ledger`, in place of what that knew of it."""
    releases = sent.releases()
    with database.transaction(sent.path) as source, database.transaction(ledger, write=True) as db:
        for table in reversed(_TABLES):
            db.execute(f"DELETE FROM {table} WHERE {_owner_column(table)} = ?", (sent.id,))
        _copy_rows(source, db, sent.id)
        db.execute("UPDATE data_sets SET state = ? WHERE id = ?", (OPEN, sent.id))
        # A restored vault may have imported this very archive before, and forgotten.
        if db.execute("SELECT restored FROM vault").fetchone()[0]:
            forfeit(db, sent.id, releases)
        log(db, sent.id, "import", f"into vault {database.query_vault_id(db)}")


def check_newer(sent: Account, here: Account | None) -> None:
    """Raise `Refused` unless an exported data set may replace this vault's record of it.

    A data set may come back, but an archive that was used before would undo later charges.
    """
    if here is None:
        return
    if here.id != sent.id:
        raise Refused(
            f"This vault has another data set named {sent.name}. Import into a vault that has none."
        )
    budget, theirs = here.budget(), sent.budget()
    moved_since = len(theirs.moves) > len(budget.moves) and theirs.moves[: len(budget.moves)] == budget.moves
    knows_all = {c["id"] for c in budget.charges} <= {c["id"] for c in theirs.charges}
    if budget.state == OPEN or not (moved_since and knows_all):
        raise Refused(f"This vault's record of {sent.name} is newer than the archive, which was used before.")


def _copy_rows(source: sqlite3.Connection, target: sqlite3.Connection, data_set: str) -> None:
    """Copy all of a data set's rows, but its approvals, to another ledger."""
    for table in _TABLES:
        for row in source.execute(
            f"SELECT * FROM {table} WHERE {_owner_column(table)} = ? ORDER BY rowid", (data_set,)
        ):
            target.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", tuple(row))
    # Whoever was forgotten at either end stays so, and is erased again from what arrives.
    marks = source.execute("SELECT data_set, mark FROM forgotten WHERE data_set = ?", (data_set,))
    target.executemany("INSERT OR IGNORE INTO forgotten VALUES (?, ?, 0)", map(tuple, marks))
    target.execute("UPDATE forgotten SET erased = 0 WHERE data_set = ?", (data_set,))


def _owner_column(table: str) -> str:
    """Return the column of a table that names the data set."""
    return "id" if table == "data_sets" else "data_set"


def _format_moved_state(target: str) -> str:
    """Return the state of a data set that has moved to the vault `target`."""
    return f"moved to vault {target}"
