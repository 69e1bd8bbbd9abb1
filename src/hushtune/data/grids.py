"""Rows out of a grid of cells, as CSV files and sheets both are: a header, perhaps under a title."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from hushtune.data.cells import Unusable, is_blank, key_of
from hushtune.data.faults import BadFile
from hushtune.files import Json

# The header lies within this many lines.
HEAD = 100
_LONGEST_NAME = 200

Wanted = Callable[[tuple[str, ...]], bool]
"""Whether the caller can read rows with these columns."""

NO_HEADER = Unusable("no row is clearly its header. Delete the rows above the header")
_TWICE = Unusable("two columns have the same name. Rename one")


def names_in(cells: Sequence[Any]) -> tuple[str, ...]:
    return tuple(cell.replace("\ufeff", "").strip() if isinstance(cell, str) else "" for cell in cells)


def width_of(cells: Sequence[Any]) -> int:
    return sum(not is_blank(cell) for cell in cells)


def header_among(head: Sequence[Sequence[Any]], wanted: Wanted, kinds: Sequence[str] = ()) -> int | None:
    """The first row with columns that are wanted, unless a table has begun above it: then it is a record.

    Rows of different `kinds`, such as separators, are not of one table.
    """
    filled = [number for number, cells in enumerate(head) if width_of(cells)]
    found = [number for number in filled if wanted(names_in(head[number]))]
    if found and (width := width_of(head[found[0]])) > 1:
        above = [
            n
            for n in range(found[0])
            if width_of(head[n]) >= width and (not kinds or kinds[n] == kinds[found[0]])
        ]
        if len(above) > 1 or found[0] - 1 in above:
            return None
    # A title such as "Prompt" looks like the header of a single column.
    if len(found) > 1 and width_of(head[found[0]]) == 1 and filled[filled.index(found[0]) + 1] == found[1]:
        # But a name that stands further in than the next row's first cell follows an unnamed column.
        return found[width_of(head[found[1]]) > 1 and _indent(head[found[0]]) <= _indent(head[found[1]])]
    return found[0] if found else None


def _indent(cells: Sequence[Any]) -> int:
    return next(number for number, cell in enumerate(cells) if not is_blank(cell))


def likeliest_header(head: Sequence[Sequence[Any]], place: str) -> Iterator[tuple[str, Json]]:
    """Where no header is wanted: the first row that is as wide as most, for the caller to refuse by name."""
    widths = [width_of(cells) for cells in head]
    usual = max(Counter(width for width in widths if width > 1).most_common(1), default=(1, 0))[0]
    if wide := [number for number, width in enumerate(widths) if width >= usual]:
        yield f"{place} {wide[0] + 1}", {name: NO_HEADER for name in names_in(head[wide[0]]) if name}


def under_header(
    header: Sequence[Any], rows: Iterable[tuple[str, Sequence[Any]]]
) -> Iterator[tuple[str, Json]]:
    names = names_in(header)
    width = max(number for number, name in enumerate(names, 1) if name)
    counts = Counter(key_of(name) or name for name in names)
    doubled = {name: _TWICE for name in names if name and counts[key_of(name) or name] > 1}
    keys = [key_of(name) for name in names[:width]]
    for place, cells in rows:
        # Files that were joined repeat their header.
        if not width_of(cells) or _is_again(keys, cells, place):
            continue
        if len(cells) < width or width_of(cells[width:]):
            raise BadFile(
                "a row has more or fewer cells than the header. Put quotes around text that holds a "
                "separator or a line break",
                f"{place}: {len(cells)} cells for {width} columns",
            )
        yield place, {name: cell for name, cell in zip(names, cells, strict=False) if name} | doubled


def _is_again(keys: list[str], cells: Sequence[Any], place: str) -> bool:
    if len(cells) < len(keys) or any(len(cell) > _LONGEST_NAME for cell in cells if isinstance(cell, str)):
        return False
    again = [key_of(name) for name in names_in(cells[: len(keys)])]
    if again != keys and sorted(again) == sorted(keys):
        raise BadFile("its header is repeated with the columns in another order. Make two files of it", place)
    return again == keys
