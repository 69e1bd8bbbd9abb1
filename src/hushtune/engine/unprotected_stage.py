"""Running an unprotected stage.

The vault alone knows whether it is done, since its key covers the data's digest. The workspace gets a
receipt that follows from its settings and from nothing else.
"""

from contextlib import nullcontext
from pathlib import Path

from hushtune.base.files import Json, digest_of, put_in_place, remove
from hushtune.base.settings import value_of
from hushtune.engine import overlap
from hushtune.engine.jobs import NO_SITES, UnprotectedJob
from hushtune.engine.receipts import write_receipt
from hushtune.engine.restricted import RESULTS, UNFINISHED, folder_of, results_folder, sole_access
from hushtune.engine.site_setup import sites_of
from hushtune.engine.stage import INGEST, Stage, StageResult, UnprotectedStage
from hushtune.engine.workspace import Workspace
from hushtune.models import hub
from hushtune.privacy.boundary import vault
from hushtune.privacy.boundary.guard import guarded_in
from hushtune.readers.faults import BadFile
from hushtune.readers.sources import Source, digest_of_file, digest_of_source, files_of, located


def run(workspace: Workspace, stage: UnprotectedStage) -> StageResult:
    """Ancestors that are out of date run first."""
    with sole_access(folder_of(workspace)):
        *_, result = (bring_up(workspace, each) for each in workspace.stages.until(stage.name))
    if stage.own_folder:
        # It may hold a release from a run under a budget.
        remove(workspace.root / "out" / stage.name)
    write_receipt(workspace, stage, differential_privacy=False)
    return result


def bring_up(workspace: Workspace, stage: Stage) -> StageResult:
    """The caller has sole access."""
    assert isinstance(stage, UnprotectedStage)
    if _is_done(workspace, stage, key := _key(workspace, stage)):
        return StageResult(stage.name, cached=True)
    workspace.check_inputs([stage])
    outdate_after(workspace, stage)
    _outdate(workspace, stage)
    for abandoned in _checkpoints(workspace, stage).glob("*"):
        # Sites keep the states of one run alone.
        if abandoned.name != key:
            remove(abandoned)
    notes = _compute(workspace, stage, _checkpoints(workspace, stage) / key)
    vault.store(_marker(workspace, stage), _seal(workspace, stage, key))
    remove(_checkpoints(workspace, stage))
    return StageResult(stage.name, cached=False, notes=tuple(notes))


def is_current(workspace: Workspace, stage: Stage) -> bool:
    assert isinstance(stage, UnprotectedStage)
    return _marker(workspace, stage).exists() and _is_done(workspace, stage, _key(workspace, stage))


def has_data(workspace: Workspace) -> bool:
    return _marker(workspace, workspace.stages[INGEST]).exists()


def outdate_after(workspace: Workspace, stage: Stage) -> None:
    """Comes before any change to what the stage made, so that a kill leaves nothing falsely done."""
    for later in reversed(workspace.stages.after(stage)):
        _outdate(workspace, later)
        remove(_checkpoints(workspace, later))


def _compute(workspace: Workspace, stage: UnprotectedStage, checkpoints: Path) -> list[str]:
    root, folder = workspace.root, folder_of(workspace)
    remove(new := (results_folder(root) if stage.writes else root / RESULTS) / UNFINISHED)
    models = {
        key: hub.fetch(value_of(workspace.settings, key), root)
        for key in (stage.at_sites.models if stage.at_sites else ())
    }
    at_sites = sites_of(workspace, folder, stage, stage.name, models)
    with at_sites if workspace.stages.has_sites else nullcontext(NO_SITES) as sites:
        job = UnprotectedJob(workspace.settings_for(stage), root, folder, new, checkpoints, sites)
        guarded_in(folder, stage.name, lambda: stage.run(job))
    for name in stage.writes:
        put_in_place(new / name, root / RESULTS / name)
    remove(new)
    return job.notes


def _outdate(workspace: Workspace, stage: Stage) -> None:
    if (marker := _marker(workspace, stage)).exists():
        vault.store(marker, b"")


def _is_done(workspace: Workspace, stage: UnprotectedStage, key: str) -> bool:
    marker = _marker(workspace, stage)
    return marker.exists() and marker.read_bytes() == _seal(workspace, stage, key)


def _key(workspace: Workspace, stage: UnprotectedStage) -> str:
    settings, root = workspace.settings, workspace.root
    files = filter(None, (value_of(settings, key) for key in stage.restricted_files))
    return digest_of(
        [
            stage.mechanism,
            stage.keyed_settings(settings),
            [_content(located(name, root, private=True), root) for name in files],
            overlap.state_of_budgets() if stage.restricted_files else None,
            _at_sites(workspace) if stage.name == INGEST and workspace.stages.has_sites else None,
            [hub.revision_of(value_of(settings, key), root) for key in stage.models],
        ]
    )


def _at_sites(workspace: Workspace) -> list[Json]:
    with sites_of(workspace, folder_of(workspace)) as sites:
        return sites.identify()


def _content(source: Source, root: Path) -> list[tuple[str, str]] | None:
    """Of just the files that are read. Their names count, since a name may be a document's id."""
    try:
        return [(str(file).removeprefix(str(root)), digest_of_file(file)) for file in files_of(source)]
    except (BadFile, OSError):
        return None


def _seal(workspace: Workspace, stage: UnprotectedStage, key: str) -> bytes:
    written = [digest_of_source(workspace.root / RESULTS / name) for name in stage.writes]
    return digest_of([key, written]).encode()


def _marker(workspace: Workspace, stage: Stage) -> Path:
    return folder_of(workspace) / "done" / stage.name


def _checkpoints(workspace: Workspace, stage: Stage) -> Path:
    return folder_of(workspace) / "checkpoints" / stage.name
