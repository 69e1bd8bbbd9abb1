"""The one migration of settings: keeping the values under which a data set paid for its releases."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from hushtune.base.files import Json
from hushtune.base.settings import validate
from hushtune.engine.paid_values import History
from hushtune.engine.workspace import Workspace
from hushtune.privacy.boundary.vault import ledger_path
from hushtune.privacy.ledger.accounts import Account, Release, find_account
from hushtune.privacy.ledger.inputs import read_revisions


class _Spending(NamedTuple):
    """What the ledger holds of one budget."""

    account: Account
    charges: list[Json]
    releases: list[Release]


def load(root: str | os.PathLike[str], overrides: Mapping[str, Any] | None = None) -> Workspace:
    """Load a workspace, with any paid values that `hushtune upgrade` has yet to write. It writes nothing."""
    workspace = Workspace.load(root, overrides)
    paid_values = list(workspace.pipeline.find_paid_values(read_history(workspace)))
    if not paid_values:
        return workspace
    paid = {each.key: each.value for each in paid_values}
    chosen = {key: paid.get(key, value) for key, value in workspace.chosen_values.items()}
    return replace(Workspace.load(root, workspace.overrides, paid_values), chosen_values=chosen)


def read_history(workspace: Workspace) -> History:
    """Read what the data set has paid for from the ledger or, without its vault, from the workspace."""
    name, entry = workspace.settings.data.name, workspace.read_lock_entry()
    payers = workspace.settings.payers()
    spending = _read_spending({name, *payers})
    own = spending.get(name)
    if own and (own.account.is_sample or entry.get("budget_id") in (None, own.account.id)):
        descriptions = [release.description for release in own.releases]
        charges = own.charges
    else:
        descriptions = [
            each for each in workspace.read_excerpts() if each.get("data_set", {}).get("name") == name
        ]
        charges = (entry.get("budget") or {}).get("charges", [])
    releases = [
        each
        for each in descriptions
        if each["mechanism"].startswith(f"{workspace.pipeline.name}.")
        and each["settings"]
        and "kept_by" not in each
    ]
    as_written = validate(workspace.pipeline.schema, workspace.params)
    first_charges = {}
    for payer in payers & spending.keys():
        if found := _describe_first_charge(workspace, spending[payer]):
            first_charges[payer] = found
    revisions = read_revisions(own.account) if own else {}
    paid = releases, list(charges), first_charges, revisions, entry.get("chosen") or {}
    return History(workspace.root, workspace.params, as_written, *paid)


def _describe_first_charge(workspace: Workspace, spent: _Spending) -> list[Json]:
    """Return the descriptions of the releases of a budget's first charge, or none if they are unknown.

    The ledger has no releases for a charge that was reconciled after a restore, but out/ may.
    """
    if not spent.charges:
        return []
    first = spent.charges[0]["id"]
    in_ledger = [release.description for release in spent.releases if release.charge == first]
    return in_ledger or [
        each for each in workspace.read_excerpts() if each.get("charge", {}).get("id") == first
    ]


def _read_spending(names: set[str]) -> dict[str, _Spending]:
    """Return the charges and the releases of each of the named budgets that this vault holds."""
    spending = {}
    for name in sorted(names):
        if account := find_account(ledger_path(), name):
            spending[name] = _Spending(account, account.budget().charges, account.releases())
    return spending
