"""Noisy symmetric matrices, for DP-PCA. The second moment's is that of Dwork, Talwar, Thakurta and Zhang,
"Analyze Gauss" (2014). The cross moment is our own, and `clipping` gives its bound.

Each costs one of the event's sums, at sensitivity 1. A row must depend on its own unit's records alone.
There is no centring, and no row count.
"""

import math

import numpy as np

from hushtune.base.arrays import Floats, Integers
from hushtune.privacy.mechanisms.clipping import BoundedSum, clipped_cross_moment, clipped_second_moment
from hushtune.privacy.mechanisms.gaussian import Gaussian


def noisy_second_moment(rows: Floats, units: Integers, mechanism: Gaussian) -> Floats:
    """Return the noisy sum of the rows' outer products."""
    return _noisy_symmetric(clipped_second_moment(rows, units), mechanism)


def noisy_cross_moment(rows: Floats, units: Integers, mechanism: Gaussian) -> Floats:
    """Return the noisy sum of the outer products of the two halves of each rater's votes.

    What both halves of a rater's votes share is taste. The rest is the luck of which replies they were shown,
    and would pass for taste in an ordinary second moment.
    """
    return _noisy_symmetric(clipped_cross_moment(rows, units), mechanism)


def _noisy_symmetric(exact: BoundedSum, mechanism: Gaussian) -> Floats:
    """Return a symmetric matrix with symmetric Gaussian noise.

    The upper triangle, with its off-diagonal entries times root 2, is a vector of the matrix's norm.
    """
    row, column = np.triu_indices(len(exact.total))
    weights = np.where(row == column, 1.0, math.sqrt(2))
    triangle = mechanism.add_noise(exact.total[row, column] * weights, exact.l2_sensitivity) / weights
    noisy = np.empty_like(exact.total)
    noisy[row, column] = noisy[column, row] = triangle
    return noisy
