"""A workspace's sites: where each runs, which file it opens, and where it keeps what it has sent."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from hushtune.data import sources
from hushtune.data.faults import BadFile, UnreadableFile
from hushtune.errors import BadInput
from hushtune.federation.links import Actors, InProcess, Link
from hushtune.federation.settings import FederatedSettings
from hushtune.federation.shelf import Folder
from hushtune.federation.site import Absent, Site, Worker, records_in
from hushtune.federation.sites import Sites
from hushtune.files import Json, digest_of
from hushtune.means import Means, lending
from hushtune.models import hub
from hushtune.orchestration.ray_cluster import cluster_at
from hushtune.privacy.ledger import Account
from hushtune.stages import vault
from hushtune.stages.guard import guarded_in
from hushtune.stages.memo import Memo
from hushtune.stages.stage import INGEST, Stage, imported
from hushtune.stages.workspace import Workspace


@dataclass(frozen=True)
class _Place:
    name: str
    file: str
    root: Path
    node: str | None


@contextmanager
def sites_of(
    workspace: Workspace,
    account: Account,
    stage: Stage | None = None,
    run: str = "",
    models: dict[str, Path] | None = None,
) -> Iterator[Sites]:
    """With `stage`, they are ready to work on it. Actors last no longer than this."""
    settings, ingest = workspace.settings, workspace.pipeline.stage(INGEST)
    assert isinstance(settings, FederatedSettings)
    read = partial(imported(ingest.function), workspace.settings_for(ingest))
    worker = _worker_of(workspace, stage, models or {}) if stage else None
    places = _places(workspace, settings)
    makers = {p.name: partial(_site_at, p, vault.folder_of(account), read, worker) for p in places}
    link: Link
    with cluster_at(settings.compute.ray, public=False) as cluster, ExitStack() as stack:
        if cluster:
            link = actors = Actors(
                cluster, makers, {p.name: p.node for p in places}, settings.federation.timeout
            )
            stack.callback(actors.close)
        else:
            link = InProcess({name: make() for name, make in makers.items()})
        yield Sites(list(makers), link, run)


def _worker_of(workspace: Workspace, stage: Stage, models: dict[str, Path]) -> Callable[[list[Json]], Worker]:
    assert stage.at_sites is not None
    make = partial(imported(stage.at_sites), workspace.settings_for(stage))
    pinned = [(hub.portable_name(models[key]), hub.revision_in(models[key])) for key in stage.site_models]
    return partial(_with_models, make, pinned)


def _with_models(make: Callable[..., Worker], pinned: list[tuple[str, str]], records: list[Json]) -> Worker:
    """Runs on the site's machine, which gets the very revisions that the coordinator has."""
    return make(records, *(hub.fetch(name, Path(), revision) for name, revision in pinned))


def read_here(workspace: Workspace) -> dict[str, list[Json]]:
    """The records of the sites on this machine. For the operator's eyes, and never for a run."""
    settings, ingest = workspace.settings, workspace.pipeline.stage(INGEST)
    assert isinstance(settings, FederatedSettings)
    read = partial(imported(ingest.function), workspace.settings_for(ingest))
    return {p.name: read(sources.located(p.file, p.root)) for p in _places(workspace, settings) if not p.node}


def held_here(account: Account) -> Iterator[Json]:
    """The records in the snapshots of the sites on this machine."""
    for path in vault.folder_of(account).glob("sites/*/*.snapshot"):
        yield from records_in(path.read_bytes())


def _places(workspace: Workspace, settings: FederatedSettings) -> list[_Place]:
    if (listed := settings.federation.sites) is None:
        places = _one_a_file(workspace, settings)
    else:
        places = [
            _Place(n, settings.file_of(site), workspace.root, site.get("node")) for n, site in listed.items()
        ]
    owners: dict[object, str] = {}
    for place in places:
        source = sources.located(place.file, place.root)
        for mark in {source, *sources.marks_of(source)}:
            if (other := owners.setdefault((place.node, mark), place.name)) != place.name:
                raise BadInput(f"Sites {other} and {place.name} share a file, whose rows would count twice.")
    return places


def _one_a_file(workspace: Workspace, settings: FederatedSettings) -> list[_Place]:
    if (settings.compute.ray or "").startswith("ray://"):
        raise BadInput(
            "With ray:// this machine is not in the cluster. Give each site a node in federation.sites."
        )
    _check_there(workspace.private)
    try:
        files = sources.files_of(workspace.private)
    except BadFile as error:
        raise BadInput(UnreadableFile(workspace.private, error.cause).without_content()) from None
    places = {file.name.partition(".")[0]: file for file in files}
    if len(places) < len(files):
        raise BadInput(
            "Two files of data.private have one name, and a file's name is its site's. Rename one."
        )
    return [_Place(name, str(file), workspace.root, None) for name, file in places.items()]


def _site_at(
    place: _Place,
    folder: Path,
    read: Callable[[sources.Source], list[Json]],
    worker: Callable[[list[Json]], Worker] | None,
) -> Site:
    """Runs on the site's machine. A site with a node keeps its things in the vault of that machine."""
    if place.node:
        vault.create_vault()
        folder = vault.vault_home() / "data_sets" / folder.name
    home = folder / "sites" / digest_of(place.name)[:32]

    def records() -> list[Json]:
        _check_there(source := sources.located(place.file, place.root, fresh=True))
        return read(source)

    def guard(work: Callable[[], bytes]) -> bytes:
        with lending(Means(vectors=Memo(home / "vectors"))):
            return guarded_in(home, "site's", work)

    return Site(records, worker, Folder(home), guard)


def _check_there(source: sources.Source) -> None:
    if not sources.is_there(source):
        raise Absent(f"{source} cannot be read: no such file or directory.")
