"""The experiments of `hushtune audit` for the releases that are the same under every recipe."""

from collections.abc import Iterator

import numpy as np

from hushtune.base.arrays import Floats
from hushtune.pipelines.preferences.canary_inputs import CANARY_ROWS, make_neighbours
from hushtune.pipelines.preferences.finetune import canaries as finetune_canaries
from hushtune.pipelines.preferences.holdout import measure_holdout
from hushtune.pipelines.preferences.topics import canaries as topics_canaries
from hushtune.privacy.audit.experiments import USER, Experiment
from hushtune.privacy.audit.steps import experiments_by_step
from hushtune.privacy.events import GaussianEvent
from hushtune.privacy.mechanisms.gaussian import Gaussian


def build_shared_experiments() -> list[Experiment]:
    """Return the audit experiments of the holdout, the topics and DP fine-tuning."""
    return [
        *_build_holdout_experiments(),
        *topics_canaries.build_experiments(),
        *finetune_canaries.build_experiments(),
    ]


def _build_holdout_experiments() -> Iterator[Experiment]:
    """Return the audit experiment for the holdout's noisy agreement.

    The crowd goes against the reward and against length, and the canary goes with both.
    """
    inputs = make_neighbours(np.full((20, 1), -1.0), np.ones((CANARY_ROWS, 1)))

    def release(has_canary: bool, noise: dict[str, Gaussian]) -> Floats:
        """Measure the holdout's noisy agreement, with or without the canary."""
        margins = inputs[has_canary]["differences"]
        held = inputs[has_canary] | {"lengths": np.where(margins > 0, [10, 9], [9, 10])}
        return measure_holdout(margins, np.ones(1), held, noise["holdout"])

    return experiments_by_step("preferences.holdout", USER, [GaussianEvent("holdout", 1.0)], release)
