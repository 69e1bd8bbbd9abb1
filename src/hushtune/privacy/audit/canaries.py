"""Made-up neighbouring inputs for the one mechanism that belongs to no pipeline: the check of ids."""

import numpy as np

from hushtune.base.arrays import Floats
from hushtune.privacy.audit.experiments import Experiment
from hushtune.privacy.boundary.id_check import EVENT
from hushtune.privacy.mechanisms import sparse_vector
from hushtune.privacy.mechanisms.gaussian import Gaussian
from hushtune.privacy.mechanisms.sparse_vector import AboveThreshold

_EPSILON = 1.5


def experiments() -> list[Experiment]:
    """Return the curve audit's experiment for the check of ids."""
    canary = "one unit that lowers a count, and raises the next"
    events = [sparse_vector.build_event(EVENT, _EPSILON)]
    return [Experiment("batches.id-check", canary, events, _observe, pure_epsilon=_EPSILON)]


def _observe(present: bool, noise: dict[str, Gaussian]) -> Floats:
    """Returns whether a no is followed by a yes. The canary makes that exp(epsilon) times as likely."""
    check, level = AboveThreshold.start(_EPSILON, noise[EVENT].hand_over()), sparse_vector.threshold(_EPSILON)
    first, second = (level - 1, level) if present else (level, level - 1)
    return np.array([not check.is_above(first) and check.is_above(second)], np.float64)
