"""Reading the rows of CSV and TSV text. The header alone settles the separator."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, TextIO

from hushtune.base.files import Json
from hushtune.readers import limits
from hushtune.readers.cells import Cell
from hushtune.readers.faults import (
    STRAY_QUOTE,
    BadFile,
    SpoiledRow,
    is_skipping_faulty_rows,
    may_be_cut_in_id,
)
from hushtune.readers.grids import (
    HEADER_SEARCH_ROWS,
    HeaderFilter,
    clean_column_names,
    count_named_columns,
    find_header_row,
    fits_header,
    guess_header,
    map_rows_to_header,
)
from hushtune.readers.quoting import PADDED_SEPARATORS, RowLines
from hushtune.readers.streams import BAD_BYTES, UNDECODABLE, check_text, iter_lines

_SEPARATORS = {"\t": "TSV", ";": "CSV with semicolons", ",": "CSV", "|": "CSV with bars"}
# In a file of one column, a comma is text.
_NO_SEPARATOR = "\x1f"
# The sniffer takes quadratic time.
_SNIFFED = 1000
_MOST_LINES_IN_A_CELL = 100
# The most that `csv` allows everywhere. Rows are held to the record's limit apart from it.
_LONGEST_CELL = 2**31 - 1
_OPEN_QUOTE = 'a quoted cell is never closed, or has text after its closing quote. Write a quote in it as ""'
_DOUBLED = re.compile(r'\w""')
_INCHES = re.compile(r'[^\W\d] \d{1,2}(\.\d)?"$')


def read_delimited_rows(
    text: TextIO, wanted: HeaderFilter
) -> tuple[str, Iterator[tuple[str, Json | BadFile]]]:
    """Find the header and the separator of CSV or TSV text, and return the format's name and the rows."""
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    head = list(islice(iter_lines(text), HEADER_SEARCH_ROWS))
    separators = list(map(_detect_separator, head))
    grid = [_split_first_row(head[n : n + 10], separator) for n, separator in enumerate(separators)]
    start = find_header_row(grid, wanted, separators)
    if any(BAD_BYTES in line for line in (head if start is None else head[: start + 1])):
        raise BadFile(UNDECODABLE)
    if start is None:
        limits.check_row_width(max(map(len, grid), default=0), "")
        return "CSV", guess_header(grid, "line")
    header, separator = grid[start], separators[start]
    text.seek(0)
    read_cells = _read_cells_despite_faults if is_skipping_faulty_rows() else _read_cells
    rows = read_cells(
        islice(iter_lines(text), start, None), separator if len(header) > 1 else _NO_SEPARATOR, start
    )
    title = f", with its header on line {start + 1}" if start else ""
    mapped = map_rows_to_header(header, islice(rows, 1, None))
    return _SEPARATORS[separator] + title, _screen_rows(mapped) if is_skipping_faulty_rows() else mapped


def _screen_rows(rows: Iterable[tuple[str, Json | BadFile]]) -> Iterator[tuple[str, Json | BadFile]]:
    """Pass the rows on, with a `SpoiledRow` for each whose cells are too long or have bad bytes."""
    for place, row in rows:
        if isinstance(row, dict):
            try:
                check_text("".join(cell for cell in row.values() if isinstance(cell, str)), place)
            except BadFile as fault:
                yield place, SpoiledRow(fault, row)
                continue
        yield place, row


def parse_header_line(line: str) -> tuple[str, ...]:
    """Return the column names that one line would give if it were a header."""
    return clean_column_names(_split_first_row([line], _detect_separator(line)))


def _detect_separator(line: str) -> str:
    """Guess the separator of one line. It is a comma if the line does not tell."""
    sniffer, sample = csv.Sniffer(), line[:_SNIFFED]
    sniffer.preferred = sorted(_SEPARATORS, key=sample.count, reverse=True)
    with suppress(csv.Error):
        return sniffer.sniff(sample, "".join(_SEPARATORS)).delimiter
    return ","


def _make_csv_reader(lines: Iterable[str], separator: str, strict: bool) -> Any:
    """Return a `csv.reader` for these lines, which skips the space after a comma, semicolon or bar."""
    return csv.reader(
        lines, delimiter=separator, skipinitialspace=separator in PADDED_SEPARATORS, strict=strict
    )


def _split_first_row(lines: Sequence[str], separator: str) -> list[str]:
    """Return the cells of the row that these lines start with, or none if it cannot be parsed."""
    with suppress(csv.Error):
        return next(_make_csv_reader(lines, separator, strict=False), [])[: limits.COLUMNS + 1]
    return []


def _read_cells(lines: Iterator[str], separator: str, skipped: int) -> Iterator[tuple[str, list[Cell]]]:
    """Yield each CSV row's place and cells, the header first, and raise `BadFile` at the first fault.

    `skipped` is the number of lines above the header.
    """
    place = f"line {skipped + 1}"
    header = ""
    # The lines of the row that is being read, and their length.
    spanned: list[str] = []
    characters = 0
    # The first row that may be several joined by a stray quote. It is sound if the file quotes its cells.
    doubtful_place = ""
    is_quoted = False

    def track_lines() -> Iterator[str]:
        """Pass the lines on to the CSV reader, noting each as part of the current row."""
        nonlocal characters
        for line in lines:
            characters += len(line)
            limits.check_record_size(characters, place)
            spanned.append(line)
            yield line

    reader = _make_csv_reader(track_lines(), separator, strict=True)
    try:
        for cells in reader:
            header = header or spanned[0]
            if len(spanned) > 1 and _may_be_rows(spanned, len(cells), separator, header):
                if _is_beyond_doubt(spanned, separator):
                    raise BadFile(STRAY_QUOTE, place)
                doubtful_place = doubtful_place or place
            is_quoted = is_quoted or _shows_quoting(spanned, cells)
            limits.check_row_width(len(cells), place)
            yield place, list(map(Cell, cells))
            spanned.clear()
            place, characters = f"line {skipped + reader.line_num + 1}", 0
    except csv.Error:
        raise BadFile(_OPEN_QUOTE, place) from None
    if doubtful_place and not is_quoted:
        raise BadFile(STRAY_QUOTE, doubtful_place)


def _read_cells_despite_faults(
    lines: Iterator[str], separator: str, skipped: int
) -> Iterator[tuple[str, list[Cell] | BadFile]]:
    """Yield each CSV row's place and its cells or fault, judging each row by itself and the header alone.

    A broken row that spans lines may have swallowed other people's rows, so its later lines are read again.
    Those that are no rows were its own text, and are passed over. A well-formed row is never taken apart:
    else anybody could forge rows by typing them into a cell.
    """
    rows = RowLines(lines, separator, skipped)
    header, is_closed = rows.take_row()
    place = f"line {skipped + 1}"
    check_text("".join(header), place)
    names = _parse_row(header, is_closed, separator, place)
    yield place, names
    width, last_swallowed = count_named_columns(names), 0
    while True:
        number = rows.next_number
        spanned, is_closed = rows.take_row()
        if not spanned:
            return
        place = f"line {number}"
        is_broken = not is_closed
        row: list[Cell] | BadFile
        try:
            row = _parse_row(spanned, is_closed, separator, place)
            is_broken = not fits_header(row, width)
            if not is_broken and _may_join_rows(spanned, row, separator, header[0]):
                row = BadFile(STRAY_QUOTE, place)
            elif may_be_cut_in_id(spanned[-1], names[width - 1].strip()):
                row = BadFile("its last row is still being written", place)
        except BadFile as fault:
            row = fault
        if number > last_swallowed or not (is_broken or _is_prose(spanned[0], separator, header[0])):
            yield place, row
        if is_broken and not _is_unfinished_text(spanned, separator):
            last_swallowed = max(last_swallowed, rows.next_number - 1)
            rows.put_back(spanned[1:])


def _parse_row(spanned: list[str], is_closed: bool, separator: str, place: str) -> list[Cell]:
    """Split one row's lines into cells. Raise `BadFile` for an open quote or too many cells."""
    if not is_closed:
        raise BadFile(_OPEN_QUOTE, place)
    try:
        cells = next(_make_csv_reader(spanned, separator, strict=False))
    except csv.Error:
        raise BadFile("a cell is too large", place) from None
    limits.check_row_width(len(cells), place)
    return list(map(Cell, cells))


def _may_join_rows(spanned: list[str], cells: Sequence[str], separator: str, header: str) -> bool:
    """Tell whether a stray quote may have joined several rows into this one, by it and the header alone."""
    if len(spanned) == 1 or not _may_be_rows(spanned, len(cells), separator, header):
        return False
    is_quoted = header.startswith('"') or _shows_quoting(spanned, cells)
    return _is_beyond_doubt(spanned, separator) or not is_quoted


def _is_prose(line: str, separator: str, header: str) -> bool:
    """Tell whether a line is part of a cell's text and no row: in prose, white space follows each comma."""
    if separator in ("\t", _NO_SEPARATOR) or f"{separator} " in header:
        return False
    _, *after_separators = line.partition('"')[0].split(separator)
    return bool(after_separators) and all(text.startswith((" ", "\n")) for text in after_separators)


def _is_unfinished_text(spanned: list[str], separator: str) -> bool:
    """Tell whether these lines are one text that is still being written, at the end of a one-column file.

    There any line could be a row, so only a missing last newline tells.
    """
    is_short = len(spanned) <= _MOST_LINES_IN_A_CELL
    return separator == _NO_SEPARATOR and is_short and not spanned[-1].endswith("\n")


def _shows_quoting(spanned: list[str], cells: Sequence[str]) -> bool:
    """Tell whether a row has a doubled quote, which only a program that quotes its cells writes."""
    return bool(_DOUBLED.search("".join(spanned))) and '""' not in "".join(cells)


def _is_beyond_doubt(spanned: list[str], separator: str) -> bool:
    """Tell whether lines that look like rows must be taken for rows even in a file that quotes its cells."""
    return separator == "\t" or len(spanned) > _MOST_LINES_IN_A_CELL


def _may_be_rows(spanned: list[str], width: int, separator: str, header: str) -> bool:
    """Tell whether the lines of one multi-line row look like separate rows.

    In a file that was written with no quoting, a stray quote swallows other people's rows.
    """
    lines = [line.strip("\r\n") for line in spanned if line.strip()]
    is_long, has_paragraphs = len(lines) > _MOST_LINES_IN_A_CELL, len(lines) < len(spanned)
    if separator == _NO_SEPARATOR:
        # Any line could be a row, so only an inch mark or the length tells.
        return not has_paragraphs and (is_long or bool(_INCHES.search(lines[-1])))
    fewest_rows = 3 if has_paragraphs and separator != "\t" else 2
    if len(lines) < fewest_rows:
        return False
    is_prose_alike = separator == "\t" or f"{separator} " in header

    def is_row(line: str) -> bool:
        """Tell whether a line has as many separators as a row, and does not read as prose."""
        # In prose a comma has a space after it, or ends a greeting.
        is_prose = f"{separator} " in line or (width == 2 and line.endswith(separator))
        return line.count(separator) == width - 1 and (is_prose_alike or not is_prose)

    rows = list(map(is_row, lines))
    return (is_long or (rows[0] and rows[-1])) and 2 * sum(rows) > len(rows)
