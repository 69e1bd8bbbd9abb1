"""How privacy.epsilon is shared out. The events depend on settings alone, never on the data."""

import math
from functools import lru_cache

from hushtune.engine.forecast import calibrate_whole_budget
from hushtune.engine.settings import PrivacySettings
from hushtune.pipelines.preferences.settings import Cluster, Finetune, Pca, Reward, Settings
from hushtune.privacy.accounting import calibrate, calibrate_events
from hushtune.privacy.events import GaussianEvent

Events = dict[str, list[GaussianEvent]]
# By stage: each sum's name, its share, and how many times it is taken.
Sums = dict[str, list[tuple[str, float, int]]]


# Of privacy.epsilon, under the paper recipe.
_HOLDOUT_SHARE = 0.3


def plan_events(settings: Settings) -> Events:
    """By release stage."""
    privacy, topics = settings.privacy, _topics(settings)
    if settings.reward.recipe == "tuned":
        planned = _tuned(settings, _sums(settings))
    else:
        held = settings.data.holdout is not None
        planned = _paper(privacy, settings.pca, settings.cluster, settings.reward, held, topics)
    if topics:
        planned = planned | {"topics": list(topics)}
    if settings.finetune.epsilon is None:
        return planned
    return planned | {"finetune": _finetune(settings.finetune, settings.privacy.delta)}


def plan_batch_events(settings: Settings) -> Events:
    """A batch keeps the released directions and clusters, so their shares go to the gradients."""
    tests = [("earlier_agreement", 0.02, 1), ("calibration", 0.02, 1), ("typical_margin", 0.01, 1)]
    planned = _tuned(settings, {"reward": [("histogram", 0.02, 1), *tests]})
    return planned | ({"topics": list(topics)} if (topics := _topics(settings)) else {})


def _topics(settings: Settings) -> tuple[GaussianEvent, ...]:
    share = settings.topics.share
    return (
        (GaussianEvent("topics", calibrate_whole_budget(settings.privacy) / math.sqrt(share)),)
        if share
        else ()
    )


@lru_cache(maxsize=16)
def _finetune(finetune: Finetune, delta: float) -> list[GaussianEvent]:
    assert finetune.epsilon is not None
    steps, rate = finetune.steps, finetune.epochs / finetune.steps
    return calibrate_events(
        lambda m: [GaussianEvent("dpo_gradient", m, steps, rate)], finetune.epsilon, delta
    )


@lru_cache(maxsize=16)
def _paper(
    privacy: PrivacySettings,
    pca: Pca,
    cluster: Cluster,
    reward: Reward,
    held_out: bool,
    topics: tuple[GaussianEvent, ...],
) -> Events:
    """PCA, clustering and the holdout each get their share as if alone. The reward takes all that fits."""

    def cluster_at(noise: float) -> list[GaussianEvent]:
        return [GaussianEvent("lloyd_step", noise, cluster.iterations), GaussianEvent("histogram", noise)]

    def reward_at(noise: float) -> list[GaussianEvent]:
        return [GaussianEvent("gradient", noise, reward.steps, reward.epochs / reward.steps)]

    epsilon, delta = privacy.epsilon, privacy.delta
    for_pca = calibrate_events(lambda m: [GaussianEvent("second_moment", m)], epsilon * pca.share, delta)
    for_cluster = calibrate_events(cluster_at, epsilon * cluster.share, delta)
    for_holdout = (
        calibrate_events(lambda m: [GaussianEvent("holdout", m)], epsilon * _HOLDOUT_SHARE, delta) * held_out
    )
    others = [*for_pca, *for_cluster, *for_holdout, *topics]
    for_reward = reward_at(calibrate(lambda noise: others + reward_at(noise), epsilon, delta))
    return {"pca": for_pca, "cluster": for_cluster, "reward": for_reward + for_holdout}


def _tuned(settings: Settings, others: Sums) -> Events:
    """Its sums are plain Gaussians, whose precisions (1 / noise multiplier squared) add up exactly. So a
    share is a fraction of the precision that the budget buys, and the gradients take the rest."""
    whole, last = (
        calibrate_whole_budget(settings.privacy),
        others["reward"] + [("holdout", 0.1, 1)] * bool(settings.data.holdout),
    )
    taken = sum(share for stage in (others | {"reward": last}).values() for _, share, _ in stage)
    gradient = "gradient", 1 - (taken + (settings.topics.share or 0)), settings.tuned.steps
    return {
        stage: [GaussianEvent(name, whole * math.sqrt(count / share), count) for name, share, count in sums]
        for stage, sums in (others | {"reward": [gradient, *last]}).items()
    }


def _sums(settings: Settings) -> Sums:
    sums: Sums = {
        "pca": [("unit_count", 0.01, 1)],
        "cluster": [],
        "reward": [("calibration", 0.05, 1), ("typical_margin", 0.01, 1)],
    }
    if settings.clusters_raters:
        sums["pca"].append(("taste_moment", 0.3, 1))
        sums["cluster"] += [("lloyd_step", 0.08, settings.cluster.iterations), ("histogram", 0.02, 1)]
    return sums
