"""Audit experiments for the paper recipe. In each, one made-up unit moves a sum as far as it can."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from hushtune.base.arrays import Floats
from hushtune.engine.jobs import ReleaseJob
from hushtune.pipelines.preferences.canary_inputs import (
    BY_RECORD,
    CANARY_ROWS,
    NO_DATA,
    SAMPLED_EPOCHS,
    SAMPLED_STEPS,
    Neighbours,
    build_stage_experiments,
    make_neighbours,
    make_sampled_event,
)
from hushtune.pipelines.preferences.recipes.paper import budget, private, stages
from hushtune.pipelines.preferences.settings import Cluster, Reward, Settings
from hushtune.privacy.audit.experiments import RECORD, USER, Experiment
from hushtune.privacy.mechanisms.gaussian import Gaussian

_SETTINGS = Settings(
    data=NO_DATA,
    privacy=BY_RECORD,
    cluster=Cluster(count=2, iterations=2),
    # The clipping norm is so small that it always bites.
    reward=Reward(
        recipe="paper", steps=SAMPLED_STEPS, epochs=SAMPLED_EPOCHS, l2_clip_norm=0.25, learning_rate=0.001
    ),
)


def build_experiments() -> Iterator[Experiment]:
    """Yield an audit experiment for each of the recipe's noisy sums, with a record and a user as canary."""
    pca, cluster, _ = stages.build_releases(_SETTINGS)
    events = budget.plan_events(_SETTINGS)
    crowd, extreme_record = np.zeros((1, 1)), np.array([[1000.0]])
    for canary, rows in ((RECORD, extreme_record), (USER, np.full((CANARY_ROWS, 1), 0.7))):
        inputs, parents = make_neighbours(crowd, rows), {"pca": {"basis": np.eye(1)}}
        yield from build_stage_experiments(pca, events["pca"], _SETTINGS, canary, inputs, {})
        yield from build_stage_experiments(cluster, events["cluster"], _SETTINGS, canary, inputs, parents)

    # This user has rows in both clusters, and must be clipped over both together.
    divided_user = np.tile([[1.0], [-1.0]], (CANARY_ROWS // 2, 1))
    for canary, rows in ((RECORD, extreme_record), (USER, divided_user)):
        observe = partial(_observe_weights, make_neighbours(crowd, rows))
        sampled = [make_sampled_event("gradient")]
        yield Experiment("preferences.reward", canary, sampled, observe, step="gradient")


def _observe_weights(inputs: Neighbours, has_canary: bool, noise: dict[str, Gaussian]) -> Floats:
    """Run the reward stage with or without the canary, and return the released weights as one vector.

    The crowd's rows are zero, so the weights are the canary's gradients and the noise.
    """
    clusters = {"centres": np.array([[1.0], [-1.0]]), "noisy_sizes": np.ones(2), "shares": np.full(2, 0.5)}
    parents = {"embed": inputs[has_canary], "pca": {"basis": np.eye(1)}, "cluster": clusters}
    return private.release_rewards(ReleaseJob(_SETTINGS, parents, noise))["weights"].ravel()
