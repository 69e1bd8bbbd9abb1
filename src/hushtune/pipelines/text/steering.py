"""From scores on the texts so far to the next batch's quotas. It is all post-processing."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from hushtune.base.arrays import Floats, Integers
from hushtune.base.files import Json
from hushtune.pipelines.text.settings import Settings


@dataclass(frozen=True)
class Tally:
    """Votes for the texts that had been written when they were cast."""

    votes: Floats
    """Shaped (side, text): the near votes, and then any far votes."""
    sigma: float
    """The standard deviation of the noise in each count."""


@dataclass(frozen=True)
class Examples:
    """What guides the prompts of one label."""

    good: list[Json] = field(default_factory=list)
    """Synthetic texts that are like the private ones."""
    bad: list[Json] = field(default_factory=list)
    """Synthetic texts that are unlike them."""
    words: dict[str, float] | None = None
    """With their chances. Where they are given, a record's first field is asked for by them alone."""


class Guidance(NamedTuple):
    """What guides the writing of one batch."""

    weights: Floats
    """The generators' shares of the batch."""
    examples: dict[str, Examples]
    """By label."""


def build_initial_guidance(settings: Settings) -> Guidance:
    """Return the guidance for a first batch: equal shares for the generators, and no examples."""
    return Guidance(compute_generator_weights(settings, [], None), dict.fromkeys(settings.labels, Examples()))


def score_generators(tally: Tally, authors: Integers, generators: int) -> Floats:
    """Return each generator's mean near vote over that of all texts, shrunk toward 1 to allow for noise.

    `authors` has the number of each text's generator. The divisor is at least the noise's known variance, so
    a noisy mean near zero flips and inflates nothing.
    """
    near_votes = tally.votes[0]
    counts = np.maximum(np.bincount(authors, minlength=generators), 1)
    lead = np.bincount(authors, near_votes - near_votes.mean(), generators) / counts
    typical = max(float(near_votes.mean()), 0.0)
    return 1 + lead * typical / (typical**2 + tally.sigma**2 / counts)


def compute_generator_weights(settings: Settings, pool: Sequence[Json], tally: Tally | None) -> Floats:
    """Return each generator's share of the next batch, from the votes for its texts and from its cost.

    The shares are equal until there are votes, so that every generator is tried.
    """
    logits = np.zeros(len(settings.generators))
    if tally is not None:
        logits -= settings.weights.thrift * np.log([generator.cost for generator in settings.generators])
        if settings.weights.temperature is not None:
            authors = np.array([text["generator"] for text in pool[: tally.votes.shape[1]]])
            logits += score_generators(tally, authors, len(logits)) / settings.weights.temperature
    return softmax(logits)


def apportion(total: int, shares: Floats) -> Integers:
    """Split `total` into whole numbers in proportion to `shares`, by the largest remainder method."""
    exact = total * shares / shares.sum()
    counts = exact.astype(np.int64)
    counts[np.argsort(counts - exact, kind="stable")[: total - counts.sum()]] += 1
    return counts


def compute_quotas(size: int, label_shares: Floats, weights: Floats) -> Integers:
    """Return how many of a batch's texts each generator writes for each label, shaped (label, generator).

    What rounding owes a generator on one label, it gets on the next.
    """
    quotas = []
    owed = np.zeros(len(weights))
    for count in apportion(size, label_shares):
        owed += count * weights
        quotas.append(apportion(count, np.maximum(owed, 1e-12)))
        owed -= quotas[-1]
    return np.array(quotas)
