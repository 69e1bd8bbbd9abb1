"""What a first run and a batch both compute from private votes: gradients, margins and noisy rates.

`features` are the embed stage's private arrays. A `measure_` function returns a noisy result. A `compute_`
function returns exact values, each from one unit's own rows, which only a mechanism may read.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import expit

from hushtune.base.arrays import Arrays, Floats, Integers
from hushtune.pipelines.preferences.agreement import estimate_win_rate, margins_to_points
from hushtune.pipelines.preferences.recipes.tuned import calibration, reply_features, risk
from hushtune.pipelines.preferences.recipes.tuned.descent import L2_CLIP_NORM
from hushtune.privacy.mechanisms.gaussian import Gaussian
from hushtune.privacy.mechanisms.sums import noisy_wins
from hushtune.privacy.rows import normalize_rows
from hushtune.privacy.units import group_rows_by_unit

if TYPE_CHECKING:
    from hushtune.privacy.mechanisms.bradley_terry import Gradients


def build_gradients(features: Arrays, cluster_indices: Integers) -> "Gradients":
    """Return the object that sums the votes' clipped gradients with noise, each under its own cluster."""
    # Importing numba would slow a cached run.
    from hushtune.privacy.mechanisms.bradley_terry import Gradients

    scales = risk.compute_risk_scales(features["angles"])
    return Gradients(features["differences"], scales, cluster_indices, features["units"])


def measure_win_rate(points: Floats, units: Integers, mechanism: Gaussian) -> Floats:
    """Return the noisy share that is won of one column of points, and its standard error."""
    (won_and_lost,), sigma = noisy_wins(points, units, mechanism)
    return np.array(estimate_win_rate(won_and_lost, sigma))


def measure_length_rule(features: Arrays, noise: Mapping[str, Gaussian]) -> Arrays:
    """Return `longer_wins`: how often a unit picks the longer reply, with noise, and its standard error.

    A plan that was charged without this sum, and is finished after an upgrade, gets nothing.
    """
    if "longer_wins" not in noise:
        return {}
    chosen, rejected = features["lengths"].T
    points = margins_to_points(chosen - rejected)[:, None]
    return {"longer_wins": measure_win_rate(points, features["units"], noise["longer_wins"])}


def measure_typical_margin(
    features: Arrays, weights: Floats, cluster_indices: Integers, mechanism: Gaussian
) -> float:
    """Return a noisy estimate of the mean size of a vote's margin under its own cluster's reward."""
    margins = compute_cluster_margins(features, weights, cluster_indices)
    sizes = np.minimum(np.abs(margins) / calibration.WIDEST_MARGIN, 1)
    (totals,), sigma = noisy_wins(sizes, features["units"], mechanism)
    return calibration.estimate_typical_margin(totals, sigma)


def compute_cluster_margins(features: Arrays, weights: Floats, cluster_indices: Integers) -> Floats:
    """Return one column: each vote's exact margin under the reward of the cluster that is given for it."""
    margins = reply_features.compute_margins(features, {}, weights)
    return np.take_along_axis(margins, cluster_indices[:, None], axis=1)


def compute_leave_one_out_margins(features: Arrays, weights: Floats, leverage: float) -> Floats:
    """Return each vote's exact margin as if its unit had not been trained on, to first order.

    It takes `leverage` times the unit's clipped gradient off the weights. A unit's margins depend on its own
    rows, and on `weights` and `leverage`, which are noisy.
    """
    margins = np.empty(len(features["units"]))
    for rows in group_rows_by_unit(features["units"]):
        votes = risk.expand_by_risk(normalize_rows(features["differences"][rows]), features["angles"][rows])
        gradient = expit(-votes @ weights) @ votes
        gradient *= L2_CLIP_NORM / max(float(np.linalg.norm(gradient)), L2_CLIP_NORM)
        margins[rows] = votes @ (weights - leverage * gradient)
    return margins
