"""The one migration of settings: keeping the values under which a data set paid for its releases."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from hushtune.base.errors import BadInput
from hushtune.base.files import Json, read_document
from hushtune.base.settings import validate
from hushtune.engine.paid_values import History
from hushtune.engine.workspace import Workspace
from hushtune.privacy.boundary.vault import ledger_path
from hushtune.privacy.ledger.accounts import find_account


def load(root: str | os.PathLike[str], overrides: Mapping[str, Any] | None = None) -> Workspace:
    """Load a workspace, with any paid values that `hushtune upgrade` has yet to write. It writes nothing."""
    workspace = Workspace.load(root, overrides)
    paid_values = list(workspace.pipeline.find_paid_values(read_history(workspace)))
    return Workspace.load(root, workspace.overrides, paid_values) if paid_values else workspace


def read_history(workspace: Workspace) -> History:
    """Read what the data set has paid for from the ledger or, without its vault, from the workspace."""
    name, pin = workspace.settings.data.name, workspace.read_lock_entry()
    account = find_account(ledger_path(), name)
    if account and (account.is_sample or pin.get("budget_id") in (None, account.id)):
        descriptions = [release.description for release in account.releases()]
        charges = account.budget().charges
    else:
        descriptions = [
            each for each in _read_excerpts(workspace) if each.get("data_set", {}).get("name") == name
        ]
        charges = (pin.get("budget") or {}).get("charges", [])
    releases = [
        each
        for each in descriptions
        if each["mechanism"].startswith(f"{workspace.pipeline.name}.")
        and each["settings"]
        and "kept_by" not in each
    ]
    as_written = validate(workspace.pipeline.schema, workspace.params)
    return History(
        workspace.root, workspace.params, as_written, releases, list(charges), _read_first_charges(workspace)
    )


def _read_first_charges(workspace: Workspace) -> dict[str, list[Json]]:
    """Return the releases of the first charge of each budget that pays for this workspace."""
    first_charges = {}
    for name in workspace.settings.payers():
        account = find_account(ledger_path(), name)
        charges = account.budget().charges if account else []
        if account and charges:
            first_charges[name] = [
                release.description for release in account.releases() if release.charge == charges[0]["id"]
            ]
    return first_charges


def _read_excerpts(workspace: Workspace) -> Iterator[Json]:
    """Yield the ledger's excerpt of each release under out/."""
    for stage in (*workspace.stages, *workspace.stages.off.values()):
        for folder in ("releases", stage.name):
            with suppress(OSError, BadInput):
                yield read_document(workspace.root / "out" / folder / f"{stage.name}.json")
