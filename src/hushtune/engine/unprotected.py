"""Stages that read restricted data with no noise. Their results stay in the vault, or under restricted/.

The vault alone knows which of them are done, since a key here covers the data's digest. The workspace gets
receipts that follow from its settings and from nothing else.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, TypeVar

from hushtune.base.errors import Refused
from hushtune.base.files import (
    Json,
    digest_of,
    make_folder,
    put_in_place,
    remove,
    write_durably,
    write_if_changed,
)
from hushtune.base.locks import exclusive
from hushtune.base.settings import value_of
from hushtune.engine import contexts, overlap
from hushtune.engine.receipts import stage_key, write_receipt
from hushtune.engine.registry import PIPELINES, pipeline_named
from hushtune.engine.settings import CoreSettings
from hushtune.engine.site_setup import sites_of
from hushtune.engine.stage import INGEST, Stage, StageResult, imported
from hushtune.engine.workspace import Workspace
from hushtune.models import hub
from hushtune.privacy.boundary import vault
from hushtune.privacy.boundary.guard import guarded_in
from hushtune.privacy.boundary.vault import create_vault, vault_home
from hushtune.privacy.ledger.accounts import find_account
from hushtune.readers.faults import BadFile
from hushtune.readers.sources import Source, digest_of_file, digest_of_source, files_of, located

S = TypeVar("S", bound=CoreSettings)

RESULTS = "restricted"
_UNFINISHED = ".unfinished"


@dataclass(frozen=True)
class Job(Generic[S]):
    settings: S
    root: Path
    folder: Path
    """The data set's own, in the vault."""
    notes: list[str] = field(default_factory=list)
    """They reach logs, so they hold nothing of the data."""

    def write(self, name: str, content: str) -> None:
        write_durably(self.result(name), content.encode(), mode=0o600)

    def result(self, name: str) -> Path:
        """It takes the place of the last one when the stage has finished."""
        return results_folder(self.root) / _UNFINISHED / name


def results_folder(root: Path) -> Path:
    write_if_changed(root / RESULTS / ".gitignore", b"*\n")
    return root / RESULTS


def delete_results(root: Path, pipeline: str) -> None:
    """For when they may quote data that has been removed."""
    for name in (
        _UNFINISHED,
        *(n for stage in pipeline_named(pipeline).stages for n in stage.restricted_writes),
    ):
        remove(root / RESULTS / name)


def check_no_budget(workspace: Workspace) -> None:
    """The lock file knows of a budget that another vault holds."""
    name = workspace.settings.data.name
    if find_account(vault.ledger_path(), name) or (
        workspace.pin().get("budget_id") and not name.startswith("sample-")
    ):
        raise refusal(f"The data set {name} has")


def text_guard(source: Source, on_screen: bool = False) -> Callable[[str], None]:
    """Refuses a file that belongs to a data set with a budget, and gives the same check for its texts.

    Whose text it is tells of that data set's records, so a stage's error, which reaches logs, does not say.
    """
    if name := overlap.budget_over(source):
        raise refusal(f"{source} is the private file of {name}, which has")
    owners = overlap.budgeted_texts()

    def check(text: str) -> None:
        if (owner := owners.get(overlap.mark_of(text))) is None:
            return
        if on_screen:
            raise refusal(f"{source} holds text of {owner}, which has")
        raise Refused(f"{source} may not be used here. To see why, on your own screen: hushtune check FILE")

    return check


def refusal(subject: str) -> Refused:
    return Refused(
        f"{subject} a privacy budget, and this run would use it with no differential privacy. Within a "
        "budget, the text pipeline gives shareable texts, and federate trains once privacy.epsilon is set."
    )


def folder_of(workspace: Workspace) -> Path:
    return folder_named(workspace.pipeline.name, workspace.settings.data.name)


def folders_of(name: str) -> dict[str, Path]:
    """Those that exist, by pipeline."""
    folders = (folder for pipeline in PIPELINES for folder in folder_named(pipeline, "x").parent.glob("*"))
    return {folder.parent.name: folder for folder in folders if folder.name == name}


@contextmanager
def sole_access(folder: Path) -> Iterator[Path]:
    create_vault()
    make_folder(folder)
    with exclusive(folder / "lock", f"the data set {folder.name}"):
        yield folder


def run(workspace: Workspace, stage: Stage) -> StageResult:
    """Ancestors that are out of date run first."""
    with sole_access(folder_of(workspace)):
        *_, result = bring_up(workspace, workspace.pipeline.until(stage.name))
    if stage.own_folder:
        # It may hold a release from a run under a budget.
        remove(workspace.root / "out" / stage.name)
    write_receipt(workspace, stage, stage_key(workspace, stage), differential_privacy=False)
    return result


def bring_up(workspace: Workspace, stages: Iterable[Stage]) -> list[StageResult]:
    """The caller has sole access."""
    return [_brought_up(workspace, stage) for stage in stages]


def current_stages(workspace: Workspace) -> list[str]:
    current: list[str] = []
    for stage in workspace.pipeline.stages:
        if set(stage.after) <= set(current) and is_current(workspace, stage):
            current.append(stage.name)
    return current


def is_current(workspace: Workspace, stage: Stage) -> bool:
    return _marker(workspace, stage).exists() and _is_done(workspace, stage, _key(workspace, stage))


def has_data(workspace: Workspace) -> bool:
    return _marker(workspace, workspace.pipeline.stage(INGEST)).exists()


def outdate_after(workspace: Workspace, stage: Stage) -> None:
    """Comes before any change to what the stage made, so that a kill leaves nothing falsely done."""
    for later in reversed(workspace.pipeline.stages):
        if later != stage and stage in workspace.pipeline.until(later.name):
            _outdate(workspace, later)
            remove(_checkpoints(workspace, later))


def outdate_all(folder: Path) -> None:
    for marker in folder.glob("done/*"):
        vault.store(marker, b"")


def purge(name: str, models: bool) -> bool:
    """Whether the vault held anything of that name."""
    for pipeline, folder in (folders := folders_of(name)).items():
        with sole_access(folder):
            remove(folder / "done")
            imported(pipeline_named(pipeline).purge)(folder, models)
    return bool(folders)


def _brought_up(workspace: Workspace, stage: Stage) -> StageResult:
    if _is_done(workspace, stage, key := _key(workspace, stage)):
        return StageResult(stage.name, cached=True)
    workspace.check_inputs([stage])
    outdate_after(workspace, stage)
    _outdate(workspace, stage)
    for abandoned in _checkpoints(workspace, stage).glob("*"):
        # Sites keep the states of one run alone.
        if abandoned.name != key:
            remove(abandoned)
    job = Job(workspace.settings_for(stage), workspace.root, folder_of(workspace))
    remove(new := workspace.root / RESULTS / _UNFINISHED)
    with contexts.for_unprotected(workspace, job.folder, stage, _checkpoints(workspace, stage) / key):
        guarded_in(job.folder, stage.name, lambda: imported(stage.function)(job))
    for name in stage.restricted_writes:
        put_in_place(new / name, workspace.root / RESULTS / name)
    remove(new)
    vault.store(_marker(workspace, stage), _seal(workspace, stage, key))
    remove(_checkpoints(workspace, stage))
    return StageResult(stage.name, cached=False, notes=tuple(job.notes))


def _outdate(workspace: Workspace, stage: Stage) -> None:
    if (marker := _marker(workspace, stage)).exists():
        vault.store(marker, b"")


def _is_done(workspace: Workspace, stage: Stage, key: str) -> bool:
    marker = _marker(workspace, stage)
    return marker.exists() and marker.read_bytes() == _seal(workspace, stage, key)


def _key(workspace: Workspace, stage: Stage) -> str:
    settings, root = workspace.settings, workspace.root
    files = filter(None, (value_of(settings, key) for key in stage.restricted_files))
    return digest_of(
        [
            stage.mechanism,
            stage.keyed_settings(settings),
            [_content(located(name, root, private=True), root) for name in files],
            overlap.state_of_budgets() if stage.restricted_files else None,
            _at_sites(workspace) if stage.site_reader else None,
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


def _seal(workspace: Workspace, stage: Stage, key: str) -> bytes:
    written = [digest_of_source(workspace.root / RESULTS / name) for name in stage.restricted_writes]
    return digest_of([key, written]).encode()


def _marker(workspace: Workspace, stage: Stage) -> Path:
    return folder_of(workspace) / "done" / stage.name


def _checkpoints(workspace: Workspace, stage: Stage) -> Path:
    return folder_of(workspace) / "checkpoints" / stage.name


def folder_named(pipeline: str, name: str) -> Path:
    return vault_home() / "unprotected" / pipeline / name
