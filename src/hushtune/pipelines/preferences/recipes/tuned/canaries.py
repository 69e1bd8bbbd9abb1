"""Audit experiments for the tuned recipe. In each, one made-up rater moves every sum as far as it can."""

from collections.abc import Iterator

import numpy as np

from hushtune.base.arrays import Arrays
from hushtune.engine.jobs import BaseRelease, ReleaseJob
from hushtune.pipelines.preferences.canary_inputs import (
    BY_USER,
    CANARY_ROWS,
    NO_DATA,
    Neighbours,
    build_stage_experiments,
    make_neighbours,
)
from hushtune.pipelines.preferences.recipes.tuned import batches, budget, clusters, common_sense, stages
from hushtune.pipelines.preferences.settings import Cluster, Pca, Settings, Tuned
from hushtune.privacy.audit.experiments import USER, Experiment
from hushtune.privacy.audit.steps import experiments_by_step
from hushtune.privacy.mechanisms.gaussian import Gaussian

AMONG_FEW = f"{USER}, among few raters"
WITH_READER = f"{USER}, with a reader"
_MANY_RATERS = 500
_SETTINGS = Settings(
    data=NO_DATA, privacy=BY_USER, pca=Pca(dimensions=2), cluster=Cluster(iterations=2), tuned=Tuned(steps=2)
)


def build_experiments() -> Iterator[Experiment]:
    """Yield an audit experiment for each noisy sum: with many raters, few or a reader, and in a batch."""
    many, count = _make_raters(_MANY_RATERS), np.array([float(_MANY_RATERS)])
    yield from _audit_stage("pca", USER, many, {})
    yield from _audit_stage("cluster", USER, many, {"pca": {"basis": np.eye(2), "noisy_count": count}})
    one_cluster = {"noisy_sizes": count, "shares": np.ones(1)}
    yield from _audit_stage("reward", USER, many, {"pca": {}, "cluster": one_cluster})

    # With too few raters for clusters, the sums of these two stages measure the gradient instead.
    few = _make_raters(1)
    yield from _audit_stage("pca", AMONG_FEW, few, {})
    yield from _audit_stage("cluster", AMONG_FEW, few, {"pca": {"noisy_count": np.ones(1)}})

    # A reader's public arrays turn the space in which tastes are sought, and steer the descent.
    public = {
        clusters.TASTE_SPACE: np.array([[0.6, -0.8], [0.8, 0.6]]),
        common_sense.JUNK_PAIRS: np.array([[1.0, -0.1]]),
    }
    with_reader = {has_canary: features | public for has_canary, features in many.items()}
    yield from _audit_stage("pca", WITH_READER, with_reader, {})
    yield from _audit_stage("reward", WITH_READER, with_reader, {"pca": {}, "cluster": one_cluster})

    yield from _audit_batch(many)


def _make_raters(count: int) -> Neighbours:
    """Return the features of `count` raters of one taste, with and without a canary who votes against it."""
    # It is nearly at a right angle to the crowd's taste. So its margin is small, and it loses.
    contrary = np.tile([-0.001, 1.0], (CANARY_ROWS, 1))
    return make_neighbours(np.tile([1.0, 0.0], (count, 1)), contrary)


def _audit_stage(
    name: str, canary: str, inputs: Neighbours, parents: dict[str, Arrays]
) -> Iterator[Experiment]:
    """Return an audit experiment for each noisy sum of the named release stage."""
    stage = next(stage for stage in stages.build_releases(_SETTINGS) if stage.name == name)
    events = budget.plan_events(_SETTINGS)[name]
    return build_stage_experiments(stage, events, _SETTINGS, canary, inputs, parents)


def _audit_batch(inputs: Neighbours) -> Iterator[Experiment]:
    """Return an audit experiment for each noisy sum with which a batch updates a made-up earlier reward."""
    parents: dict[str, Arrays] = {"pca": {}, "cluster": {"shares": np.ones(1)}}
    reward = {"clusters": np.zeros(1), "weights": np.array([[1.0, 0.0, 1.0, 0.0]]), "slope": np.zeros(1)}
    earlier = BaseRelease(reward | {"calibration": np.full(2, 0.5), "evidence": np.ones((3, 1))}, [])

    def release(has_canary: bool, noise: dict[str, Gaussian]) -> Arrays:
        """Update the earlier reward by the batch, with or without the canary."""
        job = ReleaseJob(_SETTINGS, parents | {"embed": inputs[has_canary]}, noise)
        return batches.update_rewards(job, earlier)

    events = budget.plan_batch_events(_SETTINGS)["reward"]
    return experiments_by_step("preferences.reward-batch", USER, events, release)
