"""What each kind of stage is handed. Its settings hold only the keys that it says it reads."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, NamedTuple

from typing_extensions import TypeVar

from hushtune.base.arrays import Arrays
from hushtune.base.cache import Cache
from hushtune.base.files import Json, write_durably
from hushtune.engine.settings import CoreSettings
from hushtune.privacy.events import GaussianEvent
from hushtune.privacy.mechanisms.gaussian import Gaussian
from hushtune.sites.links import InProcessLink
from hushtune.sites.roster import Sites

S = TypeVar("S", bound=CoreSettings, default=Any)
Rounds = Callable[[Callable[[], Arrays]], Arrays]
"""Gives a release's next round as it was stored, or else as the function draws it, once that is stored."""

NO_SITES = Sites((), InProcessLink({}))


def draw_without_storing(draw: Callable[[], Arrays]) -> Arrays:
    """Draw a release's next round and store nothing, for runs that have no vault."""
    return draw()


class BaseRelease(NamedTuple):
    """The earlier release that a batch of new units is merged into."""

    arrays: Arrays
    events: Sequence[GaussianEvent]


@dataclass(frozen=True)
class ReleaseJob(Generic[S]):
    """What a release stage is handed: its settings, its private inputs, and the paid mechanisms.

    The defaults store nothing, which suits the audit and benchmarks.
    """

    settings: S
    inputs: dict[str, Arrays] = field(repr=False)
    """Each parent's result, by its name."""
    noise: dict[str, Gaussian]
    """A mechanism for each event that was charged, by its name."""
    records: list[Json] = field(default_factory=list, repr=False)
    """The snapshot, if ingest is a parent. Across sites it only names each site's own."""
    models: dict[str, Path] = field(default_factory=dict)
    rounds: Rounds = draw_without_storing
    checkpoints: Path | None = None
    sites: Sites = NO_SITES


@dataclass
class PublicJob(Generic[S]):
    """What a public stage is handed: its settings, its parents' files, and a folder to write to.

    It has no vault, and its settings do not name the private file.
    """

    settings: S
    root: Path
    """Where the paths in the settings start."""
    inputs: dict[str, Path]
    """The parents' files, by their names under out/."""
    output: Path
    """An empty folder, which becomes part of out/ once the stage has finished."""
    cache: Cache
    checkpoints: Path
    """A folder for this very work, which outlasts a killed run."""
    budget: Json | None = None
    notes: list[str] = field(default_factory=list)
    complete: bool = True
    """A stage clears this to have its result shown now and tried again on the next run."""


@dataclass(frozen=True)
class UnprotectedJob(Generic[S]):
    """What an unprotected stage is handed: its settings, its data set's folder, and a folder to write to."""

    settings: S
    root: Path
    folder: Path
    """The data set's own, in the vault."""
    output: Path
    """What is written there becomes part of restricted/ once the stage has finished."""
    checkpoints: Path
    sites: Sites
    notes: list[str] = field(default_factory=list)
    """They reach logs, so they hold nothing of the data."""

    def write(self, name: str, content: str) -> None:
        """Write a text file, which only its owner can read, among the stage's results."""
        write_durably(self.output / name, content.encode(), mode=0o600)


@dataclass(frozen=True)
class SiteJob(Generic[S]):
    """What a stage's worker is handed on a site's own machine: the settings, and that site's records."""

    settings: S
    records: list[Json] = field(repr=False)
    models: dict[str, Path] = field(default_factory=dict)
    site: str = ""
    checkpoints: Path = Path()
