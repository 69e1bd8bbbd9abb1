"""Which budget in the vault a workspace may spend from."""

from hushtune.engine.workspace import Workspace
from hushtune.privacy.boundary.vault import ledger_path
from hushtune.privacy.ledger.accounts import OPEN, Account, find_account
from hushtune.privacy.ledger.reconciliation import check_not_behind, has_moved_on


def holder_of(workspace: Workspace) -> Account | None:
    """The workspace's budget. None when this vault does not hold it."""
    account = find_account(ledger_path(), workspace.settings.data.name)
    if account is None or account.budget().state != OPEN or has_moved_on(account, workspace.pin()):
        return None
    is_ours = account.is_sample or workspace.pin().get("budget_id", account.id) == account.id
    return account if is_ours else None


def account_for(workspace: Workspace) -> Account | None:
    """The same, once it is sure that the workspace may spend from it."""
    if account := holder_of(workspace):
        check_not_behind(account, workspace.pin())
        account.check_unit(workspace.settings.privacy.unit, workspace.user_column)
    return account
