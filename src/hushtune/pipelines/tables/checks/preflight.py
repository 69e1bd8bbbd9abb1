"""What the preflight asks of a table."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from scipy.special import ndtri

from hushtune.base.arrays import Arrays
from hushtune.base.files import Json
from hushtune.base.formats import array_to_json
from hushtune.engine.checks import (
    BatchCheck,
    RecordsCheck,
    SettingsCheck,
    StageCheck,
)
from hushtune.engine.findings import (
    PreflightFinding,
    PrivateData,
    PublicReaders,
    RecordLayout,
    count_distinct_units,
    find_too_few_colluders,
    find_too_few_units,
)
from hushtune.pipelines.tables.cells.coding import get_column_texts
from hushtune.pipelines.tables.cells.reading import (
    USER,
    build_header_matcher,
    get_column_names,
    get_typed_cells,
    read_headers,
)
from hushtune.pipelines.tables.cells.schema import parse_schema
from hushtune.pipelines.tables.cells.values import is_missing_marker
from hushtune.pipelines.tables.checks import people, schema_violations
from hushtune.pipelines.tables.estimate import widening
from hushtune.pipelines.tables.estimate.estimation import TYPES_SHARE, VALUES_SHARE
from hushtune.pipelines.tables.forecast import forecast
from hushtune.pipelines.tables.inputs import read_test_rows
from hushtune.pipelines.tables.recipes.aim import private
from hushtune.pipelines.tables.recipes.aim.private import select_one_row_per_unit
from hushtune.pipelines.tables.settings import Settings
from hushtune.privacy.accounting import SLACK_SHARE
from hushtune.privacy.boundary.checks import NOTICE, PEOPLE_COLUMN, SETTINGS, UNFIT_CELLS, WARNING
from hushtune.readers.cells import normalize_name

_EXAMPLES, _LONGEST_EXAMPLE = 3, 30
_TO_SEE = "To see its values: hushtune check FILE."


def _list_public_readers(settings: Settings, root: Path) -> PublicReaders:
    return {"data.public_test": partial(read_test_rows, settings, root)} if settings.data.public_test else {}


def _check_settings(settings: Settings) -> Iterator[PreflightFinding]:
    if settings.has_sites and settings.marginals.method != "distaim":
        yield from find_too_few_colluders(settings.federation)


def _check_records(
    settings: Settings, private: Sequence[PrivateData], columns: set[str]
) -> Iterator[PreflightFinding]:
    rows = [row for data in private for row in data.records]
    yield from find_too_few_units(
        settings, forecast(settings, count_distinct_units(rows, USER), len(get_column_names(rows)))
    )
    if settings.data.schema is not None:
        yield from _check_against_schema(settings, rows)
    elif not _names_a_column(settings, columns):
        yield PreflightFinding(
            SETTINGS,
            "The table's first row would be published as its header, and no setting shows that it is one. "
            "Name one of its columns in data.target or marginals.workload, or give data.schema.",
        )
    else:
        yield from _check_ambiguous_columns(settings, rows)
        if settings.privacy.unit == "record":
            yield from _check_people_column(settings, rows)
        yield from _list_published_values(settings, rows)


def _check_batch_columns(earlier: dict[str, Arrays], present: PrivateData) -> Iterator[PreflightFinding]:
    """Finds a column of the estimated schema that the file lacks. A given schema is checked on reading."""
    if "schema" not in earlier:
        return
    headers = {tuple(row) for row in present.records} or read_headers(present.source)
    for name in array_to_json(earlier["schema"]["schema"]):
        if any(name not in header for header in headers):
            yield PreflightFinding(
                SETTINGS, f"The file no longer has the column {name!r}, which a batch needs."
            )
            return


def _names_a_column(settings: Settings, columns: set[str]) -> bool:
    """Ingest has found the target, the workload's columns and the units' ids in the header."""
    if settings.data.target or settings.marginals.workload or settings.protected_column():
        return True
    users = normalize_name(settings.data.user_column or "")
    return bool(users) and users in map(normalize_name, columns)


def _check_people_column(settings: Settings, rows: list[Json]) -> Iterator[PreflightFinding]:
    """Finds a column of people. The estimate publishes any common value, whatever its column is called."""
    if suspect := people.find_people(rows, get_column_names(rows)):
        yield PreflightFinding(
            PEOPLE_COLUMN,
            f"The column {suspect.column!r} looks like people: {suspect.evidence}. The budget protects each "
            "record alone, so they could be published with all that their rows share. Set privacy.unit to "
            f"user and data.user_column to {suspect.column}, and then repeat hushtune budget open "
            f"{settings.data.name}. A budget that has spent keeps its unit. Or give a data.schema that "
            "leaves the column out.",
        )


def _list_published_values(settings: Settings, rows: list[Json]) -> Iterator[PreflightFinding]:
    """Tells the operator which values are common enough for an estimate to publish them."""
    units, fewest, described = select_one_row_per_unit(rows), _compute_fewest_to_publish(settings), []
    for name in get_column_names(rows):
        counts = Counter(get_column_texts(units, name)).most_common()
        common = [text for text, count in counts if count >= fewest and not is_missing_marker(text)]
        if common:
            examples = ", ".join(repr(text[:_LONGEST_EXAMPLE]) for text in common[:_EXAMPLES])
            amount = f"{len(common):,}, such as " if len(common) > _EXAMPLES else ""
            described.append(f"{name!r} ({amount}{examples})")
    rule = (
        f"With no data.schema, a value that about {fewest:,} {settings.privacy.unit}s or more share may be "
        "published as it is, now or in a later batch."
    )
    if not described:
        yield PreflightFinding(NOTICE, f"{rule} No value is so common yet.")
        return
    yield PreflightFinding(
        NOTICE,
        f"{rule} These columns have such values: {'; '.join(described)}. If one of them names people, give a "
        "data.schema that leaves it out.",
    )


def _compute_fewest_to_publish(settings: Settings) -> int:
    """Returns the count below which a value has under a 1% chance of passing any threshold.

    The threshold is lowest where it is for one column, in the first estimate or in a batch.
    """
    first, later = (
        private.calibrate_release_events(settings)["schema"][0],
        private.calibrate_batch_events(settings)["marginals"][0],
    )
    sigma = min(
        first.noise_multiplier / math.sqrt(VALUES_SHARE),
        later.noise_multiplier / math.sqrt(widening.VALUES_SHARE),
    )
    return max(2, math.floor(1 + sigma * (ndtri(0.01) - ndtri(SLACK_SHARE * settings.privacy.delta))))


def _check_against_schema(settings: Settings, rows: list[Json]) -> Iterator[PreflightFinding]:
    """A column that is coded in another way than the schema says would come out as noise."""
    strays = []
    for name, column in parse_schema(settings.data.schema).items():
        fit = schema_violations.count_violations(texts := [row[name] for row in rows], column)
        if fault := schema_violations.find_column_fault(texts, column, fit):
            yield PreflightFinding(UNFIT_CELLS, f"In the private table, column {name!r} {fault}. {_TO_SEE}")
        elif schema_violations.has_stray_cells(column, fit):
            strays.append(repr(name))
    if strays:
        yield PreflightFinding(
            WARNING,
            f"Some cells of {', '.join(strays)} are outside data.schema, and will count as a bound, as "
            f"missing or as a value at random. {_TO_SEE}",
        )


def _check_ambiguous_columns(settings: Settings, rows: list[Json]) -> Iterator[PreflightFinding]:
    names, units = get_column_names(rows), select_one_row_per_unit(rows)
    (event,) = private.calibrate_release_events(settings)["schema"]
    sigma = event.noise_multiplier * math.sqrt(len(names) / TYPES_SHARE)
    for name in names:
        if doubt := schema_violations.find_ambiguity_without_schema(
            get_typed_cells(units, name), settings.estimate.locale, sigma
        ):
            yield PreflightFinding(UNFIT_CELLS, f"In the private table, column {name!r} {doubt}.")


CHECKS: tuple[StageCheck[Settings], ...] = (
    SettingsCheck(_check_settings),
    RecordsCheck(_check_records),
    BatchCheck(_check_batch_columns),
)
"""For the ingest stage."""

LAYOUT = RecordLayout[Settings](
    header=lambda settings, site: build_header_matcher(settings.data.schema and list(settings.data.schema)),
    public=_list_public_readers,
    is_table=True,
    user_field=USER,
)
