"""Made-up neighbouring data sets for the curve audit, on which both recipes are measured."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np

from hushtune.base.arrays import Floats
from hushtune.pipelines.text.points import Points, quantize_embeddings
from hushtune.privacy.audit.curves import TELLING_MU
from hushtune.privacy.audit.experiments import RECORD, USER, Experiment
from hushtune.privacy.events import AllowanceEvent
from hushtune.privacy.mechanisms.gaussian import Gaussian

Statistic = Callable[[Points, Gaussian], Floats]
"""Runs a release on private points, and returns the figure of it that best reveals the canary."""


def build_canary_experiments(name: str, statistic: Statistic) -> list[Experiment]:
    """Return two audit experiments on a release: one adds a single text, and one a user with 50 texts."""
    events = [AllowanceEvent("votes", 1 / TELLING_MU)]
    return [
        Experiment(name, canary, events, partial(_observe, statistic, canary_texts))
        for canary, canary_texts in ((RECORD, 1), (USER, 50))
    ]


def place_on_circle(angles: list[float], units: list[int]) -> Points:
    """Return two-dimensional points of one label, at these angles in radians."""
    vectors = np.stack([np.cos(angles), np.sin(angles)], axis=1).astype(np.float32)
    return Points(quantize_embeddings(vectors), np.zeros(len(angles), np.int64), np.array(units))


def _observe(statistic: Statistic, canary_texts: int, present: bool, noise: dict[str, Gaussian]) -> Floats:
    """Run the release once, with or without the canary, and return its statistic."""
    return statistic(_build_private_points(canary_texts if present else 0), noise["votes"])


@cache
def _build_private_points(canary_texts: int) -> Points:
    """Return one text at angle 3, and so many texts of one other unit, the canary, at angle 0."""
    return place_on_circle([3.0] + [0.0] * canary_texts, [0] + [1] * canary_texts)
