"""What a preflight check found, and what a pipeline gives the checks to look at."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, NamedTuple

from hushtune.base.arrays import Arrays
from hushtune.base.files import Json
from hushtune.engine.forecast import Forecast
from hushtune.engine.jobs import S
from hushtune.engine.settings import CoreSettings
from hushtune.engine.site_settings import Federation, SiteSettings
from hushtune.privacy.boundary.checks import COLLUDERS, TOO_FEW_UNITS, Check
from hushtune.readers.grids import Wanted
from hushtune.readers.sources import Source

REFUSED_OUTLOOK = "hopeless"


class Finding(NamedTuple):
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


Readers = dict[str, Callable[[], list[Json]]]
"""By its setting, a reader of each public input. Its records have the fields of the private ones."""


@dataclass(frozen=True)
class PreflightHooks(Generic[S]):
    """A pipeline's part of the preflight."""

    header: Callable[[S, str], Wanted] = lambda settings, site: any
    """Finds the header in a site's file."""
    public: Callable[[S, Path], Readers] = lambda settings, root: {}
    in_settings: Callable[[S], Iterable[Finding]] = lambda settings: ()
    in_records: Callable[[S, Sequence[PrivateData], set[str]], Iterable[Finding]] = lambda *given: ()
    """It also gets the names of the files' columns, used or not."""
    in_own_records: Callable[[S, Sequence[PrivateData]], Iterable[Finding]] = lambda *given: ()
    """It looks for no value that the settings give, so a site on another machine runs it too."""
    record_of: Callable[[S, str, Json], Hashable] = lambda settings, site, row: object()
    """The same for those rows of a site's file that are one record."""
    unprotected: Callable[[Json], Iterable[Finding]] = lambda params: ()
    """Gets `params.yaml` as it was written, before a run on real data with no budget."""
    unprotected_texts: Callable[[S, Path], Iterable[tuple[Source, Iterable[str]]]] = lambda *given: ()
    """Each file on this machine that a run with no budget reads, with its texts, which are read on demand."""
    for_batch: Callable[[dict[str, Arrays], PrivateData], Iterable[Finding]] = lambda *given: ()
    """Gets the earlier releases by stage, and the whole file. In an unattended run that has no records."""
    is_table: bool = False
    user_field: str = "user"
    """Where a snapshot's record keeps its user."""


def too_few_colluders(federation: Federation) -> Iterator[Finding]:
    if federation.colluders == 0 and (federation.sites is None or len(federation.sites) > 1):
        yield Finding(
            COLLUDERS,
            "federation.colluders is 0, so a site that reads the results could take away its own part of the "
            "noise, and learn more than epsilon allows. Set it to 1.",
        )


def too_few_units(settings: CoreSettings, forecast: Forecast) -> Iterator[Finding]:
    """`forecast` is for the exact count, which the finding does not give. Sites on nodes are not counted."""
    if (
        not (isinstance(settings, SiteSettings) and settings.has_nodes)
        and forecast.outlook == REFUSED_OUTLOOK
    ):
        yield Finding(
            TOO_FEW_UNITS,
            f"There are too few {settings.privacy.unit}s for epsilon {settings.privacy.epsilon:g}: the noise "
            "would drown them, and the budget would buy nothing. To see what it takes: hushtune forecast "
            "--units N",
        )


def units_in(records: Iterable[Json], field: str = "user") -> int:
    """A record without that field is a unit by itself."""
    return len({record.get(field) or object() for record in records})
