"""Made-up neighbouring inputs for the curve audit. On each, the canary moves every sum as far as it can."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from hushtune.base.arrays import Arrays, Floats
from hushtune.base.files import Json
from hushtune.engine.jobs import BaseRelease, ReleaseJob
from hushtune.pipelines.preferences import budget
from hushtune.pipelines.preferences.benchmark.trials import build_trial_settings
from hushtune.pipelines.preferences.recipes.tuned import private
from hushtune.pipelines.preferences.settings import Settings
from hushtune.pipelines.preferences.stages import releases_for
from hushtune.privacy.audit.experiments import RECORD, USER, Experiment
from hushtune.privacy.audit.steps import experiments_by_step
from hushtune.privacy.events import GaussianEvent
from hushtune.privacy.mechanisms.gaussian import Gaussian

AMONG_FEW = f"{USER}, among few raters"
_ROWS = 50
_SAMPLED_STEPS, _SAMPLED_EPOCHS, _SAMPLED_NOISE = 2, 1.5, 0.6
# It is nearly at a right angle to the crowd's taste, and against it. So its margin is small, and it loses.
_CONTRARY = np.tile([-0.001, 1.0], (_ROWS, 1))

Neighbours = dict[bool, Arrays]
"""What the embed stage made, with the canary and without."""


def experiments() -> list[Experiment]:
    return [*_paper(), _finetune(), *_tuned(), *_among_few(), *_holdout(), *_topics(), *_batch()]


def _paper() -> Iterator[Experiment]:
    # The clipping norm is so small that it always bites.
    reward = {"recipe": "paper", "steps": _SAMPLED_STEPS, "epochs": _SAMPLED_EPOCHS, "l2_clip_norm": 0.25}
    settings = build_trial_settings(
        {"reward": reward | {"learning_rate": 0.001}, "cluster.count": 2, "cluster.iterations": 2}
    )
    for canary, rows in ((RECORD, np.array([[1000.0]])), (USER, np.full((_ROWS, 1), 0.7))):
        inputs = _neighbours(np.zeros((1, 1)), rows)
        yield from _by_step("pca", canary, settings, inputs, {})
        yield from _by_step("cluster", canary, settings, inputs, {"pca": {"basis": np.eye(1)}})
    # This user has rows in both clusters, and must be clipped over both together.
    for canary, rows in ((RECORD, np.array([[1000.0]])), (USER, np.tile([[1.0], [-1.0]], (_ROWS // 2, 1)))):
        observe = partial(_paper_weights, settings, _neighbours(np.zeros((1, 1)), rows))
        yield Experiment("preferences.reward", canary, [_sampled("gradient")], observe, step="gradient")


def _paper_weights(
    settings: Settings, inputs: Neighbours, present: bool, noise: dict[str, Gaussian]
) -> Floats:
    """The crowd's rows are zero, so the weights are the canary's gradients and the noise."""
    clusters = {"centres": np.array([[1.0], [-1.0]]), "noisy_sizes": np.ones(2), "shares": np.full(2, 0.5)}
    parents = {"embed": inputs[present], "pca": {"basis": np.eye(1)}, "cluster": clusters}
    return private.reward_paper(ReleaseJob(settings, parents, noise))["weights"].ravel()


def _sampled(name: str) -> GaussianEvent:
    return GaussianEvent(name, _SAMPLED_NOISE, _SAMPLED_STEPS, _SAMPLED_EPOCHS / _SAMPLED_STEPS)


class _Learner:
    """Stands in for the language model: a pair is its own gradient, and the weights are the noisy sums."""

    size = 1

    def __init__(self) -> None:
        self.weights = np.zeros(1)

    def unit_gradients(self, units: list[list[Json]]) -> Iterator[Floats]:
        return (np.array([sum(pair["gradient"] for pair in pairs)]) for pairs in units)

    def step(self, gradient: Floats) -> None:
        self.weights += gradient


def _finetune() -> Experiment:
    """The sampling, the clipping and the noise. A language model is too slow for so many trials."""
    units = {False: [], True: private.group_pairs_by_unit([{"user": "canary", "gradient": 1.0}] * _ROWS)}

    def observe(present: bool, noise: dict[str, Gaussian]) -> Floats:
        learner = _Learner()
        private.train_dp_dpo(learner, units[present], 0.1, noise["dpo_gradient"])
        return learner.weights

    return Experiment("preferences.finetune", USER, [_sampled("dpo_gradient")], observe, step="dpo_gradient")


def _tuned() -> Iterator[Experiment]:
    """There are enough raters for clusters, and all but the canary have one taste."""
    settings, raters = _tuned_settings(), 500
    inputs = _neighbours(np.tile([1.0, 0.0], (raters, 1)), _CONTRARY)
    pca = {"basis": np.eye(2), "noisy_count": np.array([float(raters)])}
    yield from _by_step("pca", USER, settings, inputs, {})
    yield from _by_step("cluster", USER, settings, inputs, {"pca": pca})
    cluster = {"noisy_sizes": np.array([float(raters)]), "shares": np.ones(1)}
    yield from _by_step("reward", USER, settings, inputs, {"pca": {}, "cluster": cluster})


def _among_few() -> Iterator[Experiment]:
    """With too few raters for clusters, the sums of these two stages measure the gradient instead."""
    settings, inputs = _tuned_settings(), _neighbours(np.array([[1.0, 0.0]]), _CONTRARY)
    yield from _by_step("pca", AMONG_FEW, settings, inputs, {})
    yield from _by_step("cluster", AMONG_FEW, settings, inputs, {"pca": {"noisy_count": np.ones(1)}})


def _holdout() -> Iterator[Experiment]:
    """The crowd goes against the reward and against length, and the canary goes with both."""
    inputs = _neighbours(np.full((20, 1), -1.0), np.ones((_ROWS, 1)))

    def release(present: bool, noise: dict[str, Gaussian]) -> Floats:
        margins = inputs[present]["differences"]
        held = inputs[present] | {"lengths": np.where(margins > 0, [10, 9], [9, 10])}
        return private.holdout_rates(margins, np.ones(1), held, noise["holdout"])

    return experiments_by_step("preferences.holdout", USER, [GaussianEvent("holdout", 1.0)], release)


def _topics() -> Iterator[Experiment]:
    settings = build_trial_settings({"topics.share": 0.1})

    def release(present: bool, noise: dict[str, Gaussian]) -> Arrays:
        rows = 1 + _ROWS if present else 1
        embedded = {"vectors": np.ones((rows, 1)), "units": np.minimum(np.arange(rows), 1)}
        return private.release_mean_prompt(ReleaseJob(settings, {"embed_prompts": embedded}, noise))

    return experiments_by_step("preferences.topics", USER, budget.plan_events(settings)["topics"], release)


def _batch() -> Iterator[Experiment]:
    settings, inputs = _tuned_settings(), _neighbours(np.tile([1.0, 0.0], (500, 1)), _CONTRARY)
    parents: dict[str, Arrays] = {"pca": {}, "cluster": {"shares": np.ones(1)}}
    reward = {"clusters": np.zeros(1), "weights": np.array([[1.0, 0.0, 1.0, 0.0]]), "slope": np.zeros(1)}
    earlier = BaseRelease(reward | {"calibration": np.full(2, 0.5), "evidence": np.ones((3, 1))}, [])

    def release(present: bool, noise: dict[str, Gaussian]) -> Arrays:
        job = ReleaseJob(settings, parents | {"embed": inputs[present]}, noise)
        return private.update_rewards(job, earlier)

    events = budget.plan_batch_events(settings)["reward"]
    return experiments_by_step("preferences.reward-batch", USER, events, release)


def _by_step(
    name: str, canary: str, settings: Settings, inputs: Neighbours, parents: dict[str, Arrays]
) -> Iterator[Experiment]:
    stage = next(stage for stage in releases_for(settings) if stage.name == name)

    def release(present: bool, noise: dict[str, Gaussian]) -> Arrays:
        return stage.run(ReleaseJob(settings, parents | {"embed": inputs[present]}, noise))

    mechanism = f"preferences.{stage.mechanism.partition('/')[0]}"
    return experiments_by_step(mechanism, canary, budget.plan_events(settings)[name], release)


def _tuned_settings() -> Settings:
    few_steps = {"pca.dimensions": 2, "cluster.iterations": 2, "tuned.steps": 2}
    return build_trial_settings({"privacy.unit": "user", **few_steps})


def _neighbours(crowd: Floats, canary: Floats) -> Neighbours:
    """Each row of `crowd` is a rater who votes so twice, and all rows of `canary` are one more."""
    rows = np.concatenate([np.repeat(crowd, 2, axis=0), canary])
    units = np.minimum(np.arange(len(rows)) // 2, len(crowd))
    whole = {"differences": rows, "units": units, "angles": np.zeros(len(rows)), "calibrating": units < 0}
    return {True: whole, False: {name: values[: 2 * len(crowd)] for name, values in whole.items()}}
