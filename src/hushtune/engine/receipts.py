"""Receipts say what the files in out/ were made from. They hold only digests of public things."""

from hushtune.base.errors import BadInput
from hushtune.base.files import Json, hash_json, hash_path, read_document, remove, write_document
from hushtune.base.settings import get_setting
from hushtune.engine.stage import PublicStage, Stage
from hushtune.engine.workspace import Workspace
from hushtune.models.hub import find_local_folder
from hushtune.readers.sources import Source, hash_source


def compute_stage_key(workspace: Workspace, stage: Stage) -> str:
    """Return a digest of every setting, parent's file and public file that the stage reads."""
    parents = workspace.stages.parents(stage)
    inputs: dict[str, Source] = {name: workspace.root / name for p in parents for name in p.products}
    inputs |= workspace.public_files(stage)
    if isinstance(stage, PublicStage):
        folders = {
            key: find_local_folder(get_setting(workspace.settings, key), workspace.root)
            for key in stage.models
        }
        inputs |= {key: folder for key, folder in folders.items() if folder}
    return hash_json(
        {
            "stage": f"{workspace.pipeline.name}.{stage.mechanism}",
            "settings": stage.keyed_settings(workspace.settings),
            "inputs": {name: hash_source(source) for name, source in inputs.items()},
            "budget": read_stated_budget(workspace, stage),
        }
    )


def read_stated_budget(workspace: Workspace, stage: Stage) -> Json | None:
    """Return the budget's totals from the lock file if the stage's output states them, and else None."""
    return (
        workspace.read_lock_entry().get("budget")
        if isinstance(stage, PublicStage) and stage.states_budget
        else None
    )


def write_receipt(workspace: Workspace, stage: Stage, key: str = "", **facts: str | bool) -> None:
    """Write the stage's receipt under out/: its key, the digests of its outputs, and any `facts`.

    A stage whose inputs may change while it runs gives the key that it began with.
    """
    key = key or compute_stage_key(workspace, stage)
    receipt = {"stage": stage.name, **facts, "key": key, "outputs": _digest_outputs(workspace, stage)}
    write_document(workspace.root / stage.receipt, receipt)


def read_receipt(workspace: Workspace, stage: Stage) -> Json:
    """Return the stage's receipt. It is empty if missing or damaged, and the stage then writes it again."""
    try:
        return read_document(workspace.root / stage.receipt)
    except (FileNotFoundError, BadInput):
        return {}


def is_done(workspace: Workspace, stage: Stage, or_incomplete: bool = False) -> bool:
    """Return whether out/ holds what the stage makes from the present settings and its parents' files."""
    receipt = read_receipt(workspace, stage)
    if receipt.get("key") != compute_stage_key(workspace, stage) or not (
        or_incomplete or receipt.get("complete", True)
    ):
        return False
    return receipt.get("outputs") == _digest_outputs(workspace, stage)


def list_current_stages(workspace: Workspace, or_incomplete: bool = False) -> list[str]:
    """Return the names of the stages that are up to date in out/, and whose ancestors all are."""
    return workspace.stages.list_done(lambda stage: is_done(workspace, stage, or_incomplete))


def _digest_outputs(workspace: Workspace, stage: Stage) -> Json:
    """Return the digest of each of the stage's outputs that exists, by its path."""
    paths = {name: workspace.root / name for name in stage.outputs}
    return {name: hash_path(path) for name, path in paths.items() if path.exists()}


def clear_switched_off(workspace: Workspace) -> None:
    """Delete the outputs of the stages that are switched off, and leave a receipt in each one's folder.

    DVC needs the folder, and a release that stayed in it would be missing from the privacy statement.
    """
    for stage in workspace.stages.off.values():
        receipt = {"stage": stage.name, "off": True}
        if read_receipt(workspace, stage) != receipt or any(
            (workspace.root / n).exists() for n in stage.outputs
        ):
            remove(workspace.root / "out" / stage.name)
            write_document(workspace.root / stage.receipt, receipt)
