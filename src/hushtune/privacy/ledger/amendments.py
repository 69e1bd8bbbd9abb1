"""The few changes that an operator may make to a budget. Each is logged, and none lowers what is spent."""

import json
import sqlite3
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from hushtune.base.errors import BadInput, Refused
from hushtune.base.files import Json
from hushtune.privacy.ledger import database
from hushtune.privacy.ledger.accounts import (
    Account,
    Release,
    check_terms,
    get_operator,
    list_accounts,
    log,
    validate_reason,
)


def raise_cap(account: Account, epsilon: float | None, delta: float | None, reason: str) -> None:
    """Raise the data set's cap, and log the reason. Raise `BadInput` unless the new one is higher."""
    reason = validate_reason(reason)
    if not reason:
        raise BadInput("Raising a cap needs a reason, which goes in the ledger's log.")
    with database.transaction(account.path, write=True) as db:
        row = account.row(db)
        account.check_open(row)
        old = float(row["epsilon_cap"]), float(row["delta_cap"])
        new = float(old[0] if epsilon is None else epsilon), float(old[1] if delta is None else delta)
        check_terms(account.name, *new, account.unit)
        if new == old or new[0] < old[0] or new[1] < old[1]:
            raise BadInput(
                f"The cap of {account.name} is epsilon {old[0]:g}, delta {old[1]:g}. Give a higher one."
            )
        query = "UPDATE data_sets SET epsilon_cap = ?, delta_cap = ? WHERE id = ?"
        db.execute(query, (*map(repr, new), account.id))
        change = f"epsilon {old[0]:g} to {new[0]:g}, delta {old[1]:g} to {new[1]:g}"
        log(db, account.id, "raise", f"{change}: {reason}")


def set_unit(account: Account, unit: str, is_asked_for: bool) -> Account:
    """Set whom the budget protects, which is possible until the first charge. Approvals are withdrawn."""
    with database.transaction(account.path, write=True) as db:
        is_new = account.row(db)["unit"] != unit
        if is_new:
            if db.execute("SELECT 1 FROM charges WHERE data_set = ?", (account.id,)).fetchone():
                raise Refused(f"{account.name} has spent, so its unit is fixed.")
            db.execute("UPDATE data_sets SET unit = ? WHERE id = ?", (unit, account.id))
            db.execute("DELETE FROM approvals WHERE data_set = ?", (account.id,))
        if is_new or is_asked_for:
            log(
                db,
                account.id,
                "unit",
                f"{unit}, {'asked for' if is_asked_for else 'set'} by {get_operator()}",
            )
    return replace(account, unit=unit)


def append_to_log(account: Account, action: str, detail: str) -> None:
    """Add an entry to the data set's log."""
    with database.transaction(account.path, write=True) as db:
        log(db, account.id, action, detail)


def widen_batch(account: Account, charge: str, terms: Json) -> None:
    """Count a stored batch on top of more charges than it was."""
    with database.transaction(account.path, write=True) as db:
        db.execute("UPDATE charges SET batch = ? WHERE id = ?", (json.dumps(terms), charge))
        log(db, account.id, "recount", f"batch {charge} may share units with earlier charges")


def revoke_approvals(account: Account) -> int:
    """Withdraw all of the data set's approvals, and return their number."""
    with database.transaction(account.path, write=True) as db:
        count = db.execute("DELETE FROM approvals WHERE data_set = ?", (account.id,)).rowcount
        if count:
            log(db, account.id, "revoke", f"approvals withdrawn: {count}")
    return count


def forfeit(db: sqlite3.Connection, data_set: str, releases: Sequence[Release]) -> None:
    """Give up the releases that an old copy of a ledger shows as unfinished. Their charge stays.

    They may have been drawn and published since, so finishing them would be a free redraw.
    """
    for release in releases:
        if db.execute("DELETE FROM releases WHERE id = ? AND sha256 IS NULL", (release.id,)).rowcount:
            log(
                db, data_set, "forfeit", f"the unfinished {release.description['stage']} release {release.id}"
            )


def mark_restored(ledger: Path) -> None:
    """Log that the ledger came from a backup, and give up its approvals and unfinished releases.

    Since the backup, approvals may have been used and unfinished releases drawn.
    """
    for account in list_accounts(ledger):
        revoke_approvals(account)
        releases = account.releases()
        with database.transaction(ledger, write=True) as db:
            forfeit(db, account.id, releases)
            log(db, account.id, "restore", "from a backup; later charges are not in this ledger")
    with database.transaction(ledger, write=True) as db:
        db.execute("UPDATE vault SET restored = 1")
