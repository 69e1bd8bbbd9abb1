"""From verdicts to a win rate, with what a reader needs in order to doubt it."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
import scipy
from scipy.special import expit

from hushtune.base.files import Json
from hushtune.pipelines.preferences.agreement import compute_wilson_interval

# A failure counts as a tie. Dropping it would let the judge choose which prompts count.
POINTS = {"win": 1.0, "loss": 0.0, "tie": 0.5, "same": 0.5, "failed": 0.5}


def tally_verdicts(verdicts: Sequence[Json]) -> Json:
    """Summarise a judge's verdicts on one contest: win rates with intervals, counts, and position bias."""
    counts = Counter(row["outcome"] for row in verdicts)
    points = [POINTS[row["outcome"]] for row in verdicts]
    extra_length = [len(row["aligned"]) - len(row["base"]) for row in verdicts]
    asked = [
        row[order] for row in verdicts for order in ("aligned_first", "base_first") if row[order] is not None
    ]
    answered = bool(counts["win"] + counts["loss"] + counts["tie"]) or not counts["failed"]
    controlled, controlled_interval = fit_length_controlled_rate(points, extra_length)
    return {
        "name": verdicts[0]["judge"],
        "prompts": len(verdicts),
        "win_rate": float(np.mean(points)) if answered else None,
        "standard_error": _compute_standard_error(points) if answered else None,
        "interval": compute_wilson_interval(float(np.mean(points)), len(points)) if answered else None,
        "length_controlled_win_rate": controlled if answered else None,
        "length_controlled_interval": controlled_interval if answered else None,
        "wins": counts["win"],
        "losses": counts["loss"],
        "ties": counts["tie"] + counts["same"],
        "identical_replies": counts["same"],
        "failures": counts["failed"],
        "first_position_rate": float(np.mean([chance > 0.5 for chance in asked])) if asked else None,
    }


def group_by_contest(verdicts: Sequence[Json]) -> dict[tuple[str, str], list[Json]]:
    """Group verdict rows by the names of the two models that they compare."""
    contests: dict[tuple[str, str], list[Json]] = {}
    for row in verdicts:
        contests.setdefault((row["model"], row["against"]), []).append(row)
    return contests


def fit_length_controlled_rate(
    points: Sequence[float], extra_length: Sequence[int]
) -> tuple[float, tuple[float, float]]:
    """Return the win rate that replies of equal length would have, and its 95% interval.

    The rate is predicted by a logistic fit on the difference in length, and the interval comes from that
    fit's curvature.
    """
    lengths, outcomes = np.array(extra_length, float), np.array(points)
    squashed = np.tanh(lengths / (math.sqrt(np.mean(lengths**2)) or 1))

    def compute_loss(fit: Sequence[float]) -> float:
        """Return the penalised logistic loss of an intercept and a slope."""
        logits = fit[0] + fit[1] * squashed
        # The small penalty keeps the fit finite when length alone explains every verdict.
        penalty = 0.01 * (fit[0] ** 2 + fit[1] ** 2)
        return float((np.logaddexp(0, logits) - outcomes * logits).sum() + penalty)

    fit = scipy.optimize.minimize(compute_loss, [0.0, 0.0]).x
    design = np.column_stack([np.ones(len(squashed)), squashed])
    chances = expit(design @ fit)
    curvature = design.T @ (design * (chances * (1 - chances))[:, None]) + 0.02 * np.eye(2)
    half_width = 1.96 * math.sqrt(np.linalg.inv(curvature)[0, 0])
    return float(expit(fit[0])), (float(expit(fit[0] - half_width)), float(expit(fit[0] + half_width)))


def _compute_standard_error(points: Sequence[float]) -> float | None:
    """Return the standard error of the mean of the points, or None if there is only one."""
    return float(np.std(points, ddof=1) / math.sqrt(len(points))) if len(points) > 1 else None
