"""Reading a table from any file format into rows of text, which is how a snapshot holds it."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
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
    """Read a table into rows that map each column's name to its cell's text.

    Where faulty rows are left out, a JSON row keeps its own keys: to compare it with the others would let one
    row decide their fate. A batch takes the columns that it needs from the paid schema.

    Args:
        source: A file, a folder of files, or a data frame.
        names: The columns to read. With None, all but `leave_out` are, and every row must have the same.
        user_column: The column whose text each row keeps under `USER`, if any.
        leave_out: The columns that are no part of the table, such as ids.
        on_file: Is told each file and its format.
        notes_types: Whether each row lists the cells whose type in the file tells more than their spelling.

    Returns:
        The rows, in the order of the files.

    Raises:
        BadInput: The source cannot be read, lacks a column, has no rows, or has a row of totals.
    """
    # A type checker takes one name for a sequence of letters, and the column of ids would be published.
    if isinstance(leave_out, str):
        raise TypeError("leave_out takes a list of names.")

    @cache
    def layout(header: tuple[str, ...]) -> dict[str, str | None]:
        """Map each column to read to its name in this header, or to None if the header lacks it."""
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
        """Start collecting the rows of the next file."""
        files.append(_File(has_types=kind.endswith(("Parquet", "Arrow"))))
        on_file(file, kind)

    def check_width(columns: dict[str, str | None]) -> None:
        """Raise `BadRow` if a table without a schema has no columns, or too many."""
        if names is None and not 0 < len(columns) <= MOST_COLUMNS:
            raise BadRow(_TOO_WIDE)

    def check_header(header: Header) -> None:
        """Raise `BadRow` if the header is too wide, repeats a column that is read, or lacks the users."""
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
            keys = tuple(row)
            row_keys.add(keys)
            texts = {
                name: cell_to_text(row[column] if column else None) for name, column in layout(keys).items()
            }
            if notes_types:
                typed = [
                    name for name, text in texts.items() if files[-1].is_type_informative(row[name], text)
                ]
                if typed:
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


class _HeaderFound(Exception):
    """Ends the reading of a table at its header."""


def read_header(source: Source) -> tuple[str, ...] | None:
    """Read the header of a table's first file and stop there. Return None for JSON, which has no header.

    No row decides the result. A table whose files differ in their headers is refused by `read_table`.
    """
    headers = HeaderCollector(lambda file, kind: None, lambda header: None)

    def stop_at(header: Header) -> None:
        """Keep the header, and end the reading."""
        headers.check(header)
        raise _HeaderFound

    with skipping_faulty_rows(), suppress(_HeaderFound):
        next(read_rows(source, build_header_matcher(None), headers.on_file, check_header=stop_at), None)
    return next(iter(headers.complete()), None)


def _check_together(
    source: Source, files: list["_File"], names: list[str], row_keys: set[tuple[str, ...]] | None
) -> None:
    """Raise `UnreadableFile` if the rows differ in their columns, or one of them holds totals.

    `row_keys` is None if a schema names the columns.
    """
    if row_keys is not None:
        # The names and their order are published as they are, so no record may decide them.
        if len(row_keys) > 1:
            raise UnreadableFile(source, _OTHER_KEYS)
        if not 0 < len(names) <= MOST_COLUMNS:
            raise UnreadableFile(source, _TOO_WIDE)
    for file in files:
        number = totals.find_totals_row(file.rows, file.labels, names) if file.rows else None
        if number is not None:
            raise UnreadableFile(source, _TOTALS, file.places[number])


@dataclass
class _File:
    """The rows that were read from one file, with what the search for a row of totals needs."""

    has_types: bool
    """Whether the format's types can be trusted. In JSON and in a sheet, digits are often text by accident.
    """
    rows: list[Json] = field(default_factory=list)
    places: list[str] = field(default_factory=list)
    labels: dict[int, str] = field(default_factory=dict)

    def is_type_informative(self, value: object, text: str) -> bool:
        """Tell whether a cell's type says more than its text: digits as text, or a number such as 1.986."""
        if isinstance(value, float | Decimal | NumberCell):
            return disambiguate_decimal(text) != text
        return self.has_types and isinstance(value, str) and text.isdecimal()

    def add(self, place: str, texts: Json, row: Json) -> None:
        """Append a row's texts, and note a cell of the raw row that has a word such as Total."""
        for cell in islice(row.values(), MOST_COLUMNS):
            if isinstance(cell, str) and _has_label(cell[:100]):
                self.labels.setdefault(len(self.rows), cell)
        self.rows.append(texts)
        self.places.append(place)


_has_label = lru_cache(2**16)(totals.has_totals_label)


def get_typed_cells(rows: Sequence[Json], name: str) -> list[tuple[str, bool]]:
    """Return a column's cells, each with whether its type in the file tells more than its spelling."""
    listed = cache(json.loads)
    return [(row[name], name in listed(row.get(TYPE_NOTE, "[]"))) for row in rows]


def build_header_matcher(names: Sequence[str] | None) -> HeaderFilter:
    """Return a test of whether a line is the header: it has one of `names`, or else two cells or more."""
    return lambda header: any(_is_among(header, name) for name in names) if names else any(header[1:])


def get_column_names(rows: Sequence[Json]) -> list[str]:
    """Return the names of the table's columns, without the keys that hold a row's user and its types."""
    return [name for name in rows[0] if name.strip()]


def select_one_row_per_unit(rows: Sequence[Json]) -> list[Json]:
    """Keep each user's last row, or every row if rows have no users.

    A snapshot's rows come in the order of their own hashes, so which one is last depends on that user alone.
    """
    return list({row.get(USER, number): row for number, row in enumerate(rows)}.values())


def _is_among(header: tuple[str, ...], name: str) -> bool:
    """Tell whether the header has the column, in any spelling that the reader takes, once or more."""
    try:
        return find_column(header, name) is not None
    except BadRow:
        return True
