"""The preflight's checks of a table and its settings, which run before a charge."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from scipy.special import ndtri

from hushtune.base.arrays import Arrays
from hushtune.base.files import Json
from hushtune.base.formats import array_to_json
from hushtune.engine.findings import (
    PreflightFinding,
    PrivateData,
    PublicReaders,
    RecordLayout,
    count_distinct_units,
    find_too_few_units,
)
from hushtune.pipelines.tables.cells.coding import get_column_texts
from hushtune.pipelines.tables.cells.reading import (
    USER,
    build_header_matcher,
    get_column_names,
    get_typed_cells,
    read_header,
    select_one_row_per_unit,
)
from hushtune.pipelines.tables.cells.schema import parse_schema
from hushtune.pipelines.tables.cells.values import is_missing_marker
from hushtune.pipelines.tables.checks import people, schema_violations
from hushtune.pipelines.tables.estimate import widening
from hushtune.pipelines.tables.estimate.estimation import TYPES_SHARE, VALUES_SHARE
from hushtune.pipelines.tables.forecast import Calibrate, predict_quality
from hushtune.pipelines.tables.inputs import read_test_rows
from hushtune.pipelines.tables.settings import Settings
from hushtune.privacy.accounting import SLACK_SHARE
from hushtune.privacy.boundary.checks import NOTICE, PEOPLE_COLUMN, SETTINGS, UNFIT_CELLS, WARNING
from hushtune.readers.cells import normalize_name

_EXAMPLES, _LONGEST_EXAMPLE = 3, 30
_TO_SEE = "To see its values: hushtune check FILE."


def _list_public_readers(settings: Settings, root: Path) -> PublicReaders:
    """Return a reader of `data.public_test`, if it is set, for comparing it with the private rows."""
    return {"data.public_test": partial(read_test_rows, settings, root)} if settings.data.public_test else {}


def check_size(
    calibrate: Calibrate, settings: Settings, private: Sequence[PrivateData], columns: set[str]
) -> Iterator[PreflightFinding]:
    """Object if the table has so few units that the recipe's noise would drown them."""
    rows = _join_rows(private)
    units, width = count_distinct_units(rows, USER), len(get_column_names(rows))
    yield from find_too_few_units(settings, predict_quality(calibrate, settings, units, width))


def check_before_estimate(
    calibrate: Calibrate,
    calibrate_batch: Calibrate,
    settings: Settings,
    private: Sequence[PrivateData],
    columns: set[str],
) -> Iterator[PreflightFinding]:
    """Find what an estimated schema would misread or publish. With a given schema, find nothing."""
    if settings.data.schema is not None:
        return
    if not _names_a_column(settings, columns):
        yield PreflightFinding(
            SETTINGS,
            "The table's first row would be published as its header, and no setting shows that it is one. "
            "Name one of its columns in data.target or marginals.workload, or give data.schema.",
        )
        return
    rows = _join_rows(private)
    first_multiplier = calibrate(settings)["schema"][0].noise_multiplier
    batch_multiplier = calibrate_batch(settings)["marginals"][0].noise_multiplier
    yield from _check_ambiguous_columns(settings, rows, first_multiplier)
    if settings.privacy.unit == "record":
        yield from _check_people_column(settings, rows)
    fewest = _compute_fewest_to_publish(first_multiplier, batch_multiplier, settings.privacy.delta)
    yield from _list_published_values(settings, rows, fewest)


def _join_rows(private: Sequence[PrivateData]) -> list[Json]:
    """Return the rows of all the private files on this machine, as one table."""
    return [row for data in private for row in data.records]


def check_batch_columns(earlier: dict[str, Arrays], present: PrivateData) -> Iterator[PreflightFinding]:
    """Object if the file lacks a column of the estimated schema. A given schema is checked on reading.

    An unattended run passes no records, and goes by the file's header alone.
    """
    if "schema" not in earlier:
        return
    headers = {tuple(row) for row in present.records}
    if not headers:
        header = read_header(present.source)
        headers = set() if header is None else {header}
    for name in array_to_json(earlier["schema"]["schema"]):
        if any(name not in header for header in headers):
            yield PreflightFinding(
                SETTINGS, f"The file no longer has the column {name!r}, which a batch needs."
            )
            return


def _names_a_column(settings: Settings, columns: set[str]) -> bool:
    """Tell whether a setting names one of the file's columns, which shows that its first row is a header.

    Ingest has already found the target, the workload's columns and the units' ids there.
    """
    if settings.data.target or settings.marginals.workload or settings.protected_column():
        return True
    users = normalize_name(settings.data.user_column or "")
    return bool(users) and users in map(normalize_name, columns)


def _check_people_column(settings: Settings, rows: list[Json]) -> Iterator[PreflightFinding]:
    """Object to a column that looks like people. An estimate publishes any common value of any column."""
    if suspect := people.find_people(rows, get_column_names(rows)):
        yield PreflightFinding(
            PEOPLE_COLUMN,
            f"The column {suspect.column!r} looks like people: {suspect.evidence}. The budget protects each "
            "record alone, so they could be published with all that their rows share. Set privacy.unit to "
            f"user and data.user_column to {suspect.column}, and then repeat hushtune budget open "
            f"{settings.data.name}. A budget that has spent keeps its unit. Or give a data.schema that "
            "leaves the column out.",
        )


def _list_published_values(settings: Settings, rows: list[Json], fewest: int) -> Iterator[PreflightFinding]:
    """Yield a notice to the operator of the values that are common enough for an estimate to publish."""
    units, described = select_one_row_per_unit(rows), []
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


def _compute_fewest_to_publish(first_multiplier: float, batch_multiplier: float, delta: float) -> int:
    """Return the count below which a value has under a 1% chance of passing any threshold.

    The threshold is lowest where it is for one column, in the first estimate or in a batch.
    """
    sigma = min(
        first_multiplier / math.sqrt(VALUES_SHARE),
        batch_multiplier / math.sqrt(widening.VALUES_SHARE),
    )
    return max(2, math.floor(1 + sigma * (ndtri(0.01) - ndtri(SLACK_SHARE * delta))))


def check_against_schema(
    settings: Settings, private: Sequence[PrivateData], columns: set[str]
) -> Iterator[PreflightFinding]:
    """Object to each column with many cells outside a given schema, and warn of those with a few.

    A column that is coded in another way than the schema says would come out as noise.
    """
    if settings.data.schema is None:
        return
    rows, strays = _join_rows(private), []
    for name, column in parse_schema(settings.data.schema).items():
        texts = [row[name] for row in rows]
        violations = schema_violations.count_violations(texts, column)
        if fault := schema_violations.find_column_fault(texts, column, violations):
            yield PreflightFinding(UNFIT_CELLS, f"In the private table, column {name!r} {fault}. {_TO_SEE}")
        elif schema_violations.has_stray_cells(column, violations):
            strays.append(repr(name))
    if strays:
        yield PreflightFinding(
            WARNING,
            f"Some cells of {', '.join(strays)} are outside data.schema, and will count as a bound, as "
            f"missing or as a value at random. {_TO_SEE}",
        )


def _check_ambiguous_columns(
    settings: Settings, rows: list[Json], noise_multiplier: float
) -> Iterator[PreflightFinding]:
    """Object to each column whose numbers or dates an estimated schema could misread."""
    names, units = get_column_names(rows), select_one_row_per_unit(rows)
    sigma = noise_multiplier * math.sqrt(len(names) / TYPES_SHARE)
    for name in names:
        cells = get_typed_cells(units, name)
        if doubt := schema_violations.find_ambiguity_without_schema(cells, settings.estimate.locale, sigma):
            yield PreflightFinding(UNFIT_CELLS, f"In the private table, column {name!r} {doubt}.")


LAYOUT = RecordLayout[Settings](
    header=lambda settings, site: build_header_matcher(settings.data.schema and list(settings.data.schema)),
    public=_list_public_readers,
    is_table=True,
    user_field=USER,
)
