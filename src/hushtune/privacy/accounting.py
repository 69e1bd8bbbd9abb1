"""From events to epsilon, and from a target epsilon to noise. Rounding errs toward more noise."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import scipy
from scipy.special import log_ndtr, ndtr

from hushtune.base.arrays import Floats
from hushtune.base.errors import BadInput
from hushtune.privacy.events import AllowanceEvent, GaussianEvent

LEAST_NOISE, MOST_NOISE = 0.05, 1e7
# Composing by FFT rounds either way, by about this much probability a step. It is taken out of delta.
ROUNDING_PER_STEP = 1e-15
_GRID = 4000
# The part of a plan's delta that a threshold or the tail of sampling takes. With more, such plans would use
# up a usual cap's room for them before its epsilon.
SLACK_SHARE = 3 / 8


def compute_epsilon(events: Sequence[GaussianEvent], delta: float, near: float | None = None) -> float:
    """Return an upper bound on the epsilon of all `events` together, for adding or removing one unit.

    It assumes that the events were fixed before any result was seen. The queries may adapt. Plain Gaussians
    merge into one, whose curve is exact; sampled ones go through dp_accounting's pessimistic privacy loss
    distributions. `near` is a guess at the answer, and saves time.
    """
    plain = _plain_epsilon(events, delta)
    if all(event.sampling_rate == 1 for event in events):
        return plain
    # The grid must suit the answer, so approach it from above: sampling only lowers epsilon.
    bound, scale = plain, math.inf
    if near is not None:
        bound, scale = min(plain, _sampled_epsilon(events, delta, near)), near
    while 0 < bound < scale / 2:
        scale = bound
        bound = min(bound, _sampled_epsilon(events, delta, scale))
    return bound


def calibrate_events(
    events_at: Callable[[float], Sequence[GaussianEvent]], epsilon: float, delta: float
) -> list[GaussianEvent]:
    """Return `events_at` with the least noise at which they cost at most `epsilon`."""
    return list(events_at(calibrate(events_at, epsilon, delta)))


def calibrate(events_at: Callable[[float], Sequence[GaussianEvent]], epsilon: float, delta: float) -> float:
    """Return a noise multiplier, within 0.1% of the least, at which `events_at` costs at most `epsilon`."""

    def fits(noise_multiplier: float) -> bool:
        events = events_at(noise_multiplier)
        if _plain_epsilon(events, delta) <= epsilon:
            return True
        sampled = any(event.sampling_rate < 1 for event in events)
        return sampled and _sampled_epsilon(events, delta, epsilon) <= epsilon

    low, high = _bracket(fits)
    while high > low * 1.001:
        middle = math.sqrt(low * high)
        low, high = (low, middle) if fits(middle) else (middle, high)
    return high


@lru_cache(maxsize=64)
def calibrate_whole_budget(epsilon: float, delta: float) -> float:
    """Return the noise multiplier of one Gaussian sum that takes the whole budget.

    It is the noise's standard deviation, counted in units. Sums whose multipliers are this one over the root
    of their shares cost the same together, if the shares add up to 1.
    """
    # A hair more, so that rounding in the shares of it cannot take their total over the budget.
    return calibrate(lambda m: [GaussianEvent("whole", m)], epsilon, delta) * (1 + 1e-9)


def _bracket(fits: Callable[[float], bool]) -> tuple[float, float]:
    """Return two noise multipliers between which lies the least that `fits`.

    The search comes down from above, because too little noise is slow to account for.
    """
    if not fits(MOST_NOISE):
        raise BadInput("No amount of noise reaches this privacy.epsilon and privacy.delta. Raise one.")
    high = MOST_NOISE
    while high > LEAST_NOISE:
        low = max(high / (8 if high > 16 else 2), LEAST_NOISE)
        if not fits(low):
            return low, high
        high = low
    return high, high


def round_up(value: float, digits: int = 4) -> float:
    """Round to `digits` significant digits, never downward."""
    if value == 0:
        return 0.0
    places = digits - 1 - math.floor(math.log10(value))
    return round(math.ceil(value * 10**places) / 10**places, places)


def gaussian_bound(events: Sequence[GaussianEvent], delta: float) -> tuple[float, float]:
    """Return a mu and a slack such that the events together are mu-GDP but for a chance of the slack.

    That is, their privacy curve is under slack + (1 - slack) x the Gaussian mechanism's, at every epsilon.

    A threshold's slack is its own delta. Sampling has a heavier tail than any Gaussian that is near it, so it
    takes a part of `delta`, and mu is read off its privacy loss distribution.
    """
    mu, slack = _plain_mu(events), _thresholds(events)
    if all(event.sampling_rate == 1 for event in events):
        return mu, slack
    tail, rounding = SLACK_SHARE * delta, ROUNDING_PER_STEP * sum(event.count for event in events)
    scale = max(compute_epsilon(events, slack + tail), 1e-3)
    losses = _loss_distribution(events, scale)
    last = losses.get_epsilon_for_delta(max(0.0, tail - rounding))
    if math.isinf(last):
        return mu, slack
    grid = np.linspace(0, last, _GRID)
    curve = np.asarray(losses.get_delta_for_epsilon(grid[:-1])) + rounding

    def room(trial: float) -> float:
        # Both curves fall, so each cell's start is held against the Gaussian's at its end.
        return float(np.min(tail + (1 - tail) * gaussian_delta(trial, grid[1:]) - curve))

    if room(mu) <= 0 or room(1e-9) >= 0:
        return mu, slack
    return float(scipy.optimize.brentq(room, 1e-9, mu, xtol=1e-14)) * (1 + 1e-9), slack + tail


def gaussian_delta(mu: float, epsilon: float | Floats) -> Floats:
    """Return the exact delta of a mu-GDP mechanism at `epsilon` (Dong, Roth and Su, arXiv 1905.02383)."""
    far_tail = np.exp(np.minimum(0.0, epsilon + log_ndtr(-mu / 2 - epsilon / mu)))
    return np.asarray(ndtr(mu / 2 - epsilon / mu) - far_tail)


def gaussian_epsilon(mu: float, delta: float) -> float:
    """Return the exact epsilon of a mu-GDP mechanism at `delta`, rounded up."""
    if delta <= 0 or math.isinf(mu):
        return math.inf
    if mu == 0 or gaussian_delta(mu, 0) <= delta:
        return 0.0
    root = scipy.optimize.brentq(lambda e: gaussian_delta(mu, e) - delta, 0, mu * (mu / 2 + 40), xtol=1e-14)
    return float(root) * (1 + 1e-9)


def _plain_mu(events: Sequence[GaussianEvent]) -> float:
    """Return the mu of the events together, as if none were sampled."""
    return math.sqrt(sum(event.count / event.noise_multiplier**2 for event in events))


def _thresholds(events: Sequence[GaussianEvent]) -> float:
    """Return the part of delta that the events' thresholds take."""
    return sum(event.threshold_delta for event in events if isinstance(event, AllowanceEvent))


def _plain_epsilon(events: Sequence[GaussianEvent], delta: float) -> float:
    """Return the epsilon of the events together, as if none were sampled."""
    return gaussian_epsilon(_plain_mu(events), delta - _thresholds(events))


def _sampled_epsilon(events: Sequence[GaussianEvent], delta: float, scale: float) -> float:
    """Return the events' epsilon from their privacy loss distribution, tightly if it is near `scale`."""
    left = delta - _thresholds(events) - ROUNDING_PER_STEP * sum(event.count for event in events)
    return float(_loss_distribution(events, scale).get_epsilon_for_delta(max(0.0, left)))


def _loss_distribution(events: Sequence[GaussianEvent], scale: float) -> Any:
    """Return the privacy loss distribution of the events together, without their thresholds.

    It is pessimistic on any grid, and tight for an epsilon near `scale`.
    """
    from dp_accounting.pld import privacy_loss_distribution as pld

    interval = scale / (100 * math.sqrt(sum(event.count for event in events)))
    total = pld.identity(interval)
    if plain := [event for event in events if event.sampling_rate == 1]:
        total = pld.from_gaussian_mechanism(1 / _plain_mu(plain), value_discretization_interval=interval)
    for event in events:
        if event.sampling_rate < 1:
            step = pld.from_gaussian_mechanism(
                event.noise_multiplier,
                sampling_prob=event.sampling_rate,
                value_discretization_interval=interval,
            )
            total = total.compose(step.self_compose(event.count))
    return total
