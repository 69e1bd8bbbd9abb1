"""How often a reward agrees with labelled pairs, with figures that show whether it only likes length."""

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
    """How often a reward or a judge picked the reply that people picked."""

    pairs: int
    agreement: float
    interval: tuple[float, float]
    """At 95%."""
    longer_wins: float
    equal_length_pairs: int
    equal_length_agreement: float | None


@dataclass(frozen=True)
class Score:
    """How well the released rewards agree with a file of labelled pairs.

    The figures are exact, and so are not differentially private.
    """

    pairs: int
    """The number of pairs that were scored."""
    agreement: float
    """The share on which the rewards pick the chosen reply, averaged over clusters by their size."""
    interval: tuple[float, float] = (0.0, 1.0)
    """The 95% interval of `agreement`."""
    longer_wins: float | None = None
    """The agreement of the rule "the longer reply wins"."""
    equal_length_pairs: int = 0
    """The number of pairs whose shorter reply has at least 80% of the longer's characters."""
    equal_length_agreement: float | None = None
    """The agreement on those pairs. None if there are none."""
    by_cluster: dict[int, float] = field(default_factory=dict)
    """The agreement of each cluster's reward by itself."""
    synthetic_accuracy: float | None = None
    """The agreement of a new reward, trained on the synthetic pairs alone. None until they are made."""
    synthetic_interval: tuple[float, float] | None = None
    """The 95% interval of `synthetic_accuracy`."""


def summarize_agreement(points: Floats) -> Agreement:
    """Average a table of per-pair points, as `tabulate_agreement` makes it, into overall agreement rates."""
    agreed, longer, at_equal_length = points.T
    equal = at_equal_length[~np.isnan(at_equal_length)]
    rate = float(agreed.mean())
    return Agreement(
        pairs=len(points),
        agreement=rate,
        interval=compute_wilson_interval(rate, len(points)),
        longer_wins=float(longer.mean()),
        equal_length_pairs=len(equal),
        equal_length_agreement=float(equal.mean()) if len(equal) else None,
    )


def tabulate_agreement(margins: Floats, shares: Floats, lengths: Integers) -> Floats:
    """Return three points from 0 to 1 for each pair, each of which depends on that pair alone.

    They say whether the rewards agree with its label, whether the longer reply won, and the first again if
    its replies are of about equal length (else NaN). `margins` is chosen minus rejected, with a column a
    cluster. Clusters count by their `shares`: one that was picked by the pair would read the label.
    """
    agreed = np.einsum("nk,k->n", margins_to_points(margins), shares)
    longer = margins_to_points(lengths[:, 0] - lengths[:, 1])
    equal = lengths.min(axis=1) >= ABOUT_EQUAL * lengths.max(axis=1)
    return np.column_stack([agreed, longer, np.where(equal, agreed, np.nan)])


def margins_to_points(margins: Floats | Integers) -> Floats:
    """Return 1 where the margin is positive, 0 where it is negative, and a half for a tie."""
    return (np.sign(margins) + 1) / 2


def measure_reply_lengths(pairs: Sequence[Json]) -> Integers:
    """Return a row for each pair, with the number of characters in its chosen and its rejected reply."""
    return np.array([[len(pair["chosen"]), len(pair["rejected"])] for pair in pairs], np.int64).reshape(-1, 2)


def compute_wilson_interval(rate: float, count: int) -> tuple[float, float]:
    """Return Wilson's 95% interval for a rate over `count` independent trials.

    With half points among the trials it errs on the wide side.
    """
    weight = 1.96**2 / count
    middle = rate + weight / 2
    half_width = math.sqrt(max(0.0, weight * rate * (1 - rate)) + weight**2 / 4)
    return max(0.0, (middle - half_width) / (1 + weight)), min(1.0, (middle + half_width) / (1 + weight))


def estimate_win_rate(won_and_lost: Floats, sigma: float) -> tuple[float, float]:
    """Return the share won and its standard error, from noisy totals of the points won and lost.

    `sigma` is the standard deviation of each total's noise. The error covers both noise and sampling.
    """
    won, lost = np.maximum(won_and_lost, 0)
    # The count is noisy too. Taking a low value for it errs toward a wide error.
    count = won + lost - math.sqrt(2) * sigma
    if count < 1:
        return 0.5, 0.5
    rate = won / (won + lost)
    variance = 0.25 / count + (rate**2 + (1 - rate) ** 2) * (sigma / count) ** 2
    return float(rate), min(math.sqrt(variance), 0.5)
