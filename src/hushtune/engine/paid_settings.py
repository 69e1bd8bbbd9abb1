"""The settings that a data set's releases were made with. A default must not move away from them."""

from collections.abc import Iterator
from contextlib import suppress

from hushtune.base.errors import BadInput
from hushtune.base.files import Json, read_document
from hushtune.engine.workspace import Workspace
from hushtune.privacy.boundary.vault import ledger_path
from hushtune.privacy.ledger.accounts import find_account


def paid_settings(workspace: Workspace) -> list[Json]:
    """Oldest first. Without the data set's vault, those of the releases in out/."""
    name = workspace.settings.data.name
    account = find_account(ledger_path(), name)
    if account and (account.is_sample or workspace.pin().get("budget_id") in (None, account.id)):
        described = [release.description for release in account.releases()]
    else:
        described = [e for e in _excerpts(workspace) if e.get("data_set", {}).get("name") == name]
    ours = (each for each in described if each["mechanism"].startswith(f"{workspace.pipeline.name}."))
    return [each["settings"] for each in ours if each["settings"] and "kept_by" not in each]


def _excerpts(workspace: Workspace) -> Iterator[Json]:
    for stage in (*workspace.stages, *workspace.stages.off.values()):
        for folder in ("releases", stage.name):
            with suppress(OSError, BadInput):
                yield read_document(workspace.root / "out" / folder / f"{stage.name}.json")
