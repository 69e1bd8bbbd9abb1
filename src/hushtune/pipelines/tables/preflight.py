"""What the preflight asks of a table."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from scipy.special import ndtri

from hushtune.base.arrays import Arrays
from hushtune.base.files import Json
from hushtune.base.formats import json_in
from hushtune.engine.checks import (
    BatchCheck,
    RecordsCheck,
    SettingsCheck,
    StageCheck,
)
from hushtune.engine.findings import (
    Finding,
    PrivateData,
    Readers,
    RecordLayout,
    too_few_colluders,
    too_few_units,
    units_in,
)
from hushtune.pipelines.tables import misfits, people, private, widening
from hushtune.pipelines.tables.coding import texts_of
from hushtune.pipelines.tables.estimation import TYPES_SHARE, VALUES_SHARE
from hushtune.pipelines.tables.forecast import forecast
from hushtune.pipelines.tables.inputs import test_rows
from hushtune.pipelines.tables.private import one_a_unit
from hushtune.pipelines.tables.reading import USER, cells_of, header_of, headers_in, names_in
from hushtune.pipelines.tables.schema import schema_from
from hushtune.pipelines.tables.settings import Settings
from hushtune.pipelines.tables.values import is_marker
from hushtune.privacy.accounting import SLACK_SHARE
from hushtune.privacy.boundary.checks import NOTICE, PEOPLE_COLUMN, SETTINGS, UNFIT_CELLS, WARNING
from hushtune.readers.cells import key_of

_EXAMPLES, _LONGEST_EXAMPLE = 3, 30
_TO_SEE = "To see its values: hushtune check FILE."


def _public(settings: Settings, root: Path) -> Readers:
    return {"data.public_test": partial(test_rows, settings, root)} if settings.data.public_test else {}


def _in_settings(settings: Settings) -> Iterator[Finding]:
    if settings.has_sites and settings.marginals.method != "distaim":
        yield from too_few_colluders(settings.federation)


def _in_records(settings: Settings, private: Sequence[PrivateData], columns: set[str]) -> Iterator[Finding]:
    rows = [row for data in private for row in data.records]
    yield from too_few_units(settings, forecast(settings, units_in(rows, USER), len(names_in(rows))))
    if settings.data.schema is not None:
        yield from _misfits(settings, rows)
    elif not _names_a_column(settings, columns):
        yield Finding(
            SETTINGS,
            "The table's first row would be published as its header, and no setting shows that it is one. "
            "Name one of its columns in data.target or marginals.workload, or give data.schema.",
        )
    else:
        yield from _doubts(settings, rows)
        if settings.privacy.unit == "record":
            yield from _people(settings, rows)
        yield from _published_values(settings, rows)


def _for_batch(earlier: dict[str, Arrays], present: PrivateData) -> Iterator[Finding]:
    """Finds a column of the estimated schema that the file lacks. A given schema is checked on reading."""
    if "schema" not in earlier:
        return
    headers = {tuple(row) for row in present.records} or headers_in(present.source)
    for name in json_in(earlier["schema"]["schema"]):
        if any(name not in header for header in headers):
            yield Finding(SETTINGS, f"The file no longer has the column {name!r}, which a batch needs.")
            return


def _names_a_column(settings: Settings, columns: set[str]) -> bool:
    """Ingest has found the target, the workload's columns and the units' ids in the header."""
    if settings.data.target or settings.marginals.workload or settings.protected_column():
        return True
    users = key_of(settings.data.user_column or "")
    return bool(users) and users in map(key_of, columns)


def _people(settings: Settings, rows: list[Json]) -> Iterator[Finding]:
    """Finds a column of people. The estimate publishes any common value, whatever its column is called."""
    if suspect := people.find_people(rows, names_in(rows)):
        yield Finding(
            PEOPLE_COLUMN,
            f"The column {suspect.column!r} looks like people: {suspect.evidence}. The budget protects each "
            "record alone, so they could be published with all that their rows share. Set privacy.unit to "
            f"user and data.user_column to {suspect.column}, and then repeat hushtune budget open "
            f"{settings.data.name}. A budget that has spent keeps its unit. Or give a data.schema that "
            "leaves the column out.",
        )


def _published_values(settings: Settings, rows: list[Json]) -> Iterator[Finding]:
    """Tells the operator which values are common enough for an estimate to publish them."""
    units, fewest, described = one_a_unit(rows), _fewest_to_publish(settings), []
    for name in names_in(rows):
        counts = Counter(texts_of(units, name)).most_common()
        common = [text for text, count in counts if count >= fewest and not is_marker(text)]
        if common:
            examples = ", ".join(repr(text[:_LONGEST_EXAMPLE]) for text in common[:_EXAMPLES])
            amount = f"{len(common):,}, such as " if len(common) > _EXAMPLES else ""
            described.append(f"{name!r} ({amount}{examples})")
    rule = (
        f"With no data.schema, a value that about {fewest:,} {settings.privacy.unit}s or more share may be "
        "published as it is, now or in a later batch."
    )
    if not described:
        yield Finding(NOTICE, f"{rule} No value is so common yet.")
        return
    yield Finding(
        NOTICE,
        f"{rule} These columns have such values: {'; '.join(described)}. If one of them names people, give a "
        "data.schema that leaves it out.",
    )


def _fewest_to_publish(settings: Settings) -> int:
    """Returns the count below which a value has under a 1% chance of passing any threshold.

    The threshold is lowest where it is for one column, in the first estimate or in a batch.
    """
    first, later = private.events(settings)["schema"][0], private.batch_events(settings)["marginals"][0]
    sigma = min(
        first.noise_multiplier / math.sqrt(VALUES_SHARE),
        later.noise_multiplier / math.sqrt(widening.VALUES_SHARE),
    )
    return max(2, math.floor(1 + sigma * (ndtri(0.01) - ndtri(SLACK_SHARE * settings.privacy.delta))))


def _misfits(settings: Settings, rows: list[Json]) -> Iterator[Finding]:
    """A column that is coded in another way than the schema says would come out as noise."""
    strays = []
    for name, column in schema_from(settings.data.schema).items():
        fit = misfits.fit_of(texts := [row[name] for row in rows], column)
        if fault := misfits.fault_in(texts, column, fit):
            yield Finding(UNFIT_CELLS, f"In the private table, column {name!r} {fault}. {_TO_SEE}")
        elif misfits.has_strays(column, fit):
            strays.append(repr(name))
    if strays:
        yield Finding(
            WARNING,
            f"Some cells of {', '.join(strays)} are outside data.schema, and will count as a bound, as "
            f"missing or as a value at random. {_TO_SEE}",
        )


def _doubts(settings: Settings, rows: list[Json]) -> Iterator[Finding]:
    names, units = names_in(rows), one_a_unit(rows)
    (event,) = private.events(settings)["schema"]
    sigma = event.noise_multiplier * math.sqrt(len(names) / TYPES_SHARE)
    for name in names:
        if doubt := misfits.doubt_without_schema(cells_of(units, name), settings.estimate.locale, sigma):
            yield Finding(UNFIT_CELLS, f"In the private table, column {name!r} {doubt}.")


CHECKS: tuple[StageCheck[Settings], ...] = (
    SettingsCheck(_in_settings),
    RecordsCheck(_in_records),
    BatchCheck(_for_batch),
)
"""For the ingest stage."""

LAYOUT = RecordLayout[Settings](
    header=lambda settings, site: header_of(settings.data.schema and list(settings.data.schema)),
    public=_public,
    is_table=True,
    user_field=USER,
)
