"""The four kinds of stage. The CLI, DVC and Prefect all work from these definitions."""

import difflib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path
from typing import ClassVar, Generic, NamedTuple, TypeVar

from hushtune.base.arrays import Arrays
from hushtune.base.errors import BadInput
from hushtune.base.files import Json
from hushtune.base.settings import dump_settings, get_default
from hushtune.engine.checks import StageCheck
from hushtune.engine.jobs import BaseRelease, PublicJob, ReleaseJob, S, SiteJob, UnprotectedJob
from hushtune.engine.settings import CoreSettings
from hushtune.sites.site import Trainer, Worker

INGEST = "ingest"
C = TypeVar("C")


class Switch(NamedTuple):
    """The settings that turn a stage on. Any one of them is enough."""

    keys: tuple[str, ...]
    on_when_null: bool = False


@dataclass(frozen=True)
class AtSites(Generic[S]):
    """A stage's part at each site, with the keys of the models that it needs there."""

    worker: Callable[[SiteJob[S]], Worker | Trainer]
    models: tuple[str, ...] = ()


@dataclass(frozen=True)
class Stage(Generic[S]):
    """What every kind of stage declares: its name, what it does, its parents and the settings it reads."""

    kind: ClassVar[str]
    name: str
    about: str
    """What it does in its recipe, as a phrase for dvc.yaml, the plan and Prefect."""
    _: KW_ONLY
    after: tuple[str, ...] = ()
    """The names of the stages whose results it reads."""
    reads: tuple[str, ...] = ()
    """Every setting that the stage may read. For a release, a change to this list changes the key
    and so costs users budget: a new setting goes in `optional` too, or in a new variant."""
    optional: tuple[str, ...] = ()
    """Those of `reads` that stay out of keys while they have their defaults, or are null."""
    find_unused: Callable[[S, Path], Collection[str]] | None = None
    """Returns those of `optional` that have no effect with the models that the settings name. They stay out
    of a release's key, and a model among them is not fetched. It gets the workspace's folder."""
    names_only: tuple[str, ...] = ()
    """Those of `reads` that are mappings, of which the stage uses the keys alone."""
    files: tuple[str, ...] = ()
    """Those of `reads` that name a public file."""
    models: tuple[str, ...] = ()
    """Those of `reads` that name a model."""
    checks: tuple[StageCheck[S], ...] = ()
    """What can refuse a run for this stage's sake. Those on the private records belong to ingest."""
    version: int = 1
    """Part of the key. Raising it reruns the stage, and for a release makes users pay again."""
    variant: str = ""
    """Tells apart the functions that settings can select for one stage."""
    switch: Switch | None = None
    own_folder: bool = False
    """Whether it keeps all under out/NAME, as a stage with a switch does. DVC then sees one output, whatever
    the settings select."""

    def select_checks(self, kind: type[C]) -> list[C]:
        """Return the stage's checks of one kind."""
        return [check for check in self.checks if isinstance(check, kind)]

    def is_on(self, settings: CoreSettings) -> bool:
        """Return whether the settings switch the stage on. One with no switch is always on."""
        return (
            not self.switch
            or any(dump_settings(settings, self.switch.keys).values()) != self.switch.on_when_null
        )

    @property
    def mechanism(self) -> str:
        """The stage's name with its variant and version, as keys have it: `NAME-VARIANT/VERSION`."""
        name = f"{self.name}-{self.variant}" if self.variant else self.name
        return f"{name}/{self.version}"

    @property
    def has_folder(self) -> bool:
        """Whether the stage keeps all its files under out/NAME."""
        return self.own_folder or self.switch is not None

    @property
    def receipt(self) -> str:
        """The path of the stage's receipt, from the workspace's root."""
        return f"out/{self.name}/receipt.json" if self.has_folder else f"out/receipts/{self.name}.json"

    @property
    def outputs(self) -> tuple[str, ...]:
        """The paths that the stage writes under out/, from the workspace's root, without its receipt."""
        return ()

    @property
    def products(self) -> tuple[str, ...]:
        """The paths that later stages depend on: the outputs, or the receipt if there are none."""
        return self.outputs or (self.receipt,)

    def keyed_settings(self, settings: CoreSettings) -> Json:
        """Return the values of the settings that go into the stage's key, by name."""
        values = dump_settings(settings, self.reads)
        values |= {key: values[key] and list(values[key]) for key in self.names_only}
        optional = values.keys() & self.optional
        idle = {key for key in optional if values[key] in (None, get_default(settings, key))}
        return {key: value for key, value in values.items() if key not in idle}


@dataclass(frozen=True)
class PrivateStage(Stage[S]):
    """Reads private data. Its result stays in the vault, and the workspace gets a receipt."""

    kind: ClassVar[str] = "private"
    run: Callable[[S, Sequence[Json], dict[str, Path]], Iterable[Arrays]] | None = None
    """From the records and the models' folders, to blocks of rows. Ingest runs the reader instead."""
    later_arrays: tuple[str, ...] = ()
    """The arrays that a result stored by an earlier version may lack. It is made again before a new charge,
    for free, and stays as it is for a charge that was made without them."""


@dataclass(frozen=True)
class ReleaseStage(Stage[S]):
    """Reads private data through a charged mechanism. A rerun replays the stored bytes."""

    kind: ClassVar[str] = "release"
    run: Callable[[ReleaseJob[S]], Arrays]
    epsilon: str = "privacy.epsilon"
    """The setting that caps its cost, together with the other releases that name it."""
    at_sites: AtSites[S] | None = None
    merge_batch: Callable[[ReleaseJob[S], BaseRelease], Arrays] | None = None
    """Runs on a batch of new units, which may be empty, and merges them into the earlier release."""
    frozen_across_batches: bool = False
    """Whether a batch leaves the earlier release as it is. With neither, the stage cannot take batches."""

    @property
    def outputs(self) -> tuple[str, ...]:
        """The paths of the release's arrays and of its excerpt of the ledger, from the workspace's root."""
        stem = f"out/{self.name if self.has_folder else 'releases'}/{self.name}"
        return f"{stem}.safetensors", f"{stem}.json"


@dataclass(frozen=True)
class PublicStage(Stage[S]):
    """Is handed public files and releases, and nothing else."""

    kind: ClassVar[str] = "public"
    run: Callable[[PublicJob[S]], None]
    writes: tuple[str, ...]
    """Its files and folders, under out/."""
    states_budget: bool = False
    """Whether its output tells what the data set has spent, and so follows the workspace's lock file."""
    is_always_called: bool = False
    """Whether a setting that it reads may come from a file that DVC does not watch."""

    @property
    def outputs(self) -> tuple[str, ...]:
        """The paths of the stage's files and folders, from the workspace's root."""
        return tuple(f"out/{name}" for name in self.writes)


@dataclass(frozen=True)
class UnprotectedStage(Stage[S]):
    """Reads restricted data with no noise. Its results stay in the vault, or under restricted/."""

    kind: ClassVar[str] = "unprotected"
    run: Callable[[UnprotectedJob[S]], None]
    writes: tuple[str, ...] = ()
    """Its files and folders, under restricted/."""
    restricted_files: tuple[str, ...] = ()
    """Those of `reads` that name a file whose digest must stay in the vault."""
    at_sites: AtSites[S] | None = None


K = TypeVar("K", bound=Stage)


class Stages:
    """The stages that some settings run, in order: parents come first, and ingest before all."""

    def __init__(self, stages: Sequence[Stage], settings: CoreSettings) -> None:
        self.off = {stage.name: stage for stage in stages if not stage.is_on(settings)}
        self._on = {
            stage.name: replace(stage, after=tuple(name for name in stage.after if name not in self.off))
            for stage in stages
            if stage.name not in self.off
        }
        self.is_unprotected = bool(self.of(UnprotectedStage))
        self.has_sites = any(isinstance(s, ReleaseStage | UnprotectedStage) and s.at_sites for s in self)
        self.takes_batches = all(
            stage.merge_batch or stage.frozen_across_batches for stage in self.of(ReleaseStage)
        )

    def __iter__(self) -> Iterator[Stage]:
        return iter(self._on.values())

    def __getitem__(self, name: str) -> Stage:
        """Return the stage of that name. Raise `BadInput` if there is none, or it is switched off."""
        switch = self.off[name].switch if name in self.off else None
        if switch:
            how = f"{' or '.join(switch.keys)}{' to null' if switch.on_when_null else ''}"
            raise BadInput(f"The {name} stage is off. To turn it on, set {how}.")
        if name not in self._on:
            nearest = difflib.get_close_matches(name, self._on, n=1, cutoff=0)[0]
            raise BadInput(f"There is no stage {name!r}. Did you mean {nearest}? ({', '.join(self._on)})")
        return self._on[name]

    def of(self, kind: type[K]) -> list[K]:
        """Return the stages of one class, in running order."""
        return [stage for stage in self if isinstance(stage, kind)]

    def select_checks(self, kind: type[C]) -> list[C]:
        """Return the checks of one kind that the stages have."""
        return [check for stage in self for check in stage.select_checks(kind)]

    def parents(self, stage: Stage) -> list[Stage]:
        """Return the stages whose results this one reads."""
        return [self[name] for name in stage.after]

    def until(self, name: str | None) -> list[Stage]:
        """Return the named stage and all that it needs, in running order.

        Without a name, return every stage.
        """
        needed = set(self._on) if name is None else {self[name].name}
        for stage in reversed(self._on.values()):
            needed.update(stage.after if stage.name in needed else ())
        return [stage for stage in self if stage.name in needed]

    def after(self, stage: Stage) -> list[Stage]:
        """Return the stages that need this one, directly or not, in running order."""
        return [later for later in self if later != stage and stage in self.until(later.name)]

    def list_done(self, is_done: Callable[[Stage], bool]) -> list[str]:
        """Return the names of the stages for which `is_done` holds, as it does for all their ancestors."""
        done: list[str] = []
        for stage in self:
            if set(stage.after) <= set(done) and is_done(stage):
                done.append(stage.name)
        return done


@dataclass(frozen=True)
class StageResult:
    """What one stage of a run did. It is safe to log: it says nothing about the content of private data."""

    stage: str
    """The stage's name."""
    cached: bool
    """Whether its result was there already, so that nothing was computed."""
    notes: tuple[str, ...] = ()
    """Messages for the user."""
    epsilon_charged: float = 0.0
    """The epsilon that this stage charged. The first release of a plan charges for all of them."""
    off: bool = False
    """Whether a setting has switched the stage off."""
    seconds: float | None = field(default=None, compare=False)
    """How long a public stage took. It is None for any other, whose time hints at the size of the private
    data."""
