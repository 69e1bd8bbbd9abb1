"""A made-up site of the `full` recipe for the curve audit, with and without one unit."""

import numpy as np

from hushtune.base.arrays import Floats
from hushtune.privacy.audit.experiments import Experiment
from hushtune.privacy.events import GaussianEvent
from hushtune.privacy.mechanisms.dp_sgd import noisy_gradient
from hushtune.privacy.mechanisms.gaussian import Gaussian

_STEPS = GaussianEvent("steps", noise_multiplier=0.6, count=2, sampling_rate=0.75)


def build_experiments() -> list[Experiment]:
    """Return the audit's experiment on the recipe's sampled DP-SGD steps."""
    return [Experiment("federate.steps", "one unit with a huge gradient", [_STEPS], _sum_noisy_steps)]


def _sum_noisy_steps(present: bool, noise: dict[str, Gaussian]) -> Floats:
    """Add up the noisy gradients of a site with only the canary, or no unit. A unit is its own gradient."""
    units = [np.array([1000.0])] if present else []
    return np.sum([noisy_gradient(noise["steps"], units, iter, 1, 1.0) for _ in range(_STEPS.count)], axis=0)
