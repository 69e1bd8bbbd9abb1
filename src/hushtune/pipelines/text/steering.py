"""From noisy votes to the next batch's quotas and examples. It is all post-processing."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from hushtune.base.arrays import Flags, Floats, Integers
from hushtune.base.files import Json
from hushtune.pipelines.text.points import Points
from hushtune.pipelines.text.recipes.wasp.history import Tally
from hushtune.pipelines.text.settings import Settings


@dataclass(frozen=True)
class Examples:
    good: list[Json] = field(default_factory=list)
    bad: list[Json] = field(default_factory=list)
    words: dict[str, float] | None = None
    """With their chances. Where they are given, a record's first field is asked for by them alone."""


class Guidance(NamedTuple):
    weights: Floats
    """The generators' shares of a batch."""
    examples: dict[str, Examples]
    """By label."""


def unguided(settings: Settings) -> Guidance:
    return Guidance(weights_of(settings, [], None), dict.fromkeys(settings.labels, Examples()))


def by_votes(settings: Settings, pool: Sequence[Json], tally: Tally | None) -> Guidance:
    examples = {name: examples_of(name, pool, tally, settings.prompts.best) for name in settings.labels}
    return Guidance(weights_of(settings, pool, tally), examples)


def scores_of(tally: Tally, authors: Integers, generators: int) -> Floats:
    """Each generator's mean near vote over the pool's, shrunk toward 1 as far as the noise could explain it.

    The divisor is at least the noise's known variance, so a noisy mean near zero flips and inflates nothing.
    """
    near, counts = tally.votes[0], np.bincount(authors, minlength=generators)
    lead = np.bincount(authors, near - near.mean(), generators) / np.maximum(counts, 1)
    typical = max(float(near.mean()), 0.0)
    return 1 + lead * typical / (typical**2 + tally.sigma**2 / np.maximum(counts, 1))


def weights_of(settings: Settings, pool: Sequence[Json], tally: Tally | None) -> Floats:
    """Equal until there are votes, so that every generator is heard."""
    logits = np.zeros(len(settings.generators))
    if tally is not None:
        logits -= settings.weights.thrift * np.log([generator.cost for generator in settings.generators])
        if settings.weights.temperature is not None:
            authors = np.array([text["generator"] for text in pool[: tally.votes.shape[1]]])
            logits += scores_of(tally, authors, len(logits)) / settings.weights.temperature
    return softmax(logits)


def examples_of(label: str, pool: Sequence[Json], tally: Tally | None, best: int) -> Examples:
    """Ranked by the raw noisy votes. Where a label has few texts, good and bad get half each."""
    if tally is None:
        return Examples()
    own = [number for number, text in enumerate(pool[: tally.votes.shape[1]]) if text["label"] == label]
    near, *far = ([own[n] for n in np.argsort(-votes[own], kind="stable")] for votes in tally.votes)
    good = near[: min(best, (len(own) + 1) // 2)]
    bad = [number for ranking in far for number in ranking if number not in good][:best]
    return Examples([pool[number] for number in good], [pool[number] for number in bad])


def best_voted(pool: Sequence[Json], tally: Tally | None, share: float) -> list[Json]:
    """That share of each label's texts, by near less far votes. Texts that had no vote stay."""
    if tally is None:
        return list(pool)
    net_votes, by_label = tally.votes[0] - tally.votes[1:].sum(axis=0), defaultdict(list)
    for number in np.argsort(-net_votes, kind="stable").tolist():
        by_label[pool[number]["label"]].append(number)
    dropped = {number for own in by_label.values() for number in own[math.ceil(share * len(own)) :]}
    return [text for number, text in enumerate(pool) if number not in dropped]


def find_strays(points: Points, tally: Tally | None) -> Flags:
    """The texts that lie nearer to another label's centre than to their own. The pool's come first.

    A centre weighs its label's texts by the near votes that stand out of the noise, and equally if none do.
    So it estimates where the private texts lie, and some text of each label always stays.
    """
    weights, labels = np.full(len(points.labels), 1e-9), np.unique(points.labels)
    if tally is not None:
        weights[: tally.votes.shape[1]] += np.maximum(tally.votes[0] - tally.sigma, 0)
    centres = ((points.labels == labels[:, None]) * weights) @ points.vectors
    likeness = points.vectors @ centres.T / np.maximum(np.linalg.norm(centres, axis=1), 1e-300)
    return likeness[np.arange(len(weights)), np.searchsorted(labels, points.labels)] < likeness.max(axis=1)


def apportioned(total: int, shares: Floats) -> Integers:
    """By largest remainder."""
    exact = total * shares / shares.sum()
    counts = exact.astype(np.int64)
    counts[np.argsort(counts - exact, kind="stable")[: total - counts.sum()]] += 1
    return counts


def quotas_of(size: int, label_shares: Floats, weights: Floats) -> Integers:
    """Shaped (label, generator). What rounding owes a generator on one label, it gets on the next."""
    quotas, owed = [], np.zeros(len(weights))
    for count in apportioned(size, label_shares):
        owed += count * weights
        quotas.append(apportioned(count, np.maximum(owed, 1e-12)))
        owed -= quotas[-1]
    return np.array(quotas)
