"""Running an unprotected stage.

The vault alone knows whether it is done, since its key covers the data's digest. The workspace gets a
receipt that follows from its settings and from nothing else.
"""

from contextlib import nullcontext
from pathlib import Path

from hushtune.base.files import Json, hash_json, remove, replace_path
from hushtune.base.settings import get_setting
from hushtune.engine import budgeted_data
from hushtune.engine.jobs import NO_SITES, UnprotectedJob
from hushtune.engine.receipts import write_receipt
from hushtune.engine.restricted import (
    RESULTS,
    UNFINISHED,
    ensure_results_folder,
    lock_folder,
    workspace_data_folder,
)
from hushtune.engine.site_setup import open_sites
from hushtune.engine.stage import INGEST, Stage, StageResult, UnprotectedStage
from hushtune.engine.workspace import Workspace
from hushtune.models import hub
from hushtune.privacy.boundary import vault
from hushtune.privacy.boundary.guard import run_guarded_in_folder
from hushtune.readers.faults import BadFile
from hushtune.readers.sources import Source, hash_file, hash_source, resolve_files, resolve_source


def run(workspace: Workspace, stage: UnprotectedStage) -> StageResult:
    """Ancestors that are out of date run first."""
    with lock_folder(workspace_data_folder(workspace)):
        *_, result = (run_if_stale(workspace, each) for each in workspace.stages.until(stage.name))
    if stage.own_folder:
        # It may hold a release from a run under a budget.
        remove(workspace.root / "out" / stage.name)
    write_receipt(workspace, stage, differential_privacy=False)
    return result


def run_if_stale(workspace: Workspace, stage: Stage) -> StageResult:
    """The caller has sole access."""
    assert isinstance(stage, UnprotectedStage)
    if _is_done(workspace, stage, key := _compute_key(workspace, stage)):
        return StageResult(stage.name, cached=True)
    workspace.check_inputs([stage])
    outdate_after(workspace, stage)
    _outdate(workspace, stage)
    for abandoned in _checkpoints_folder(workspace, stage).glob("*"):
        # Sites keep the states of one run alone.
        if abandoned.name != key:
            remove(abandoned)
    notes = _run_and_keep(workspace, stage, _checkpoints_folder(workspace, stage) / key)
    vault.store(_marker_path(workspace, stage), _digest_key_and_results(workspace, stage, key))
    remove(_checkpoints_folder(workspace, stage))
    return StageResult(stage.name, cached=False, notes=tuple(notes))


def is_current(workspace: Workspace, stage: Stage) -> bool:
    assert isinstance(stage, UnprotectedStage)
    return _marker_path(workspace, stage).exists() and _is_done(
        workspace, stage, _compute_key(workspace, stage)
    )


def has_data(workspace: Workspace) -> bool:
    return _marker_path(workspace, workspace.stages[INGEST]).exists()


def outdate_after(workspace: Workspace, stage: Stage) -> None:
    """Comes before any change to what the stage made, so that a kill leaves nothing falsely done."""
    for later in reversed(workspace.stages.after(stage)):
        _outdate(workspace, later)
        remove(_checkpoints_folder(workspace, later))


def _run_and_keep(workspace: Workspace, stage: UnprotectedStage, checkpoints: Path) -> list[str]:
    root, folder = workspace.root, workspace_data_folder(workspace)
    remove(new := (ensure_results_folder(root) if stage.writes else root / RESULTS) / UNFINISHED)
    models = {
        key: hub.fetch(get_setting(workspace.settings, key), root)
        for key in (stage.at_sites.models if stage.at_sites else ())
    }
    at_sites = open_sites(workspace, folder, stage, stage.name, models)
    with at_sites if workspace.stages.has_sites else nullcontext(NO_SITES) as sites:
        job = UnprotectedJob(workspace.settings_for(stage), root, folder, new, checkpoints, sites)
        run_guarded_in_folder(folder, stage.name, lambda: stage.run(job))
    for name in stage.writes:
        replace_path(new / name, root / RESULTS / name)
    remove(new)
    return job.notes


def _outdate(workspace: Workspace, stage: Stage) -> None:
    if (marker := _marker_path(workspace, stage)).exists():
        vault.store(marker, b"")


def _is_done(workspace: Workspace, stage: UnprotectedStage, key: str) -> bool:
    marker = _marker_path(workspace, stage)
    return marker.exists() and marker.read_bytes() == _digest_key_and_results(workspace, stage, key)


def _compute_key(workspace: Workspace, stage: UnprotectedStage) -> str:
    settings, root = workspace.settings, workspace.root
    files = filter(None, (get_setting(settings, key) for key in stage.restricted_files))
    return hash_json(
        [
            stage.mechanism,
            stage.keyed_settings(settings),
            [_digest_files(resolve_source(name, root, private=True), root) for name in files],
            budgeted_data.digest_budgets() if stage.restricted_files else None,
            _identify_site_data(workspace) if stage.name == INGEST and workspace.stages.has_sites else None,
            [hub.resolve_revision(get_setting(settings, key), root) for key in stage.models],
        ]
    )


def _identify_site_data(workspace: Workspace) -> list[Json]:
    with open_sites(workspace, workspace_data_folder(workspace)) as sites:
        return sites.identify()


def _digest_files(source: Source, root: Path) -> list[tuple[str, str]] | None:
    """Of just the files that are read. Their names count, since a name may be a document's id."""
    try:
        return [(str(file).removeprefix(str(root)), hash_file(file)) for file in resolve_files(source)]
    except (BadFile, OSError):
        return None


def _digest_key_and_results(workspace: Workspace, stage: UnprotectedStage, key: str) -> bytes:
    written = [hash_source(workspace.root / RESULTS / name) for name in stage.writes]
    return hash_json([key, written]).encode()


def _marker_path(workspace: Workspace, stage: Stage) -> Path:
    return workspace_data_folder(workspace) / "done" / stage.name


def _checkpoints_folder(workspace: Workspace, stage: Stage) -> Path:
    return workspace_data_folder(workspace) / "checkpoints" / stage.name
