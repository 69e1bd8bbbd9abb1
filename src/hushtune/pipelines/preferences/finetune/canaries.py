"""The audit experiment for DP fine-tuning."""

from collections.abc import Iterator

import numpy as np

from hushtune.base.arrays import Floats
from hushtune.base.files import Json
from hushtune.pipelines.preferences.canary_inputs import CANARY_ROWS, make_sampled_event
from hushtune.pipelines.preferences.finetune import private
from hushtune.privacy.audit.experiments import USER, Experiment
from hushtune.privacy.mechanisms.gaussian import Gaussian


class _StubLearner:
    """Stands in for the language model: a pair is its own gradient, and the weights are the noisy sums."""

    size = 1

    def __init__(self) -> None:
        self.weights = np.zeros(1)

    def unit_gradients(self, units: list[list[Json]]) -> Iterator[Floats]:
        """Yield each unit's gradient: the sum of the numbers that its pairs carry."""
        return (np.array([sum(pair["gradient"] for pair in pairs)]) for pairs in units)

    def step(self, gradient: Floats) -> None:
        """Add a noisy gradient to the weights."""
        self.weights += gradient


def build_experiments() -> list[Experiment]:
    """Return the audit experiment for DP fine-tuning's sampling, clipping and noise.

    A language model is too slow for so many trials, so a stub gives the gradients.
    """
    canary = private.group_pairs_by_unit([{"user": "canary", "gradient": 1.0}] * CANARY_ROWS)

    def observe_weights(has_canary: bool, noise: dict[str, Gaussian]) -> Floats:
        """Train the stub with or without the canary, and return its noisy weights."""
        learner = _StubLearner()
        private.train_dp_dpo(learner, canary if has_canary else [], 0.1, noise["dpo_gradient"])
        return learner.weights

    events = [make_sampled_event("dpo_gradient")]
    return [Experiment("preferences.finetune", USER, events, observe_weights, step="dpo_gradient")]
