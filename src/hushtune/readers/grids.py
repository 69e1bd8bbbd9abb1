"""Rows out of a grid of cells, as CSV files and sheets both are: a header, perhaps under a title."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from hushtune.base.files import Json
from hushtune.readers.cells import Header, UnreadableValue, is_blank, normalize_name
from hushtune.readers.faults import BadFile, is_skipping_faulty_rows

# The header lies within this many lines.
HEADER_SEARCH_ROWS = 100

HeaderFilter = Callable[[tuple[str, ...]], bool]
"""Whether the caller can read rows with these columns."""

NO_HEADER = UnreadableValue("no row is clearly its header. Delete the rows above the header")
_TWICE = UnreadableValue("two columns have the same name. Rename one")
_REORDERED = "its header is repeated with the columns in another order. Make two files of it"
_RAGGED = (
    "a row has more or fewer cells than the header. Put quotes around text that holds a separator or a "
    "line break"
)


def clean_column_names(cells: Sequence[Any]) -> tuple[str, ...]:
    texts = ("" if isinstance(cell, UnreadableValue) else str(cell) for cell in cells)
    return tuple(text.replace("\ufeff", "").strip() for text in texts)


def count_filled_cells(cells: Sequence[Any]) -> int:
    return sum(not is_blank(cell) for cell in cells)


def find_header_row(
    head: Sequence[Sequence[Any]], wanted: HeaderFilter, kinds: Sequence[str] = ()
) -> int | None:
    """The first row with columns that are wanted, unless a table has begun above it: then it is a record.

    Rows of different `kinds`, such as separators, are not of one table.
    """
    filled = (number for number, cells in enumerate(head) if count_filled_cells(cells))
    if (
        first := next((number for number in filled if wanted(clean_column_names(head[number]))), None)
    ) is None:
        return None
    if (width := count_filled_cells(head[first])) > 1:
        above = [
            n
            for n in range(first)
            if count_filled_cells(head[n]) >= width and (not kinds or kinds[n] == kinds[first])
        ]
        return None if len(above) > 1 or first - 1 in above else first
    # A title such as "Prompt" looks like the header of a single column.
    if (second := next(filled, None)) is None or not wanted(clean_column_names(head[second])):
        return first
    # But a name that stands further in than the next row's first cell follows an unnamed column.
    return (
        second
        if count_filled_cells(head[second]) > 1
        and _count_leading_blanks(head[first]) <= _count_leading_blanks(head[second])
        else first
    )


def _count_leading_blanks(cells: Sequence[Any]) -> int:
    return next(number for number, cell in enumerate(cells) if not is_blank(cell))


def guess_header(head: Sequence[Sequence[Any]], place: str) -> Iterator[tuple[str, Json]]:
    """Where no header is wanted: the first row that is as wide as most, for the caller to refuse by name."""
    widths = [count_filled_cells(cells) for cells in head]
    usual = max(Counter(width for width in widths if width > 1).most_common(1), default=(1, 0))[0]
    if wide := [number for number, width in enumerate(widths) if width >= usual]:
        names = list(filter(None, clean_column_names(head[wide[0]])))
        if is_skipping_faulty_rows():
            # No row can be read without a header, so this is a fault of the whole file.
            yield f"{place} {wide[0] + 1}", Header(dict.fromkeys(names))
            raise BadFile(NO_HEADER.cause, f"{place} {wide[0] + 1}")
        yield f"{place} {wide[0] + 1}", dict.fromkeys(names, NO_HEADER)


def map_rows_to_header(
    header: Sequence[Any], rows: Iterable[tuple[str, Sequence[Any] | BadFile]]
) -> Iterator[tuple[str, Json | BadFile]]:
    """Yields the `Header`, and then each row or its fault."""
    names, width = clean_column_names(header), count_named_columns(header)
    counts = Counter(normalize_name(name) or name for name in names)
    doubled = {name: _TWICE for name in names if name and counts[normalize_name(name) or name] > 1}
    keys = [normalize_name(name) for name in names[:width]]
    known = {"", *keys}
    yield "the header", Header(dict.fromkeys(filter(None, names)) | doubled)
    for place, cells in rows:
        if isinstance(cells, BadFile):
            yield place, cells
            continue
        # Files that were joined repeat their header.
        could_be = all(isinstance(cell, str) and normalize_name(cell) in known for cell in cells[:width])
        again = [normalize_name(name) for name in clean_column_names(cells[:width])] if could_be else None
        if all(map(is_blank, cells)) or again == keys:
            continue
        if again and sorted(again) == sorted(keys):
            # Every later row would be misread, so this is a fault of the whole file.
            raise BadFile(_REORDERED, place)
        if not fits_header(cells, width):
            yield place, BadFile(_RAGGED, f"{place}: {len(cells)} cells for {width} columns")
        else:
            yield place, {name: cell for name, cell in zip(names, cells, strict=False) if name} | doubled


def count_named_columns(header: Sequence[Any]) -> int:
    """Counts the columns up to the last that has a name."""
    return max(number for number, name in enumerate(clean_column_names(header), 1) if name)


def fits_header(cells: Sequence[Any], width: int) -> bool:
    """Tells whether a row has a cell for each of `width` columns, and nothing beyond them."""
    return len(cells) >= width and not count_filled_cells(cells[width:])
