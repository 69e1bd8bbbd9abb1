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
    """Run an unprotected stage, after any of its ancestors that are out of date, and write its receipt."""
    with lock_folder(workspace_data_folder(workspace)):
        *_, result = (run_if_stale(workspace, each) for each in workspace.stages.until(stage.name))
    if stage.own_folder:
        # It may hold a release from a run under a budget.
        remove(workspace.root / "out" / stage.name)
    write_receipt(workspace, stage, differential_privacy=False)
    return result


def run_if_stale(workspace: Workspace, stage: Stage) -> StageResult:
    """Run an unprotected stage unless it is up to date.

    The caller holds the lock of its data set's folder.
    """
    assert isinstance(stage, UnprotectedStage)
    key = _compute_key(workspace, stage)
    if _is_done(workspace, stage, key):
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
    """Return whether an unprotected stage is up to date for the present settings and data."""
    assert isinstance(stage, UnprotectedStage)
    return _marker_path(workspace, stage).exists() and _is_done(
        workspace, stage, _compute_key(workspace, stage)
    )


def has_data(workspace: Workspace) -> bool:
    """Return whether the vault has ever ingested unprotected data under the workspace's `data.name`."""
    return _marker_path(workspace, workspace.stages[INGEST]).exists()


def outdate_after(workspace: Workspace, stage: Stage) -> None:
    """Mark every stage that depends on this one as out of date, and delete their checkpoints.

    It comes before any change to what the stage made, so that a kill leaves nothing falsely done.
    """
    for later in reversed(workspace.stages.after(stage)):
        _outdate(workspace, later)
        remove(_checkpoints_folder(workspace, later))


def _run_and_keep(workspace: Workspace, stage: UnprotectedStage, checkpoints: Path) -> list[str]:
    """Run the stage's function, move what it wrote into restricted/, and return its notes."""
    root, folder = workspace.root, workspace_data_folder(workspace)
    results = ensure_results_folder(root) if stage.writes else root / RESULTS
    new = results / UNFINISHED
    remove(new)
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
    """Mark one stage as out of date, if it has ever run."""
    marker = _marker_path(workspace, stage)
    if marker.exists():
        vault.store(marker, b"")


def _is_done(workspace: Workspace, stage: UnprotectedStage, key: str) -> bool:
    """Return whether the stage's marker in the vault matches this key and its present results."""
    marker = _marker_path(workspace, stage)
    return marker.exists() and marker.read_bytes() == _digest_key_and_results(workspace, stage, key)


def _compute_key(workspace: Workspace, stage: UnprotectedStage) -> str:
    """Return a digest of all that the stage reads: its settings, restricted files, sites' data and models."""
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
    """Return each site's name, with the id of the data that it holds now."""
    with open_sites(workspace, workspace_data_folder(workspace)) as sites:
        return sites.identify()


def _digest_files(source: Source, root: Path) -> list[tuple[str, str]] | None:
    """Return the name and digest of each file that is read from a source, or None if it cannot be read.

    The names count, since a name may be a document's id.
    """
    try:
        return [(str(file).removeprefix(str(root)), hash_file(file)) for file in resolve_files(source)]
    except (BadFile, OSError):
        return None


def _digest_key_and_results(workspace: Workspace, stage: UnprotectedStage, key: str) -> bytes:
    """Return what a finished stage's marker holds: a digest of its key and of its files in restricted/."""
    written = [hash_source(workspace.root / RESULTS / name) for name in stage.writes]
    return hash_json([key, written]).encode()


def _marker_path(workspace: Workspace, stage: Stage) -> Path:
    """Return the path of the vault's file that says whether the stage is done."""
    return workspace_data_folder(workspace) / "done" / stage.name


def _checkpoints_folder(workspace: Workspace, stage: Stage) -> Path:
    """Return the vault's folder for the stage's checkpoints."""
    return workspace_data_folder(workspace) / "checkpoints" / stage.name
