"""Reading the rows of JSON text. JSONL is read a line at a time, and any other JSON whole."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, pairwise
from typing import Any, TextIO

from hushtune.readers import limits, streams
from hushtune.readers.faults import BadFile, SpoiledRow, is_skipping_faulty_rows
from hushtune.readers.grids import HEADER_SEARCH_ROWS, HeaderFilter

# Files that were joined with `cat` have byte order marks in the middle, and DOS ends one with Ctrl-Z.
_FILLED = re.compile(r"[^\s\ufeff\x1a]")
_INVALID = "it is not valid JSONL or JSON"
_LONG_NUMBER = "a number is too long"
_WRAPPERS = ("data", "rows", "records", "items", "examples", "train")
_DECODER = json.JSONDecoder()
# Python refuses to parse a longer integer, and one row's would spoil a whole document.
_MOST_DIGITS = 4300
_LENIENT_DECODER = json.JSONDecoder(parse_int=lambda text: int(text) if len(text) <= _MOST_DIGITS else text)
_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]|\\.)*+"|[\[\]{}]')
_DOCUMENT_START = re.compile(
    rf"""[\s\ufeff]*(
        \[                                       # a list
        | \{{\s*\n\s*"                           # an indented object
        | \{{\s*"[^"\n]*"\s*:\s*\[\s*["\d]       # a list of values for each column
        | \{{.*"({"|".join(_WRAPPERS)})"\s*:\s*\[  # rows under a key
    )""",
    re.VERBOSE,
)


def read_json_rows(text: TextIO, wanted: HeaderFilter, is_named_jsonl: bool) -> Iterator[tuple[str, Any]]:
    """Return each row of JSONL or JSON text, or the row's fault, with its place.

    Raise `BadFile` if the text is one document and is damaged.
    """
    if _starts_as_jsonl(text) or (is_skipping_faulty_rows() and _has_successive_objects(text)):
        return _read_json_lines(text)
    try:
        return _read_json_document(text, wanted)
    except BadFile as fault:
        # JSONL whose first or only line is faulty has come this far too.
        if not (is_skipping_faulty_rows() and (is_named_jsonl or _is_broken_jsonl(text, fault))):
            raise
    text.seek(0)
    return _read_json_lines(text)


def _read_json_lines(text: TextIO) -> Iterator[tuple[str, Any]]:
    """Yield the rows on each line of JSONL, or the line's fault, with their places."""
    skips = is_skipping_faulty_rows()
    for number, line in enumerate(streams.iter_lines(text), 1):
        has_bad_bytes = skips and streams.BAD_BYTES in line
        try:
            # Counting brackets is much quicker than walking the value.
            brackets = line.count("[") + line.count("{")
            may_pass_limit = brackets > limits.NESTING or len(line) > limits.RECORD_CHARACTERS
            for start, value in decode_whole(line, number):
                for place, row in _expand_list(start, value):
                    yield (
                        place,
                        _screen(row, place, has_bad_bytes) if may_pass_limit or has_bad_bytes else row,
                    )
        except BadFile as fault:
            yield fault.place, BadFile(streams.UNDECODABLE, f"line {number}") if has_bad_bytes else fault


def _read_json_document(text: TextIO, wanted: HeaderFilter) -> Iterator[tuple[str, Any]]:
    """Return the rows of one JSON document. It is parsed whole, so damage raises before any row is taken."""
    limits.check_document_size(streams.measure_size(text.buffer))
    text.seek(0)
    document = text.read()
    values, has_bad_bytes = decode_whole(document, 1), streams.BAD_BYTES in document
    if len(values) == 1:
        values = [(place, _unwrap_rows(value, wanted)) for place, value in values]
    rows = (found for place, value in values for found in _expand_list(place, value))
    return ((place, _screen(row, place, has_bad_bytes)) for place, row in rows)


def _screen(row: Any, place: str, may_have_bad_bytes: bool) -> Any:
    """Return a parsed row, or its fault if it is too large, too deep or has bad bytes."""
    if may_have_bad_bytes and streams.has_bad_bytes(row):
        fault = BadFile(streams.UNDECODABLE, place)
        return SpoiledRow(fault, row) if isinstance(row, dict) else fault
    return limits.screen_row(row, place)


def decode_whole(text: str, line: int) -> list[tuple[str, Any]]:
    """Return the values of a document or a line, the first of which is on `line`.

    Where faulty rows are left out, no valid value makes the parser fail.
    """
    try:
        return list(_decode_values(text, line))
    except BadFile as fault:
        is_valid_so_far = fault.cause == limits.TOO_DEEP or fault.place.endswith(_LONG_NUMBER)
        if not (is_valid_so_far and is_skipping_faulty_rows()):
            raise
    return list(_decode_values(_cut_deep_values(text), line, _LENIENT_DECODER))


def _cut_deep_values(document: str) -> str:
    """Return the text with null for each value far past the limit of nesting. Its row is still too deep."""
    kept, start, depth, deepest = [], 0, 0, limits.NESTING + 10
    for token in _STRING_OR_BRACKET.finditer(document):
        if token[0] in ("[", "{"):
            depth += 1
            if depth == deepest:
                kept += [document[start : token.start()], "null"]
        elif token[0] in ("]", "}"):
            if depth == deepest:
                start = token.end()
            depth -= 1
    return "".join([*kept, document[start:] if depth < deepest else ""])


def _is_broken_jsonl(text: TextIO, fault: BadFile) -> bool:
    """Tell whether text that is no sound document starts as a row does, and not as a document."""
    text.seek(0)
    return fault.cause in (_INVALID, limits.TOO_DEEP) and not _DOCUMENT_START.match(text.read(4096))


def _has_successive_objects(text: TextIO) -> bool:
    """Tell whether two successive lines are each a JSON object, which shows JSONL.

    In a document, a comma parts any two objects.
    """
    head = islice(filter(_FILLED.search, streams.iter_lines(text)), HEADER_SEARCH_ROWS)
    found = any(one and other for one, other in pairwise(map(_is_object, head)))
    text.seek(0)
    return found


def _is_object(line: str) -> bool:
    """Tell whether a line is one whole JSON object, within the size limit."""
    with suppress(ValueError, RecursionError):
        return len(line) <= limits.RECORD_CHARACTERS and isinstance(json.loads(line), dict)
    return False


def _starts_as_jsonl(text: TextIO) -> bool:
    """Tell whether the first line is a whole JSON object, and more text follows."""
    first, rest = text.readline(limits.RECORD_CHARACTERS), text.read(4096)
    text.seek(0)
    return bool(_FILLED.search(rest)) and _is_object(first)


def _decode_values(text: str, line: int, decoder: json.JSONDecoder = _DECODER) -> Iterator[tuple[str, Any]]:
    """Yield the JSON values that follow each other in a text, as jq writes them, each with its place.

    `line` is the number of the text's first line.
    """
    start = end = 0
    while found := _FILLED.search(text, end):
        line += text.count("\n", start, found.start())
        start = found.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            line += text[start : error.pos].rstrip().count("\n")
            raise BadFile(_INVALID, f"line {line}: {error.msg.removesuffix(' at')}") from None
        except RecursionError:
            raise BadFile(limits.TOO_DEEP, f"line {line}") from None
        except ValueError:
            raise BadFile(_INVALID, f"line {line}: {_LONG_NUMBER}") from None
        yield f"line {line}", value


def _expand_list(place: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Yield each item of a JSON list as a row with its place, or any other value as one row."""
    if isinstance(value, list):
        yield from ((f"row {number} of the list on {place}", row) for number, row in enumerate(value, 1))
    else:
        yield place, value


def _unwrap_rows(value: Any, wanted: HeaderFilter) -> Any:
    """Return the rows of a JSON object that has them under a key such as `data`, or as a list a column.

    Any other value is returned as it is.
    """
    if not (isinstance(value, dict) and value):
        return value
    wrapped_lists = [value[key] for key in _WRAPPERS if isinstance(value.get(key), list)]
    if len(wrapped_lists) == 1 and not wanted(tuple(value)):
        return wrapped_lists[0]
    columns = value.values()
    if all(isinstance(column, dict) and "0" in column for column in columns):
        raise BadFile('it holds columns, not rows. From pandas, use to_json(orient="records")')
    if not (all(isinstance(column, list) for column in columns) and wanted(tuple(value))):
        return value
    # The fields of a single row may all be lists too, but then of messages.
    holds_messages = all(isinstance(item, dict) for column in columns for item in column)
    if holds_messages or len(set(map(len, columns))) > 1:
        return value
    return [dict(zip(value, cells, strict=True)) for cells in zip(*columns, strict=True)]
