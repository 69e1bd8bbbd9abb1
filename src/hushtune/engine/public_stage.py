"""Running a public stage: what it is handed, and the cache of what it made."""

import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, TypeVar

from hushtune.base.cache import Cache
from hushtune.base.context import OnProgress
from hushtune.base.errors import BadInput
from hushtune.base.files import Json, digest_of_path, put_in_place, remove
from hushtune.engine import contexts
from hushtune.engine.receipts import current_stages, is_done, stage_key, write_receipt
from hushtune.engine.settings import CoreSettings
from hushtune.engine.stage import Stage, StageResult, imported
from hushtune.engine.workspace import Workspace

S = TypeVar("S", bound=CoreSettings)


@dataclass
class Job(Generic[S]):
    """All that a public stage gets. It has no vault, and its settings do not name the private file."""

    settings: S
    root: Path
    """Where the paths in the settings start."""
    inputs: dict[str, Path]
    """The parents' files, by their names under out/."""
    output: Path
    """An empty folder, which becomes part of out/ once the stage has finished."""
    cache: Cache
    budget: Json | None = None
    notes: list[str] = field(default_factory=list)
    complete: bool = True
    """A stage clears this to have its result shown now and tried again on the next run."""


def run(workspace: Workspace, stage: Stage, on_progress: OnProgress | None = None) -> StageResult:
    inputs = _inputs(workspace, stage)
    if stage.states_budget:
        _check_one_run(workspace, stage)
    key = stage_key(workspace, stage)
    entry = _entry(workspace, stage, key)
    if is_done(workspace, stage):
        if not _intact(entry):
            _keep(workspace, stage, entry)
        return StageResult(stage.name, cached=True)
    if _intact(entry):
        _copy(stage, entry / "files", workspace.root / "out")
        write_receipt(workspace, stage, key)
        return StageResult(stage.name, cached=True)
    with contexts.for_public(workspace, stage, key, on_progress):
        job = _compute(workspace, stage, inputs)
    if job.complete:
        _keep(workspace, stage, entry)
        write_receipt(workspace, stage, key)
    else:
        write_receipt(workspace, stage, key, complete=False)
    return StageResult(stage.name, cached=False, notes=tuple(job.notes))


def is_cached(workspace: Workspace, stage: Stage) -> bool:
    """Given its parents' present files."""
    return is_done(workspace, stage) or _intact(_entry(workspace, stage, stage_key(workspace, stage)))


def _compute(workspace: Workspace, stage: Stage, inputs: dict[str, Path]) -> Job[CoreSettings]:
    workspace.check_inputs([stage])
    output = workspace.scratch / "work"
    remove(output)
    output.mkdir()
    budget = workspace.pin().get("budget") if stage.states_budget else None
    job = Job(workspace.settings_for(stage), workspace.root, inputs, output, Cache(workspace.scratch), budget)
    imported(stage.function)(job)
    _copy(stage, output, workspace.root / "out")
    remove(output)
    return job


def _inputs(workspace: Workspace, stage: Stage) -> dict[str, Path]:
    inputs = {}
    # The last parent first, since running it makes most of the others.
    for parent in reversed(workspace.pipeline.parents(stage)):
        for name in parent.products:
            if not (workspace.root / name).exists():
                raise BadInput(f"{stage.name} needs {name}. To make it: hushtune run --until {parent.name}")
            inputs[name.removeprefix("out/")] = workspace.root / name
    return inputs


def _check_one_run(workspace: Workspace, stage: Stage) -> None:
    """A statement about the releases in out/ is false if other files there came from other releases."""
    current = current_stages(workspace, or_incomplete=True)
    for ancestor in workspace.pipeline.until(stage.name)[:-1]:
        if ancestor.name not in current:
            raise BadInput(f"{stage.name} needs {ancestor.name} to be up to date. To run both: hushtune run")


def _entry(workspace: Workspace, stage: Stage, key: str) -> Path:
    return workspace.root / ".hushtune" / "cache" / stage.name / key


def _keep(workspace: Workspace, stage: Stage, entry: Path) -> None:
    _copy(stage, workspace.root / "out", entry / "files")
    (entry / "digest").write_text(digest_of_path(entry / "files"))


def _intact(entry: Path) -> bool:
    digest, files = entry / "digest", entry / "files"
    return digest.exists() and files.exists() and digest.read_bytes() == digest_of_path(files).encode()


def _copy(stage: Stage, source: Path, target: Path) -> None:
    """Nothing is replaced until all is copied, and nothing is written into: DVC may have linked to it."""
    copies = {name: (target / name).with_name(f".{Path(name).name}.new") for name in stage.writes}
    try:
        for name, copy in copies.items():
            remove(copy)
            copy.parent.mkdir(parents=True, exist_ok=True)
            if (source / name).is_dir():
                shutil.copytree(source / name, copy, copy_function=shutil.copyfile)
            else:
                shutil.copyfile(source / name, copy)
        for name, copy in copies.items():
            put_in_place(copy, target / name)
    finally:
        for copy in copies.values():
            remove(copy)
