"""Rows out of CSV and TSV text. The header alone settles the separator."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, TextIO

from hushtune.base.files import Json
from hushtune.readers import limits
from hushtune.readers.cells import Cell
from hushtune.readers.faults import STRAY_QUOTE, BadFile
from hushtune.readers.grids import HEAD, Wanted, header_among, likeliest_header, names_in, under_header
from hushtune.readers.streams import lines_of

_SEPARATORS = {"\t": "TSV", ";": "CSV with semicolons", ",": "CSV", "|": "CSV with bars"}
# In a file of one column, a comma is text.
_NO_SEPARATOR = "\x1f"
# The sniffer takes quadratic time.
_SNIFFED = 1000
_MOST_LINES_IN_A_CELL = 100
_DOUBLED = re.compile(r'\w""')
_INCHES = re.compile(r'[^\W\d] \d{1,2}(\.\d)?"$')


def delimited_rows(text: TextIO, wanted: Wanted) -> tuple[str, Iterator[tuple[str, Json]]]:
    """A name for the format, and the rows."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.RECORD_CHARACTERS + 1))
    head = list(islice(lines_of(text), HEAD))
    separators = list(map(_separator_in, head))
    grid = [_split(head[n : n + 10], separator) for n, separator in enumerate(separators)]
    if (start := header_among(grid, wanted, separators)) is None:
        limits.check_width(max(map(len, grid), default=0), "")
        return "CSV", likeliest_header(grid, "line")
    header, separator = grid[start], separators[start]
    text.seek(0)
    rows = _cells(islice(lines_of(text), start, None), separator if len(header) > 1 else _NO_SEPARATOR, start)
    title = f", with its header on line {start + 1}" if start else ""
    return _SEPARATORS[separator] + title, under_header(header, islice(rows, 1, None))


def header_in(line: str) -> tuple[str, ...]:
    return names_in(_split([line], _separator_in(line)))


def _separator_in(line: str) -> str:
    sniffer, sample = csv.Sniffer(), line[:_SNIFFED]
    sniffer.preferred = sorted(_SEPARATORS, key=sample.count, reverse=True)
    with suppress(csv.Error):
        return sniffer.sniff(sample, "".join(_SEPARATORS)).delimiter
    return ","


def _reader(lines: Iterable[str], separator: str, strict: bool) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=separator in ",;|", strict=strict)


def _split(lines: Sequence[str], separator: str) -> list[str]:
    with suppress(csv.Error):
        return next(_reader(lines, separator, strict=False), [])[: limits.COLUMNS + 1]
    return []


def _cells(lines: Iterator[str], separator: str, skipped: int) -> Iterator[tuple[str, list[Cell]]]:
    place, characters, header = f"line {skipped + 1}", 0, ""
    spanned: list[str] = []
    doubt, is_quoted = "", False

    def counted() -> Iterator[str]:
        nonlocal characters
        for line in lines:
            limits.check_record(characters := characters + len(line), place)
            spanned.append(line)
            yield line

    reader = _reader(counted(), separator, strict=True)
    try:
        for cells in reader:
            header = header or spanned[0]
            if len(spanned) > 1 and _may_be_rows(spanned, len(cells), separator, header):
                if separator == "\t" or len(spanned) > _MOST_LINES_IN_A_CELL:
                    raise BadFile(STRAY_QUOTE, place)
                doubt = doubt or place
            # Only a program that quotes its cells writes a quote twice.
            is_quoted = is_quoted or (bool(_DOUBLED.search("".join(spanned))) and '""' not in "".join(cells))
            limits.check_width(len(cells), place)
            yield place, list(map(Cell, cells))
            spanned.clear()
            place, characters = f"line {skipped + reader.line_num + 1}", 0
    except csv.Error:
        raise BadFile(
            'a quoted cell is never closed, or has text after its closing quote. Write a quote in it as ""',
            place,
        ) from None
    if doubt and not is_quoted:
        raise BadFile(STRAY_QUOTE, doubt)


def _may_be_rows(spanned: list[str], width: int, separator: str, header: str) -> bool:
    """In a file that was written with no quoting, a stray quote swallows other people's rows."""
    lines = [line.strip("\r\n") for line in spanned if line.strip()]
    is_long, has_paragraphs = len(lines) > _MOST_LINES_IN_A_CELL, len(lines) < len(spanned)
    if separator == _NO_SEPARATOR:
        # Any line could be a row, so only an inch mark or the length tells.
        return not has_paragraphs and (is_long or bool(_INCHES.search(lines[-1])))
    if len(lines) < 2 + (has_paragraphs and separator != "\t"):
        return False
    is_prose_alike = separator == "\t" or f"{separator} " in header

    def is_row(line: str) -> bool:
        # In prose a comma has a space after it, or ends a greeting.
        is_prose = f"{separator} " in line or (width == 2 and line.endswith(separator))
        return line.count(separator) == width - 1 and (is_prose_alike or not is_prose)

    rows = list(map(is_row, lines))
    return (is_long or (rows[0] and rows[-1])) and 2 * sum(rows) > len(rows)
