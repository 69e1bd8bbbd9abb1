"""Moving a data set to another vault. At no moment can both spend from it.

It is closed here before the archive exists, and the archive names the one vault that may open it.
"""

from contextlib import nullcontext
from pathlib import Path

from hushtune.base.errors import BadInput, Refused
from hushtune.operations import archives, backups
from hushtune.pipelines.datastore import removals
from hushtune.privacy.boundary import erasure, newcomers, vault
from hushtune.privacy.ledger import database, transfer
from hushtune.privacy.ledger.accounts import Account, find_account, list_accounts


def ensure_vault_id() -> str:
    """Return this vault's id, creating the vault and its ledger if there are none."""
    vault.create_vault()
    database.create(vault.ledger_path())
    return database.read_vault_id(vault.ledger_path())


def export_data_set(name: str, archive: Path, target: str) -> Account | None:
    """Close a data set here, and write it to an archive that only the vault `target` can open.

    It can be repeated, to the same target only, if the archive is lost on the way. A datastore has no budget
    to close, and gives None. Its record of removals goes, and its documents come from their files.
    """
    removed = removals.in_vault(name)
    account = find_account(vault.ledger_path(), name) if removed else vault.require_account(name)
    if not database.is_vault_id(target):
        raise BadInput(f"{target!r} is not a vault's id. On the other host, run: hushtune vault id")
    if database.exists(vault.ledger_path()) and target == database.read_vault_id(vault.ledger_path()):
        raise BadInput("That is this vault's own id. On the other host, run: hushtune vault id")
    archives.check_target(archive)
    with vault.scratch_folder() as scratch, vault.lock_account(account) if account else nullcontext():
        extract = scratch / "ledger.sqlite"
        database.create(extract)
        files = []
        if account:
            erasure.finish_erasures(account)
            newcomers.record_paid_units(account)
            transfer.close(account, target)
            transfer.extract(account, extract)
            files = [*archives.list_lasting_files(account), *archives.list_unfinished_files(account)]
        archives.write_archive(archive, "moved data set", extract, files, removed)
    return account


def import_data_set(archive: Path) -> Account | None:
    """Open the data set that an archive brings to this vault. Return its account, or None for a datastore."""
    with archives.unpack_archive(archive, "moved data set") as extract:
        removals.into_vault(archives.read_removals(extract))
        if not list_accounts(extract):
            return None
        ledger = vault.ledger_path()
        sent = list_accounts(extract)[0]
        if not transfer.is_addressed_to(sent, ledger):
            raise Refused(f"{archive} was exported to another vault, and only that one can import it.")
        arrived = Account(ledger, sent.id, sent.name, sent.unit, sent.secret)
        with vault.lock_account(arrived):
            transfer.check_newer(sent, find_account(ledger, sent.name))
            backups.copy_files(sent, ledger.parent)
            transfer.admit(sent, ledger)
            erasure.finish_erasures(arrived)
    return arrived
