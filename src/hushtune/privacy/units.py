"""Which unit, a record or a user, each row belongs to. What one unit gets never depends on another."""

from collections.abc import Hashable, Iterable, Iterator

import numpy as np

from hushtune.base.arrays import Floats, Integers
from hushtune.privacy.blocks import rows_per_block, split_into_unit_blocks
from hushtune.privacy.rows import StoredRows, inverse_lengths, weighted_sums


def number_units(names: Iterable[Hashable | None]) -> Integers:
    """Number each row's unit from 0, in order of first appearance. A row with no name is its own unit."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(object() if n is None else n, len(numbers)) for n in names], np.int64)


def group_rows_by_unit(units: Integers) -> list[list[int]]:
    """Return the numbers of each unit's rows."""
    rows: dict[int, list[int]] = {}
    for row, unit in enumerate(units.tolist()):
        rows.setdefault(unit, []).append(row)
    return list(rows.values())


def iter_half_sums(rows: Floats, units: Integers) -> Iterator[Floats]:
    """Yield, for a block of raters at a time, the summed directions of each half of their votes.

    The shape is (half, rater, width).
    """
    stored, half = StoredRows(rows), assign_halves(units)
    scales = inverse_lengths(stored.lengths)
    for block in split_into_unit_blocks(units, 16 * rows_per_block(stored.width)):
        sums = np.zeros((2 * block.units, stored.width))
        for piece in block.pieces:
            index = block.rows[piece]
            sums += weighted_sums(
                scales[index], stored[index], half[index] * block.units + block.owners[piece], len(sums)
            )
        yield sums.reshape(2, block.units, stored.width)


def assign_halves(units: Integers) -> Integers:
    """Return 0 or 1 for each row, alternating down each unit's own rows."""
    order = np.argsort(units, kind="stable")
    halves = np.empty(len(units), np.int64)
    halves[order] = (np.arange(len(units)) - np.searchsorted(units[order], units[order])) % 2
    return halves
