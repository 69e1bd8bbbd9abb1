"""A table as a snapshot holds it: rows of text, the same in any container."""

import json
import re
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cache, lru_cache
from itertools import islice

from hushtune.base.files import Json
from hushtune.base.formats import TYPE_NOTE
from hushtune.pipelines.tables.cells import totals
from hushtune.pipelines.tables.cells.schema import MOST_COLUMNS
from hushtune.pipelines.tables.cells.values import cell_to_text, disambiguate_decimal
from hushtune.readers.cells import Header, NumberCell, find_column, get_value
from hushtune.readers.faults import (
    BadRow,
    RowGuard,
    UnreadableFile,
    build_no_rows_error,
    is_skipping_faulty_rows,
    skipping_faulty_rows,
)
from hushtune.readers.grids import HeaderFilter
from hushtune.readers.rows import HeaderCollector, OnFile, read_rows
from hushtune.readers.sources import File, Source
from hushtune.readers.users import parse_user_id, require_user_column

USER = ""
"""Where a row keeps its user. No column has this name."""
# JSON can spell one, and no snapshot could store it.
_LONE_SURROGATE = re.compile(r"[\ud800-\udfff]")
_TOO_WIDE = (
    f"it has no columns, or is over the limit of {MOST_COLUMNS}. List those that you need in data.schema"
)
_OTHER_KEYS = "its rows differ in their columns, or in their order. List the columns in data.schema"
_TOTALS = (
    "it has a row of totals, which depends on every record and would be taken for one. Delete that row. If "
    "it is a record, move it up among the others"
)


def read_table(
    source: Source,
    names: Sequence[str] | None,
    user_column: str | None = None,
    leave_out: Sequence[str] = (),
    on_file: OnFile = lambda file, kind: None,
    notes_types: bool = False,
) -> list[Json]:
    """With `names`, only those columns. Without, all but `leave_out`, and every row must have the same.

    Where faulty rows are left out, a JSON row keeps its own keys: to compare it with the others would let one
    row decide their fate. A batch takes the columns that it needs from the paid schema.
    """
    # A type checker takes one name for a sequence of letters, and the column of ids would be published.
    if isinstance(leave_out, str):
        raise TypeError("leave_out takes a list of names.")

    @cache
    def layout(header: tuple[str, ...]) -> dict[str, str | None]:
        if names:
            return {name: find_column(header, name) for name in names}
        if len(header) > MOST_COLUMNS + max(1, len(leave_out)):
            raise BadRow(_TOO_WIDE)
        if any(map(_LONE_SURROGATE.search, header)):
            raise BadRow("a column's name is not valid Unicode")
        left_out = {find_column(header, name) for name in leave_out}
        return {name: name for name in header if name.strip() and name not in left_out}

    files: list[_File] = []

    def begin(file: File, kind: str) -> None:
        files.append(_File(has_types=kind.endswith(("Parquet", "Arrow"))))
        on_file(file, kind)

    def check_width(columns: dict[str, str | None]) -> None:
        if names is None and not 0 < len(columns) <= MOST_COLUMNS:
            raise BadRow(_TOO_WIDE)

    def check_header(header: Header) -> None:
        columns = layout(tuple(header))
        check_width(columns)
        for column in filter(None, columns.values()):
            get_value(header, column)
        require_user_column(header, user_column)

    skips, headers = is_skipping_faulty_rows(), HeaderCollector(begin, check_header)
    row_keys: set[tuple[str, ...]] = set()
    for place, row in read_rows(
        source, build_header_matcher(names), headers.on_file, check_header=headers.check
    ):
        try:
            row_keys.add(keys := tuple(row))
            texts = {
                name: cell_to_text(row[column] if column else None) for name, column in layout(keys).items()
            }
            if notes_types and (
                typed := [n for n, text in texts.items() if files[-1].type_tells(row[n], text)]
            ):
                texts[TYPE_NOTE] = json.dumps(typed)
            if user_column:
                texts[USER] = cell_to_text(parse_user_id(row, user_column))
            if skips:
                check_width(layout(keys))
                if totals.is_totals_by_itself(row.values(), texts[USER] if user_column else None):
                    raise BadRow(_TOTALS)
            files[-1].add(place, texts, row)
        except Exception:
            # A table's row is read so quickly that to enter the guard for each would slow it by a twentieth.
            with RowGuard(source, place, row):
                raise
    if skips and names is None and len(headers.seen) > 1:
        raise UnreadableFile(source, _OTHER_KEYS)
    # Where faulty rows are left out, only headers can make the whole file fail.
    all_keys = headers.complete() if skips else row_keys
    rows = [row for file in files for row in file.rows]
    absent = [name for name in names or () if not any(layout(keys)[name] for keys in all_keys)]
    if all_keys and absent:
        raise UnreadableFile(source, f"it has no column {absent[0]!r}, which the schema lists")
    if not rows:
        raise build_no_rows_error(source, "it holds no rows")
    if not skips:
        _check_together(source, files, get_column_names(rows), all_keys if names is None else None)
    return rows


def read_headers(source: Source) -> set[tuple[str, ...]]:
    """Returns the headers of a table's files, which no row decides. JSON has none."""
    headers = HeaderCollector(lambda file, kind: None, lambda header: None)
    with skipping_faulty_rows():
        deque(
            read_rows(source, build_header_matcher(None), headers.on_file, check_header=headers.check),
            maxlen=0,
        )
    return headers.complete()


def _check_together(
    source: Source, files: list["_File"], names: list[str], row_keys: set[tuple[str, ...]] | None
) -> None:
    """Refuses a table whose rows do not fit together. `row_keys` is None if a schema names the columns."""
    if row_keys is not None:
        # The names and their order are published as they are, so no record may decide them.
        if len(row_keys) > 1:
            raise UnreadableFile(source, _OTHER_KEYS)
        if not 0 < len(names) <= MOST_COLUMNS:
            raise UnreadableFile(source, _TOO_WIDE)
    for file in files:
        if file.rows and (number := totals.find_totals_row(file.rows, file.labels, names)) is not None:
            raise UnreadableFile(source, _TOTALS, file.places[number])


@dataclass
class _File:
    has_types: bool
    """In JSON and in a sheet, digits are often text by accident."""
    rows: list[Json] = field(default_factory=list)
    places: list[str] = field(default_factory=list)
    labels: dict[int, str] = field(default_factory=dict)

    def type_tells(self, value: object, text: str) -> bool:
        """More than the spelling does: digits that are text, or a number such as 1.986."""
        if isinstance(value, float | Decimal | NumberCell):
            return disambiguate_decimal(text) != text
        return self.has_types and isinstance(value, str) and text.isdecimal()

    def add(self, place: str, texts: Json, row: Json) -> None:
        for cell in islice(row.values(), MOST_COLUMNS):
            if isinstance(cell, str) and _has_label(cell[:100]):
                self.labels.setdefault(len(self.rows), cell)
        self.rows.append(texts)
        self.places.append(place)


_has_label = lru_cache(2**16)(totals.has_totals_label)


def get_typed_cells(rows: Sequence[Json], name: str) -> list[tuple[str, bool]]:
    """Each cell, and whether its type in the file tells more than its spelling."""
    listed = cache(json.loads)
    return [(row[name], name in listed(row.get(TYPE_NOTE, "[]"))) for row in rows]


def build_header_matcher(names: Sequence[str] | None) -> HeaderFilter:
    return lambda header: any(_is_among(header, name) for name in names) if names else any(header[1:])


def get_column_names(rows: Sequence[Json]) -> list[str]:
    return [name for name in rows[0] if name.strip()]


def _is_among(header: tuple[str, ...], name: str) -> bool:
    try:
        return find_column(header, name) is not None
    except BadRow:
        return True
