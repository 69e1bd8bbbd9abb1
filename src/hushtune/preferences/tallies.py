"""Noisy rates, such as an agreement, in which every unit weighs the same."""

import math

import numpy as np

from hushtune.privacy.clipping import clipped_sums
from hushtune.privacy.gaussian import Floats, Gaussian
from hushtune.privacy.noise import Integers


def noisy_tally(points: Floats, units: Integers, mechanism: Gaussian) -> Floats:
    """For each column of `points`, the points won and lost. A point is from 0 to 1, or NaN for none.

    A unit adds its mean in each column, so the sensitivity is the root of the number of columns.
    """
    columns, counted = points.shape[1], ~np.isnan(points)
    distinct, owner = np.unique(units, return_inverse=True)
    votes = np.column_stack([np.bincount(owner, column, len(distinct)) for column in counted.T])[owner]
    sides = np.where(counted[..., None], np.stack([points, 1 - points], axis=2), 0)
    rows = (sides / np.maximum(votes, 1)[..., None]).reshape(len(points), 2 * columns)
    total = clipped_sums(rows, np.zeros(len(rows), np.int64), units, 1, math.sqrt(columns))
    return mechanism.add_noise(total.reshape(columns, 2), l2_sensitivity=math.sqrt(columns))


def noisy_rate(tally: Floats, noise_scale: float) -> tuple[float, float]:
    """The share won, and its standard error from sampling and noise together."""
    won, lost = np.maximum(tally, 0)
    # The count is noisy too. Taking a low value for it errs toward a wide error.
    count = won + lost - math.sqrt(2) * noise_scale
    if count < 1:
        return 0.5, 0.5
    rate = won / (won + lost)
    variance = 0.25 / count + (rate**2 + (1 - rate) ** 2) * (noise_scale / count) ** 2
    return float(rate), min(math.sqrt(variance), 0.5)
