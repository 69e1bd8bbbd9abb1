"""Comparing the models' replies by the released reward.

It labelled their training pairs, so it is no independent judge: it shows whether a model learnt what the
reward had to teach.
"""

from collections.abc import Sequence

import numpy as np

from hushtune.base.arrays import Floats
from hushtune.base.files import Json
from hushtune.base.formats import read_parquet
from hushtune.engine.jobs import PublicJob
from hushtune.pipelines.preferences.agreement import compute_wilson_interval, margins_to_points
from hushtune.pipelines.preferences.rewards.scoring import ClusterReward, score_candidates
from hushtune.pipelines.preferences.settings import Settings


def score_contests(job: PublicJob[Settings], contests: dict[tuple[str, str], list[Json]]) -> dict[str, Json]:
    """Score both models' replies in each contest with the reward, and return win rates by `A_vs_B`."""
    reward, candidates = ClusterReward.from_job(job), read_parquet(job.inputs["candidates.parquet"])
    scores = [
        table[:, reward.pick_cluster_index(row["prompt"])]
        for row, table in zip(candidates, score_candidates(job), strict=True)
    ]
    slope, figures = fit_length_slope(candidates, np.array(scores)), {}
    for names, rows in contests.items():
        ours, theirs = ([row[side] for row in rows] for side in ("aligned", "base"))
        both = reward.score([row["prompt"] for row in rows] * 2, ours + theirs)
        margins = np.subtract(*np.split(both, 2))
        figures["_vs_".join(names)] = tally_margins(margins, ours, theirs, slope)
    return figures


def fit_length_slope(candidates: Sequence[Json], scores: Floats) -> float:
    """Return how much a reply's score rises with its log length, among the candidates for one prompt."""
    lengths = np.array([_measure_log_lengths(row["replies"]) for row in candidates])
    lengths -= lengths.mean(axis=1, keepdims=True)
    return float((lengths * scores).sum() / max(np.square(lengths).sum(), 1e-9))


def tally_margins(margins: Floats, ours: Sequence[str], theirs: Sequence[str], slope: float) -> Json:
    """Summarise the reward margins of our replies over theirs as win rates, raw and at equal length.

    At equal length, each margin loses what `slope` gives for the difference in log length.
    """
    margins = np.where(np.array(ours) == np.array(theirs), 0.0, margins)
    from_length = slope * (_measure_log_lengths(ours) - _measure_log_lengths(theirs))
    raw, equal = (float(margins_to_points(values).mean()) for values in (margins, margins - from_length))
    share = float(np.clip(from_length.sum() / margins.sum(), 0, 1)) if margins.sum() > 0 else None
    return {
        "prompts": len(margins),
        "win_rate": raw,
        "interval": compute_wilson_interval(raw, len(margins)),
        "equal_length_win_rate": equal,
        "equal_length_interval": compute_wilson_interval(equal, len(margins)),
        "share_from_length": share,
    }


def _measure_log_lengths(replies: Sequence[str]) -> Floats:
    """Return the logarithm of one plus each reply's number of characters."""
    return np.log1p([len(reply) for reply in replies])
