"""Made-up neighbouring voters for the curve audit. They meet both recipes."""

from functools import cache, partial

import numpy as np

from hushtune.base.arrays import Floats
from hushtune.pipelines.text.points import Points, quantize_embeddings
from hushtune.pipelines.text.recipes.wasp.private import CentralVoters, release_label_sums
from hushtune.pipelines.text.settings import Votes
from hushtune.privacy.audit.curves import TELLING_MU
from hushtune.privacy.audit.experiments import RECORD, USER, Experiment
from hushtune.privacy.events import AllowanceEvent
from hushtune.privacy.mechanisms.allowance import Allowance
from hushtune.privacy.mechanisms.gaussian import Gaussian

_RULE = Votes(rounds=2, top=2)


def experiments() -> list[Experiment]:
    events = [AllowanceEvent("votes", 1 / TELLING_MU)]
    return [
        Experiment(f"text.{name}", canary, events, partial(observe, texts))
        for name, observe in (("votes", _votes), ("centroids", _centroids))
        for canary, texts in ((RECORD, 1), (USER, 50))
    ]


def _points(angles: list[float], units: list[int]) -> Points:
    vectors = np.stack([np.cos(angles), np.sin(angles)], axis=1).astype(np.float32)
    return Points(quantize_embeddings(vectors), np.zeros(len(angles), np.int64), np.array(units))


_POOL = _points([0, 1, 2, 3], [0, 1, 2, 3])


@cache
def _voters(texts: int) -> Points:
    """The canary lies at one end of the pool, and the only other voter at the other."""
    return _points([3.0] + [0.0] * texts, [0] + [1] * texts)


def _centroids(texts: int, present: bool, noise: dict[str, Gaussian]) -> Floats:
    """The best test weighs the sum and the count by their noise."""
    noisy = release_label_sums(_voters(texts * present), 1, Allowance.of(noise["votes"]))
    return noisy.sums[:, 0] / noisy.sigma**2 + noisy.counts / noisy.count_sigma**2


def _votes(texts: int, present: bool, noise: dict[str, Gaussian]) -> Floats:
    voting = CentralVoters(_voters(texts * present), _RULE, Allowance.of(noise["votes"]))
    summed = sum(voting.vote(number, _POOL)[0].votes for number in range(_RULE.rounds))
    return np.array([np.sum(summed * np.array([[1, 0.5, 0, 0], [0, 0, 0.5, 1]]))])
