"""The vault: a 0700 folder outside every workspace and every Git tree, with a folder for each data set."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from platformdirs import user_state_path

from hushtune.base.errors import BadInput, Refused
from hushtune.base.files import hash_json, hold_lock, make_folder, remove, write_durably
from hushtune.privacy.ledger import database
from hushtune.privacy.ledger.accounts import Account, find_account, list_accounts


def ledger_path() -> Path:
    """Return where this machine's vault keeps its ledger."""
    return vault_home() / "ledger.sqlite"


def require_ledger() -> Path:
    """Return the ledger's path. Raise `Refused` if the vault has no ledger."""
    if not database.exists(ledger_path()):
        raise Refused(f"{vault_home()} holds no ledger. Check HUSHTUNE_HOME, or: hushtune vault restore FILE")
    return ledger_path()


def require_account(name: str) -> Account:
    """Return the data set's account. Raise `Refused` if no budget is open for it."""
    account = find_account(ledger_path(), name)
    if account is None:
        raise Refused(
            f"No budget is open for {name}. To open one: hushtune budget open {name} --epsilon 8 --delta 1e-5"
        )
    return account


def list_real_accounts() -> list[Account]:
    """Return the accounts of all data sets in the vault but the samples."""
    return [account for account in list_accounts(ledger_path()) if not account.is_sample]


def account_folder(account: Account) -> Path:
    """Return the data set's folder in the vault."""
    return account.path.parent / "data_sets" / account.id


def record_site_folder(account: Account, site_folder: Path) -> None:
    """Note that a site's own budget has its rows in this folder, under another data set."""
    note = account_folder(account) / "shelves" / _hash_site_folder(site_folder)
    if not note.exists():
        store(note, b"")


def list_site_folders(account: Account) -> list[Path]:
    """Return the folders of the sites on this machine that hold the data set's rows."""
    home, noted = account.path.parent, {note.name for note in account_folder(account).glob("shelves/*")}
    site_folders = home.glob("data_sets/*/sites/*")
    return [s for s in site_folders if s.parents[1].name == account.id or _hash_site_folder(s) in noted]


def _hash_site_folder(site_folder: Path) -> str:
    """Return a name for a site's folder that does not depend on where the vault lies."""
    return hash_json(site_folder.parts[-3:])


def stored_path(account: Account, kind: str, name: str) -> Path:
    """Return the path of a file of some kind, such as releases, in the data set's folder."""
    return account_folder(account) / kind / name


def store(path: Path, content: bytes) -> None:
    """Write a file durably, readable by its owner alone."""
    write_durably(path, content, mode=0o600)


def lock_account(account: Account) -> AbstractContextManager[None]:
    """Return the lock under which one process at a time plans, charges and computes for a data set."""
    create_vault()
    make_folder(account_folder(account))
    return hold_lock(account_folder(account) / "lock", f"the data set {account.name}")


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Yield an empty temporary folder inside the vault, so that no private byte goes to a shared one.

    Take it before `lock_account`, never after.
    """
    create_vault()
    folder = vault_home() / "scratch"
    with hold_lock(vault_home() / "scratch.lock", "the vault's archives"):
        remove(folder)
        folder.mkdir()
        try:
            yield folder
        finally:
            remove(folder)


def vault_home() -> Path:
    """Return the vault's folder. Raise `BadInput` if it lies in a Git tree or a workspace."""
    home = Path(os.environ.get("HUSHTUNE_HOME") or user_state_path("hushtune")).expanduser().resolve()
    if tree := find_enclosing_tree(home):
        raise BadInput(
            f"The vault {home} would lie inside the Git tree or workspace {tree}, where it could be "
            "committed or cleaned away. Set HUSHTUNE_HOME to a folder outside it."
        )
    return home


def find_enclosing_tree(path: Path) -> Path | None:
    """Return the Git tree or the workspace that `path` lies in, or None."""
    for folder in (path, *path.parents):
        if (folder / ".git").exists() or all(
            (folder / name).exists() for name in ("params.yaml", "dvc.yaml")
        ):
            return folder
    return None


def create_vault() -> None:
    """Create the vault's folder if need be, and close it to other users."""
    home = vault_home()
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        home.chmod(0o700)
    except OSError as error:
        if home.is_dir():
            raise BadInput(
                f"The vault {home} cannot be written: {error.strerror}. Every run locks it, so mount it for "
                "writing, and run as its owner."
            ) from None
        raise BadInput(f"The vault {home} cannot be made: {error.strerror}. Set HUSHTUNE_HOME.") from None


def hub_cache_folder() -> Path:
    """Return the vault's cache of private data sets from the Hub, whose own cache no purge would reach."""
    return vault_home() / "hub"
