"""The runner's dealings with Git and DVC. Both are optional: a stage needs neither."""

import importlib.util
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from hushtune.base.errors import BadInput
from hushtune.base.files import digest_of
from hushtune.engine import dvc_file
from hushtune.engine.receipts import current_stages, read_receipt
from hushtune.engine.workspace import LOCK_FILE, Workspace
from hushtune.readers.sources import digest_of_source


def record_in_dvc(root: Path, load: Callable[[Path], Workspace]) -> tuple[str, ...]:
    """Brings `dvc.lock` up to date with the stages that are done for `params.yaml`. Returns any warning.

    What a run made under `--set` does not answer to `params.yaml`, so it is left out.
    """
    if not (has_dvc() and (root / "dvc.yaml").exists() and _marked_above(root, ".dvc")):
        return ()
    try:
        stages = _to_record(workspace := load(root))
    except BadInput:
        # params.yaml is valid only with the run's overrides, so no stage answers to it.
        return ()
    # Starting DVC would take longer than all the rest of a cached run.
    noted = workspace.scratch / "recorded"
    if not stages or (noted.exists() and noted.read_bytes() == _state(workspace, stages).encode()):
        return ()
    if (done := dvc(root, "commit", "--force", *stages)).returncode:
        reason = " ".join(done.stderr.split())
        return (f"dvc.lock was not updated ({reason}). dvc repro will update it, from the cache.",)
    noted.write_text(_state(workspace, stages))
    return ()


def _state(workspace: Workspace, stages: list[str]) -> str:
    """All that `dvc commit` reads or writes. A receipt stands for its stage's inputs and outputs."""
    every = (*workspace.stages, *workspace.stages.off.values())
    names = ["params.yaml", "dvc.yaml", "dvc.lock", LOCK_FILE, *(stage.receipt for stage in every)]
    cached = [file.name for file in sorted((workspace.root / ".dvc/cache").glob("files/*/*/*"))]
    return digest_of([stages, cached, [digest_of_source(workspace.root / name) for name in names]])


def _to_record(workspace: Workspace) -> list[str]:
    current, listed = current_stages(workspace), dvc_file.listed_in(workspace.root)
    off = [
        stage.name
        for stage in workspace.stages.off.values()
        if read_receipt(workspace, stage).get("off") and set(stage.after) <= {*current, *workspace.stages.off}
    ]
    return [name for name in (*current, *off) if name in listed]


def has_dvc() -> bool:
    return importlib.util.find_spec("dvc") is not None


def dvc(folder: Path, *arguments: str) -> subprocess.CompletedProcess[str]:
    return _call(folder, sys.executable, "-m", "dvc", *arguments)


def git(folder: Path, *arguments: str) -> subprocess.CompletedProcess[str]:
    return _call(folder, "git", *arguments)


def _call(folder: Path, *command: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, stdin=subprocess.DEVNULL)


def _marked_above(folder: Path, marker: str) -> bool:
    return any((parent / marker).is_dir() for parent in (folder, *folder.parents))
