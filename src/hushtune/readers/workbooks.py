"""Reading an Excel workbook's rows, from the one visible sheet that has the wanted columns."""

import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from functools import cached_property
from itertools import islice
from typing import Any, BinaryIO

import openpyxl
from openpyxl.utils.escape import unescape
from openpyxl.worksheet.cell_range import CellRange

from hushtune.base.files import Json
from hushtune.readers import limits
from hushtune.readers.cells import Cell, NumberCell, UnreadableValue
from hushtune.readers.faults import BadFile
from hushtune.readers.grids import (
    HEADER_SEARCH_ROWS,
    HeaderFilter,
    clean_column_names,
    find_header_row,
    guess_header,
    map_rows_to_header,
)
from hushtune.readers.streams import measure_size

# Excel cuts longer text without a word.
_FULL_CELL = 32_767
_MOST_ROWS = 1_048_576
_CODE = re.compile(r"[A-Z-]*0[0 -]*0")
_MERGED = re.compile(rb'<(?:\w+:)?mergeCell ref="(\w+:\w+)"')
# openpyxl lets through whatever its zip and XML parsers raise.
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError),
    *(LookupError, ValueError, TypeError, SyntaxError, AttributeError),
)


def read_workbook_rows(
    stream: BinaryIO, wanted: HeaderFilter
) -> tuple[str, Iterator[tuple[str, Json | BadFile]]]:
    """Find the sheet and the header of an xlsx workbook, and return the format's name and the rows."""
    with _reporting_damage():
        book = _Workbook(stream)
        heads = {title: list(islice(book.iter_rows(title), HEADER_SEARCH_ROWS)) for title in book.visible}
    starts = {title: find_header_row(head, wanted) for title, head in heads.items()}
    found = [(title, start) for title, start in starts.items() if start is not None]
    if len(found) > 1:
        titles = ", ".join(repr(title) for title, _ in found)
        raise BadFile("several sheets hold such data. Hide the others, or save each as its own file", titles)
    if not found:
        title, head = max(heads.items(), key=lambda item: len(item[1]), default=("", []))
        return "xlsx", guess_header(head, f"sheet {title!r}, row")
    ((title, start),) = found
    # A note beside the table cannot have shifted any cell, as it could in CSV.
    names = {column: name for column, name in enumerate(clean_column_names(heads[title][start])) if name}
    body = _read_body(book, title, start + 1, list(names))
    rows = map_rows_to_header(list(names.values()), body)
    return f"xlsx, sheet {title!r}", ((place, limits.screen_row(row, place)) for place, row in rows)


def _read_body(
    book: "_Workbook", title: str, start: int, columns: list[int]
) -> Iterator[tuple[str, list[Any]]]:
    """Yield the given columns of each row below a sheet's header, with its place."""
    with _reporting_damage():
        for number, cells in enumerate(
            islice(book.iter_rows(title, columns), start, _MOST_ROWS + 1), start + 1
        ):
            if number > _MOST_ROWS:
                raise ValueError
            yield f"sheet {title!r}, row {number}", cells


@contextmanager
def _reporting_damage() -> Iterator[None]:
    """Turn any parser's error inside the `with` block into a `BadFile` about a damaged workbook."""
    try:
        yield
    except _DAMAGE:
        raise BadFile("it is a zip file, but no xlsx workbook, or a damaged one") from None


class _Workbook:
    """An xlsx workbook whose sheets are read a row at a time."""

    def __init__(self, stream: BinaryIO) -> None:
        packed = measure_size(stream)
        # zipfile stops at the size that a member declares, so that size can be trusted.
        limits.check_decompressed_size(
            sum(part.file_size for part in zipfile.ZipFile(stream).infolist()), packed
        )
        self._stream = stream
        self._written = self._load(results=False)
        self.visible = [sheet.title for sheet in self._written.worksheets if sheet.sheet_state == "visible"]

    def iter_rows(self, title: str, columns: list[int] | None = None) -> Iterator[list[Any]]:
        """Yield each row of a sheet: the given columns, or else all up to the row's last value.

        A merged cell holds for each of its rows. A formula gives the result that was saved with it, which
        only a second reading of the workbook shows.
        """
        sheet = self._written[title]
        merged = _find_merged_ranges(sheet)
        width = columns[-1] + 1 if columns else None
        # The second reading, which starts at the first formula.
        results = None
        # By column, the last row of a merged range that is under way, and its value.
        running: dict[int, tuple[int, Any]] = {}
        for number, cells in enumerate(_iter_sheet_rows(sheet, width)):
            read = columns or range(
                max((n + 1 for n, c in enumerate(cells) if c.value is not None), default=0)
            )
            if results is None and any(cells[column].data_type == "f" for column in read):
                results = islice(_iter_sheet_rows(self._results[title], width), number, None)
            saved = next(results) if results else cells
            values = {column: _convert_cell(cells[column], saved[column]) for column in read}
            running = {column: run for column, run in running.items() if run[0] >= number}
            running |= {c: (last, values[c]) for c, last in merged.get(number, {}).items() if c in values}
            values |= {column: value for column, (_, value) in running.items()}
            yield [values.get(column, Cell()) for column in columns or range(max(values, default=-1) + 1)]

    @cached_property
    def _results(self) -> Any:
        """The workbook, opened a second time to show the saved results of its formulas."""
        return self._load(results=True)

    def _load(self, results: bool) -> Any:
        """Open the workbook for streaming, with its formulas or else with their saved `results`."""
        with warnings.catch_warnings(action="ignore"):
            return openpyxl.load_workbook(self._stream, read_only=True, data_only=results, keep_links=False)


def _find_merged_ranges(sheet: Any) -> dict[int, dict[int, int]]:
    """Return a sheet's merged ranges as {first row: {column: last row}}, counted from 0.

    openpyxl's streaming mode does not tell them, so they are found in the sheet's XML.
    """
    ranges: dict[int, dict[int, int]] = {}
    with sheet._get_source() as source:
        tail = b""
        while chunk := source.read(2**20):
            for name in _MERGED.findall(tail + chunk):
                area = CellRange(name.decode())
                ranges.setdefault(area.min_row - 1, {})[area.min_col - 1] = area.max_row - 1
            tail = chunk[-100:]
    return ranges


def _iter_sheet_rows(sheet: Any, width: int | None) -> Iterator[Any]:
    """Iterate over all rows of an openpyxl sheet, up to `width` columns."""
    # Some writers declare too small a range, and the rows beyond it would be lost.
    sheet.reset_dimensions()
    return iter(sheet.iter_rows(max_col=width))


def _convert_cell(written: Any, result: Any) -> Any:
    """Return a sheet cell's value as text, or as it is for a date, or as an `UnreadableValue`.

    `written` is the cell with its formula, and `result` is the same cell with the formula's saved result.
    """
    value, is_error = result.value, result.data_type == "e"
    if is_error or (written.data_type == "f" and value is None and result.data_type != "str"):
        cause = "a cell holds a formula that has no value. Format it as text, and enter it again"
        return UnreadableValue(cause, is_missing=is_error)
    if value is None:
        return Cell()
    if isinstance(value, bool):
        return Cell(str(value).upper())
    if isinstance(value, int | float):
        return NumberCell(_format_number(value, result.number_format or ""))
    if not isinstance(value, str):
        return value
    if len(value) == _FULL_CELL:
        return UnreadableValue(
            f"a cell was cut at Excel's {_FULL_CELL:,} characters. Export the data as CSV or JSONL"
        )
    return Cell(unescape(value).replace("\r\n", "\n").replace("\r", "\n"))


def _format_number(number: float, form: str) -> str:
    """Return a sheet's number as text, with all its digits.

    The cell's format counts only where it makes a code, as 00000 does, or a percentage.
    """
    if form.endswith("%") and not form.endswith("\\%"):
        return f"{(Decimal(str(number)) * 100).normalize():f}%"
    mask = form.replace("\\", "").replace('"', "")
    if isinstance(number, int) and number >= 0 and _CODE.fullmatch(mask):
        digits = str(number).zfill(mask.count("0"))
        return mask.replace("0", "{}").format(*digits) if len(digits) == mask.count("0") else digits
    return str(number)
