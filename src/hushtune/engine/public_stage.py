"""Running a public stage: what it is handed, and the cache of what it made."""

import shutil
from pathlib import Path

from hushtune.base.cache import Cache
from hushtune.base.context import Context, OnProgress, activate
from hushtune.base.errors import BadInput
from hushtune.base.files import hash_path, remove, replace_path
from hushtune.base.progress import log_progress
from hushtune.base.ray_cluster import open_cluster
from hushtune.engine.jobs import PublicJob
from hushtune.engine.receipts import (
    compute_stage_key,
    is_done,
    list_current_stages,
    read_stated_budget,
    write_receipt,
)
from hushtune.engine.stage import PublicStage, Stage, StageResult
from hushtune.engine.workspace import Workspace


def run(workspace: Workspace, stage: PublicStage, on_progress: OnProgress | None = None) -> StageResult:
    """Bring a public stage's files in out/ up to date, from the cache or else by running it."""
    inputs = _find_inputs(workspace, stage)
    if stage.states_budget:
        _check_ancestors_current(workspace, stage)
    key = compute_stage_key(workspace, stage)
    entry = _cache_folder(workspace, stage, key)
    if is_done(workspace, stage):
        if not _is_intact(entry):
            _store_in_cache(workspace, stage, entry)
        return StageResult(stage.name, cached=True)
    if _is_intact(entry):
        _copy_outputs(stage, entry / "files", workspace.root / "out")
        write_receipt(workspace, stage, key)
        return StageResult(stage.name, cached=True)
    job = _build_job(workspace, stage, key, inputs)
    _run_and_publish(workspace, stage, job, on_progress)
    if job.complete:
        _store_in_cache(workspace, stage, entry)
        write_receipt(workspace, stage, key)
    else:
        write_receipt(workspace, stage, key, complete=False)
    return StageResult(stage.name, cached=False, notes=tuple(job.notes))


def is_cached(workspace: Workspace, stage: Stage) -> bool:
    """Return whether out/ or the cache has the stage's result for its parents' present files."""
    return is_done(workspace, stage) or _is_intact(
        _cache_folder(workspace, stage, compute_stage_key(workspace, stage))
    )


def _build_job(workspace: Workspace, stage: Stage, key: str, inputs: dict[str, Path]) -> PublicJob:
    """Return the job that a public stage is handed, with its scratch folders."""
    scratch, settings = workspace.scratch, workspace.settings_for(stage)
    checkpoints = scratch / "checkpoints" / stage.name / f"{key}-{workspace.settings.compute.devices}"
    budget = read_stated_budget(workspace, stage)
    return PublicJob(settings, workspace.root, inputs, scratch / "work", Cache(scratch), checkpoints, budget)


def _run_and_publish(
    workspace: Workspace, stage: PublicStage, job: PublicJob, on_progress: OnProgress | None
) -> None:
    """Run the stage's function in an empty folder, and copy what it wrote into out/."""
    workspace.check_inputs([stage])
    remove(job.output)
    job.output.mkdir()
    compute, listener = workspace.settings.compute, log_progress(stage.name, on_progress)
    with (
        open_cluster(compute.ray, public=True) as cluster,
        activate(Context(job.cache, cluster, listener, compute.devices, compute.requests)),
    ):
        stage.run(job)
    _copy_outputs(stage, job.output, workspace.root / "out")
    remove(job.output)
    # Those of the stage's abandoned runs go too.
    remove(job.checkpoints.parent)


def _find_inputs(workspace: Workspace, stage: Stage) -> dict[str, Path]:
    """Return the stage's parents' files by their names under out/. Raise `BadInput` if one is missing."""
    inputs = {}
    # The last parent first, since running it makes most of the others.
    for parent in reversed(workspace.stages.parents(stage)):
        for name in parent.products:
            if not (workspace.root / name).exists():
                raise BadInput(f"{stage.name} needs {name}. To make it: hushtune run --until {parent.name}")
            inputs[name.removeprefix("out/")] = workspace.root / name
    return inputs


def _check_ancestors_current(workspace: Workspace, stage: Stage) -> None:
    """Raise `BadInput` unless every stage that this one depends on is up to date.

    A statement about the releases in out/ is false if other files there came from other releases.
    """
    current = list_current_stages(workspace, or_incomplete=True)
    for ancestor in workspace.stages.until(stage.name)[:-1]:
        if ancestor.name not in current:
            raise BadInput(f"{stage.name} needs {ancestor.name} to be up to date. To run both: hushtune run")


def _cache_folder(workspace: Workspace, stage: Stage, key: str) -> Path:
    """Return the folder in the workspace's cache for the stage's result with this key."""
    return workspace.root / ".hushtune" / "cache" / stage.name / key


def _store_in_cache(workspace: Workspace, stage: PublicStage, entry: Path) -> None:
    """Copy the stage's files from out/ into a folder of the cache, with their digest."""
    _copy_outputs(stage, workspace.root / "out", entry / "files")
    (entry / "digest").write_text(hash_path(entry / "files"))


def _is_intact(entry: Path) -> bool:
    """Return whether a folder of the cache has its files, and they match their digest."""
    digest, files = entry / "digest", entry / "files"
    return digest.exists() and files.exists() and digest.read_bytes() == hash_path(files).encode()


def _copy_outputs(stage: PublicStage, source: Path, target: Path) -> None:
    """Copy the files that a stage writes from one folder to another, replacing those that are there.

    Nothing is replaced until all is copied, and nothing is written into: DVC may have linked to it.
    """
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
            replace_path(copy, target / name)
    finally:
        for copy in copies.values():
            remove(copy)
