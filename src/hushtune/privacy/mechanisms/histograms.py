"""Noisy counts over several columns at once, for estimating and widening a table's schema.

Each entry of a column must be a unit of its own, and depend on that unit alone. A unit then moves at most one
count in each column by 1, so the sensitivity is at most the root of the number of columns. Each costs `share`
of an allowance.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from hushtune.base.arrays import Floats, Integers
from hushtune.privacy.mechanisms.allowance import Allowance


def histogram_sigma(columns: int, allowance: Allowance, share: float) -> float:
    """Return the standard deviation of the noise in histograms of so many columns."""
    return allowance.sigma(share, math.sqrt(columns))


def noisy_histograms(
    columns: Sequence[Integers], sizes: Sequence[int], allowance: Allowance, share: float
) -> list[Floats]:
    """Return each column's noisy count of each bin below its size. Other entries count nowhere."""
    exact = [
        np.bincount(bins[(bins >= 0) & (bins < size)], minlength=size)
        for bins, size in zip(columns, sizes, strict=True)
    ]
    noisy = allowance.add_noise(np.concatenate(exact).astype(np.float64), math.sqrt(len(exact)), share)
    return np.split(noisy, np.cumsum(sizes)[:-1])


def noisy_sparse_histograms(bins: Integers, size: int, allowance: Allowance, share: float) -> Floats:
    """Counts each bin of each column, where most entries are negative and count nowhere.

    `bins` has a row for each column. A unit that counts in k columns adds 1 / root k in each, so the
    sensitivity is 1 however many columns there are.
    """
    is_counted = bins >= 0
    weights = 1 / np.sqrt(np.maximum(is_counted.sum(axis=0), 1))
    exact = [
        np.bincount(column[counted], weights[counted], minlength=size)
        for column, counted in zip(bins, is_counted, strict=True)
    ]
    return allowance.add_noise(np.array(exact, np.float64), 1.0, share)


def find_frequent_values(
    columns: Sequence[Iterable[str]], allowance: Allowance, share: float
) -> list[dict[str, float]]:
    """Return each column's values whose noisy count passes a threshold, with that count.

    The values need not be public: those that one unit alone holds all stay hidden, but with probability
    `threshold_delta`. It is the Gaussian sparse histogram (Wilkins, Kifer, Zhang and Karrer, 2022).
    """
    return allowance.thresholded_counts([Counter(column) for column in columns], share)
