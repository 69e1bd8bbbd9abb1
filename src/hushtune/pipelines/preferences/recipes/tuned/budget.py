"""How the tuned recipe shares out `privacy.epsilon`. The events depend on settings alone.

Its sums are plain Gaussians, whose precisions (1 / noise multiplier squared) add up exactly. So a share is a
fraction of the precision that the whole budget buys.
"""

import math
from typing import NamedTuple

from hushtune.pipelines.preferences.recipes.base import Events
from hushtune.pipelines.preferences.recipes.tuned.clusters import is_clustering_on
from hushtune.pipelines.preferences.settings import Settings
from hushtune.privacy.accounting import calibrate_whole_budget
from hushtune.privacy.events import GaussianEvent


class _Sum(NamedTuple):
    """A noisy sum, its share of the precision, and how many times it is taken within that share."""

    name: str
    share: float
    times: int = 1


def plan_events(settings: Settings) -> Events:
    """Return the privacy events of the pca, cluster and reward stages in a first run."""
    sums: dict[str, list[_Sum]] = {
        "pca": [_Sum("unit_count", 0.01)],
        "cluster": [],
        "reward": [_Sum("calibration", 0.05), _Sum("typical_margin", 0.01), _Sum("longer_wins", 0.02)],
    }
    if is_clustering_on(settings):
        sums["pca"].append(_Sum("taste_moment", 0.3))
        sums["cluster"] = [_Sum("lloyd_step", 0.08, settings.cluster.iterations), _Sum("histogram", 0.02)]
    return _share_out_budget(settings, sums)


def plan_batch_events(settings: Settings) -> Events:
    """Return the reward stage's privacy events for a later batch of new units.

    A batch keeps the released directions and clusters, so their shares go to the gradients.
    """
    sums = [
        _Sum("histogram", 0.02),
        _Sum("earlier_agreement", 0.02),
        _Sum("calibration", 0.02),
        _Sum("typical_margin", 0.01),
        _Sum("longer_wins", 0.02),
    ]
    return _share_out_budget(settings, {"reward": sums})


def _share_out_budget(settings: Settings, sums: dict[str, list[_Sum]]) -> Events:
    """Turn each stage's sums into events, adding any holdout, and giving the gradients all that is left."""
    if settings.data.holdout:
        sums = sums | {"reward": [*sums["reward"], _Sum("holdout", 0.1)]}
    taken = sum(each.share for stage_sums in sums.values() for each in stage_sums)
    gradient = _Sum("gradient", 1 - (taken + (settings.topics.share or 0)), settings.tuned.steps)
    sums = sums | {"reward": [gradient, *sums["reward"]]}
    whole = calibrate_whole_budget(settings.privacy.epsilon, settings.privacy.delta)
    return {
        stage: [GaussianEvent(name, whole * math.sqrt(times / share), times) for name, share, times in some]
        for stage, some in sums.items()
    }
