"""What a pipeline gives the engine, and the pipelines that a workspace can name."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Generic, NamedTuple

from hushtune.base.arrays import Arrays
from hushtune.base.errors import BadInput
from hushtune.base.files import Json
from hushtune.base.settings import shown
from hushtune.engine.findings import PreflightHooks
from hushtune.engine.forecast import Duration, Forecast
from hushtune.engine.jobs import S
from hushtune.engine.stage import Stage
from hushtune.privacy.audit.experiments import Experiment
from hushtune.privacy.events import GaussianEvent
from hushtune.readers.sources import Source

if TYPE_CHECKING:
    from hushtune.engine.workspace import Workspace
PIPELINES = ("preferences", "tables", "text", "datastore", "federate")


class PrivateFile(NamedTuple):
    source: Source
    site: str = ""
    root: Path = Path()
    """Where the paths in the settings start."""


@dataclass(frozen=True)
class Reader(Generic[S]):
    """How a private file, or each site's, becomes a snapshot."""

    read: Callable[[S, PrivateFile], Iterable[Json]]
    form: Callable[[S], str | None] = lambda settings: None
    """Tells apart the kinds of snapshot that settings select. One cannot serve for another."""
    opens_one_file: bool = True
    """If so, a file whose bytes have not changed is not read again."""
    publishes_names: Callable[[S], bool] = lambda settings: False
    """Whether a release takes the columns' names from a first snapshot, which an operator must have seen."""
    trim_batch: Callable[[dict[str, Arrays], Iterable[Json]], Iterable[Json]] | None = None
    """Drops from a batch's records the fields that the earlier releases, given by stage, do not read."""


class Sample(NamedTuple):
    files: tuple[str, ...]
    """Those of data/ that a new workspace gets."""
    digests: frozenset[str] = frozenset()
    """What a sample's budget accepts. They are constants because the sample's file can be edited."""
    unit: str = "record"


@dataclass(frozen=True, kw_only=True)
class Pipeline(Generic[S]):
    name: str
    schema: type[S]
    complete: "Callable[[Workspace[S]], S]" = lambda workspace: workspace.settings
    """Fills in the settings that depend on others, or on a public file."""
    stages: Callable[[S], Sequence[Stage[S]]]
    variants: Sequence[Json] = ()
    """Changes to a new workspace's settings under which `stages` differ. dvc.yaml covers them all."""
    sample: Sample
    reader: Reader[S] = Reader(lambda settings, file: [])
    preflight: PreflightHooks[S] = field(default_factory=PreflightHooks)
    events: Callable[[S], Mapping[str, list[GaussianEvent]]] = lambda settings: {}
    """By release. They must cost at most what their stages' `epsilon` allows."""
    batch_events: Callable[[S], Mapping[str, list[GaussianEvent]]] = lambda settings: {}
    """The same, for the releases that fold in a batch."""
    forecast: Callable[[S, int], Forecast] | None = None
    """For so many units, under a budget."""
    durations: Callable[[S, Path], Mapping[str, Duration]] = lambda settings, root: {}
    """Of the stages that take more than a few seconds."""
    experiments: Callable[[], list[Experiment]] = list
    """One or more for each release, for `hushtune audit`."""
    inspect: "Callable[[Source, Workspace[S]], list[str]] | None" = None
    """What `hushtune check` prints of a file, unless the file holds pairs."""
    summary: Callable[[Path], list[str]]
    """From the folder of results to the lines that end a run."""
    highlights: "Callable[[str, Workspace[S]], dict[str, str]]"
    """From a finished stage's name to Markdown pages for Prefect's UI, by name."""
    purge: Callable[[Path, bool], None] = lambda folder, models: None
    """Deletes the data in an unprotected data set's folder, and if asked the only copies of models."""


def pipeline_named(name: object) -> Pipeline:
    """Only the one that is asked for gets imported."""
    if not isinstance(name, str) or name not in PIPELINES:
        raise BadInput(f"There is no pipeline {shown(name)}. Choose from: {', '.join(PIPELINES)}.")
    return import_module(f"hushtune.pipelines.{name}.pipeline").PIPELINE
