"""From rows of text to bin numbers, and from bin numbers to values of the columns' own types."""

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from hushtune.files import Json
from hushtune.privacy.gaussian import Floats
from hushtune.privacy.noise import Integers
from hushtune.tables.schema import Column, Schema
from hushtune.tables.values import date_in, finite_in, loose_key, text_of

UNFIT = -1


def encoded(rows: Sequence[Json], schema: Schema) -> Integers:
    """A row of bin numbers for each column. What a record becomes depends on that record alone."""
    codes = np.array([bins_of([row[name] for row in rows], column) for name, column in schema.items()])
    for column_codes, (name, column) in zip(codes, schema.items(), strict=True):
        unfit = np.flatnonzero(column_codes == UNFIT).tolist()
        column_codes[unfit] = (
            column.filled if column.missing else [_lot(rows[n], name, column) for n in unfit]
        )
    return codes


def bins_of(texts: Sequence[str], column: Column) -> Integers:
    """`UNFIT` for an empty cell, and for one that the column cannot hold."""
    if column.type != "category":
        ticks = ticks_of(texts, column)
        bins = np.searchsorted(column.cuts[1:-1], ticks, side="right")
        return np.where(np.isnan(ticks), UNFIT, bins)
    exact = {text_of(label): number for number, label in enumerate(column.labels)}
    loose = {loose_key(text): number for text, number in reversed(exact.items())}
    unknown = column.filled - 1 if column.other else UNFIT
    known = {text: exact.get(text, loose.get(loose_key(text), unknown)) for text in set(texts)} | {"": UNFIT}
    return np.array([known[text] for text in texts], np.int64)


def ticks_of(texts: Sequence[str], column: Column) -> Floats:
    """NaN where there is no number or date."""

    def tick(text: str) -> float | None:
        if column.type == "date":
            return day.toordinal() if (day := date_in(text, column.format)) else None
        number = finite_in(text)
        return None if number is None else number * column.ticks_in_one

    known = {text: tick(text) for text in set(texts)}
    return np.rint(np.array([known[text] for text in texts], np.float64))


def decoded(codes: Integers, column: Column, rng: np.random.Generator) -> list[Any]:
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


def bin_names(column: Column) -> list[str]:
    if column.type == "category":
        names = list(map(text_of, column.labels))
    else:
        ends = zip(
            map(column.value_at, column.cuts[:-1]), map(column.value_at, column.cuts[1:] - 1), strict=True
        )
        names = [f"{low}" if low == high else f"{low} to {high}" for low, high in ends]
    return names + ["(missing)"] * column.missing


def _lot(row: Json, name: str, column: Column) -> int:
    return zlib.crc32(repr((name, sorted(row.items()))).encode()) % column.size
