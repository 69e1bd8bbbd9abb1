"""Sums whose sensitivity holds for any input. `units[i]` is the record or user that row i belongs to."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from hushtune.base.arrays import Floats, Integers
from hushtune.privacy import blocks
from hushtune.privacy.blocks import UnitBlock
from hushtune.privacy.rows import StoredRows, normalize_rows, squared_norms, sum_by_group, zero_invalid_rows
from hushtune.privacy.units import iter_half_sums


class BoundedSum(NamedTuple):
    """An exact sum, and how far one unit can move it. Only this package makes one."""

    total: Floats
    l2_sensitivity: float


def clipped_sums(
    rows: Floats, slots: Integers, units: Integers, n_slots: int, l2_clip_norm: float
) -> BoundedSum:
    """Return the exact sum of the clipped rows in each slot, shaped (n_slots, width).

    Adding or removing a unit moves the whole result by at most `l2_clip_norm`: all that the unit adds, over
    all slots, is scaled as one vector. Each row and its slot must depend on that unit alone.
    """
    size = 8 * blocks.rows_per_block(rows.shape[1])
    if len(rows) <= size:
        return BoundedSum(_clipped_at_once(rows, slots, units, n_slots, l2_clip_norm), l2_clip_norm)

    def of_block(block: UnitBlock) -> Floats:
        return _clipped_at_once(rows[block.rows], slots[block.rows], block.owners, n_slots, l2_clip_norm)

    total = blocks.sum_over_blocks(
        of_block, blocks.split_into_unit_blocks(units, size), (n_slots, rows.shape[1])
    )
    return BoundedSum(total, l2_clip_norm)


def _clipped_at_once(
    rows: Floats, slots: Integers, units: Integers, n_slots: int, l2_clip_norm: float
) -> Floats:
    """Return the total of `clipped_sums`, for rows that fit in memory together."""
    rows, is_outside = zero_invalid_rows(rows), (slots < 0) | (slots >= n_slots)
    # Such a row would land in another unit's cell.
    rows[is_outside], slots = 0, np.where(is_outside, 0, slots)
    # A cell is one unit's rows in one slot.
    cells, cell_of_row = np.unique(units * n_slots + slots, return_inverse=True)
    cell_sums = sum_by_group(cell_of_row, rows, len(cells))
    return sum_by_group(
        cells % n_slots, cell_sums * _shrinkage(cell_sums, cells // n_slots, l2_clip_norm), n_slots
    )


def clipped_total(vectors: Iterable[Floats], width: int, l2_clip_norm: float) -> BoundedSum:
    """Return the sum of one clipped vector for each unit, for vectors too wide to hold all at once."""
    total = np.zeros(width)
    for vector in vectors:
        row = zero_invalid_rows(vector[None])
        total += (row * _shrinkage(row, np.zeros(1, np.int64), l2_clip_norm))[0]
    return BoundedSum(total, l2_clip_norm)


def clipped_second_moment(rows: Floats, units: Integers) -> BoundedSum:
    """Return the sum of the rows' outer products, which one unit moves by at most 1 (Frobenius).

    A unit's rows are scaled until their squared lengths add up to at most 1. That sum is the trace of what
    the unit adds, which bounds the Frobenius norm of a positive semidefinite matrix.
    """
    stored, moment = StoredRows(rows), np.zeros((rows.shape[1],) * 2)
    factors = _shrinkage(stored.lengths[:, None], units, 1.0)
    for block in blocks.make_slices(stored.count, 32 * blocks.rows_per_block(stored.width)):
        scaled = stored[block]
        scaled *= factors[block]
        moment += scaled.T @ scaled
    return BoundedSum(moment, 1.0)


def clipped_cross_moment(rows: Floats, units: Integers) -> BoundedSum:
    """Return the sum of (ab' + ba') / 2, where a and b are the directions of the halves of a unit's rows.

    Both have length at most 1, and so has that term (Frobenius).
    """
    moment = np.zeros((rows.shape[1],) * 2)
    for first, second in iter_half_sums(rows, units):
        moment += normalize_rows(first).T @ normalize_rows(second)
    return BoundedSum((moment + moment.T) / 2, 1.0)


def _shrinkage(rows: Floats, units: Integers, l2_clip_norm: float) -> Floats:
    """Return, for each row, the factor that brings its unit's rows together within the norm."""
    _, owner = np.unique(units, return_inverse=True)
    norms = np.sqrt(np.bincount(owner, weights=squared_norms(rows)))
    return (l2_clip_norm / np.maximum(norms, l2_clip_norm))[owner, None]
