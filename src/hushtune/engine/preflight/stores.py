"""Keeping one workspace from replacing another's unprotected data, which the vault knows only by name."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from hushtune.base.files import read_document, write_document
from hushtune.engine import restricted, unprotected_stage
from hushtune.engine.findings import PreflightFinding
from hushtune.engine.receipts import is_done, read_receipt
from hushtune.engine.samples import is_sample
from hushtune.engine.stage import INGEST
from hushtune.engine.workspace import Workspace
from hushtune.privacy.boundary.checks import SAMPLE, STORE_OWNER
from hushtune.privacy.boundary.vault import vault_home
from hushtune.readers.sources import HubSource, Source, get_location

_OWNER = "owner.json"


def find_non_sample_data(name: str, sources: Sequence[Source]) -> Iterator[PreflightFinding]:
    """Yield a finding if a sample's data set is given any file that is not a bundled sample."""
    if not all(map(is_sample, sources)):
        yield PreflightFinding(
            SAMPLE,
            f"Every workspace with the sample shares {name}, so it takes only the bundled sample. Give your "
            "data its own data.name.",
        )


def find_other_owner(workspace: Workspace) -> Iterator[PreflightFinding]:
    """Yield a finding if the run would replace unprotected data that another workspace put in the vault."""
    if not _is_ours(workspace) and not unprotected_stage.is_current(workspace, workspace.stages[INGEST]):
        owner = _read_owner(workspace).get("workspace", "another workspace")
        yield PreflightFinding(
            STORE_OWNER,
            f"The vault holds other data under the name {workspace.settings.data.name}, from {owner}, and "
            "this run would replace it. Give this workspace its own data.name.",
        )


def claim_ownership(workspace: Workspace, by_force: bool) -> None:
    """Record the workspace as the owner of its unprotected data, unless another one still is.

    A clone with the same data shares the store, and becomes its owner only once the first is gone.
    """
    if by_force or _is_ours(workspace) or _has_moved(_read_owner(workspace)):
        write_document(restricted.workspace_data_folder(workspace) / _OWNER, _describe_owner(workspace))


def _is_ours(workspace: Workspace) -> bool:
    """Return whether any data in the vault under this name came from this workspace or its private file."""
    ingest, owner, ours = workspace.stages[INGEST], _read_owner(workspace), _describe_owner(workspace)
    if not unprotected_stage.has_data(workspace):
        return True
    if not owner:
        return is_done(workspace, ingest)
    if any(owner[key] == ours[key] for key in ("workspace", "private")):
        return True
    return _has_moved(owner) and bool(read_receipt(workspace, ingest))


def _has_moved(owner: dict[str, str]) -> bool:
    """Return whether the recorded owner's workspace or vault has moved, so that its paths say nothing."""
    return not owner or owner["vault"] != str(vault_home()) or not Path(owner["workspace"]).is_dir()


def _describe_owner(workspace: Workspace) -> dict[str, str]:
    """Return the paths of the workspace, its private file and the vault, by which an owner is known."""
    # Every frame has the same name, so only the workspace tells whose it is.
    place = get_location(workspace.private)
    private = place if isinstance(place, HubSource) else (workspace.root / place).resolve()
    return {"workspace": str(workspace.root), "private": str(private), "vault": str(vault_home())}


def _read_owner(workspace: Workspace) -> dict[str, str]:
    """Return the recorded owner of the workspace's unprotected data. It is empty if there is none."""
    path = restricted.workspace_data_folder(workspace) / _OWNER
    return read_document(path) if path.exists() else {}
