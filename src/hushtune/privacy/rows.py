"""Arithmetic on private rows that cannot fail, whatever they hold. An error would tell what they hold."""

import numpy as np
from scipy.sparse import csc_array

from hushtune.base.arrays import Flags, Floats, Integers
from hushtune.privacy import blocks
from hushtune.privacy.blocks import Index

# Sums and squares of anything smaller stay finite.
_LARGEST = 1e100
# Below this a sparse matrix takes longer to set up than it saves.
_FEW_NUMBERS = 4096


def zero_invalid_rows(rows: Floats) -> Floats:
    """Return a float64 copy in which rows with NaN or huge entries are zero.

    An error here would tell that such a row exists.
    """
    rows = np.array(rows, np.float64)
    rows[~_is_usable(squared_norms(rows))] = 0
    return rows


class StoredRows:
    """Rows that may be too many to copy. Indexing gives a block in float64, with invalid rows as zeros."""

    def __init__(self, rows: Floats) -> None:
        self._rows, (self.count, self.width) = rows, rows.shape
        squares = blocks.map_row_blocks(
            lambda block: squared_norms(np.asarray(rows[block], np.float64)), *rows.shape
        )
        self._unusable = ~_is_usable(squares)
        self.lengths = np.sqrt(np.where(self._unusable, 0, squares))

    def __getitem__(self, index: Index) -> Floats:
        block = self._rows[index].astype(np.float64)
        block[self._unusable[index]] = 0
        return block


def weighted_sums(weights: Floats, rows: Floats, groups: Integers, n_groups: int) -> Floats:
    """Return each group's sum of its rows times their weights."""
    return csc_array((weights, groups, np.arange(len(rows) + 1)), (n_groups, len(rows))) @ rows


def squared_norms(rows: Floats) -> Floats:
    """Return each row's squared L2 norm."""
    return np.einsum("nd,nd->n", rows, rows)


def _is_usable(squares: Floats) -> Flags:
    """Return whether each squared norm is a number, and small enough to sum."""
    return squares < _LARGEST**2


def sum_by_group(groups: Integers, rows: Floats, n_groups: int) -> Floats:
    """Return the sum of the rows in each group."""
    if rows.size > _FEW_NUMBERS:
        return weighted_sums(np.ones(len(rows)), rows, groups, n_groups)
    sums = np.zeros((n_groups, rows.shape[1]))
    np.add.at(sums, groups, rows)
    return sums


def normalize_rows(rows: Floats) -> Floats:
    """Scale each row to length 1. One that is zero or invalid becomes zero."""
    rows = zero_invalid_rows(rows)
    rows *= inverse_lengths(np.sqrt(np.einsum("nd,nd->n", rows, rows)))[:, None]
    return rows


def inverse_lengths(lengths: Floats) -> Floats:
    """Return 1 over each length, or 0 for a length of 0."""
    return np.where(lengths > 0, 1 / np.maximum(lengths, 1e-9), 0)
