"""Trade-off curves: how well any test can tell two neighbours apart, if the claim holds.

Under mu-GDP a test's rates obey ndtri(TPR) - ndtri(FPR) <= mu (Dong, Roth and Su, arXiv 1905.02383).
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy
from scipy.special import betaincinv, expit, ndtri

from hushtune.base.arrays import Floats, Integers
from hushtune.privacy.accounting import compute_epsilon, gaussian_delta, gaussian_epsilon
from hushtune.privacy.events import AllowanceEvent, GaussianEvent

TELLING_MU = 2.0
"""Experiments run at this mu. A test then errs on a sixth of the runs, so few runs measure it well."""

# The noise is sought between these multiples of what was charged.
_LEAST_SCALE, _MOST_SCALE = 0.25, 64.0
_LOSS_INTERVAL = 0.01


class Loss(NamedTuple):
    """A privacy loss in both of its usual measures."""

    mu: float
    epsilon: float


def gaussian_loss(mu: float, delta: float) -> Loss:
    """Return the loss of a mu-GDP mechanism at `delta`."""
    return Loss(mu, gaussian_epsilon(mu, delta))


def pure_loss(epsilon: float) -> Loss:
    """Return the loss of an epsilon-DP mechanism, with the least mu that it implies."""
    return Loss(float(-2 * ndtri(expit(-epsilon))), epsilon)


def least_pure_loss(tpr: float, fpr: float) -> Loss:
    """Returns the least loss of a pure-DP mechanism against which a test has these rates."""
    if tpr <= fpr:
        return Loss(0.0, 0.0)
    return pure_loss(math.log(max(tpr / fpr, (1 - fpr) / (1 - tpr))))


def compute_loss(events: Sequence[GaussianEvent], delta: float) -> Loss:
    """Returns what the events cost. With sampling, mu is that of the Gaussian with the same epsilon."""
    epsilon = compute_epsilon(events, delta)
    if _has_sampling(events):
        return Loss(gaussian_mu(epsilon, delta), epsilon)
    return Loss(math.sqrt(sum(event.count / event.noise_multiplier**2 for event in events)), epsilon)


def gaussian_mu(epsilon: float, delta: float) -> float:
    """Returns the mu of the Gaussian mechanism whose curve passes through (epsilon, delta)."""
    if epsilon == 0:
        return 0.0
    return float(scipy.optimize.brentq(lambda mu: gaussian_delta(mu, epsilon) - delta, 1e-9, 1e4, xtol=1e-12))


def least_loss(tpr: float, fpr: float, events: Sequence[GaussianEvent], delta: float) -> Loss:
    """Returns the loss of `events`, with their noise scaled until these rates are just possible."""
    thresholds = sum(event.threshold_delta for event in events if isinstance(event, AllowanceEvent))
    tpr -= thresholds
    if tpr <= fpr:
        return Loss(0.0, 0.0)
    if not _has_sampling(events):
        return gaussian_loss(float(ndtri(tpr) - ndtri(fpr)), delta - thresholds)

    def scaled(scale: float) -> list[GaussianEvent]:
        return [replace(event, noise_multiplier=scale * event.noise_multiplier) for event in events]

    def room(scale: float) -> float:
        return _highest_tpr(scaled(scale), fpr) - tpr

    if room(_MOST_SCALE) >= 0:
        return Loss(0.0, 0.0)
    # Unclipped gradients give rates that no amount of noise explains.
    if room(_LEAST_SCALE) <= 0:
        return compute_loss(scaled(_LEAST_SCALE), delta)
    return compute_loss(scaled(scipy.optimize.brentq(room, _LEAST_SCALE, _MOST_SCALE, rtol=1e-3)), delta)


def least_rate(hits: Integers | int, tries: int, risk: float) -> Floats:
    """Returns the Clopper-Pearson lower limit of a rate, which holds but for a chance of `risk`."""
    return np.nan_to_num(betaincinv(hits, tries - hits + 1, risk), nan=0.0)


def _has_sampling(events: Sequence[GaussianEvent]) -> bool:
    """Return whether any event covers only a sample of the units."""
    return any(event.sampling_rate < 1 for event in events)


def _highest_tpr(events: Sequence[GaussianEvent], fpr: float) -> float:
    """Return the highest true positive rate that the events allow a test with this false positive rate.

    Each point (epsilon, delta) of the events' own curve limits the TPR, in two ways.
    """
    from dp_accounting.pld import privacy_loss_distribution as pld

    losses = pld.identity(_LOSS_INTERVAL)
    for event in events:
        step = pld.from_gaussian_mechanism(
            event.noise_multiplier,
            sampling_prob=event.sampling_rate,
            value_discretization_interval=_LOSS_INTERVAL,
        )
        losses = losses.compose(step.self_compose(event.count))
    epsilons = np.arange(0, 12, 2 * _LOSS_INTERVAL)
    deltas = np.asarray(losses.get_delta_for_epsilon(epsilons))
    by_hits = np.exp(epsilons) * fpr + deltas
    by_misses = 1 - np.exp(-epsilons) * (1 - fpr - deltas)
    return float(min(by_hits.min(), by_misses.min()))
