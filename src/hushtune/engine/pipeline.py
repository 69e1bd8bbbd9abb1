"""What a pipeline gives the engine, and the pipelines that a workspace can name."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Generic, NamedTuple

from hushtune.base.arrays import Arrays
from hushtune.base.errors import BadInput
from hushtune.base.files import Json
from hushtune.base.settings import redacted_repr
from hushtune.engine.findings import RecordLayout
from hushtune.engine.jobs import S
from hushtune.engine.paid_values import History, PaidValue
from hushtune.engine.recipe import Recipe
from hushtune.engine.stage import Stages
from hushtune.privacy.audit.experiments import Experiment
from hushtune.readers.sources import Source

PIPELINES = ("preferences", "tables", "text", "datastore", "federate")
DEFAULT_PIPELINE = "preferences"
"""That of a params.yaml which names none."""


class PrivateFile(NamedTuple):
    """A private file to read, with the name of the site that holds it, if any."""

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
    """A pipeline's bundled sample data."""

    files: tuple[str, ...]
    """Those of data/ that a new workspace gets."""
    digests: frozenset[str] = frozenset()
    """What a sample's budget accepts. They are constants because the sample's file can be edited."""
    unit: str = "record"


@dataclass(frozen=True, kw_only=True)
class Pipeline(Generic[S]):
    """A job that hushtune does, such as `tables`: its settings, its data and its recipes."""

    name: str
    schema: type[S]
    recipes: Sequence[Recipe[S]]
    choose_recipe: Callable[[S], Recipe[S]]
    """Returns the one of `recipes` that the settings select."""
    variants: Sequence[Json] = ()
    """Changes to a new workspace's settings under which the stages differ. dvc.yaml covers them all."""
    resolve_settings: Callable[[S, Path], S] = lambda settings, root: settings
    """Fills in the settings that depend on others, or on a public file in the workspace."""
    choose_values: Callable[[S], Json] = lambda settings: {}
    """Returns a value, by key, for each setting that leaves the choice to this machine."""
    find_paid_values: Callable[[History[S]], Iterable[PaidValue]] = lambda history: ()
    sample: Sample
    reader: Reader[S] = Reader(lambda settings, file: [])
    layout: RecordLayout[S] = field(default_factory=RecordLayout)
    shared_experiments: Callable[[], list[Experiment]] = list
    """Returns the audit's experiments for the releases that several recipes have."""
    inspect: Callable[[Source, S, Path], list[str]] | None = None
    """Returns what `hushtune check` prints of a file, unless the file holds pairs."""
    summary: Callable[[Path], list[str]]
    """Returns the lines that end a run, from the folder of results."""
    highlights: Callable[[str, S, Path], dict[str, str]]
    """Returns Markdown pages for Prefect's UI, by name, on the stage that has just finished."""
    purge: Callable[[Path, bool], None] = lambda folder, models: None
    """Deletes the data in an unprotected data set's folder, and if asked the only copies of models."""

    def build_stages(self, settings: S) -> Stages:
        """Return the stages of the recipe that the settings select."""
        return Stages(self.choose_recipe(settings).stages(settings), settings)

    def experiments(self) -> list[Experiment]:
        """Return the audit's experiments for every recipe."""
        own = [experiment for recipe in self.recipes for experiment in recipe.experiments()]
        return [*own, *self.shared_experiments()]


def load_pipeline(name: object) -> Pipeline:
    """Import and return the pipeline of that name, or raise `BadInput`. No other pipeline is imported."""
    if not isinstance(name, str) or name not in PIPELINES:
        raise BadInput(f"There is no pipeline {redacted_repr(name)}. Choose from: {', '.join(PIPELINES)}.")
    return import_module(f"hushtune.pipelines.{name}.pipeline").PIPELINE
