"""How the tuned recipe shares out privacy.epsilon.

Its sums are plain Gaussians, whose precisions (1 / noise multiplier squared) add up exactly. So a share is
a fraction of the precision that the budget buys, and the gradients take what the others leave.
"""

import math

from hushtune.preferences.settings import Settings
from hushtune.privacy.accounting import calibrate
from hushtune.privacy.events import GaussianEvent

# By stage: each sum's name, its share, and how many times it is taken.
Sums = dict[str, list[tuple[str, float, int]]]


def events(settings: Settings) -> dict[str, list[GaussianEvent]]:
    privacy = settings.privacy
    whole = calibrate(lambda noise: [GaussianEvent("whole", noise)], privacy.epsilon, privacy.delta)
    # A hair more noise, so that rounding in the shares cannot take their total over the budget.
    whole *= 1 + 1e-9
    return {
        stage: [GaussianEvent(name, whole * math.sqrt(count / share), count) for name, share, count in sums]
        for stage, sums in _sums(settings).items()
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
    if settings.data.holdout:
        sums["reward"].append(("holdout", 0.1, 1))
    taken = sum(share for stage in sums.values() for _, share, _ in stage)
    sums["reward"].insert(0, ("gradient", 1 - taken, settings.tuned.steps))
    return sums
