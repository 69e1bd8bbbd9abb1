"""What a stage and a pipeline are. The CLI, DVC and Prefect all work from these definitions."""

import difflib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

from hushtune.base.errors import BadInput
from hushtune.base.files import Json
from hushtune.base.settings import default_of, value_of, values_of
from hushtune.engine.settings import CoreSettings

INGEST = "ingest"


class Kind(StrEnum):
    PRIVATE = "private"
    """Reads private data. Its result stays in the vault, and the workspace gets a receipt."""
    RELEASE = "release"
    """Reads private data through a charged mechanism. A rerun replays the stored bytes."""
    PUBLIC = "public"
    """Is handed public files and releases, and nothing else."""
    UNPROTECTED = "unprotected"
    """Reads restricted data with no noise. Its results stay in the vault, or under restricted/."""


@dataclass(frozen=True)
class Stage:
    name: str
    kind: Kind
    function: str
    """'module:name', imported only when the stage has work to do. Its signature follows the kind."""
    after: tuple[str, ...] = ()
    reads: tuple[str, ...] = ()
    """Every setting that the function may read. For a release, a change to this list changes the key
    and so costs users budget: a new setting goes in `optional` too, or in a new variant."""
    optional: tuple[str, ...] = ()
    """Those of `reads` that stay out of keys while they have their defaults."""
    writes: tuple[str, ...] = ()
    """A public stage's files and folders, under out/."""
    files: tuple[str, ...] = ()
    """Those of `reads` that name a public file."""
    models: tuple[str, ...] = ()
    """Those of `reads` that name a model."""
    check: str | None = None
    """'module:name' of a function that finds bad input before anything is spent."""
    rehearsal: str | None = None
    """'module:name' of a slower check, which gets a release's models just before the charge."""
    states_budget: bool = False
    """Whether its output tells what the data set has spent, and so follows the workspace's lock file."""
    version: int = 1
    variant: str = ""
    """Tells apart the functions that settings can select for one stage."""
    switch: str | None = None
    """The setting that turns it on. Such a stage has its own folder under out/, which exists either way."""
    epsilon: str = "privacy.epsilon"
    """The setting that caps a release's cost, together with the other releases that name it."""
    on_when_null: bool = False
    """Whether giving `switch` a value turns it off instead."""
    at_sites: str | None = None
    """If federated, 'module:name' of a function from settings and a site's rows to its worker.
    Each site then runs ingest's function on its own file."""
    site_models: tuple[str, ...] = ()
    """Those of `models` whose folders that function gets too."""
    form: str | None = None
    """For ingest, tells apart the kinds of snapshot that settings select. One cannot serve for another."""
    restricted_files: tuple[str, ...] = ()
    """Those of an unprotected stage's `reads` that name a file whose digest must stay in the vault."""
    restricted_writes: tuple[str, ...] = ()
    """An unprotected stage's files and folders under restricted/."""
    own_folder: bool = False
    """Whether it keeps all under out/NAME, so that DVC sees one output whatever kind the settings select."""
    site_reader: str | None = None
    """For ingest, 'module:name' of a function from settings, a source, a site's name and the workspace's
    folder to that site's records. Workers then get the name too, as `site`."""

    def is_on(self, settings: CoreSettings) -> bool:
        return self.switch is None or bool(value_of(settings, self.switch)) != self.on_when_null

    @property
    def mechanism(self) -> str:
        return f"{self.name}{f'-{self.variant}' if self.variant else ''}/{self.version}"

    @property
    def has_folder(self) -> bool:
        return self.own_folder or self.switch is not None

    @property
    def receipt(self) -> str:
        return f"out/{self.name}/receipt.json" if self.has_folder else f"out/receipts/{self.name}.json"

    @property
    def outputs(self) -> tuple[str, ...]:
        if self.kind is Kind.RELEASE:
            stem = f"out/{self.name if self.has_folder else 'releases'}/{self.name}"
            return f"{stem}.safetensors", f"{stem}.json"
        return tuple(f"out/{name}" for name in self.writes)

    @property
    def products(self) -> tuple[str, ...]:
        """What later stages depend on."""
        return self.outputs or (self.receipt,)

    def keyed_settings(self, settings: CoreSettings) -> Json:
        values = values_of(settings, self.reads)
        return {
            key: value
            for key, value in values.items()
            if key not in self.optional or value != default_of(settings, key)
        }


@dataclass(frozen=True)
class Pipeline:
    name: str
    schema: type[CoreSettings]
    stages: tuple[Stage, ...]
    """Parents come first, and ingest before all."""
    summary: str
    """'module:name' of a function from the `results` folder to the lines that end a run."""
    events: str = ""
    """'module:name' of a function from settings to each release's events. They must cost at most
    what their stages' `epsilon` allows. Without releases, this and the next three are left out."""
    experiments: str = ""
    """'module:name' of a function that gives `hushtune audit` an experiment or more for each release."""
    sample_unit: str = "record"
    sample_digests: frozenset[str] = frozenset()
    """What a sample's budget accepts. They are constants because the sample's file can be edited."""
    select: str | None = None
    """'module:name' of a function from settings to `stages`, with the variants that they select."""
    defaults: str | None = None
    """'module:name' of a function from a workspace to its settings, with defaults that depend on others."""
    remarks: str | None = None
    """'module:name' of a function from settings to notes on them."""
    switched_off: tuple[Stage, ...] = ()
    highlights: str | None = None
    """'module:name' of a function from a stage's name and the workspace to Markdown pages, by name."""
    inspection: str | None = None
    """'module:name' of a function from a source and the workspace to what `hushtune check` prints."""
    preflight: str | None = None
    """'module:name' of a function that gives the pipeline's `Feed`."""
    user_field: str = "user"
    """Where a snapshot's record keeps its user."""
    samples: tuple[str, ...] = ()
    """The files of data/ that a new workspace gets."""
    purge: str = ""
    """If unprotected, 'module:name' of a function that deletes the data in its folder of the vault. It is
    told whether models that exist nowhere else go too."""

    @property
    def is_unprotected(self) -> bool:
        return bool(self.of_kind(Kind.UNPROTECTED))

    @property
    def results(self) -> str:
        return "restricted" if self.is_unprotected else "out"

    @property
    def has_sites(self) -> bool:
        return any(stage.at_sites for stage in self.stages)

    @property
    def form(self) -> str | None:
        return self.stage(INGEST).form

    def for_settings(self, settings: CoreSettings) -> "Pipeline":
        """With the stages that these settings run, and no others."""
        stages = imported(self.select)(settings) if self.select else self.stages
        off = {stage.name: stage for stage in stages if not stage.is_on(settings)}
        on = [
            replace(stage, after=tuple(name for name in stage.after if name not in off))
            for stage in stages
            if stage.name not in off
        ]
        return replace(self, stages=tuple(on), switched_off=tuple(off.values()))

    def stage(self, name: str) -> Stage:
        by_name = {stage.name: stage for stage in self.stages}
        if off := [stage for stage in self.switched_off if stage.name == name]:
            how = f"{off[0].switch}{' to null' if off[0].on_when_null else ''}"
            raise BadInput(f"The {name} stage is off. To turn it on, set {how}.")
        if name not in by_name:
            nearest = difflib.get_close_matches(name, by_name, n=1, cutoff=0)[0]
            raise BadInput(f"There is no stage {name!r}. Did you mean {nearest}? ({', '.join(by_name)})")
        return by_name[name]

    def parents(self, stage: Stage) -> list[Stage]:
        return [self.stage(name) for name in stage.after]

    def of_kind(self, *kinds: Kind) -> list[Stage]:
        return [stage for stage in self.stages if stage.kind in kinds]

    def until(self, name: str | None) -> list[Stage]:
        """The stage and all that it needs, in running order. Without a name, every stage."""
        if name is None:
            return list(self.stages)
        needed = {self.stage(name).name}
        for stage in reversed(self.stages):
            if stage.name in needed:
                needed.update(stage.after)
        return [stage for stage in self.stages if stage.name in needed]


@dataclass(frozen=True)
class StageResult:
    """Safe to log: it says nothing about the content of private data."""

    stage: str
    cached: bool
    notes: tuple[str, ...] = ()
    epsilon_charged: float = 0.0
    off: bool = False
    """A setting has switched the stage off."""


def imported(name: str) -> Callable[..., Any]:
    function: Callable[..., Any] = pkgutil.resolve_name(name)
    return function
