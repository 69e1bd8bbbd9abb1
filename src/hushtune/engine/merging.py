"""Merging a batch's noisy results into earlier ones, by their known noise. It is all post-processing."""

import math
from typing import NamedTuple

import numpy as np

from hushtune.base.arrays import Arrays, Floats
from hushtune.base.files import Json

HISTORY = "batches"


class NoisyTotal(NamedTuple):
    """A noisy sum over units, with the noise's standard deviation and the number of units."""

    values: Floats
    sigma: float
    units: float
    """Noisy too, so that of an empty batch may be negative."""

    def weight(self, spread: float) -> float:
        """Return the precision (one over the variance) of the mean per unit.

        `spread` is the variance of a coordinate from unit to unit.
        """
        units = max(self.units, 1.0)
        return 1 / ((self.sigma / units) ** 2 + spread / units)


def merge_totals(earlier: NoisyTotal, batch: NoisyTotal, spread: float) -> tuple[NoisyTotal, float]:
    """Merge two noisy sums, weighting each by its precision. Return the result and the batch's share in it.

    Like batches simply add up. One that is mostly noise counts for next to nothing.
    """
    share = batch.weight(spread) / (batch.weight(spread) + earlier.weight(spread))
    units = max(earlier.units + batch.units, 1.0)
    old, new = (1 - share) * units / max(earlier.units, 1.0), share * units / max(batch.units, 1.0)
    sigma = math.hypot(old * earlier.sigma, new * batch.sigma)
    return NoisyTotal(old * earlier.values + new * batch.values, sigma, units), share


def extend_batch_history(earlier: Arrays, first_units: float, units: float, share: float) -> Arrays:
    """Return a release's history of batches, with a row added for a new one.

    Each row holds a batch's noisy number of units, and its share in the present result.
    """
    before = earlier.get(HISTORY, np.array([[first_units, 1.0]]))
    return {HISTORY: np.vstack([before * [1, 1 - share], [units, share]])}


def describe_batch_history(release: Arrays, excerpt: Json) -> list[Json]:
    """Return the day, epsilon, noisy size and share of each batch in a release, for a report.

    It is empty until there is a second batch.
    """
    if HISTORY not in release:
        return []
    charges = [*excerpt["earlier_charges"], excerpt["charge"]]
    return [
        {
            "day": charge["charged_at"],
            "epsilon": charge["epsilon"],
            "units": max(round(units), 0),
            "share": share,
        }
        for charge, (units, share) in zip(charges, release[HISTORY].tolist(), strict=True)
    ]
