"""Noisy counts over several columns at once, for estimating a table's schema.

Each entry of a column must be a unit of its own, and depend on that unit alone. A unit then moves one count
in each column by 1, so the sensitivity is the root of the number of columns. Each costs `share` of an
allowance.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from hushtune.base.arrays import Floats, Integers
from hushtune.privacy.mechanisms.allowance import Allowance


def histogram_sigma(columns: int, allowance: Allowance, share: float) -> float:
    return allowance.sigma(share, math.sqrt(columns))


def noisy_histograms(
    columns: Sequence[Integers], sizes: Sequence[int], allowance: Allowance, share: float
) -> list[Floats]:
    """The count of each bin from 0 to the column's size, less 1. Other entries count nowhere."""
    exact = [
        np.bincount(bins[(bins >= 0) & (bins < size)], minlength=size)
        for bins, size in zip(columns, sizes, strict=True)
    ]
    noisy = allowance.add_noise(np.concatenate(exact).astype(np.float64), math.sqrt(len(exact)), share)
    return np.split(noisy, np.cumsum(sizes)[:-1])


def frequent_values(
    columns: Sequence[Iterable[str]], allowance: Allowance, share: float
) -> list[dict[str, float]]:
    """The values whose noisy count passes a threshold, with that count. The values need not be public: those
    that one unit alone holds all stay hidden, but with probability `threshold_delta`. It is the Gaussian
    sparse histogram (Wilkins, Kifer, Zhang and Karrer, 2022)."""
    return allowance.thresholded_counts([Counter(column) for column in columns], share)
