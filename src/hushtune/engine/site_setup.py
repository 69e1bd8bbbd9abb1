"""A workspace's sites: where each runs, which file it opens, and where it keeps what it has sent."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from hushtune.base.cache import Cache
from hushtune.base.context import Context, using
from hushtune.base.errors import BadInput
from hushtune.base.files import Json, digest_of
from hushtune.base.ray_cluster import cluster_at
from hushtune.engine import stamps
from hushtune.engine.site_budget import SiteBudget
from hushtune.engine.site_settings import SiteSettings
from hushtune.engine.stage import INGEST, Stage, imported
from hushtune.engine.workspace import Workspace
from hushtune.models import hub
from hushtune.privacy.boundary import vault
from hushtune.privacy.boundary.guard import guarded_in
from hushtune.privacy.boundary.vault import create_vault, vault_home
from hushtune.privacy.ledger.accounts import Account
from hushtune.readers import sources
from hushtune.readers.faults import BadFile, UnreadableFile
from hushtune.readers.frames import Frame
from hushtune.sites.links import Actors, InProcess, Link
from hushtune.sites.roster import Sites
from hushtune.sites.site import Absent, Site, Worker, id_of, records_in
from hushtune.sites.store import Folder

Screen = Callable[[str, sources.Source, list[Json]], list[list[str]]]
"""From a site's name, its source and its records to the preflight's findings."""


@dataclass(frozen=True)
class _Place:
    name: str
    file: str
    root: Path
    node: str | None
    encoding: str | None
    budget: SiteBudget | None = None

    @property
    def source(self) -> sources.Source:
        return sources.located(self.file, self.root, private=True, encoding=self.encoding)


@contextmanager
def sites_of(
    workspace: Workspace,
    folder: Path,
    stage: Stage | None = None,
    run: str = "",
    models: dict[str, Path] | None = None,
    charge: Json | None = None,
    screen: Screen | None = None,
) -> Iterator[Sites]:
    """`folder` is the data set's, in the vault. With `stage`, they are ready to work on it.

    Actors last no longer than this.
    """
    settings, in_vault = workspace.settings, folder.relative_to(vault_home())
    assert isinstance(settings, SiteSettings)
    places, makers = _places(workspace, settings), {}
    pinned = [_pinned((models or {})[key]) for key in stage.site_models] if stage else []
    ingest = workspace.pipeline.stage(INGEST)
    # A site's own reader may open more than the one file.
    reading = None if ingest.site_reader else stamps.reading_of(workspace)
    for place in places:
        worker = _worker_at(workspace, place, stage, pinned) if stage else None
        makers[place.name] = partial(
            _site_at, place, folder, in_vault, _reader_at(workspace, place), worker, screen, reading
        )
    link: Link
    with cluster_at(settings.compute.ray, public=False) as cluster, ExitStack() as stack:
        if cluster:
            link = actors = Actors(
                cluster, makers, {p.name: p.node for p in places}, settings.federation.timeout
            )
            stack.callback(actors.close)
        else:
            link = InProcess({name: make() for name, make in makers.items()})
        yield Sites(list(makers), link, run, charge)


def _reader_at(workspace: Workspace, place: _Place) -> Callable[[sources.Source], list[Json]]:
    ingest = workspace.pipeline.stage(INGEST)
    settings = workspace.settings_for(ingest)
    if ingest.site_reader:
        return partial(imported(ingest.site_reader), settings, site=place.name, root=place.root)
    return partial(imported(ingest.function), settings)


def _worker_at(
    workspace: Workspace, place: _Place, stage: Stage, pinned: list[tuple[str, str]]
) -> Callable[[list[Json]], Worker]:
    assert stage.at_sites is not None
    named = {"site": place.name} if workspace.pipeline.stage(INGEST).site_reader else {}
    return partial(
        _with_models, partial(imported(stage.at_sites), workspace.settings_for(stage), **named), pinned
    )


def _pinned(model: Path) -> tuple[str, str]:
    return hub.portable_name(model), hub.revision_in(model)


def _with_models(make: Callable[..., Worker], pinned: list[tuple[str, str]], records: list[Json]) -> Worker:
    """Runs on the site's machine, which gets the very revisions that the coordinator has."""
    return make(records, *(hub.fetch(name, Path(), revision) for name, revision in pinned))


def read_here(workspace: Workspace) -> Iterator[tuple[str, sources.Source, list[Json]]]:
    """The name, source and records of each site on this machine. For the preflight, and never for a run."""
    assert isinstance(workspace.settings, SiteSettings)
    for place in _places(workspace, workspace.settings):
        if not place.node and sources.is_there(place.source):
            yield place.name, place.source, _reader_at(workspace, place)(place.source)


def sites_with_nodes(workspace: Workspace) -> list[str]:
    assert isinstance(workspace.settings, SiteSettings)
    return [name for name, site in (workspace.settings.federation.sites or {}).items() if site.get("node")]


def as_identified(account: Account, parts: Mapping[str, list[Json]]) -> list[Json]:
    """The data set's snapshot, if its sites on this machine had held these records."""
    secrets = {name: Folder(_home_of(vault.folder_of(account), name)).get("secret") for name in parts}
    return [{"site": name, "snapshot": id_of(secrets[name] or b"", parts[name])} for name in parts]


def _home_of(folder: Path, site: str) -> Path:
    return folder / "sites" / digest_of(site)[:32]


def held_here(account: Account) -> Iterator[Json]:
    """The records in the snapshots of the sites on this machine."""
    for path in snapshots_here(account):
        yield from records_in(path.read_bytes())


def snapshots_here(account: Account) -> list[Path]:
    return [path for folder in vault.site_folders_of(account) for path in folder.glob("*.snapshot")]


def _places(workspace: Workspace, settings: SiteSettings) -> list[_Place]:
    if isinstance(settings.data.private, Frame):
        raise BadInput("Each site reads its own file, so data.private cannot be a data frame.")
    if (listed := settings.federation.sites) is None:
        places = _one_a_file(workspace, settings)
    else:
        places = [
            _Place(
                name,
                settings.file_of(site),
                workspace.root,
                site.get("node"),
                settings.data.encoding,
                _budget_of(workspace, site),
            )
            for name, site in listed.items()
        ]
    owners: dict[object, str] = {}
    for place in places:
        for mark in {place.source, *sources.marks_of(place.source)}:
            if (other := owners.setdefault((place.node, mark), place.name)) != place.name:
                raise BadInput(f"Sites {other} and {place.name} share a file, whose rows would count twice.")
    return places


def _budget_of(workspace: Workspace, site: Mapping[str, Any]) -> SiteBudget | None:
    if (name := site.get("budget")) is None:
        return None
    privacy, federation = workspace.settings.privacy, workspace.settings.data.name
    by_passage = getattr(privacy, "by_passage", False)
    return SiteBudget(name, privacy.unit, workspace.user_column, federation, by_passage=by_passage)


def _one_a_file(workspace: Workspace, settings: SiteSettings) -> list[_Place]:
    if (settings.compute.ray or "").startswith("ray://"):
        raise BadInput(
            "With ray:// this machine is not in the cluster. Give each site a node in federation.sites."
        )
    _check_there(workspace.private)
    try:
        files = sources.files_of(workspace.private)
    except BadFile as error:
        raise UnreadableFile(workspace.private, error.cause).for_logs() from None
    places = {file.name.partition(".")[0]: file for file in files}
    if len(places) < len(files):
        raise BadInput(
            "Two files of data.private have one name, and a file's name is its site's. Rename one."
        )
    return [
        _Place(name, str(file), workspace.root, None, settings.data.encoding) for name, file in places.items()
    ]


def _site_at(
    place: _Place,
    folder: Path,
    in_vault: Path,
    read: Callable[[sources.Source], list[Json]],
    worker: Callable[[list[Json]], Worker] | None,
    screen: Screen | None,
    reading: str | None,
) -> Site:
    """Runs on the site's machine. A site with a node keeps its things in the vault of that machine."""
    if place.node:
        create_vault()
        folder = vault_home() / in_vault
    home, source = _home_of(folder, place.name), place.source

    def records() -> list[Json]:
        _check_there(source)
        return read(source)

    def guard(work: Callable[[], bytes]) -> bytes:
        with using(Context(vectors=Cache(home / "vectors"), checkpoints=home / "checkpoints")):
            return guarded_in(home, "site's", work)

    budget = place.budget and replace(place.budget, site_folder=home)
    return Site(
        records,
        worker,
        Folder(home),
        guard,
        budget=budget,
        screen=screen and partial(screen, place.name, source),
        stamp=lambda: stamps.stamp_of(source, reading) if reading else None,
    )


def _check_there(source: sources.Source) -> None:
    if not sources.is_there(source):
        raise Absent(f"{source} cannot be read: no such file or directory.")
