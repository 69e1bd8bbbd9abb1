"""Gradient descent with momentum for all clusters at once, and shrinkage toward a shared reward.

It is given noisy gradients and public pairs alone. A descent's horizon is the sum of its step sizes: how far
it goes in all.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import scipy

from hushtune.base.arrays import Arrays, Floats
from hushtune.pipelines.preferences.recipes.tuned.common_sense import CommonSense
from hushtune.privacy.events import GaussianEvent

# A vote's gradient has this length at the start, and a greater one only when the reward gets it wrong.
L2_CLIP_NORM = 0.5
_MOMENTUM = 0.8
# Three limits on the horizon: against the noise, a strong signal, and overshooting.
_PER_NOISE, _PER_SIGNAL, _PER_STEP = 1.0, 20.0, 60.0
# A batch's gradients are taken where earlier ones have already learnt the most, and so are shorter.
_RESUMED_GAIN = 1.5
# Learnt weights lie along the directions in which replies differ most, and noise is spread over all of
# them. So the same length of signal moves a score more.
_SIGNAL_GAIN = 8.0


class InitialGradient(NamedTuple):
    """The noisy sum of all units' gradients at zero weights, measured before the descent begins."""

    gradient: Floats
    noise_multiplier: float

    @classmethod
    def pool(cls, measured: Sequence["InitialGradient"]) -> "InitialGradient":
        """Average several measurements of the gradient by their precision, into one with less noise."""
        precisions = [each.noise_multiplier**-2 for each in measured]
        gradient = np.average([each.gradient for each in measured], axis=0, weights=precisions)
        return cls(gradient, sum(precisions) ** -0.5)

    @classmethod
    def find_all(cls, releases: Mapping[str, Arrays]) -> list["InitialGradient"]:
        """Return the gradients that the pca and cluster releases hold, which is none if raters were many."""
        holding = [releases[stage] for stage in ("pca", "cluster") if "gradient" in releases[stage]]
        return [cls(arrays["gradient"], arrays["gradient_noise"][0]) for arrays in holding]

    def to_arrays(self) -> Arrays:
        """Return the gradient and its noise multiplier as a release stores them."""
        return {"gradient": self.gradient, "gradient_noise": np.array([self.noise_multiplier])}


class Descent:
    """Momentum descent on a row of weights for each cluster, which sets its step sizes by the noise."""

    def __init__(
        self,
        sizes: Floats,
        width: int,
        event: GaussianEvent,
        initial: InitialGradient | None = None,
        common_sense: CommonSense | None = None,
    ) -> None:
        """Prepare for as many steps as `event` has sums, from zero weights or one step along `initial`.

        `sizes` are the clusters' noisy numbers of units.
        """
        self.weights = np.zeros((len(sizes), width))
        self._sizes, self._event, self._steps = sizes, event, event.count
        self._common_sense = common_sense
        self._velocity = np.zeros_like(self.weights)
        self._step_sizes, self._first_step = np.zeros(len(sizes)), np.zeros(len(sizes))
        self._tail, self._tail_steps = np.zeros_like(self.weights), math.ceil(self._steps / 4)
        self._shares: list[float] = []
        self._precision = event.count / event.noise_multiplier**2
        if initial:
            self._take_initial_step(initial)

    def resume(self, weights: Floats, at_zero: InitialGradient, precisions: Floats, shares: Floats) -> None:
        """Start from the `weights` of earlier batches, with steps that give this one `shares` of the horizon.

        `precisions` are those of the mean gradients, before this batch and with it. More precision allows a
        longer horizon, as it would in one run, and the earlier weights are scaled to their part of that.
        """
        limit = self._limit_horizons(at_zero.gradient / self._sizes[:, None], at_zero.noise_multiplier)
        before, after = np.minimum(_PER_NOISE * np.sqrt(precisions), limit)
        self.weights = weights * ((1 - shares) * after / before)[:, None]
        self._step_sizes = np.minimum(_RESUMED_GAIN * shares, 1) * after / self._steps

    def step(self, noisy: Floats, share: float) -> None:
        """Move the weights one momentum step along `noisy`, the summed gradient of `share` of the units."""
        uphill = noisy / (share * self._sizes[:, None])
        if not self._step_sizes.any():
            horizons = self._choose_horizons(uphill, self._event.noise_multiplier / share)
            self._step_sizes = horizons / self._steps
        if self._common_sense:
            uphill = uphill + self._common_sense.compute_uphill(self.weights)
        self._shares.append(share)
        self._velocity += (1 - _MOMENTUM) * (uphill - self._velocity)
        self.weights = self.weights + self._step_sizes[:, None] * self._velocity
        if len(self._shares) > self._steps - self._tail_steps:
            self._tail += self.weights

    def average_weights(self) -> Floats:
        """Return the mean of the weights over the last quarter of the steps, which evens out their noise."""
        return self._tail / self._tail_steps

    def compute_noise_variances(self) -> Floats:
        """Return, for each cluster, the variance that the noise gives one coordinate of the averaged weights.

        The true variance is less where the data pulls the weights back.
        """
        influence = self._compute_step_influences() / np.array(self._shares)
        scale = self._event.noise_multiplier * L2_CLIP_NORM * self._step_sizes / self._sizes
        return np.square(scale) * np.square(influence).sum()

    def compute_leverages(self) -> Floats:
        """Return, for each cluster, the multiple of its gradient that a unit adds to the averaged weights.

        It holds for a unit that took part in every step.
        """
        return (self._first_step + self._step_sizes * self._compute_step_influences().sum()) / self._sizes

    def _compute_step_influences(self) -> Floats:
        """Return the fraction of each step's gradient that momentum has carried into the averaged weights."""
        ages = np.arange(self._steps - self._tail_steps, self._steps)[:, None] - np.arange(self._steps) + 1
        return (1 - _MOMENTUM ** np.maximum(ages, 0)).mean(axis=0)

    def _take_initial_step(self, initial: InitialGradient) -> None:
        """Take a first step along the initial gradient, in proportion to its share of the total precision."""
        uphill = initial.gradient / self._sizes[:, None]
        self._precision += initial.noise_multiplier**-2
        horizons = self._choose_horizons(uphill, initial.noise_multiplier)
        self._first_step = horizons * initial.noise_multiplier**-2 / self._precision
        self._step_sizes = (horizons - self._first_step) / self._steps
        self.weights = self._first_step[:, None] * uphill

    def _choose_horizons(self, first_gradient: Floats, noise_multiplier: float) -> Floats:
        """Return the sum of step sizes for each cluster.

        Noise piles up on the way, so few units or an easy taste stop sooner.
        """
        by_noise = _PER_NOISE * self._sizes * math.sqrt(self._precision)
        return np.minimum(by_noise, self._limit_horizons(first_gradient, noise_multiplier))

    def _limit_horizons(self, first_gradient: Floats, noise_multiplier: float) -> Floats:
        """Return the largest sum of step sizes that each cluster's signal allows without overshooting."""
        width = first_gradient.shape[1]
        noise_power = (width + math.sqrt(2 * width)) * np.square(noise_multiplier / self._sizes)
        signal_power = np.square(first_gradient / L2_CLIP_NORM).sum(axis=1) - noise_power
        return np.minimum(_PER_SIGNAL / np.maximum(signal_power, 1e-9), _PER_STEP * self._steps)


def shrink_toward_shared(weights: Floats, noise_variances: Floats, shares: Floats, basis: Floats) -> Floats:
    """Denoise the clusters' weights by shrinking them toward their mean, outside the taste directions.

    Along the directions in `basis` each cluster keeps its own weights: that is where it was found to differ.
    Elsewhere it gets the shared weights, and as much of its difference from them as its noise cannot explain.
    """
    tastes = scipy.linalg.block_diag(basis, basis)
    own = weights @ tastes @ tastes.T
    shared, shared_variance = shares @ (weights - own), np.square(shares) @ noise_variances
    differences = weights - own - shared
    variances = (1 - 2 * shares) * noise_variances + shared_variance
    return own + _shrink_to_zero(shared[None], shared_variance) + _shrink_to_zero(differences, variances)


def _shrink_to_zero(rows: Floats, variances: Floats) -> Floats:
    """Scale each row down by how much of its length is noise, by the positive-part James-Stein rule."""
    width = rows.shape[1]
    noise_power = variances * (width + math.sqrt(2 * width))
    signal_power = _SIGNAL_GAIN * np.maximum(np.square(rows).sum(axis=1) - noise_power, 0)
    return rows * (signal_power / (signal_power + noise_power))[:, None]
