"""The subcommands of `hushtune vault`, and `hushtune forget`."""

import sys
from pathlib import Path

from click import argument, option

import hushtune
from hushtune.base.errors import Refused
from hushtune.base.terminal import say, warn
from hushtune.cli.display import format_budget_line
from hushtune.cli.options import commands

_HOLDS_PRIVATE_DATA = "It holds keys and digests of private data, unencrypted: keep it as you keep the vault."


@commands.group()
def vault() -> None:
    """Verify, back up, restore, move or purge what the vault holds."""


@vault.command()
def verify() -> None:
    """Check that the vault's ledger, its charges and its stored files agree.

    It changes nothing, and exits with status 3 if there is a problem.
    """
    _verify_and_report()


@vault.command()
@argument("file")
@option(
    "--now",
    is_flag=True,
    help="Do not wait for a plan that is paid for and unfinished. After a restore, that plan costs again.",
)
def backup(file: str, now: bool) -> None:
    """Write the vault's ledger, releases and records of removals to one file.

    FILE must be new, and outside any Git tree or workspace. It holds no records, but it does hold keys and
    digests of private data, unencrypted.
    """
    from hushtune.operations import backups

    backups.back_up(Path(file).resolve(), now, on_wait=say)
    say(f"Wrote {file}. {_HOLDS_PRIVATE_DATA}")


@vault.command()
@argument("file")
def restore(file: str) -> None:
    """Fill an empty vault from a backup, or replace lost files in this one.

    FILE is what `hushtune vault backup` wrote. A ledger that exists is never overwritten.
    """
    from hushtune.operations import backups

    if (replaced := backups.restore(Path(file))) is None:
        say("Restored the vault. It knows nothing of what was spent after the backup.")
        say("Before you spend, run this in each workspace: hushtune budget reconcile")
        say("If anyone was forgotten since, repeat that: hushtune forget NAME --user ID")
    else:
        say(f"The vault has a ledger, which was left as it is. Lost files replaced: {replaced}.")
    _verify_and_report()


@vault.command("id")
def vault_id() -> None:
    """Print this vault's id, which `hushtune vault export` needs on another host."""
    from hushtune.operations import moves

    say(moves.ensure_vault_id())


@vault.command()
@argument("name")
@argument("file")
@option(
    "--to",
    required=True,
    metavar="ID",
    help="The id of the vault that will import it, as `hushtune vault id` prints it on that host.",
)
def export(name: str, file: str, to: str) -> None:
    """Close a data set in this vault, and write it to a file for another vault.

    NAME is the data set, and FILE the new file. Only the vault of --to can import it, so that the two can
    never both spend.
    """
    from hushtune.operations import moves

    if not moves.export_data_set(name, Path(file).resolve(), to):
        say(f"Wrote the removals of {name} to {file}. {_HOLDS_PRIVATE_DATA}")
        say("On the other host: hushtune vault import FILE, and then hushtune run, which builds the store.")
        return
    say(
        f"Closed {name} here, and wrote {file}. {_HOLDS_PRIVATE_DATA}",
        "On the other host: hushtune vault import FILE",
        f"Then, to delete the private data here: hushtune vault purge {name}",
        "Back up this vault now, and destroy older backups: they would open the data set here again.",
    )


@vault.command("import")
@argument("file")
def receive(file: str) -> None:
    """Open a data set that was exported to this vault.

    FILE is what `hushtune vault export` wrote on the other host.
    """
    from hushtune.operations import moves

    account = moves.import_data_set(Path(file))
    say(
        format_budget_line(account.budget())
        if account
        else "The removed documents will stay out of the store."
    )
    say("Back up this vault now, and delete the file.")


@vault.command()
@argument("name")
@option(
    "--models",
    is_flag=True,
    help="Also delete the models that a federation trained with no budget, which on a site's node may be "
    "the only copies.",
)
def purge(name: str, models: bool) -> None:
    """Delete a data set's private data from the vault, and keep its ledger and releases.

    NAME is the data set's name, as data.name has it. The private file is not touched.
    """
    from hushtune.operations import upkeep

    upkeep.purge(name, models, on_deleted=say)


@commands.command()
@argument("name")
@option("--user", required=True, metavar="ID", help="The person's id, as data.user_column has it.")
def forget(name: str, user: str) -> None:
    """Erase a person from the vault, and keep them out of later releases.

    NAME is the data set's name, as data.name has it. It spends nothing. The releases that were already made
    stay, and so does the private file.
    """
    erased = hushtune.forget(name, user=user)
    say(*erased.notes)
    # Whether someone was in the data is private, so no log learns it.
    if not erased.was_found and sys.stderr.isatty():
        warn(
            "Warning: no snapshot held that id. Check its spelling. This message reveals facts about your "
            "data, so do not share it."
        )


def _verify_and_report() -> None:
    """Check the vault and say that it is sound, or print its problems and raise `Refused`."""
    from hushtune.operations import upkeep
    from hushtune.privacy.boundary.vault import vault_home

    if problems := upkeep.verify():
        say(*problems)
        raise Refused(
            "The vault has problems. To replace lost files: hushtune vault restore BACKUP. To drop a damaged "
            "snapshot: hushtune vault purge NAME"
        )
    say(f"{vault_home()} is sound: its ledger, its charges and its stored files agree.")
