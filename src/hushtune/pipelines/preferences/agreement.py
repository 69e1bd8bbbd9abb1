"""Agreement with labelled pairs, beside the figures that show whether it is only a liking for length."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from hushtune.base.arrays import Floats, Integers
from hushtune.base.files import Json

Scorer = Callable[[Sequence[str], Sequence[str]], Floats]
"""From prompts and replies to a score for each reply, or a row of them with one for each cluster."""

# Replies are of about equal length when the shorter has this share of the longer's characters.
ABOUT_EQUAL = 0.8


@dataclass(frozen=True)
class Agreement:
    pairs: int
    agreement: float
    interval: tuple[float, float]
    """At 95%."""
    longer_wins: float
    equal_length_pairs: int
    equal_length_agreement: float | None


@dataclass(frozen=True)
class Score:
    """Exact figures on the scored file. They are not differentially private. Intervals are at 95%."""

    pairs: int
    agreement: float
    interval: tuple[float, float] = (0.0, 1.0)
    longer_wins: float | None = None
    """What "the longer reply wins" scores."""
    equal_length_pairs: int = 0
    equal_length_agreement: float | None = None
    by_cluster: dict[int, float] = field(default_factory=dict)
    synthetic_accuracy: float | None = None
    """Of a new reward, trained on the synthetic pairs alone. None until those pairs are made."""
    synthetic_interval: tuple[float, float] | None = None


def summarize_agreement(points: Floats) -> Agreement:
    """From the table that `tabulate_agreement` makes."""
    agreed, longer, at_equal_length = points.T
    equal = at_equal_length[~np.isnan(at_equal_length)]
    rate = float(agreed.mean())
    at_equal = float(equal.mean()) if len(equal) else None
    return Agreement(
        len(points),
        rate,
        compute_wilson_interval(rate, len(points)),
        float(longer.mean()),
        len(equal),
        at_equal,
    )


def tabulate_agreement(margins: Floats, shares: Floats, lengths: Integers) -> Floats:
    """For each pair: whether the rewards agree, whether the longer reply won, and the first again for
    replies of about equal length, else NaN. `margins` is chosen minus rejected, with a column a cluster.

    The cluster is drawn by its share: one picked by the pair would read the label.
    """
    agreed = np.einsum("nk,k->n", margins_to_points(margins), shares)
    longer = margins_to_points(lengths[:, 0] - lengths[:, 1])
    equal = lengths.min(axis=1) >= ABOUT_EQUAL * lengths.max(axis=1)
    return np.column_stack([agreed, longer, np.where(equal, agreed, np.nan)])


def margins_to_points(margins: Floats | Integers) -> Floats:
    """1 where the margin is positive and 0 where it is negative. A tie counts half."""
    return (np.sign(margins) + 1) / 2


def measure_reply_lengths(pairs: Sequence[Json]) -> Integers:
    return np.array([[len(pair["chosen"]), len(pair["rejected"])] for pair in pairs], np.int64).reshape(-1, 2)


def compute_wilson_interval(rate: float, count: int) -> tuple[float, float]:
    """Wilson's 95% interval for independent trials. With half points among them it errs on the wide side."""
    weight = 1.96**2 / count
    middle, reach = rate + weight / 2, math.sqrt(max(0.0, weight * rate * (1 - rate)) + weight**2 / 4)
    return max(0.0, (middle - reach) / (1 + weight)), min(1.0, (middle + reach) / (1 + weight))
