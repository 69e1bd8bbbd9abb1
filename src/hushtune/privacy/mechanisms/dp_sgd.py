"""The noisy gradient of a DP-SGD step (Abadi et al., "Deep Learning with Differential Privacy", 2016).

Each unit is sampled on its own, at the event's rate. A sampled unit's gradient is clipped as one vector, so
the sensitivity is `l2_clip_norm`. An empty batch gets its noise too. A step costs one of the event's sums.
The result is a sum: dividing it by an exact count would leak.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import numpy as np

from hushtune.base.arrays import Floats, Integers
from hushtune.privacy.mechanisms.clipping import clipped_total
from hushtune.privacy.mechanisms.gaussian import Gaussian
from hushtune.privacy.mechanisms.sums import noisy_sums

U = TypeVar("U")


def noisy_gradient(
    mechanism: Gaussian,
    units: Sequence[U],
    gradients_of: Callable[[list[U]], Iterable[Floats]],
    width: int,
    l2_clip_norm: float,
) -> Floats:
    """Sample some units, and return the noisy sum of their clipped gradients for a network.

    `gradients_of` gives one vector for each unit, which no other unit may affect.
    """
    sampled = [units[number] for number in mechanism.sample_units(len(units))]
    gradients = (gradient for _, gradient in zip(sampled, gradients_of(sampled), strict=True))
    return mechanism.add_noise(*clipped_total(gradients, width, l2_clip_norm))


class SampledRows:
    """The rows on which several linear models take DP-SGD steps together.

    Row i belongs to the model `slots[i]`, and a unit with rows in several is clipped over all of them.
    """

    def __init__(self, slots: Integers, units: Integers, n_slots: int) -> None:
        self._slots, self._units, self._n_slots = slots, units, n_slots
        self._order = np.argsort(units, kind="stable")
        _, self._starts, self._counts = np.unique(units[self._order], return_index=True, return_counts=True)

    def noisy_gradient(
        self, gradients_of: Callable[[Integers], Floats], l2_clip_norm: float, mechanism: Gaussian
    ) -> Floats:
        """Sample some units, and return each model's noisy sum of their clipped gradients.

        `gradients_of` gives a gradient for each row number, from that row alone.
        """
        drawn = mechanism.sample_units(len(self._starts))
        batch = self._order[_ranges(self._starts[drawn], self._counts[drawn])]
        return noisy_sums(
            gradients_of(batch),
            self._slots[batch],
            self._units[batch],
            self._n_slots,
            l2_clip_norm,
            mechanism,
        )


def _ranges(starts: Integers, counts: Integers) -> Integers:
    """Return the numbers start .. start + count - 1 of each range, in one array."""
    return np.repeat(starts - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())
