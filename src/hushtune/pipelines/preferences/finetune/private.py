"""How DP fine-tuning uses private pairs. They reach the adapter only through `privacy.mechanisms`."""

from functools import partial
from pathlib import Path
from typing import Any

from hushtune.base.arrays import Arrays
from hushtune.base.files import Json
from hushtune.engine.jobs import ReleaseJob
from hushtune.pipelines.preferences.finetune import optimizer
from hushtune.pipelines.preferences.settings import Settings
from hushtune.pipelines.preferences.units import number_record_units
from hushtune.privacy.mechanisms.dp_sgd import noisy_gradient
from hushtune.privacy.mechanisms.gaussian import Gaussian
from hushtune.privacy.units import group_rows_by_unit

# Clipping makes more pairs from one user add little, and each takes time.
_PAIRS_PER_UNIT = 8


def release_adapter(job: ReleaseJob[Settings]) -> Arrays:
    """Fine-tune `align.model` on the private pairs by DPO with DP-SGD, and release the LoRA weights."""
    learner = optimizer.load_learner(job.settings, job.models)
    # If a pair could raise an error, it must do so whether or not it is sampled.
    for pair in job.records:
        learner.tokenized(pair)
    l2_clip_norm, mechanism = job.settings.finetune.l2_clip_norm, job.noise["dpo_gradient"]
    train_dp_dpo(learner, group_pairs_by_unit(job.records), l2_clip_norm, mechanism, job.checkpoints)
    return dict(learner.adapter())


def train_dp_dpo(
    learner: Any,
    units: list[list[Json]],
    l2_clip_norm: float,
    mechanism: Gaussian,
    checkpoints: Path | None = None,
) -> None:
    """Train the learner in place by DP-SGD, for as many steps as the mechanism was charged.

    `units` holds each unit's pairs. A unit's gradient covers both replies of them all, and is clipped once.
    """
    draw = partial(noisy_gradient, mechanism, units, learner.unit_gradients, learner.size, l2_clip_norm)
    optimizer.run_steps(learner, draw, mechanism, checkpoints)


def group_pairs_by_unit(pairs: list[Json]) -> list[list[Json]]:
    """Return a list of pairs for each privacy unit, with only the first few of a unit that has many."""
    return [
        [pairs[row] for row in rows[:_PAIRS_PER_UNIT]]
        for rows in group_rows_by_unit(number_record_units(pairs))
    ]
