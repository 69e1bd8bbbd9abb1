"""Mechanisms whose number and size are settled as a release goes on, within one charged event.

A `share` is a part of the event's mu^2. Whatever is asked for, the shares never add up to more than 1.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Self, TypeVar

import numpy as np
from scipy.special import log_ndtr, ndtri

from hushtune.base.arrays import Floats, Integers
from hushtune.privacy.events import AllowanceEvent
from hushtune.privacy.mechanisms.gaussian import SLACK, Gaussian, round_to_grid
from hushtune.privacy.noise import LOGIT_STEPS, SIGMA, Noise

K = TypeVar("K", str, int)

# For the rounding of a sum of shares. The mechanisms' own slack is a million times larger.
_ROUNDING = 1e-9


class Allowance:
    """A charged event from which noisy steps take shares, until the whole is spent."""

    def __init__(self, event: AllowanceEvent, noise: Noise) -> None:
        self.event, self.spent = event, 0.0
        self._noise = noise
        self._has_thresholded = False

    @classmethod
    def of(cls, mechanism: Gaussian) -> Self:
        """Return the allowance that takes over a mechanism's event, which can then draw nothing by itself."""
        if not isinstance(mechanism.event, AllowanceEvent):
            raise RuntimeError(f"{mechanism.event.name} was not charged as an allowance")
        return cls(mechanism.event, mechanism.hand_over())

    @property
    def left(self) -> float:
        """The share that is not spent yet."""
        return max(0.0, 1 - self.spent)

    def sigma(self, share: float, l2_sensitivity: float = 1.0) -> float:
        """Return the standard deviation of the noise that `share` buys for a sum."""
        return l2_sensitivity * self.event.noise_multiplier / math.sqrt(share)

    def debit(self, share: float) -> None:
        """Spend a share. Raise `RuntimeError` if that much is not left."""
        if not 0 <= share <= 1 + _ROUNDING - self.spent:
            raise RuntimeError(f"{self.event.name} asked for more than was charged")
        self.spent += share

    def delegate(self) -> AllowanceEvent:
        """Give the whole allowance to sites. No unit is at two of them, so each may use it all."""
        self.debit(1)
        return self.event

    def add_noise(self, total: Floats, l2_sensitivity: float, share: float) -> Floats:
        """Return `total` with Gaussian noise, for `share` of the allowance."""
        steps, step = self.add_part_of_noise(total, l2_sensitivity, share, parts=1)
        return steps.astype(np.float64) * step

    def add_part_of_noise(
        self, total: Floats, l2_sensitivity: float, share: float, parts: int
    ) -> tuple[Integers, float]:
        """Return `total` with 1 / `parts` of the noise's variance, in whole steps of a grid, and the step.

        It is private only in a sum of `parts` such, or more.

        At this scale a sum of discrete Gaussians is one, to an error below exp(-10^14) (Kairouz, Liu and
        Steinke, "The Distributed Discrete Gaussian Mechanism", 2021).
        """
        self.debit(share)
        steps, step = round_to_grid(total, l2_sensitivity, self.sigma(share) / math.sqrt(parts), total.size)
        return steps + self._noise.discrete_gaussian(total.size).reshape(total.shape), step

    def exponential_choice(
        self,
        scores: Floats,
        sensitivity: float,
        share: float,
        allowed: Callable[[int], bool] = lambda _: True,
    ) -> int | None:
        """Pick a high score by the exponential mechanism, and return its index or None if none is allowed.

        A unit may move no score by more than `sensitivity`.

        `allowed` must not depend on private data. It is asked only about winners, since it may be slow:
        drawing again without a winner gives the same law as leaving it out at first.
        """
        self.debit(share)
        reach = LOGIT_STEPS * exponential_epsilon(1 / self.sigma(share)) / 2
        # Rounding can part two neighbours by one more step.
        logits = np.rint(scores * (max(0.0, reach - 1) / (sensitivity * SLACK)))
        running = np.arange(len(scores))
        while len(running):
            winner = int(running[self._noise.softmax_draw(logits[running])])
            if allowed(winner):
                return winner
            running = running[running != winner]
        return None

    def thresholded_counts(self, tallies: Sequence[Mapping[K, int]], share: float) -> list[dict[K, float]]:
        """Return each tally's keys whose noisy count is high, sorted. A unit adds 1 to one key of each.

        The keys need not be public. Those that a unit alone holds all stay hidden but with probability
        `threshold_delta`, and on the others this is the Gaussian mechanism.
        """
        if self._has_thresholded or not self.event.threshold_delta:
            raise RuntimeError(f"{self.event.name} was not charged for another threshold")
        self._has_thresholded = True
        self.debit(share)
        keys = [(number, key) for number, tally in enumerate(tallies) for key in sorted(tally)]
        counts = np.array([tallies[number][key] for number, key in keys], np.float64)
        # The grid must not follow the number of keys, which is private.
        steps, step = round_to_grid(counts, math.sqrt(len(tallies)), self.sigma(share), moved=len(tallies))
        noisy = (steps + self._noise.discrete_gaussian(len(keys))) * step
        threshold = 1 + step * (2 - SIGMA * ndtri(self.event.threshold_delta / len(tallies)))
        found: list[dict[K, float]] = [{} for _ in tallies]
        for place in np.flatnonzero(noisy > threshold):
            found[keys[place][0]][keys[place][1]] = float(noisy[place])
        return found


def exponential_epsilon(mu: float) -> float:
    """Return the epsilon at which the exponential mechanism, with weights exp(epsilon score / 2), is mu-GDP.

    Its privacy loss lies in an interval of length epsilon (Durfee and Rogers, 2019), so the log odds of any
    event move by at most epsilon. That moves the event's normal quantile most around even odds.
    """
    return float(2 * (log_ndtr(mu / 2) - log_ndtr(-mu / 2)))
