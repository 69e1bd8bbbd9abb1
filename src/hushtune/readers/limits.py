"""Bounds on what a file may hold. Each is far above real use, and is checked before the costly work."""

from typing import Any

from hushtune.readers.faults import BadFile, BadRow, SpoiledRow

RECORD_CHARACTERS = 32_000_000
# A ranking repeats its prompt and replies in many pairs.
RECORD_CHARACTERS_AS_PAIRS = 10 * RECORD_CHARACTERS
NESTING = 200
DOCUMENT_BYTES = 2 * 2**30
COLUMNS = 100_000
UNPACKED_BYTES = 64 * 2**30
# Text packs about 5 to 1, and a bomb 1,000 to 1. Small files may pack as well as they like.
PACKING_RATIO, ANY_RATIO_BYTES = 200, 256 * 2**20

TOO_DEEP = f"a record is nested too deep: the limit is {NESTING} levels"


def check_record_size(characters: int, place: str) -> None:
    """Raise `BadFile` if one record has more characters than the limit."""
    if characters > RECORD_CHARACTERS:
        raise BadFile(
            f"a record is too large: the limit is {RECORD_CHARACTERS:,} characters. Look for a quote or "
            "bracket that is never closed",
            place,
        )


def check_document_size(size: int) -> None:
    """Raise `BadFile` if a JSON document, which has to be loaded whole, has more bytes than the limit."""
    if size > DOCUMENT_BYTES:
        raise BadFile(
            f"as one JSON document, it is over the limit of {DOCUMENT_BYTES >> 30} GiB. Save it as JSONL"
        )


def check_row_width(cells: int, place: str) -> None:
    """Raise `BadFile` if a row has more cells than the limit."""
    if cells > COLUMNS:
        raise BadFile(f"a row is over the limit of {COLUMNS:,} cells", place)


def check_pairs_size(characters: int) -> None:
    """Raise `BadRow` if the pairs that one record expands to have more characters than the limit."""
    if characters > RECORD_CHARACTERS_AS_PAIRS:
        raise BadRow(f"a record's pairs are over the limit of {RECORD_CHARACTERS_AS_PAIRS:,} characters")


def check_decompressed_size(unpacked: int, packed: int) -> None:
    """Raise `BadFile` if a file unpacks to too many bytes, or to too many times its packed size."""
    if unpacked > UNPACKED_BYTES:
        raise BadFile(f"decompressed, it is over the limit of {UNPACKED_BYTES >> 30} GiB. Split it in shards")
    if unpacked > max(ANY_RATIO_BYTES, PACKING_RATIO * packed):
        raise BadFile(
            f"decompressed, it is over the limit of {PACKING_RATIO} times its size. If that is no "
            "mistake, store it uncompressed"
        )


def screen_row(row: Any, place: str) -> Any:
    """Return a parsed row, or its `BadFile` if it is too large or nested too deep."""
    try:
        check_size_and_depth(row, place)
    except BadFile as fault:
        return SpoiledRow(fault, row) if isinstance(row, dict) else fault
    return row


def check_size_and_depth(value: Any, place: str) -> None:
    """Raise `BadFile` if a parsed record is too large or nested too deep."""
    level, characters = [value], 0
    for _ in range(NESTING + 1):
        characters += sum(len(item) for item in level if isinstance(item, str | bytes | list))
        check_record_size(characters, place)
        parents = [item for item in level if isinstance(item, dict | list)]
        if not parents:
            return
        level = [child for item in parents for child in (item.values() if isinstance(item, dict) else item)]
    raise BadFile(TOO_DEEP, place)
