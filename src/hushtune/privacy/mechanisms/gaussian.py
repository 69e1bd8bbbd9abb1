"""The Gaussian mechanism. An event yields both its noise and its cost."""

import math
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from hushtune.base.arrays import Floats, Integers
from hushtune.privacy.events import GaussianEvent
from hushtune.privacy.noise import SIGMA, Noise

T = TypeVar("T")

# Covers the rounding of float64 sums over two million units at the worst, and the sliver of
# variance by which a discrete Gaussian differs from a rounded continuous one.
SLACK = 1.001


class Gaussian:
    """Draws exactly the noise that `event` was charged for, and refuses to draw more."""

    def __init__(self, event: GaussianEvent, noise: Noise) -> None:
        self.event = event
        self.used = 0
        self._noise = noise
        self._sampled = False

    def sample_units(self, units: int) -> Integers:
        """Draw the units that the next sum may cover. Who was chosen must stay secret.

        Raises:
            RuntimeError: If the next sum has its sample already. A choice between two samples would take a
                unit more often than was charged for.
        """
        if self._sampled and self.event.sampling_rate < 1:
            raise RuntimeError(f"{self.event.name} was charged for only one sample before each sum")
        self._sampled = True
        return self._noise.poisson_sample(units, self.event.sampling_rate)

    def add_noise(self, total: Floats, l2_sensitivity: float) -> Floats:
        """Return `total` with Gaussian noise.

        It costs one of the event's `count`, if one unit moves `total` by at most `l2_sensitivity`.
        """
        self._count_use()
        steps, step = round_to_grid(total, l2_sensitivity, self.event.noise_multiplier, total.size)
        return (steps + self._noise.discrete_gaussian(total.size).reshape(total.shape)) * step

    def hand_over(self) -> Noise:
        """Count the event's one sum as used, and return the source of noise for an `Allowance`."""
        self._count_use()
        return self._noise

    def delegate(self) -> GaussianEvent:
        """Give the whole event to sites. No unit is at two of them, so each may draw every sum."""
        if self.used:
            raise RuntimeError(f"{self.event.name} is partly used")
        self.used = self.event.count
        return self.event

    def resume_after(self, sums: int) -> None:
        """Count `sums` as used, for a release that resumes from a checkpoint of this very event."""
        if self.used or not 0 <= sums <= self.event.count:
            raise RuntimeError(f"{self.event.name} cannot resume there")
        self.used = sums

    def _count_use(self) -> None:
        """Count one noisy sum. Raise `RuntimeError` if it was not charged for, or lacks its sample."""
        if self.used >= self.event.count:
            raise RuntimeError(f"{self.event.name} asked for more noisy sums than were charged")
        if self.event.sampling_rate < 1 and not self._sampled:
            raise RuntimeError(f"{self.event.name} was charged for a fresh sample before each sum")
        self.used += 1
        self._sampled = False


def round_to_grid(
    total: Floats, l2_sensitivity: float, noise_multiplier: float, moved: int
) -> tuple[Integers, float]:
    """Return the total in whole steps of the grid on which the noise is `SIGMA` steps, and the step.

    Rounding can part neighbours by one more step in each of the `moved` coordinates in which they may differ,
    so the grid leaves room for that.
    """
    sensitivity_in_steps = SIGMA / noise_multiplier - math.sqrt(moved)
    if sensitivity_in_steps < 1:
        # So much noise leaves no room for any signal.
        total, sensitivity_in_steps = np.zeros_like(total), 1.0
    step = l2_sensitivity * SLACK / sensitivity_in_steps
    return np.rint(total / step).astype(np.int64), step


def spending(events: Sequence[GaussianEvent], noise: Noise, compute: Callable[[dict[str, Gaussian]], T]) -> T:
    """Call `compute` with a mechanism for each event, and return its result if it drew every sum."""
    mechanisms = {event.name: Gaussian(event, noise) for event in events}
    result = compute(mechanisms)
    if any(mechanism.used != mechanism.event.count for mechanism in mechanisms.values()):
        raise RuntimeError("a release did not use the noisy sums that it was charged for")
    return result
