"""The subcommands of `hushtune vault`."""

from argparse import Namespace
from pathlib import Path

from hushtune.base.errors import Refused
from hushtune.base.files import remove
from hushtune.base.terminal import say
from hushtune.cli.display import budget_line
from hushtune.engine import unprotected
from hushtune.operations import backups, moves, upkeep
from hushtune.privacy.boundary import vault
from hushtune.privacy.boundary.vault import create_vault, hub_copies, vault_home
from hushtune.privacy.ledger import database
from hushtune.privacy.ledger.accounts import find_account

_HOLDS_PRIVATE_DATA = "It holds keys and digests of private data, unencrypted: keep it as you keep the vault."


def vault_verify(arguments: Namespace) -> None:
    if problems := upkeep.verify():
        say(*problems)
        raise Refused(
            "The vault has problems. To replace lost files: hushtune vault restore BACKUP. To drop a damaged "
            "snapshot: hushtune vault purge NAME"
        )
    say(f"{vault_home()} is sound: its ledger, its charges and its stored files agree.")


def vault_backup(arguments: Namespace) -> None:
    backups.back_up(Path(arguments.file).resolve(), arguments.now, on_wait=say)
    say(f"Wrote {arguments.file}. {_HOLDS_PRIVATE_DATA}")


def vault_restore(arguments: Namespace) -> None:
    replaced = backups.restore(Path(arguments.file))
    if replaced is None:
        say(
            "Restored the vault. It knows nothing of what was spent after the backup.",
            "Before you spend, run this in each workspace: hushtune budget reconcile",
        )
    else:
        say(f"The vault has a ledger, which was left as it is. Lost files replaced: {replaced}.")
    vault_verify(arguments)


def vault_id(arguments: Namespace) -> None:
    create_vault()
    database.create(vault.ledger_path())
    say(database.vault_id(vault.ledger_path()))


def vault_export(arguments: Namespace) -> None:
    if not moves.send(arguments.name, Path(arguments.file).resolve(), arguments.to):
        say(
            f"Wrote the removals of {arguments.name} to {arguments.file}. {_HOLDS_PRIVATE_DATA}",
            "On the other host: hushtune vault import FILE, and then hushtune run, which builds the store.",
        )
        return
    say(
        f"Closed {arguments.name} here, and wrote {arguments.file}. {_HOLDS_PRIVATE_DATA}",
        "On the other host: hushtune vault import FILE",
        f"Then, to delete the private data here: hushtune vault purge {arguments.name}",
        "Back up this vault now, and destroy older backups: they would open the data set here again.",
    )


def vault_import(arguments: Namespace) -> None:
    account = moves.receive(Path(arguments.file))
    say(
        budget_line(account.budget()) if account else "The removed documents will stay out of the store.",
        "Back up this vault now, and delete the file.",
    )


def vault_purge(arguments: Namespace) -> None:
    remove(hub_copies())
    remove(vault_home() / "private.log")
    if unprotected.purge(arguments.name, arguments.models):
        say(f"Deleted the unprotected data of {arguments.name}. Any record of removals and restricted/ stay.")
        if not find_account(vault.ledger_path(), arguments.name):
            return
    upkeep.purge(vault.account_named(arguments.name))
    say(
        f"Deleted the snapshots, embeddings and log of {arguments.name}. Its ledger and releases stay.",
        "The private file and the vaults of sites on other machines were not touched.",
    )
