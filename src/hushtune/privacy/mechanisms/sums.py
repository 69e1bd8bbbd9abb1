"""Noisy sums and counts.

The guarantees hold for adding or removing one unit. Row i belongs to unit `units[i]`, and the row and its
slot must depend on that unit's records, public settings and earlier noisy results alone. The noise is the
Gaussian mechanism's, whose exact privacy curve is in Balle and Wang, "Improving the Gaussian Mechanism for
Differential Privacy" (2018).
"""

import math

import numpy as np

from hushtune.base.arrays import Floats, Integers
from hushtune.privacy.mechanisms.allowance import Allowance
from hushtune.privacy.mechanisms.clipping import BoundedSum, clipped_sums
from hushtune.privacy.mechanisms.gaussian import Gaussian


def noisy_sums(
    rows: Floats, slots: Integers, units: Integers, n_slots: int, l2_clip_norm: float, mechanism: Gaussian
) -> Floats:
    """Return the noisy sum of the rows in each slot. It costs one of the event's sums.

    All that a unit adds, over all slots, is clipped as one vector, so the sensitivity is `l2_clip_norm`.
    """
    return mechanism.add_noise(*clipped_sums(rows, slots, units, n_slots, l2_clip_norm))


def noisy_counts(slots: Integers, units: Integers, n_slots: int, mechanism: Gaussian) -> Floats:
    """Return the noisy number of rows in each slot.

    A unit's counts are scaled to length 1, which is the sensitivity. So a unit in one slot counts once.
    """
    return noisy_sums(np.ones((len(slots), 1)), slots, units, n_slots, 1.0, mechanism)[:, 0]


def noisy_wins(points: Floats, units: Integers, mechanism: Gaussian) -> tuple[Floats, float]:
    """Return the noisy points won and lost in each column of `points`, and the noise's standard deviation.

    A point is from 0 to 1, or NaN for none. A unit adds its mean p in each column, as (p, 1 - p), so the
    sensitivity is the root of the number of columns.
    """
    columns, counted = points.shape[1], ~np.isnan(points)
    distinct, owner = np.unique(units, return_inverse=True)
    votes = np.column_stack([np.bincount(owner, column, len(distinct)) for column in counted.T])[owner]
    sides = np.where(counted[..., None], np.stack([points, 1 - points], axis=2), 0)
    rows, norm = (sides / np.maximum(votes, 1)[..., None]).reshape(-1, 2 * columns), math.sqrt(columns)
    noisy = noisy_sums(rows, np.zeros(len(rows), np.int64), units, 1, norm, mechanism)
    return noisy.reshape(columns, 2), mechanism.event.noise_multiplier * norm


def noisy_total(exact: BoundedSum, allowance: Allowance, share: float) -> tuple[Floats, float]:
    """Return the sum with noise for `share` of an allowance, and the noise's standard deviation."""
    return allowance.add_noise(*exact, share), allowance.sigma(share, exact.l2_sensitivity)


def noisy_part(exact: BoundedSum, allowance: Allowance, share: float, parts: int) -> tuple[Integers, float]:
    """Return a site's noisy term of a secure sum, in whole steps of a grid, and the step.

    It has 1 / `parts` of the noise's variance, so it is private only inside a sum of `parts` such terms, or
    more.
    """
    return allowance.add_part_of_noise(exact.total.ravel(), exact.l2_sensitivity, share, parts)
