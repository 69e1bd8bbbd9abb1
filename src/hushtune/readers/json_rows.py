"""Rows out of JSON text. JSONL is read a line at a time, and any other JSON whole."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, TextIO

from hushtune.readers import limits, streams
from hushtune.readers.faults import BadFile
from hushtune.readers.grids import Wanted

# Files that were joined with `cat` have byte order marks in the middle, and DOS ends one with Ctrl-Z.
_FILLED = re.compile(r"[^\s\ufeff\x1a]")
_INVALID = "it is not valid JSONL or JSON"
_WRAPPERS = ("data", "rows", "records", "items", "examples", "train")
_DECODER = json.JSONDecoder()


def json_rows(text: TextIO, wanted: Wanted) -> Iterator[tuple[str, Any]]:
    if _is_by_line(text):
        for number, line in enumerate(streams.lines_of(text), 1):
            try:
                for place, value in _values(line, number):
                    # Counting brackets is much quicker than walking the value.
                    if line.count("[") + line.count("{") > limits.NESTING:
                        limits.check_value(value, place)
                    yield from _rows_in(place, value)
            except BadFile as fault:
                yield fault.place, fault
        return
    limits.check_document(streams.size_of(text.buffer))
    text.seek(0)
    values = list(_values(text.read(), 1))
    for place, value in values:
        for where, row in _rows_in(place, _unwrapped(value, wanted) if len(values) == 1 else value):
            limits.check_value(row, where)
            yield where, row


def _is_by_line(text: TextIO) -> bool:
    """Whether the first line is a whole object, and more follows."""
    first, rest = text.readline(limits.RECORD_CHARACTERS), text.read(4096)
    text.seek(0)
    with suppress(ValueError, RecursionError):
        return bool(_FILLED.search(rest)) and isinstance(json.loads(first), dict)
    return False


def _values(text: str, line: int) -> Iterator[tuple[str, Any]]:
    """One after another, as jq writes them."""
    start = end = 0
    while found := _FILLED.search(text, end):
        line, start = line + text.count("\n", start, found.start()), found.start()
        try:
            value, end = _DECODER.raw_decode(text, start)
        except json.JSONDecodeError as error:
            line += text[start : error.pos].rstrip().count("\n")
            raise BadFile(_INVALID, f"line {line}: {error.msg.removesuffix(' at')}") from None
        except RecursionError:
            raise BadFile(limits.TOO_DEEP, f"line {line}") from None
        except ValueError:
            raise BadFile(_INVALID, f"line {line}: a number is too long") from None
        yield f"line {line}", value


def _rows_in(place: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, list):
        yield from ((f"row {number} of the list on {place}", row) for number, row in enumerate(value, 1))
    else:
        yield place, value


def _unwrapped(value: Any, wanted: Wanted) -> Any:
    """A file of one object may hold its rows under a key, or hold a list for each column."""
    if not (isinstance(value, dict) and value):
        return value
    lists, columns = [value[key] for key in _WRAPPERS if isinstance(value.get(key), list)], value.values()
    if len(lists) == 1 and not wanted(tuple(value)):
        return lists[0]
    if all(isinstance(column, dict) and "0" in column for column in columns):
        raise BadFile('it holds columns, not rows. From pandas, use to_json(orient="records")')
    if not (all(isinstance(column, list) for column in columns) and wanted(tuple(value))):
        return value
    # The fields of a single row may all be lists too, but then of messages.
    if (
        all(isinstance(item, dict) for column in columns for item in column)
        or len(set(map(len, columns))) > 1
    ):
        return value
    return [dict(zip(value, cells, strict=True)) for cells in zip(*columns, strict=True)]
