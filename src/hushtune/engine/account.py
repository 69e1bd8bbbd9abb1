"""Which budget in the vault a workspace may spend from."""

from hushtune.engine.workspace import Workspace
from hushtune.privacy.boundary.vault import ledger_path
from hushtune.privacy.ledger.accounts import OPEN, Account, find_account
from hushtune.privacy.ledger.reconciliation import check_not_behind, has_moved_on


def find_workspace_account(workspace: Workspace) -> Account | None:
    """Return the account of the workspace's data set, or None if this vault does not hold its open budget."""
    account = find_account(ledger_path(), workspace.settings.data.name)
    if account is None or account.budget().state != OPEN:
        return None
    entry = workspace.read_lock_entry()
    if has_moved_on(account, entry):
        return None
    is_ours = account.is_sample or entry.get("budget_id", account.id) == account.id
    return account if is_ours else None


def find_spendable_account(workspace: Workspace) -> Account | None:
    """Return the account that the workspace may spend from, or None if this vault does not hold it.

    Raise `Refused` if the ledger is behind the lock file, or protects another unit than the settings do.
    """
    if account := find_workspace_account(workspace):
        check_not_behind(account, workspace.read_lock_entry())
        account.check_unit(workspace.settings.privacy.unit, workspace.user_column)
    return account
