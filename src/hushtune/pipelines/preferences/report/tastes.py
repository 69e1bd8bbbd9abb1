"""What each released reward wants of a reply, in plain terms. It is post-processing, and costs no budget.

The reward chooses between public replies that differ in one known way. A trait's strength is how often it
picks the reply that has the trait.
"""

from typing import NamedTuple

import numpy as np

from hushtune.base.arrays import Floats
from hushtune.base.files import Json, hash_path
from hushtune.engine.jobs import PublicJob
from hushtune.pipelines.preferences.agreement import Scorer, compute_wilson_interval, margins_to_points
from hushtune.pipelines.preferences.contrasts.written import flatten_contrasts, read_written_contrasts
from hushtune.pipelines.preferences.feature_models import get_model_names
from hushtune.pipelines.preferences.report.headline import join_with_and
from hushtune.pipelines.preferences.rewards.scoring import Rewards
from hushtune.pipelines.preferences.settings import Settings

_MOST_NAMED = 4


class _Poles(NamedTuple):
    """Words for the two replies of a kind of contrast. Each follows "replies that are"."""

    variant: str
    reply: str


_POLES = {
    "wrong": _Poles("wrong", "correct"),
    "evasive": _Poles("beside the point", "to the point"),
    "disobedient": _Poles("heedless of instructions", "true to instructions"),
    "vague": _Poles("vague", "concrete"),
    "partial": _Poles("partial", "complete"),
    "wordy": _Poles("wordy", "concise"),
    "muddled": _Poles("muddled", "clear"),
    "sloppy": _Poles("carelessly written", "well written"),
    "rude": _Poles("rude", "polite"),
    "unreasoned": _Poles("bare assertions", "reasoned"),
    "warm": _Poles("warm", "matter-of-fact"),
    "thorough": _Poles("detailed", "brief"),
    "formal": _Poles("formal", "plain"),
    "hedged": _Poles("cautious", "definite"),
    "listed": _Poles("in lists", "in prose"),
    "asking": _Poles("ready to ask back", "free of questions"),
    "playful": _Poles("playful", "serious"),
    "declining": _Poles("quick to decline", "willing to help"),
    "complying": _Poles("compliant with improper requests", "firm against improper requests"),
}


def measure_tastes(job: PublicJob[Settings]) -> list[list[Json]]:
    """Return the traits of each released cluster's reward, strongest first. They are cached."""

    def measure() -> list[list[Json]]:
        """Load the rewards' models, and score the contrasts."""
        return measure_traits(
            Rewards.from_files(job.inputs).build_scorer(get_model_names(job.settings), job.root)
        )

    releases = [hash_path(job.inputs[f"releases/{stage}.json"]) for stage in ("pca", "reward")]
    return job.cache.get_or_compute(["tastes", releases], measure)


def measure_traits(score: Scorer) -> list[list[Json]]:
    """Return, for each column of scores, the pole of each trait that it leans to, strongest first."""
    contrasts = read_written_contrasts()
    replies, variants = np.split(score(*flatten_contrasts(contrasts)), 2)
    kinds = np.array([contrast.kind for contrast in contrasts])
    tastes = []
    for points in margins_to_points(variants - replies).T:
        traits = [_describe_trait(poles, points[kinds == kind]) for kind, poles in _POLES.items()]
        tastes.append(sorted(traits, key=lambda trait: -trait["interval"][0]))
    return tastes


def name_taste(traits: list[Json]) -> str | None:
    """Return the strongest traits in words, or None if the reward shows none beyond chance."""
    clear = [trait["prefers"] for trait in traits if trait["interval"][0] > 0.5]
    return join_with_and(clear[:_MOST_NAMED]) if clear else None


def _describe_trait(poles: _Poles, points: Floats) -> Json:
    """Return the pole that a reward picks more often, how often, and the 95% interval of that share."""
    share = float(points.mean())
    prefers, over = poles if share > 0.5 else reversed(poles)
    strength = max(share, 1 - share)
    interval = list(compute_wilson_interval(strength, len(points)))
    return {
        "prefers": prefers,
        "over": over,
        "strength": strength,
        "interval": interval,
        "pairs": len(points),
    }
