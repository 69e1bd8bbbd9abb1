"""The runner's dealings with Git and DVC. Both are optional: a stage needs neither."""

import importlib.util
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from hushtune.base.errors import BadInput
from hushtune.base.files import hash_json
from hushtune.engine import dvc_file
from hushtune.engine.receipts import list_current_stages, read_receipt
from hushtune.engine.workspace import LOCK_FILE, Workspace
from hushtune.readers.sources import hash_source


def record_in_dvc(root: Path, load: Callable[[Path], Workspace]) -> tuple[str, ...]:
    """Bring `dvc.lock` up to date with the stages that are done for `params.yaml`. Return any warning.

    What a run made under `--set` does not answer to `params.yaml`, so it is left out.
    """
    if not (has_dvc() and (root / "dvc.yaml").exists() and _is_inside_tree(root, ".dvc")):
        return ()
    try:
        workspace = load(root)
        stages = _list_stages_to_record(workspace)
    except BadInput:
        # params.yaml is valid only with the run's overrides, so no stage answers to it.
        return ()
    # Starting DVC would take longer than all the rest of a cached run.
    noted = workspace.scratch / "recorded"
    if not stages or (noted.exists() and noted.read_bytes() == _digest_dvc_state(workspace, stages).encode()):
        return ()
    done = run_dvc(root, "commit", "--force", *stages)
    if done.returncode:
        reason = " ".join(done.stderr.split())
        return (f"dvc.lock was not updated ({reason}). dvc repro will update it, from the cache.",)
    noted.write_text(_digest_dvc_state(workspace, stages))
    return ()


def _digest_dvc_state(workspace: Workspace, stages: list[str]) -> str:
    """Return a digest of all that `dvc commit` reads or writes. A receipt stands for its stage's files."""
    every = (*workspace.stages, *workspace.stages.off.values())
    names = ["params.yaml", "dvc.yaml", "dvc.lock", LOCK_FILE, *(stage.receipt for stage in every)]
    cached = [file.name for file in sorted((workspace.root / ".dvc/cache").glob("files/*/*/*"))]
    return hash_json([stages, cached, [hash_source(workspace.root / name) for name in names]])


def _list_stages_to_record(workspace: Workspace) -> list[str]:
    """Return the stages of dvc.yaml that are up to date in out/, or are switched off."""
    current, listed = list_current_stages(workspace), dvc_file.read_listed_stages(workspace.root)
    off = [
        stage.name
        for stage in workspace.stages.off.values()
        if read_receipt(workspace, stage).get("off") and set(stage.after) <= {*current, *workspace.stages.off}
    ]
    return [name for name in (*current, *off) if name in listed]


def has_dvc() -> bool:
    """Return whether DVC is installed."""
    return importlib.util.find_spec("dvc") is not None


def run_dvc(folder: Path, *arguments: str) -> subprocess.CompletedProcess[str]:
    """Run a DVC command in `folder`, and capture its output."""
    return _run_command(folder, sys.executable, "-m", "dvc", *arguments)


def run_git(folder: Path, *arguments: str) -> subprocess.CompletedProcess[str]:
    """Run a Git command in `folder`, and capture its output."""
    return _run_command(folder, "git", *arguments)


def _run_command(folder: Path, *command: str) -> subprocess.CompletedProcess[str]:
    """Run a command in `folder` with no input, and capture its output."""
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, stdin=subprocess.DEVNULL)


def _is_inside_tree(folder: Path, marker: str) -> bool:
    """Return whether `folder`, or any folder above it, has a subfolder named `marker`."""
    return any((parent / marker).is_dir() for parent in (folder, *folder.parents))
