"""How the synthetic rows compare with the holdout's noisy counts. It is all post-processing."""

import math

import numpy as np

from hushtune.base.arrays import Floats
from hushtune.base.files import Json
from hushtune.pipelines.tables.marginals import tails
from hushtune.pipelines.tables.marginals.measurements import Measurement, MeasurementSet, estimate_row_count
from hushtune.privacy.mechanisms.marginals import ExactMarginals

_REDRAWS = 1000


def compare_with_holdout(held: MeasurementSet, synthetic: ExactMarginals, learnt_rows: float) -> Json:
    """Compare the synthetic rows with the holdout's noisy counts, and return that part of `metrics.json`.

    `learnt_rows` is the noisy number of the rows that were not held out.
    """
    names, held_rows = list(held.facts["schema"]), estimate_row_count(held.measurements)
    columns = [
        tails.estimate_one_way(held.measurements, number, synthetic.sizes) for number in range(len(names))
    ]
    relations = [measurement for measurement in held.measurements if len(measurement.clique) > 1]
    compared = [
        {"columns": [names[column] for column in measurement.clique]}
        | _measure_error(measurement, synthetic[measurement.clique], held_rows, learnt_rows)
        for measurement in (*filter(None, columns), *relations)
    ]
    scores = held.facts.get("scores")
    return {
        "noisy_rows": round(held_rows),
        "error": float(np.mean([each["error"] for each in compared])),
        "expected": float(np.mean([each["expected"] for each in compared])),
        "auc": estimate_auc(np.array(scores["counts"]), scores["sigma"]) if scores else None,
        "marginals": compared,
    }


def _measure_error(held: Measurement, synthetic: Floats, held_rows: float, learnt_rows: float) -> Json:
    """Return the L1 error of one marginal, and the error that a true copy of the other rows would show."""
    shares = synthetic / synthetic.sum()
    variances = (held.sigma / held_rows) ** 2 + shares * (1 - shares) * (1 / held_rows + 1 / learnt_rows)
    return {
        "error": float(np.abs(shares - held.counts / held_rows).sum()),
        "expected": float(math.sqrt(2 / math.pi) * np.sqrt(variances).sum()),
    }


def estimate_auc(counts: Floats, sigma: float) -> Json | None:
    """Estimate the mean AUC, with a 95% interval, from noisy counts shaped (class, score, has the class).

    A class is left out if the noise could hide either of its sides. Return None if all are.
    """
    noise_on_sums = sigma * math.sqrt(counts.shape[1])
    counts = counts[counts.sum(axis=1).min(axis=1) > 4 * noise_on_sums]
    if not len(counts):
        return None
    # Each count varies by its noise, and as a count of sampled rows does.
    spread = np.sqrt(sigma**2 + np.maximum(counts, 0))
    redrawn = np.random.default_rng(0).normal(counts, spread, (_REDRAWS, *counts.shape))
    interval = np.quantile(_compute_mean_auc(redrawn), [0.025, 0.975])
    return {
        "value": float(np.clip(_compute_mean_auc(counts), 0, 1)),
        "interval": np.clip(interval, 0, 1).tolist(),
    }


def _compute_mean_auc(counts: Floats) -> Floats:
    """Return the mean AUC over the classes, from counts shaped (..., class, score, has the class).

    Negative counts stay as they are, since raising them to zero would pull the AUC toward a half.
    """
    without, within = counts[..., 0], counts[..., 1]
    outranked = np.cumsum(without, axis=-1) - without / 2
    return np.mean((within * outranked).sum(axis=-1) / (within.sum(axis=-1) * without.sum(axis=-1)), axis=-1)
