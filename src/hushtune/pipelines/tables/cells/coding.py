"""Converting rows of text to bin numbers, and bin numbers back to values of the columns' own types."""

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
"""The bin number of a cell that is empty, or that its column cannot hold."""


def encode_rows(rows: Sequence[Json], schema: Schema) -> Integers:
    """Return the bin number of every cell, shaped (columns, rows).

    A cell that has no bin, not even one for missing values, gets one that is chosen by its row's hash.
    """
    codes = compute_bin_codes(rows, schema)
    for column_codes, (name, column) in zip(codes, schema.items(), strict=True):
        unfit = np.flatnonzero(column_codes == NO_BIN).tolist()
        column_codes[unfit] = [_hash_to_bin(rows[number], name, column) for number in unfit]
    return codes


def compute_bin_codes(rows: Sequence[Json], schema: Schema) -> Integers:
    """Return the bin number of every cell, shaped (columns, rows), with `NO_BIN` where it has none.

    A cell that fits no bin counts as missing, if the column allows that. What a record becomes depends on
    that record alone.
    """
    codes = np.array([assign_bins(get_column_texts(rows, name), column) for name, column in schema.items()])
    for column_codes, column in zip(codes, schema.values(), strict=True):
        if column.missing:
            column_codes[column_codes == NO_BIN] = column.value_bins
    return codes


def get_column_texts(rows: Sequence[Json], name: str) -> list[str]:
    """Return a column's cells. In a row that lacks the column, the cell is empty."""
    return [row.get(name, "") for row in rows]


def assign_bins(texts: Sequence[str], column: Column) -> Integers:
    """Return the bin number of each of a column's cells, or `NO_BIN` if it is empty or does not fit."""
    if column.type != "category":
        ticks = parse_ticks(texts, column)
        bins = np.searchsorted(column.cuts[1:-1], ticks, side="right")
        return np.where(np.isnan(ticks), NO_BIN, bins)
    exact = {cell_to_text(label): number for number, label in enumerate(column.labels)}
    loose = {build_loose_key(text): number for text, number in reversed(exact.items())}

    def assign_unlisted(text: str) -> int:
        """Return the bin for other values, or `NO_BIN` if there is none or the cell is missing."""
        if not column.other or (column.missing and is_missing(text, column)):
            return NO_BIN
        return column.value_bins - 1

    known = {
        text: exact.get(text, loose.get(build_loose_key(text), assign_unlisted(text))) for text in set(texts)
    }
    return np.array([known[text] if text else NO_BIN for text in texts], np.int64)


def is_missing(text: str, column: Column) -> bool:
    """Tell whether a cell stands for a missing value, by a usual marker or one of the column's own codes."""
    if is_missing_marker(text):
        return True
    return bool(column.missing_keys) and build_loose_key(text) in column.missing_keys


def parse_ticks(texts: Sequence[str], column: Column) -> Floats:
    """Parse a column's cells as numbers or dates in whole ticks, with NaN where a cell holds none."""
    tick = _parse_date_tick if column.type == "date" else _parse_number_tick
    known = {text: None if is_missing(text, column) else tick(text, column) for text in set(texts)}
    return np.rint(np.array([known[text] for text in texts], np.float64))


def _parse_number_tick(text: str, column: Column) -> float | None:
    """Parse one cell as a number in the column's ticks, not yet rounded, or return None."""
    if (amount := amounts.parse_amount(text)) is None:
        return None
    return (
        amount.value(choose_decimal_mark(amount, column)[0] if amount.is_ambiguous else POINT)
        * column.ticks_in_one
    )


def choose_decimal_mark(amount: Amount, column: Column) -> tuple[str, bool]:
    """Choose the decimal mark for a cell such as 1.986 from the schema alone, and tell whether it is sure."""
    if column.locale:
        return amounts.find_decimal_mark(column.locale), True
    written, has_places = amount.written_mark, column.ticks_in_one >= 1000
    if max(abs(column.min), abs(column.max)) < 1000:
        return written, has_places
    # With a point, it is more often a number that nobody rounded.
    groups = column.type == "integer" or column.min >= 1000 or (written == COMMA and not has_places)
    return (POINT if written == COMMA else COMMA, True) if groups else (POINT, False)


def _parse_date_tick(text: str, column: Column) -> int | None:
    """Parse one cell as a day's ordinal, or return None if it is no date or the column leaves it open."""
    parsed = dates.parse_with_format(text, column.format) if column.format else None
    parsed = parsed or dates.parse_date(text, column.locale)
    if not parsed:
        return None
    if column.locale:
        day = parsed.by_order.get(dates.find_date_order(column.locale))
    else:
        day = parsed.only_day if parsed.is_sure or not column.format else None
    if day and parsed.lacks_century:
        day = dates.choose_century(day, column.cuts[0], column.cuts[-1] - 1)
    return day.toordinal() if day else None


def decode_bins(codes: Integers, column: Column, rng: np.random.Generator) -> list[Any]:
    """Return a value for each bin number: its category, a uniform draw from the bin, or None if missing."""
    if column.type == "category":
        labels = [*column.labels, None]
        return [labels[code] for code in codes.tolist()]
    bins = np.minimum(codes, column.value_bins - 1)
    low, end = column.cuts[bins], column.cuts[bins + 1]
    ticks = np.minimum(np.floor(low + rng.random(len(codes)) * (end - low)), end - 1)
    return [
        column.from_tick(t) if code < column.value_bins else None
        for code, t in zip(codes, ticks, strict=True)
    ]


def list_bin_names(column: Column) -> list[str]:
    """Return a label for each of the column's bins, such as 'male', '20 to 39' or '(missing)'."""
    if column.type == "category":
        names = list(map(cell_to_text, column.labels))
    else:
        lows, highs = map(column.from_tick, column.cuts[:-1]), map(column.from_tick, column.cuts[1:] - 1)
        names = [
            f"{low}" if low == high else f"{low} to {high}" for low, high in zip(lows, highs, strict=True)
        ]
    if column.missing:
        names.append("(missing)")
    return names


def _hash_to_bin(row: Json, name: str, column: Column) -> int:
    """Choose an arbitrary bin for a cell that fits none, from a hash of its own row alone."""
    return zlib.crc32(repr((name, sorted(row.items()))).encode()) % column.size
