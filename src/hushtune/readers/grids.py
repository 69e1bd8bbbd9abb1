"""Reading rows from a grid of cells, such as a CSV file or a sheet, whose header may lie under a title."""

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
    """Return a header's cells as column names, without byte order marks or surrounding space."""
    texts = ("" if isinstance(cell, UnreadableValue) else str(cell) for cell in cells)
    return tuple(text.replace("\ufeff", "").strip() for text in texts)


def count_filled_cells(cells: Sequence[Any]) -> int:
    """Count the cells that are not blank."""
    return sum(not is_blank(cell) for cell in cells)


def find_header_row(
    head: Sequence[Sequence[Any]], wanted: HeaderFilter, kinds: Sequence[str] = ()
) -> int | None:
    """Return the index of the header among a grid's first rows, or None if there is none.

    It is the first row that `wanted` accepts, unless a table has begun above it: then that row is a record.
    Rows of different `kinds`, such as separators, are not of one table.
    """
    filled = (number for number, cells in enumerate(head) if count_filled_cells(cells))
    first = next((number for number in filled if wanted(clean_column_names(head[number]))), None)
    if first is None:
        return None
    width = count_filled_cells(head[first])
    if width > 1:
        table_rows_above = [
            number
            for number in range(first)
            if count_filled_cells(head[number]) >= width and (not kinds or kinds[number] == kinds[first])
        ]
        return None if len(table_rows_above) > 1 or first - 1 in table_rows_above else first
    # A title such as "Prompt" looks like the header of a single column.
    second = next(filled, None)
    if second is None or not wanted(clean_column_names(head[second])):
        return first
    # But a name that stands further in than the next row's first cell follows an unnamed column.
    is_further_in = _count_leading_blanks(head[first]) > _count_leading_blanks(head[second])
    return second if count_filled_cells(head[second]) > 1 and not is_further_in else first


def _count_leading_blanks(cells: Sequence[Any]) -> int:
    """Count the blank cells before a row's first filled one."""
    return next(number for number, cell in enumerate(cells) if not is_blank(cell))


def guess_header(head: Sequence[Sequence[Any]], place: str) -> Iterator[tuple[str, Json]]:
    """Yield the likeliest header of a grid in which none was recognised, as a row of unreadable values.

    It is the first row that is as wide as most. The caller's error can then list its columns.
    """
    widths = [count_filled_cells(cells) for cells in head]
    usual_width = max(Counter(width for width in widths if width > 1).most_common(1), default=(1, 0))[0]
    index = next((number for number, width in enumerate(widths) if width >= usual_width), None)
    if index is None:
        return
    names = list(filter(None, clean_column_names(head[index])))
    header_place = f"{place} {index + 1}"
    if is_skipping_faulty_rows():
        # No row can be read without a header, so this is a fault of the whole file.
        yield header_place, Header(dict.fromkeys(names))
        raise BadFile(NO_HEADER.cause, header_place)
    yield header_place, dict.fromkeys(names, NO_HEADER)


def map_rows_to_header(
    header: Sequence[Any], rows: Iterable[tuple[str, Sequence[Any] | BadFile]]
) -> Iterator[tuple[str, Json | BadFile]]:
    """Yield a grid's `Header`, and then each row as a mapping from column to cell, or the row's fault.

    Blank rows and repeats of the header are passed over.
    """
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
        may_be_header = all(isinstance(cell, str) and normalize_name(cell) in known for cell in cells[:width])
        repeated_keys = (
            [normalize_name(name) for name in clean_column_names(cells[:width])] if may_be_header else None
        )
        if all(map(is_blank, cells)) or repeated_keys == keys:
            continue
        if repeated_keys and sorted(repeated_keys) == sorted(keys):
            # Every later row would be misread, so this is a fault of the whole file.
            raise BadFile(_REORDERED, place)
        if not fits_header(cells, width):
            yield place, BadFile(_RAGGED, f"{place}: {len(cells)} cells for {width} columns")
        else:
            yield place, {name: cell for name, cell in zip(names, cells, strict=False) if name} | doubled


def count_named_columns(header: Sequence[Any]) -> int:
    """Count a header's columns up to the last that has a name."""
    return max(number for number, name in enumerate(clean_column_names(header), 1) if name)


def fits_header(cells: Sequence[Any], width: int) -> bool:
    """Tell whether a row has a cell for each of `width` columns, and nothing beyond them."""
    return len(cells) >= width and not count_filled_cells(cells[width:])
