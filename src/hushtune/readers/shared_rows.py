"""Reading a row that several raters share, so that a fault in one's part leaves the others as they are."""

from contextlib import suppress
from typing import Any

from hushtune.readers import limits
from hushtune.readers.cells import Cell, parse_if_cell, parse_python_literal
from hushtune.readers.faults import BadFile, BadRow, is_skipping_faulty_rows
from hushtune.readers.json_rows import decode_whole
from hushtune.readers.streams import BAD_BYTES, UNDECODABLE, has_bad_bytes

# Python's parser takes such characters only as escapes.
_ESCAPED_BAD_BYTES = BAD_BYTES.encode("unicode_escape").decode()


def parse_shared_cell(value: Any) -> Any:
    """Parse a cell that holds several raters' parts, as `parse_if_cell` does.

    Where faulty rows are left out, the cell may be over a limit or have bad bytes. The caller must then
    `check_part` for each rater.
    """
    if not (is_skipping_faulty_rows() and isinstance(value, Cell) and value.lstrip().startswith(("[", "{"))):
        return parse_if_cell(value)
    with suppress(BadFile, ValueError):
        ((_, parsed),) = decode_whole(value, 1)
        return parsed
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return parse_python_literal(
            value.strip().replace(BAD_BYTES, _ESCAPED_BAD_BYTES), counts_strings=False
        )
    return value


def check_part(part: Any) -> None:
    """Raise `BadRow` if one rater's part of a row is too large, is nested too deep or has bad bytes."""
    try:
        limits.check_size_and_depth(part, "")
    except BadFile as fault:
        raise BadRow(fault.cause) from None
    if has_bad_bytes(part):
        raise BadRow(UNDECODABLE)
