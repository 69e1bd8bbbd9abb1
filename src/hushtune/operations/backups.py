"""Backing up the vault, and restoring it. A restore never rolls a ledger back."""

import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from hushtune.base.errors import Refused
from hushtune.base.files import open_atomically
from hushtune.operations import archives, forgetting, upkeep
from hushtune.pipelines.datastore import removals
from hushtune.privacy.boundary import erasure, newcomers, vault
from hushtune.privacy.ledger import database, inputs, marks
from hushtune.privacy.ledger.accounts import Account, list_accounts
from hushtune.privacy.ledger.amendments import mark_restored

_POLL_SECONDS = 0.5
# Under DVC or Prefect no lock is held between two stages. After so long, no stage is coming.
_IDLE_POLLS = 60


def back_up(archive: Path, at_once: bool, on_wait: Callable[[str], None]) -> None:
    """Write the ledger, the releases and the records of removals to one archive.

    Unless `at_once`, it waits for a plan that is being drawn: a restored vault would have to pay for the rest
    of it again.
    """
    if removals.in_vault():
        database.create(vault.ledger_path())
    ledger = vault.require_ledger()
    archives.check_target(archive)
    if damage := database.find_damage(ledger):
        raise Refused(f"The ledger is damaged, and a backup of it would be too: {damage}")
    before, idle = dict[str, int](), 0
    while True:
        with _lock_and_copy_ledger(ledger) as (copy, accounts):
            left = {account.name: _count_left_to_draw(account) for account in accounts}
            waiting = {name: count for name, count in left.items() if count}
            if at_once or not waiting:
                forgetting.record_backup(archive)
                files = [path for account in accounts for path in archives.list_lasting_files(account)]
                return archives.write_archive(archive, "backup", copy, files, removals.in_vault())
        if not before:
            on_wait(f"Waiting for the plan of {', '.join(waiting)}, which is paid for and not finished.")
        idle = idle + 1 if waiting == before else 0
        before = waiting
        if idle >= _IDLE_POLLS:
            raise Refused(
                f"A plan of {', '.join(waiting)} is paid for, and no run is finishing it. Finish it at no "
                "charge with hushtune run, and back up then. If it is given up, add --now."
            )
        time.sleep(_POLL_SECONDS)


def _count_left_to_draw(account: Account) -> int:
    """Count the releases of the account's last plan that are paid for and not yet drawn.

    An earlier plan that is unfinished was given up.
    """
    last = [charge["id"] for charge in account.budget().charges[-1:]]
    return sum(release.charge in last for release in upkeep.list_unfinished_releases(account))


@contextmanager
def _lock_and_copy_ledger(ledger: Path) -> Iterator[tuple[Path, list[Account]]]:
    """Lock every data set, and yield a copy of the ledger with its accounts.

    No stage is running meanwhile, so the copy agrees with the files.
    """
    with vault.scratch_folder() as scratch, ExitStack() as locks:
        locked: list[Account] = []
        copy = scratch / "ledger.sqlite"
        database.copy(ledger, copy)
        # A data set may be opened while we wait for another.
        while unlocked := [
            account for account in list_accounts(copy) if account.id not in {a.id for a in locked}
        ]:
            for account in unlocked:
                locked.append(replace(account, path=ledger))
                locks.enter_context(vault.lock_account(locked[-1]))
                newcomers.record_paid_units(locked[-1])
            database.copy(ledger, copy)
        yield copy, locked


def restore(archive: Path) -> int | None:
    """Fill an empty vault from a backup, and return None.

    In a vault that has a ledger it only replaces lost files, and returns how many.
    """
    ledger = vault.ledger_path()
    with archives.unpack_archive(archive, "backup") as saved:
        removals.into_vault(archives.read_removals(saved))
        for account in list_accounts(saved):
            erasure.import_forgotten_list(account, forgetting.forgotten_list_path(archive))
            erasure.finish_erasures(account)
        forgetting.record_backup(archive.resolve())
        if database.exists(ledger):
            _check_nothing_ignored(saved, ledger)
            return sum(_replace_lost_files(account, saved.parent) for account in list_accounts(ledger))
        for account in list_accounts(saved):
            copy_files(account, ledger.parent)
        mark_restored(saved)
        # The ledger comes last: until it is there, a restore that was cut short can simply be repeated.
        _copy_private_file(saved, ledger)
    return None


def _check_nothing_ignored(saved: Path, ledger: Path) -> None:
    """Raise `Refused` if the backup's ledger has a data set or a charge that the live ledger lacks."""
    live = {account.id: set(inputs.read_charged_snapshots(account)) for account in list_accounts(ledger)}
    for account in list_accounts(saved):
        if account.id not in live or not set(inputs.read_charged_snapshots(account)) <= live[account.id]:
            raise Refused(
                f"The backup knows more of {account.name} than this vault's ledger, and a ledger is never "
                "overwritten. Restore it with HUSHTUNE_HOME set to an empty folder."
            )


def copy_files(account: Account, home: Path) -> None:
    """Copy all of an account's files into the vault at `home`."""
    for path in filter(Path.is_file, vault.account_folder(account).rglob("*")):
        _copy_private_file(path, home / path.relative_to(account.path.parent))


def _replace_lost_files(account: Account, saved_home: Path) -> int:
    """Replace the account's lost files by those of an unpacked backup, and return how many that mended."""
    with vault.lock_account(account):
        lost, theirs = upkeep.list_lost_files(account), replace(account, path=saved_home / account.path.name)
        copied = [path for path in lost if (saved_home / path.relative_to(account.path.parent)).exists()]
        # The backup may know of someone to forget, and its snapshots may hold someone forgotten since.
        ours = set(marks.read_forgotten(account))
        if due := set(marks.read_forgotten(theirs)) - ours | (ours if copied else set()):
            marks.forget(account, due, source="a backup")
        for path in copied:
            _copy_private_file(saved_home / path.relative_to(account.path.parent), path)
        erasure.finish_erasures(account)
        return len(lost) - len(upkeep.list_lost_files(account))


def _copy_private_file(source: Path, target: Path) -> None:
    """Copy a file in one step, so that only its owner can read the copy."""
    with source.open("rb") as content, open_atomically(target, mode=0o600) as file:
        shutil.copyfileobj(content, file)
