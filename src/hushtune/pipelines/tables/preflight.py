"""What the preflight asks of a table."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from hushtune.base.arrays import Arrays
from hushtune.base.files import Json
from hushtune.base.formats import json_in
from hushtune.engine.findings import (
    Finding,
    PreflightHooks,
    PrivateData,
    Readers,
    too_few_colluders,
    too_few_units,
    units_in,
)
from hushtune.engine.preflight.files import repeated
from hushtune.pipelines.tables import kinds, misfits, private
from hushtune.pipelines.tables.estimation import TYPES_SHARE
from hushtune.pipelines.tables.forecast import forecast
from hushtune.pipelines.tables.inputs import test_rows
from hushtune.pipelines.tables.private import one_a_unit
from hushtune.pipelines.tables.reading import USER, cells_of, header_of, names_in
from hushtune.pipelines.tables.schema import schema_from
from hushtune.pipelines.tables.settings import Settings
from hushtune.privacy.boundary.checks import SETTINGS, UNFIT_CELLS, WARNING
from hushtune.readers.cells import key_of

_ADDRESS = re.compile(r"[\w.+-]+@[\w-]+\.[\w.-]+")
# Well below the count at which a value passes the estimate's threshold.
_COMMON = 10
_TO_SEE = "To see its values: hushtune check FILE."


def _public(settings: Settings, root: Path) -> Readers:
    return {"data.public_test": partial(test_rows, settings, root)} if settings.data.public_test else {}


def _in_settings(settings: Settings) -> Iterator[Finding]:
    if settings.data._has_lost_spellings:
        yield Finding(
            SETTINGS,
            "data.schema has values such as 02116 or 3.10 without quotes, which the paid release read as "
            "numbers. To keep them as written in a new release, put them in quotes.",
        )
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
            yield from _repeated_names(rows, settings.data.name)


def _for_batch(earlier: dict[str, Arrays], present: PrivateData) -> Iterator[Finding]:
    """A schema that is given is checked when the file is read."""
    document = json_in(earlier["schema"]["schema"]) if "schema" in earlier else {}
    if absent := [name for name in document if any(name not in row for row in present.records[:1])]:
        yield Finding(SETTINGS, f"The file no longer has the column {absent[0]!r}, which a batch needs.")


def _names_a_column(settings: Settings, columns: set[str]) -> bool:
    """Ingest has found the target, the workload's columns and the units' ids in the header."""
    if settings.data.target or settings.marginals.workload or settings.protected_column():
        return True
    users = key_of(settings.data.user_column or "")
    return bool(users) and users in map(key_of, columns)


def _repeated_names(rows: list[Json], data_set: str) -> Iterator[Finding]:
    """The estimate of the schema publishes any value that is common, whatever its column is called."""
    for name in names_in(rows):
        counts = Counter(row[name] for row in rows)
        words = {text: n for text, n in counts.items() if n > 1 and _is_word(text)}
        mostly_unique = sum(count == 1 for count in counts.values()) > len(rows) / 2
        if any(_ADDRESS.fullmatch(text) or (mostly_unique and n >= _COMMON) for text, n in words.items()):
            yield repeated(f"An id in the column {name!r} has several records", name, data_set)
            return


def _is_word(text: str) -> bool:
    return kinds.kind_of(text) == kinds.TEXT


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


HOOKS = PreflightHooks[Settings](
    header=lambda settings, site: header_of(settings.data.schema and list(settings.data.schema)),
    public=_public,
    in_settings=_in_settings,
    in_records=_in_records,
    for_batch=_for_batch,
    is_table=True,
    user_field=USER,
)
