"""What a preflight check found, and what a pipeline gives the checks to look at."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, NamedTuple

from hushtune.base.files import Json
from hushtune.engine.jobs import S
from hushtune.engine.site_settings import Federation
from hushtune.privacy.boundary.checks import COLLUDERS, Check
from hushtune.readers.grids import Wanted
from hushtune.readers.sources import Source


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
    records: list[Json] = field(repr=False)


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
