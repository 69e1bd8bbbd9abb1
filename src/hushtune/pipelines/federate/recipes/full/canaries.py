"""Made-up neighbouring sites for the curve audit."""

import numpy as np

from hushtune.base.arrays import Floats
from hushtune.privacy.audit.experiments import Experiment
from hushtune.privacy.events import GaussianEvent
from hushtune.privacy.mechanisms.dp_sgd import noisy_gradient
from hushtune.privacy.mechanisms.gaussian import Gaussian

_STEPS = GaussianEvent("steps", noise_multiplier=0.6, count=2, sampling_rate=0.75)


def experiments() -> list[Experiment]:
    # It imports torch, which would slow every command on a federate workspace.
    from hushtune.pipelines.federate.recipes.heads import canaries as of_heads

    full = Experiment("federate.steps", "one unit with a huge gradient", [_STEPS], _observe)
    return [*of_heads.experiments(), full]


def _observe(present: bool, noise: dict[str, Gaussian]) -> Floats:
    """The steps of the `full` recipe, where a unit is its own gradient."""
    units = [np.array([1000.0])] if present else []
    return np.sum([noisy_gradient(noise["steps"], units, iter, 1, 1.0) for _ in range(_STEPS.count)], axis=0)
