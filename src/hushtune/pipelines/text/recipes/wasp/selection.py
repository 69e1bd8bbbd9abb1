"""Which synthetic texts the noisy votes favour. It is all post-processing."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from hushtune.base.arrays import Flags, Floats
from hushtune.base.files import Json
from hushtune.pipelines.text.points import Points
from hushtune.pipelines.text.steering import Examples, Tally


def select_examples(label: str, pool: Sequence[Json], tally: Tally | None, count: int) -> Examples:
    """Return a label's `count` texts with the most near votes as good, and with the most far votes as bad.

    They are ranked by the raw noisy votes. Where a label has few texts, good and bad get half each.
    """
    if tally is None:
        return Examples()
    own = [number for number, text in enumerate(pool[: tally.votes.shape[1]]) if text["label"] == label]
    good = _sort_by_votes(own, tally.votes[0])[: min(count, (len(own) + 1) // 2)]
    bad = []
    if len(tally.votes) > 1:
        bad = [number for number in _sort_by_votes(own, tally.votes[1]) if number not in good][:count]
    return Examples([pool[number] for number in good], [pool[number] for number in bad])


def _sort_by_votes(numbers: list[int], votes: Floats) -> list[int]:
    """Sort the numbers of texts by their votes, most first."""
    return [numbers[place] for place in np.argsort(-votes[numbers], kind="stable")]


def select_best_voted(pool: Sequence[Json], tally: Tally | None, share: float) -> list[Json]:
    """Return that share of each label's texts, by near less far votes. Texts that were not voted on stay."""
    if tally is None:
        return list(pool)
    net_votes = tally.votes[0] - tally.votes[1:].sum(axis=0)
    by_label = defaultdict(list)
    for number in np.argsort(-net_votes, kind="stable").tolist():
        by_label[pool[number]["label"]].append(number)
    dropped = {number for own in by_label.values() for number in own[math.ceil(share * len(own)) :]}
    return [text for number, text in enumerate(pool) if number not in dropped]


def find_strays(points: Points, tally: Tally | None) -> Flags:
    """Flag the texts that lie nearer to another label's centre than to their own.

    The texts that were voted on come first in `points`. A centre weighs its label's texts by the near votes
    that stand out of the noise, and equally if none do. So it estimates where the private texts lie, and some
    text of each label always stays.
    """
    weights = np.full(len(points.labels), 1e-9)
    if tally is not None:
        weights[: tally.votes.shape[1]] += np.maximum(tally.votes[0] - tally.sigma, 0)
    labels = np.unique(points.labels)
    centres = ((points.labels == labels[:, None]) * weights) @ points.vectors
    similarity = points.vectors @ centres.T / np.maximum(np.linalg.norm(centres, axis=1), 1e-300)
    own = similarity[np.arange(len(weights)), np.searchsorted(labels, points.labels)]
    return own < similarity.max(axis=1)
