"""Gradient descent with momentum for every cluster at once, and shrinkage toward a shared reward. It is
given noisy gradients alone."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from hushtune.base.arrays import Arrays, Floats
from hushtune.privacy.events import GaussianEvent

# A vote's gradient has this length at the start, and a greater one only when the reward gets it wrong.
L2_CLIP_NORM = 0.5
_MOMENTUM = 0.8
# Three limits on the sum of the step sizes: against the noise, a strong signal, and overshooting.
_PER_NOISE, _PER_SIGNAL, _PER_STEP = 1.0, 20.0, 60.0
# A batch's gradients are taken where earlier ones have already learnt the most, and so are shorter.
_RESUMED_GAIN = 1.5
# Learnt weights lie along the directions in which replies differ most, and noise is spread over all of
# them. So the same length of signal moves a score more.
_SIGNAL_GAIN = 8.0


class InitialGradient(NamedTuple):
    """The noisy sum of all units' gradients at zero weights, from the stages before the descent."""

    gradient: Floats
    noise_multiplier: float

    @classmethod
    def pooled(cls, starts: Sequence["InitialGradient"]) -> "InitialGradient":
        precisions = [start.noise_multiplier**-2 for start in starts]
        return cls(
            np.average([s.gradient for s in starts], axis=0, weights=precisions), sum(precisions) ** -0.5
        )

    @classmethod
    def within(cls, released: Arrays) -> "InitialGradient | None":
        return cls(released["gradient"], released["gradient_noise"][0]) if "gradient" in released else None

    def arrays(self) -> Arrays:
        return {"gradient": self.gradient, "gradient_noise": np.array([self.noise_multiplier])}


class Descent:
    def __init__(
        self, sizes: Floats, width: int, event: GaussianEvent, start: InitialGradient | None = None
    ) -> None:
        """`sizes` are the clusters' noisy numbers of units."""
        self.weights, self._sizes, self._event = np.zeros((len(sizes), width)), sizes, event
        self._velocity, self._tail = np.zeros_like(self.weights), np.zeros_like(self.weights)
        self._steps, self._step_sizes = event.count, np.zeros(len(sizes))
        self._tail_steps = math.ceil(self._steps / 4)
        self._shares: list[float] = []
        self._precision = event.count / event.noise_multiplier**2
        self._first_step = np.zeros(len(sizes))
        if start:
            self._begin_with(start)

    def resume(self, weights: Floats, at_zero: InitialGradient, precisions: Floats, shares: Floats) -> None:
        """Goes on from the `weights` of earlier batches, so that this one has its `shares` of the whole way.

        `precisions` are those of the mean gradients, before this batch and with it. More precision allows a
        longer way, as it would in one run, and the earlier weights are scaled to their part of that.
        """
        limit = self._limits(at_zero.gradient / self._sizes[:, None], at_zero.noise_multiplier)
        before, after = np.minimum(_PER_NOISE * np.sqrt(precisions), limit)
        self.weights = weights * ((1 - shares) * after / before)[:, None]
        self._step_sizes = np.minimum(_RESUMED_GAIN * shares, 1) * after / self._steps

    def step(self, noisy: Floats, share: float) -> None:
        """`noisy` is the sum of the gradients of about `share` of the units."""
        uphill = noisy / (share * self._sizes[:, None])
        if not self._step_sizes.any():
            self._step_sizes = self._horizons(uphill, self._event.noise_multiplier / share) / self._steps
        self._shares.append(share)
        self._velocity += (1 - _MOMENTUM) * (uphill - self._velocity)
        self.weights = self.weights + self._step_sizes[:, None] * self._velocity
        if len(self._shares) > self._steps - self._tail_steps:
            self._tail += self.weights

    def averaged(self) -> Floats:
        """The mean of the last quarter of the steps, which evens out their noise."""
        return self._tail / self._tail_steps

    def noise_variances(self) -> Floats:
        """For each cluster, of one coordinate of `averaged`. It is less where the data pulls it back."""
        influence = self._influences() / np.array(self._shares)
        scale = self._event.noise_multiplier * L2_CLIP_NORM * self._step_sizes / self._sizes
        return np.square(scale) * np.square(influence).sum()

    def leverages(self) -> Floats:
        """By cluster, the multiple of its gradient that a unit in every step has added to `averaged`."""
        return (self._first_step + self._step_sizes * self._influences().sum()) / self._sizes

    def _influences(self) -> Floats:
        """How much of each step has arrived in `averaged`."""
        ages = np.arange(self._steps - self._tail_steps, self._steps)[:, None] - np.arange(self._steps) + 1
        return (1 - _MOMENTUM ** np.maximum(ages, 0)).mean(axis=0)

    def _begin_with(self, start: InitialGradient) -> None:
        """It goes as great a part of the way as it has of the precision."""
        uphill = start.gradient / self._sizes[:, None]
        self._precision += start.noise_multiplier**-2
        horizons = self._horizons(uphill, start.noise_multiplier)
        self._first_step = horizons * start.noise_multiplier**-2 / self._precision
        self._step_sizes = (horizons - self._first_step) / self._steps
        self.weights = self._first_step[:, None] * uphill

    def _horizons(self, first_gradient: Floats, noise_multiplier: float) -> Floats:
        """How far to descend. Noise piles up on the way, so few units or an easy taste stop sooner."""
        by_noise = _PER_NOISE * self._sizes * math.sqrt(self._precision)
        return np.minimum(by_noise, self._limits(first_gradient, noise_multiplier))

    def _limits(self, first_gradient: Floats, noise_multiplier: float) -> Floats:
        width = first_gradient.shape[1]
        noise_power = (width + math.sqrt(2 * width)) * np.square(noise_multiplier / self._sizes)
        signal_power = np.square(first_gradient / L2_CLIP_NORM).sum(axis=1) - noise_power
        return np.minimum(_PER_SIGNAL / np.maximum(signal_power, 1e-9), _PER_STEP * self._steps)


def shrink_toward_shared(weights: Floats, noise_variances: Floats, shares: Floats, basis: Floats) -> Floats:
    """Along the taste directions each cluster keeps its own weights: that is where it was found to differ.

    Elsewhere it gets the shared weights, and as much of its difference from them as its noise cannot
    explain (the positive-part James-Stein rule).
    """
    tastes = scipy.linalg.block_diag(basis, basis)
    own = weights @ tastes @ tastes.T
    shared, shared_variance = shares @ (weights - own), np.square(shares) @ noise_variances
    differences = weights - own - shared
    variances = (1 - 2 * shares) * noise_variances + shared_variance
    return own + _beyond_noise(shared[None], shared_variance) + _beyond_noise(differences, variances)


def _beyond_noise(rows: Floats, variances: Floats) -> Floats:
    width = rows.shape[1]
    noise_power = variances * (width + math.sqrt(2 * width))
    signal_power = _SIGNAL_GAIN * np.maximum(np.square(rows).sum(axis=1) - noise_power, 0)
    return rows * (signal_power / (signal_power + noise_power))[:, None]
