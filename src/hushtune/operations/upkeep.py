"""Checking the vault, and deleting the private data in it."""

from collections.abc import Callable
from pathlib import Path

from hushtune.base.errors import Refused
from hushtune.base.files import remove
from hushtune.engine import restricted
from hushtune.privacy.accounting import compute_epsilon
from hushtune.privacy.boundary import erasure, id_check, newcomers, releases, snapshots, vault
from hushtune.privacy.composition import has_unproved_batches
from hushtune.privacy.events import GaussianEvent
from hushtune.privacy.ledger import database, marks
from hushtune.privacy.ledger.accounts import Account, Release, find_account, list_accounts
from hushtune.privacy.ledger.amendments import append_to_log, revoke_approvals
from hushtune.privacy.mechanisms import sparse_vector


def verify() -> list[str]:
    """Return a line for each problem with the vault's ledger, charges or files. It changes nothing."""
    ledger = vault.require_ledger()
    if damage := database.find_damage(ledger):
        return [f"The ledger {ledger} is damaged: {damage}"]
    problems = []
    if ledger.parent.stat().st_mode & 0o077:
        problems.append(f"Other users can enter {ledger.parent}. Close it with chmod 700.")
    for account in list_accounts(ledger):
        found = [
            *_find_overspending(account),
            *_find_unfinished_erasure(account),
            *(f"{path} is missing or damaged." for path in list_lost_files(account)),
        ]
        problems += [f"{account.name}: {problem}" for problem in found]
    return problems


def list_unfinished_releases(account: Account) -> list[Release]:
    """Return the releases that are paid for, and that this data set has yet to draw."""
    return [r for r in account.releases() if not r.sha256 and "kept_by" not in r.description]


def list_lost_releases(account: Account) -> list[Path]:
    """Return the paths of the account's stored releases that are missing or damaged."""
    stored = (release for release in account.releases() if release.sha256)
    return [
        releases.release_path(account, release)
        for release in stored
        if not releases.is_intact(account, release)
    ]


def list_lost_files(account: Account) -> list[Path]:
    """Return the paths of releases that are missing or damaged, and of snapshots that are damaged.

    A snapshot may be deleted on purpose, so a missing one is not lost.
    """
    lost = list_lost_releases(account)
    for snapshot in snapshots.list_snapshots(account):
        path = snapshots.snapshot_path(account, snapshot)
        if path.exists() and not snapshots.is_intact(account, snapshot):
            lost.append(path)
    return lost


def purge(name: str, models: bool, on_deleted: Callable[[str], None]) -> None:
    """Delete a data set's private data from the vault, and tell `on_deleted` what went and what stays."""
    remove(vault.hub_cache_folder())
    remove(vault.vault_home() / "private.log")
    if restricted.purge(name, models):
        on_deleted(f"Deleted the unprotected data of {name}. Any record of removals and restricted/ stay.")
        if not find_account(vault.ledger_path(), name):
            return
    _purge_account(vault.require_account(name))
    on_deleted(f"Deleted the snapshots, embeddings and log of {name}. Its ledger and releases stay.")
    on_deleted("The private file and the vaults of sites on other machines were not touched.")


def _purge_account(account: Account) -> None:
    """Delete an account's snapshots, intermediates and private log. The ledger and the releases stay."""
    with vault.scratch_folder(), vault.lock_account(account):
        revoke_approvals(account)
        newcomers.record_paid_units(account)
        marks.drop_unpaid(account)
        remove(vault.account_folder(account) / "snapshots")
        erasure.delete_caches(account, ["*.snapshot"])
        append_to_log(account, "purge", "snapshots, intermediates and the private log")


def _find_unfinished_erasure(account: Account) -> list[str]:
    """Return a line if a `hushtune forget` was cut short, and else none."""
    if all(marks.read_forgotten(account).values()):
        return []
    return ["an erasure was cut short. Repeat hushtune forget."]


def _is_pure_cost(events: list[GaussianEvent], epsilon: float) -> bool:
    """Return whether `epsilon` covers these events with no delta.

    Only the noisy check of ids is so charged.
    """
    least_noise = sparse_vector.build_event(id_check.EVENT, epsilon * 1.005).noise_multiplier
    return len(events) == 1 and events[0].name == id_check.EVENT and events[0].noise_multiplier >= least_noise


def _find_overspending(account: Account) -> list[str]:
    """Return a line if the account is over its cap, and one for each charge below its events' cost."""
    budget, problems = account.budget(), []
    is_over = budget.epsilon_spent > budget.epsilon_cap or budget.delta_spent > budget.delta_cap
    # A recount can pass the cap with nothing wrong in the vault. `budget show` and each run tell of it.
    if is_over and not has_unproved_batches(budget.charges):
        problems.append("more is spent than the cap allows.")
    for charge in budget.charges:
        try:
            events = [GaussianEvent.from_json(event) for event in charge["events"]]
        except Refused as error:
            problems.append(str(error))
            continue
        if charge["delta"] == 0:
            is_covered = _is_pure_cost(events, charge["epsilon"])
        else:
            # The margin is for the accountant's grid, which differs from the one that priced the charge.
            is_covered = compute_epsilon(events, charge["delta"]) <= charge["epsilon"] * 1.005
        if not is_covered:
            problems.append(f"charge {charge['id']} is less than its events cost.")
    return problems
