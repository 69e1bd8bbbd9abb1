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
from hushtune.privacy.ledger.accounts import Account, accounts_in, find_account


def vault_id() -> str:
    vault.create_vault()
    database.create(vault.ledger_path())
    return database.vault_id(vault.ledger_path())


def send(name: str, archive: Path, target: str) -> Account | None:
    """It can be repeated, to the same target only, if the archive is lost on the way.

    A datastore has no budget to close. Its record of removals goes, and its documents come from their files.
    """
    removed = removals.in_vault(name)
    account = find_account(vault.ledger_path(), name) if removed else vault.account_named(name)
    if not database.is_vault_id(target):
        raise BadInput(f"{target!r} is not a vault's id. On the other host, run: hushtune vault id")
    if database.exists(vault.ledger_path()) and target == database.vault_id(vault.ledger_path()):
        raise BadInput("That is this vault's own id. On the other host, run: hushtune vault id")
    archives.check_target(archive)
    with vault.scratch_folder() as scratch, vault.sole_access(account) if account else nullcontext():
        database.create(extract := scratch / "ledger.sqlite")
        files = []
        if account:
            erasure.finish(account)
            newcomers.record_paid_units(account)
            transfer.close(account, target)
            transfer.extract(account, extract)
            files = [*archives.lasting_files(account), *archives.unfinished_files(account)]
        archives.write(archive, "moved data set", extract, files, removed)
    return account


def receive(archive: Path) -> Account | None:
    """None for a datastore."""
    with archives.unpacked(archive, "moved data set") as extract:
        removals.into_vault(archives.removals_in(extract))
        if not accounts_in(extract):
            return None
        ledger = vault.ledger_path()
        sent = accounts_in(extract)[0]
        if not transfer.is_for(sent, ledger):
            raise Refused(f"{archive} was exported to another vault, and only that one can import it.")
        arrived = Account(ledger, sent.id, sent.name, sent.unit, sent.secret)
        with vault.sole_access(arrived):
            transfer.check_newer(sent, find_account(ledger, sent.name))
            backups.copy_files(sent, ledger.parent)
            transfer.admit(sent, ledger)
            erasure.finish(arrived)
    return arrived
