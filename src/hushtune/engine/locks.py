"""The locks that a command holds: the workspace's, and then that of the account that it spends from."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from hushtune.base.files import hold_lock
from hushtune.engine.account import find_spendable_account
from hushtune.engine.preflight import exposure
from hushtune.engine.workspace import Workspace
from hushtune.privacy.boundary import erasure, vault
from hushtune.privacy.ledger.accounts import Account


@contextmanager
def lock_workspace(workspace: Workspace) -> Iterator[None]:
    """Hold the workspace's lock, and keep its private files out of Git."""
    with hold_lock(workspace.scratch / "lock", "this workspace"):
        exposure.hide_from_git(workspace.all_private, workspace.root)
        yield


@contextmanager
def lock_account(workspace: Workspace, is_needed: bool = True) -> Iterator[Account | None]:
    """Hold the lock of the account that the workspace spends from, and finish any erasure that is due.

    It yields the account, or None if the workspace has none or another vault holds it.
    """
    account = find_spendable_account(workspace) if is_needed and not workspace.stages.is_unprotected else None
    with vault.lock_account(account) if account else nullcontext():
        if account:
            erasure.import_forgotten_list(account, workspace.forgotten)
            erasure.finish_erasures(account)
            erasure.export_forgotten_list(account, workspace.forgotten)
        yield account
