"""What a preflight check found, and what a pipeline gives the checks to look at."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, NamedTuple

from hushtune.base.files import Json
from hushtune.engine.forecast import Forecast
from hushtune.engine.jobs import S
from hushtune.engine.settings import CoreSettings
from hushtune.engine.site_settings import Federation, SiteSettings
from hushtune.privacy.boundary.checks import COLLUDERS, TOO_FEW_UNITS, Check
from hushtune.readers.grids import HeaderFilter
from hushtune.readers.sources import Source

REFUSED_OUTLOOK = "hopeless"


class PreflightFinding(NamedTuple):
    """A problem that a check of the preflight has found."""

    check: Check
    text: str
    """The cause and the way out. It holds no value and no count from the records."""
    scope: str = ""
    """What a waiver must have been given for, if not for the plan."""


@dataclass(frozen=True)
class PrivateData:
    """A private source on this machine, as it is now."""

    site: str
    """Empty where there are no sites."""
    source: Source
    records: Sequence[Json] = field(repr=False)


PublicReaders = dict[str, Callable[[], list[Json]]]
"""By its setting, a reader of each public input. Its records have the fields of the private ones."""


@dataclass(frozen=True)
class RecordLayout(Generic[S]):
    """How a pipeline's files and records are laid out, for the checks that all pipelines have."""

    header: Callable[[S, str], HeaderFilter] = lambda settings, site: any
    """Finds the header in a site's file."""
    public: Callable[[S, Path], PublicReaders] = lambda settings, root: {}
    record_of: Callable[[S, str, Json], Hashable] = lambda settings, site, row: object()
    """The same for those rows of a site's file that are one record."""
    unprotected_texts: Callable[[S, Path], Iterable[tuple[Source, Iterable[str]]]] = lambda *given: ()
    """Each file on this machine that a run with no budget reads, with its texts, which are read on demand."""
    read_groupings: Callable[[Json], dict[str, bool]] = lambda paid_settings: {}
    """Tells from a release's settings, for each site, whether several of its rows were one record."""
    is_table: bool = False
    user_field: str = "user"
    """Where a snapshot's record keeps its user."""


def find_too_few_colluders(federation: Federation) -> Iterator[PreflightFinding]:
    """Yield a finding if several sites share the noise and none is allowed for as a colluder."""
    if federation.colluders == 0 and (federation.sites is None or len(federation.sites) > 1):
        yield PreflightFinding(
            COLLUDERS,
            "federation.colluders is 0, so a site that reads the results could take away its own part of the "
            "noise, and learn more than epsilon allows. Set it to 1.",
        )


def find_too_few_units(settings: CoreSettings, forecast: Forecast) -> Iterator[PreflightFinding]:
    """Yield a finding if the forecast is hopeless, so that the budget would buy nothing.

    `forecast` is for the exact count, which the finding does not give. Sites on nodes are not counted.
    """
    if (
        not (isinstance(settings, SiteSettings) and settings.has_nodes)
        and forecast.outlook == REFUSED_OUTLOOK
    ):
        yield PreflightFinding(
            TOO_FEW_UNITS,
            f"There are too few {settings.privacy.unit}s for epsilon {settings.privacy.epsilon:g}: the noise "
            "would drown them, and the budget would buy nothing. To see what it takes: hushtune forecast "
            "--units N",
        )


def count_distinct_units(records: Iterable[Json], field: str = "user") -> int:
    """Count the distinct users in the records. A record without `field` is a unit by itself."""
    return len({record.get(field) or object() for record in records})
