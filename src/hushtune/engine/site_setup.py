"""A workspace's sites: where each runs, which file it opens, and where it keeps what it has sent."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from hushtune.base.cache import Cache
from hushtune.base.context import Context, activate
from hushtune.base.errors import BadInput
from hushtune.base.files import Json, hash_json
from hushtune.base.ray_cluster import open_cluster
from hushtune.engine import stamps
from hushtune.engine.jobs import SiteJob
from hushtune.engine.pipeline import PrivateFile
from hushtune.engine.settings import CoreSettings
from hushtune.engine.site_budget import SiteBudget, locate_site_folder
from hushtune.engine.site_settings import SiteSettings
from hushtune.engine.stage import INGEST, AtSites, ReleaseStage, UnprotectedStage
from hushtune.engine.workspace import Workspace
from hushtune.models import hub
from hushtune.privacy.boundary import vault
from hushtune.privacy.boundary.erasure import Forgotten
from hushtune.privacy.boundary.guard import run_guarded_in_folder
from hushtune.privacy.boundary.vault import create_vault, vault_home
from hushtune.privacy.ledger.accounts import Account, find_account
from hushtune.readers import sources
from hushtune.readers.faults import BadFile, UnreadableFile, skipping_faulty_rows
from hushtune.readers.frames import Frame
from hushtune.sites.links import InProcessLink, Link, RayActorLink
from hushtune.sites.roster import Sites
from hushtune.sites.site import Site, SiteAbsent, Trainer, Worker, compute_snapshot_id, parse_snapshot
from hushtune.sites.store import FolderStore

Screen = Callable[[str, sources.Source, list[Json]], list[list[str]]]
"""From a site's name, its source and its records to the preflight's findings."""
MakeWorker = Callable[[str, Path, list[Json]], Worker | Trainer]
Federated = ReleaseStage | UnprotectedStage


@dataclass(frozen=True)
class _SiteLocation:
    """Where one site runs, and which file and budget it has."""

    name: str
    file: str
    root: Path
    node: str | None
    encoding: str | None
    budget: SiteBudget | None = None

    @property
    def source(self) -> sources.Source:
        """The site's private file, located on the machine that asks."""
        return sources.resolve_source(self.file, self.root, private=True, encoding=self.encoding)


@contextmanager
def open_sites(
    workspace: Workspace,
    folder: Path,
    stage: Federated | None = None,
    run: str = "",
    models: dict[str, Path] | None = None,
    charge: Json | None = None,
    screen: Screen | None = None,
    is_exact: bool = False,
) -> Iterator[Sites]:
    """Start the workspace's sites, in this process or on a Ray cluster, and yield the roster of them.

    `folder` is the data set's, in the vault. With `stage`, they are ready to work on it. Under a budget they
    leave faulty rows out and make no copy of their files, unless `is_exact`. Ray's actors stop when the
    context ends.
    """
    settings, in_vault = workspace.settings, folder.relative_to(vault_home())
    assert isinstance(settings, SiteSettings)
    places, worker = _locate_sites(workspace, settings), _build_worker_factory(workspace, stage, models or {})
    forgotten = Forgotten.by(find_account(vault.ledger_path(), settings.data.name))
    is_exact = is_exact or workspace.is_sample or workspace.stages.is_unprotected
    read = partial(_read_without_forgotten, forgotten, _build_reader(workspace, is_exact))
    how = hash_json(
        [stamps.digest_reading(workspace), is_exact, sorted(mark.hex() for mark in forgotten.marks)]
    )
    reading = how if workspace.pipeline.reader.opens_one_file else None
    makers = {
        place.name: partial(_make_site, place, folder, in_vault, read, worker, screen, reading, is_exact)
        for place in places
    }
    link: Link
    with open_cluster(settings.compute.ray, public=False) as cluster, ExitStack() as stack:
        if cluster:
            link = actors = RayActorLink(
                cluster, makers, {p.name: p.node for p in places}, settings.federation.timeout
            )
            stack.callback(actors.close)
        else:
            link = InProcessLink({name: make() for name, make in makers.items()})
        yield Sites(list(makers), link, run, charge)


def _build_reader(workspace: Workspace, is_exact: bool = True) -> Callable[[PrivateFile], list[Json]]:
    """Return a function that reads a site's file into records, and that can be sent to another machine."""
    settings = workspace.settings_for(workspace.stages[INGEST])
    return partial(_read_whole_file, workspace.pipeline.reader.read, settings, is_exact)


def _read_whole_file(
    read: Callable[..., Iterable[Json]], settings: CoreSettings, is_exact: bool, file: PrivateFile
) -> list[Json]:
    """Read all of a file's records. Faulty rows are left out, unless `is_exact`."""
    with nullcontext() if is_exact else skipping_faulty_rows():
        return list(read(settings, file))


def _read_without_forgotten(
    forgotten: Forgotten, read: Callable[[PrivateFile], list[Json]], file: PrivateFile
) -> list[Json]:
    """Read a file's records, less those of the users who are to be forgotten."""
    return list(forgotten.filter_out(read(file)))


def _build_worker_factory(
    workspace: Workspace, stage: Federated | None, models: dict[str, Path]
) -> MakeWorker | None:
    """Return a function that makes a site's worker for the stage, or None if it has no work at sites."""
    if stage is None or stage.at_sites is None:
        return None
    pinned = {
        key: (hub.get_portable_name(models[key]), hub.read_folder_revision(models[key]))
        for key in stage.at_sites.models
    }
    return partial(_make_worker, stage.at_sites, workspace.settings_for(stage), pinned)


def _make_worker(
    at_sites: AtSites, settings: CoreSettings, pinned: Json, site: str, checkpoints: Path, records: list[Json]
) -> Worker | Trainer:
    """Fetch the stage's models and make its worker, on the site's machine.

    The site gets the very revisions that the coordinator has.
    """
    models = {key: hub.fetch(name, Path(), revision) for key, (name, revision) in pinned.items()}
    return at_sites.worker(SiteJob(settings, records, models, site, checkpoints))


def read_local_sites(workspace: Workspace) -> Iterator[tuple[str, sources.Source, list[Json]]]:
    """Yield the name, source and records of each site on this machine. For the preflight, never for a run."""
    assert isinstance(workspace.settings, SiteSettings)
    for place in _locate_sites(workspace, workspace.settings):
        if not place.node and sources.source_exists(place.source):
            yield (
                place.name,
                place.source,
                _build_reader(workspace)(PrivateFile(place.source, place.name, place.root)),
            )


def list_remote_sites(workspace: Workspace) -> list[str]:
    """Return the names of the sites that run on a machine of their own."""
    assert isinstance(workspace.settings, SiteSettings)
    return [name for name, site in (workspace.settings.federation.sites or {}).items() if site.get("node")]


def identify_site_records(account: Account, parts: Mapping[str, list[Json]]) -> list[Json]:
    """Return the snapshot that the data set would have if its sites on this machine held these records."""
    folder = vault.account_folder(account)
    secrets = {name: FolderStore(locate_site_folder(folder, name)).get("secret") for name in parts}
    return [
        {"site": name, "snapshot": compute_snapshot_id(secrets[name] or b"", parts[name])} for name in parts
    ]


def read_local_site_records(account: Account) -> Iterator[Json]:
    """Yield the records in the snapshots of the account's sites on this machine."""
    for path in list_local_site_snapshots(account):
        yield from parse_snapshot(path.read_bytes())


def list_local_site_snapshots(account: Account) -> list[Path]:
    """Return the paths of the snapshots that the account's sites keep on this machine."""
    return [path for folder in vault.list_site_folders(account) for path in folder.glob("*.snapshot")]


def _locate_sites(workspace: Workspace, settings: SiteSettings) -> list[_SiteLocation]:
    """Return where each site runs and what it reads. Raise `BadInput` if two sites share a file."""
    if isinstance(settings.data.private, Frame):
        raise BadInput("Each site reads its own file, so data.private cannot be a data frame.")
    if (listed := settings.federation.sites) is None:
        places = _locate_one_site_per_file(workspace, settings)
    else:
        places = [
            _SiteLocation(
                name,
                settings.site_file_name(site),
                workspace.root,
                site.get("node"),
                settings.data.encoding,
                _build_site_budget(workspace, settings, site),
            )
            for name, site in listed.items()
        ]
    owners: dict[object, str] = {}
    for place in places:
        for mark in {place.source, *sources.identify_files(place.source)}:
            if (other := owners.setdefault((place.node, mark), place.name)) != place.name:
                raise BadInput(f"Sites {other} and {place.name} share a file, whose rows would count twice.")
    return places


def _build_site_budget(
    workspace: Workspace, settings: SiteSettings, site: Mapping[str, Any]
) -> SiteBudget | None:
    """Return the site's own budget, if its entry in `federation.sites` names one."""
    if (name := site.get("budget")) is None:
        return None
    unit = settings.privacy.unit, workspace.user_column
    return SiteBudget(name, *unit, settings.data.name, record_terms=settings.record_terms(site))


def _locate_one_site_per_file(workspace: Workspace, settings: SiteSettings) -> list[_SiteLocation]:
    """Return a site on this machine for each file of `data.private`, named after the file."""
    if (settings.compute.ray or "").startswith("ray://"):
        raise BadInput(
            "With ray:// this machine is not in the cluster. Give each site a node in federation.sites."
        )
    _require_present(workspace.private)
    try:
        files = sources.resolve_files(workspace.private)
    except BadFile as error:
        raise UnreadableFile(workspace.private, error.cause).for_logs() from None
    places = {file.name.partition(".")[0]: file for file in files}
    if len(places) < len(files):
        raise BadInput(
            "Two files of data.private have one name, and a file's name is its site's. Rename one."
        )
    return [
        _SiteLocation(name, str(file), workspace.root, None, settings.data.encoding)
        for name, file in places.items()
    ]


def _make_site(
    place: _SiteLocation,
    folder: Path,
    in_vault: Path,
    read: Callable[[PrivateFile], list[Json]],
    worker: MakeWorker | None,
    screen: Screen | None,
    reading: str | None,
    may_copy: bool,
) -> Site:
    """Make a site, on its own machine. One with a node keeps its things in the vault of that machine."""
    if place.node:
        create_vault()
        folder = vault_home() / in_vault
    home, source = locate_site_folder(folder, place.name), place.source

    def read_records() -> list[Json]:
        """Read the site's file, less the users whom its own budget is to forget."""
        _require_present(source)
        forgotten = place.budget.forgotten() if place.budget else Forgotten()
        return _read_without_forgotten(forgotten, read, PrivateFile(source, place.name, place.root))

    def run_guarded(work: Callable[[], bytes]) -> bytes:
        """Run `work` with the site's own cache, and keep an error's details in its private log."""
        with activate(Context(vectors=Cache(home / "vectors"))):
            return run_guarded_in_folder(home, "site's", work)

    budget = place.budget and replace(place.budget, site_folder=home)
    return Site(
        read_records,
        worker and partial(worker, place.name, home / "checkpoints"),
        FolderStore(home),
        run_guarded,
        budget=budget,
        screen=screen and partial(screen, place.name, source),
        stamp=lambda: stamps.compute_stamp(source, reading) if reading else None,
        may_copy=may_copy,
    )


def _require_present(source: sources.Source) -> None:
    """Raise `Absent` if the source does not exist on this machine."""
    if not sources.source_exists(source):
        raise SiteAbsent(f"{source} cannot be read: no such file or directory.")
