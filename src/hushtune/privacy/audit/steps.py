"""An experiment for each event of a release, so that a fault in a small one cannot hide behind the rest.

The release runs once without the canary, and once with it. Both runs get the same answers, so they ask for
the same sums, and the sums differ by what the canary adds. A trial then puts one event's sums through the
real mechanism. That costs far less than running the release again, and no other event's noise blurs it.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from hushtune.base.arrays import Floats
from hushtune.privacy.audit.curves import TELLING_MU
from hushtune.privacy.audit.experiments import Experiment
from hushtune.privacy.events import GaussianEvent
from hushtune.privacy.mechanisms.gaussian import Gaussian
from hushtune.privacy.noise import Noise

Release = Callable[[bool, dict[str, Gaussian]], object]
"""Runs with or without the canary."""


class _Listener(Gaussian):
    """Notes each sum and its stated sensitivity, and answers with the exact sum without the canary."""

    def __init__(self, event: GaussianEvent, without: "_Listener | None" = None) -> None:
        super().__init__(event, Noise())
        self.sums: list[tuple[Floats, float]] = []
        self._without = without or self

    def add_noise(self, total: Floats, l2_sensitivity: float) -> Floats:
        """Note the sum, and return its counterpart without the canary, with no noise."""
        self.sums.append((total.copy(), l2_sensitivity))
        return self._without.sums[len(self.sums) - 1][0].copy()


def experiments_by_step(
    mechanism: str, canary: str, events: Sequence[GaussianEvent], release: Release
) -> Iterator[Experiment]:
    """Yields an experiment for each of `events`, none of which may be sampled."""
    without = {event.name: _Listener(event) for event in events}
    release(False, dict(without))
    with_canary = {event.name: _Listener(event, without[event.name]) for event in events}
    release(True, dict(with_canary))
    for event in events:
        sums = {False: without[event.name].sums, True: with_canary[event.name].sums}
        shifts = [moved - total for (total, _), (moved, _) in zip(sums[False], sums[True], strict=True)]
        telling = replace(event, noise_multiplier=math.sqrt(event.count) / TELLING_MU)
        yield Experiment(mechanism, canary, [telling], partial(_observe, sums, shifts), step=event.name)


def _observe(
    sums: dict[bool, list[tuple[Floats, float]]],
    shifts: list[Floats],
    present: bool,
    noise: dict[str, Gaussian],
) -> Floats:
    """Put the sums through the mechanism, and return the log likelihood ratio for the canary, unscaled."""
    (mechanism,) = noise.values()
    score = 0.0
    for (total, l2_sensitivity), shift in zip(sums[present], shifts, strict=True):
        score += np.vdot(mechanism.add_noise(total, l2_sensitivity), shift) / l2_sensitivity**2
    return np.array([score])
