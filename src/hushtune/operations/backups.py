"""Backing up the vault, and restoring it. A restore never rolls a ledger back."""

import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from hushtune.base.errors import Refused
from hushtune.base.files import replacing
from hushtune.operations import archives, forgetting, upkeep
from hushtune.pipelines.datastore import removals
from hushtune.privacy.boundary import erasure, newcomers, vault
from hushtune.privacy.ledger import database, inputs, marks
from hushtune.privacy.ledger.accounts import Account, accounts_in
from hushtune.privacy.ledger.amendments import mark_restored

_POLL_SECONDS = 0.5
# Under DVC or Prefect no lock is held between two stages. After so long, no stage is coming.
_IDLE_POLLS = 60


def back_up(archive: Path, at_once: bool, on_wait: Callable[[str], None]) -> None:
    """Waits for a plan that is being drawn: a restored vault would have to pay for the rest of it again."""
    if removals.in_vault():
        database.create(vault.ledger_path())
    ledger = vault.existing_ledger()
    archives.check_target(archive)
    if damage := database.damage(ledger):
        raise Refused(f"The ledger is damaged, and a backup of it would be too: {damage}")
    before, idle = dict[str, int](), 0
    while True:
        with _at_rest(ledger) as (copy, accounts):
            waiting = {account.name: left for account in accounts if (left := _left_to_draw(account))}
            if at_once or not waiting:
                forgetting.note_backup(archive)
                files = [path for account in accounts for path in archives.lasting_files(account)]
                return archives.write(archive, "backup", copy, files, removals.in_vault())
        if not before:
            on_wait(f"Waiting for the plan of {', '.join(waiting)}, which is paid for and not finished.")
        before, idle = waiting, idle + 1 if waiting == before else 0
        if idle >= _IDLE_POLLS:
            raise Refused(
                f"A plan of {', '.join(waiting)} is paid for, and no run is finishing it. Finish it at no "
                "charge with hushtune run, and back up then. If it is given up, add --now."
            )
        time.sleep(_POLL_SECONDS)


def _left_to_draw(account: Account) -> int:
    """Of the last plan. An earlier one that is unfinished was given up."""
    last = [charge["id"] for charge in account.budget().charges[-1:]]
    return sum(release.charge in last for release in upkeep.unfinished(account))


@contextmanager
def _at_rest(ledger: Path) -> Iterator[tuple[Path, list[Account]]]:
    """A copy of the ledger and its data sets, with no stage running, so that it agrees with the files."""
    with vault.scratch_folder() as scratch, ExitStack() as locks:
        locked: list[Account] = []
        database.copy(ledger, copy := scratch / "ledger.sqlite")
        # A data set may be opened while we wait for another.
        while unlocked := [
            account for account in accounts_in(copy) if account.id not in {a.id for a in locked}
        ]:
            for account in unlocked:
                locked.append(replace(account, path=ledger))
                locks.enter_context(vault.sole_access(locked[-1]))
                newcomers.record_paid_units(locked[-1])
            database.copy(ledger, copy)
        yield copy, locked


def restore(archive: Path) -> int | None:
    """Fills an empty vault, and returns None. In a vault that has a ledger it only replaces lost files,
    and returns how many."""
    ledger = vault.ledger_path()
    with archives.unpacked(archive, "backup") as saved:
        removals.into_vault(archives.removals_in(saved))
        for account in accounts_in(saved):
            erasure.read_list(account, forgetting.list_beside(archive))
            erasure.finish(account)
        forgetting.note_backup(archive.resolve())
        if database.exists(ledger):
            _check_nothing_ignored(saved, ledger)
            return sum(_repair(account, saved.parent) for account in accounts_in(ledger))
        for account in accounts_in(saved):
            copy_files(account, ledger.parent)
        mark_restored(saved)
        # The ledger comes last: until it is there, a restore that was cut short can simply be repeated.
        _copy(saved, ledger)
    return None


def _check_nothing_ignored(saved: Path, ledger: Path) -> None:
    live = {account.id: set(inputs.charged(account)) for account in accounts_in(ledger)}
    for account in accounts_in(saved):
        if account.id not in live or not set(inputs.charged(account)) <= live[account.id]:
            raise Refused(
                f"The backup knows more of {account.name} than this vault's ledger, and a ledger is never "
                "overwritten. Restore it with HUSHTUNE_HOME set to an empty folder."
            )


def copy_files(account: Account, home: Path) -> None:
    for path in filter(Path.is_file, vault.folder_of(account).rglob("*")):
        _copy(path, home / path.relative_to(account.path.parent))


def _repair(account: Account, saved_home: Path) -> int:
    with vault.sole_access(account):
        lost, theirs = upkeep.lost_files(account), replace(account, path=saved_home / account.path.name)
        copied = [path for path in lost if (saved_home / path.relative_to(account.path.parent)).exists()]
        # The backup may know of someone to forget, and its snapshots may hold someone forgotten since.
        ours = set(marks.forgotten(account))
        if due := set(marks.forgotten(theirs)) - ours | (ours if copied else set()):
            marks.forget(account, due, source="a backup")
        for path in copied:
            _copy(saved_home / path.relative_to(account.path.parent), path)
        erasure.finish(account)
        return len(lost) - len(upkeep.lost_files(account))


def _copy(source: Path, target: Path) -> None:
    with source.open("rb") as content, replacing(target, mode=0o600) as file:
        shutil.copyfileobj(content, file)
