"""`hushtune forget`, and the copies of its list that let it outlive the vault."""

import json
import warnings
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from hushtune.base.errors import BadInput
from hushtune.engine import restricted
from hushtune.engine.workspace import Workspace
from hushtune.privacy.boundary import erasure, newcomers, vault
from hushtune.privacy.ledger import marks
from hushtune.privacy.ledger.accounts import OPEN, Account, find_account
from hushtune.readers.cells import Cell
from hushtune.readers.faults import BadRow
from hushtune.readers.users import parse_user_id

_STAYS = (
    "The releases that were already made stay, with all that was built on them. They still hold under their "
    "privacy guarantee.",
    "Your own files stay: the private file, its copies, and the vaults of sites on other machines.",
    "The ledger keeps a keyed digest of the id, with the charges that used it. That leaves this user out "
    "from now on, even if they are still in the file.",
)


@dataclass(frozen=True)
class Erasure:
    """The result of `forget`."""

    notes: list[str]
    """What was erased, and what stays."""
    was_found: bool = field(repr=False)
    """Whether a snapshot held the user. This is a fact about the private data, so do not log or share it."""


def forget(name: str, user: str | int, root: Path) -> Erasure:
    """Erase a user from the data set's snapshots, and record that later releases must leave them out."""
    account = _require_account_of_users(name)
    try:
        # As a file's cell would be read. An id in JSON text keeps a trailing .0, so both forms go.
        spellings = {parse_user_id({"id": form}, "id") for form in (user, Cell(str(user)))}
    except BadRow:
        raise BadInput("--user takes the id as data.user_column has it: text, or a whole number.") from None
    with vault.scratch_folder(), vault.lock_account(account):
        marks.forget(
            account, [newcomers.compute_mark(newcomers.derive_mark_key(account), each) for each in spellings]
        )
        try:
            beside = _copy_forgotten_list(account, root)
        finally:
            was_found = erasure.finish_erasures(account)
    notes = [
        f"No snapshot of {name} holds that id now, and its embeddings and logs are deleted. It cost nothing.",
        "This output does not say whether any held it. Only a terminal is warned of a misspelt id.",
    ]
    notes += [*_STAYS, *(f"A restore from {archive} will forget them too." for archive in beside)]
    notes.append("Back up the vault now: a restore from any other older backup may not know of this.")
    if (state := account.budget().state) != OPEN:
        notes.append(f"{name} was {state}. Run this command there too.")
    return Erasure(notes, was_found)


def record_backup(archive: Path) -> None:
    """Add an archive to the vault's list of backups, so that `forget` can leave its list beside each."""
    vault.store(_backups_file(), json.dumps(sorted({str(archive), *map(str, _read_backup_paths())})).encode())


def forgotten_list_path(archive: Path) -> Path:
    """Return the path, beside a backup, of the list of users who were forgotten after it was made."""
    return archive.with_name(f"{archive.name}.forgotten")


def _require_account_of_users(name: str) -> Account:
    """Return the named account. Raise `BadInput` unless its unit is the user."""
    if restricted.find_data_set_folders(name) and not find_account(vault.ledger_path(), name):
        raise BadInput(
            f"{name} has no budget, and no users to forget. Use hushtune datastore remove for a document, or "
            f"hushtune vault purge {name} for everything."
        )
    account = vault.require_account(name)
    if account.unit != "user":
        raise BadInput(
            f"{name} protects each record, so its snapshots do not say whose a record is. Delete the "
            f"person's rows from the file, and then the vault's copies: hushtune vault purge {name}"
        )
    return account


def _copy_forgotten_list(account: Account, root: Path) -> list[Path]:
    """Write the list of users to forget into the workspace, and beside each backup that has not moved.

    Return those backups.
    """
    try:
        with suppress(BadInput):
            workspace = Workspace.load(root)
            if workspace.settings.data.name == account.name:
                erasure.export_forgotten_list(account, workspace.forgotten)
    except OSError:
        warnings.warn(f"The workspace {root.resolve()} cannot be written, so it gets no list.", stacklevel=2)
    done = []
    for archive in filter(Path.is_file, _read_backup_paths()):
        try:
            erasure.export_forgotten_list(account, forgotten_list_path(archive))
            done.append(archive)
        except (OSError, BadInput):
            warnings.warn(f"{forgotten_list_path(archive)} cannot be written.", stacklevel=2)
    return done


def _backups_file() -> Path:
    """Return the path of the vault's list of its backups."""
    return vault.vault_home() / "backups.json"


def _read_backup_paths() -> list[Path]:
    """Return the paths that this vault has been backed up to, or restored from."""
    try:
        return list(map(Path, json.loads(_backups_file().read_bytes())))
    except FileNotFoundError:
        return []
    except (ValueError, TypeError):
        warnings.warn(f"{_backups_file()} is damaged, so earlier backups cannot be found.", stacklevel=2)
        return []
