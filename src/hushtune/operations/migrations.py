"""Settings whose default has changed. A workspace that paid under the former one has it written in, once,
so that its releases go on replaying."""

import os
from collections.abc import Mapping
from typing import Any

from hushtune.base.files import Json
from hushtune.base.settings import edit_params, keys_of
from hushtune.engine.paid_settings import paid_settings
from hushtune.engine.workspace import Workspace
from hushtune.privacy.boundary.vault import ledger_path
from hushtune.privacy.ledger.accounts import find_account


def load(root: str | os.PathLike[str], overrides: Mapping[str, Any] | None = None) -> Workspace:
    workspace = Workspace.load(root, overrides)
    if not (former := _former_defaults(workspace)):
        return workspace
    # What holds for another data set is not for this file.
    if {"data", "data.name"} & set(workspace.overrides):
        return Workspace.load(root, {**workspace.overrides, **former})
    edit_params(workspace.root / "params.yaml", former)
    return Workspace.load(root, overrides)


def _former_defaults(workspace: Workspace) -> Json:
    def is_unstated(key: str) -> bool:
        section, leaf = key.split(".")
        return key in keys_of(workspace.pipeline.schema) and leaf not in (workspace.params.get(section) or {})

    former: Json = {}
    if is_unstated(key := "reward.recipe") and _began_with_paper(workspace):
        former[key] = "paper"
    if is_unstated(key := "federation.colluders") and [
        paid[key] for paid in paid_settings(workspace) if key in paid
    ][-1:] == [0]:
        former[key] = 0
    return former


def _began_with_paper(workspace: Workspace) -> bool:
    """The events tell, and the lock file has those too."""
    pin, account = workspace.pin(), find_account(ledger_path(), workspace.settings.data.name)
    if account and pin.get("budget_id") in (None, account.id):
        charges = account.budget().charges
    else:
        charges = (pin.get("budget") or {}).get("charges", [])
    names = (event["name"] for charge in charges for event in charge["events"])
    return next((name for name in names if name in ("second_moment", "unit_count")), None) == "second_moment"
