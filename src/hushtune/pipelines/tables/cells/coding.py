"""From rows of text to bin numbers, and from bin numbers to values of the columns' own types."""

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from hushtune.base.arrays import Floats, Integers
from hushtune.base.files import Json
from hushtune.pipelines.tables.cells import amounts, dates
from hushtune.pipelines.tables.cells.amounts import COMMA, POINT, Amount
from hushtune.pipelines.tables.cells.schema import Column, Schema
from hushtune.pipelines.tables.cells.values import build_loose_key, cell_to_text, is_missing_marker

NO_BIN = -1


def encode_rows(rows: Sequence[Json], schema: Schema) -> Integers:
    """Returns the codes of `compute_bin_codes`, with a bin chosen by the row's hash for each cell that has none."""
    codes = compute_bin_codes(rows, schema)
    for column_codes, (name, column) in zip(codes, schema.items(), strict=True):
        unfit = np.flatnonzero(column_codes == NO_BIN).tolist()
        column_codes[unfit] = [_hash_to_bin(rows[number], name, column) for number in unfit]
    return codes


def compute_bin_codes(rows: Sequence[Json], schema: Schema) -> Integers:
    """Returns a row of bin numbers for each column. What a record becomes depends on that record alone.

    A cell that fits no bin counts as missing, and is `NO_BIN` if the column allows no missing value.
    """
    codes = np.array([assign_bins(get_column_texts(rows, name), column) for name, column in schema.items()])
    for column_codes, column in zip(codes, schema.values(), strict=True):
        if column.missing:
            column_codes[column_codes == NO_BIN] = column.filled
    return codes


def get_column_texts(rows: Sequence[Json], name: str) -> list[str]:
    """Returns a column's cells. In a row that lacks the column, the cell is empty."""
    return [row.get(name, "") for row in rows]


def assign_bins(texts: Sequence[str], column: Column) -> Integers:
    """`NO_BIN` for an empty cell, and for one that the column cannot hold."""
    if column.type != "category":
        ticks = parse_ticks(texts, column)
        bins = np.searchsorted(column.cuts[1:-1], ticks, side="right")
        return np.where(np.isnan(ticks), NO_BIN, bins)
    exact = {cell_to_text(label): number for number, label in enumerate(column.labels)}
    loose = {build_loose_key(text): number for text, number in reversed(exact.items())}

    def unlisted(text: str) -> int:
        return (
            column.filled - 1
            if column.other and not (column.missing and is_missing(text, column))
            else NO_BIN
        )

    known = {text: exact.get(text, loose.get(build_loose_key(text), unlisted(text))) for text in set(texts)}
    return np.array([known[text] if text else NO_BIN for text in texts], np.int64)


def is_missing(text: str, column: Column) -> bool:
    return is_missing_marker(text) or (bool(column.marks) and build_loose_key(text) in column.marks)


def parse_ticks(texts: Sequence[str], column: Column) -> Floats:
    """NaN where there is no number or date."""
    tick = _parse_date_tick if column.type == "date" else _parse_number_tick
    known = {text: None if is_missing(text, column) else tick(text, column) for text in set(texts)}
    return np.rint(np.array([known[text] for text in texts], np.float64))


def _parse_number_tick(text: str, column: Column) -> float | None:
    if (amount := amounts.parse_amount(text)) is None:
        return None
    return (
        amount.value(choose_decimal_mark(amount, column)[0] if amount.is_ambiguous else POINT)
        * column.ticks_in_one
    )


def choose_decimal_mark(amount: Amount, column: Column) -> tuple[str, bool]:
    """The decimal mark for a cell such as 1.986, going by the schema alone, and whether that settles it."""
    if column.locale:
        return amounts.find_decimal_mark(column.locale), True
    written, has_places = amount.written_mark, column.ticks_in_one >= 1000
    if max(abs(column.min), abs(column.max)) < 1000:
        return written, has_places
    # With a point, it is more often a number that nobody rounded.
    groups = column.type == "integer" or column.min >= 1000 or (written == COMMA and not has_places)
    return (POINT if written == COMMA else COMMA, True) if groups else (POINT, False)


def _parse_date_tick(text: str, column: Column) -> int | None:
    written = (column.format and dates.parse_with_format(text, column.format)) or dates.parse_date(
        text, column.locale
    )
    if not written:
        return None
    if column.locale:
        day = written.by_order.get(dates.find_date_order(column.locale))
    else:
        day = written.only_day if written.is_sure or not column.format else None
    if day and written.lacks_century:
        day = dates.choose_century(day, column.cuts[0], column.cuts[-1] - 1)
    return day.toordinal() if day else None


def decode_bins(codes: Integers, column: Column, rng: np.random.Generator) -> list[Any]:
    """Within a bin, values are spread evenly. A missing one is None."""
    if column.type == "category":
        labels = [*column.labels, None]
        return [labels[code] for code in codes.tolist()]
    bins = np.minimum(codes, column.filled - 1)
    low, end = column.cuts[bins], column.cuts[bins + 1]
    ticks = np.minimum(np.floor(low + rng.random(len(codes)) * (end - low)), end - 1)
    return [
        column.value_at(t) if code < column.filled else None for code, t in zip(codes, ticks, strict=True)
    ]


def list_bin_names(column: Column) -> list[str]:
    if column.type == "category":
        names = list(map(cell_to_text, column.labels))
    else:
        ends = zip(
            map(column.value_at, column.cuts[:-1]), map(column.value_at, column.cuts[1:] - 1), strict=True
        )
        names = [f"{low}" if low == high else f"{low} to {high}" for low, high in ends]
    return names + ["(missing)"] * bool(column.missing)


def _hash_to_bin(row: Json, name: str, column: Column) -> int:
    return zlib.crc32(repr((name, sorted(row.items()))).encode()) % column.size
