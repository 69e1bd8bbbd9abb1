"""The curve audit: a lower bound on a mechanism's privacy loss, from telling two neighbouring inputs apart.

A test is fitted on some runs, and its error rates are bounded on the others. The claim is refuted if those
rates lie beyond the trade-off curve of the charged events. The rates assume nothing about the noise.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import ndtri

from hushtune.base.arrays import Floats
from hushtune.base.progress import progress_bar
from hushtune.privacy.audit.curves import compute_loss, least_loss, least_pure_loss, least_rate, pure_loss
from hushtune.privacy.audit.findings import CURVE, AuditFinding
from hushtune.privacy.events import GaussianEvent
from hushtune.privacy.mechanisms.gaussian import Gaussian, spending
from hushtune.privacy.noise import Noise

DELTA = 1e-6
RECORD, USER = "one extreme record", "one user with 50 rows"


@dataclass(frozen=True)
class Experiment:
    """A mechanism on two neighbouring inputs, which the curve audit tries to tell apart."""

    mechanism: str
    canary: str
    events: Sequence[GaussianEvent]
    observe: Callable[[bool, dict[str, Gaussian]], Floats]
    """Runs the real mechanism with or without the canary, and returns a few numbers from its output."""
    step: str = ""
    pure_epsilon: float | None = None
    """For a mechanism that claims pure DP, whose curve is lower than that of the event that it is charged."""


def run_experiment(experiment: Experiment, trials: int, noise: Noise, risk: float) -> AuditFinding:
    """Runs the mechanism `trials` times with the canary, and as often without.

    A true claim is refuted with probability `risk` at most.
    """
    views: dict[bool, list[Floats]] = {False: [], True: []}
    with progress_bar(f"Auditing {experiment.mechanism}", trials) as advance:
        for _ in range(trials):
            for present, seen in views.items():
                seen.append(spending(experiment.events, noise, partial(experiment.observe, present)))
            advance(1)
    tpr, fpr = bound_rates(np.array(views[False]), np.array(views[True]), risk)
    if experiment.pure_epsilon is None:
        claimed, bound = (
            compute_loss(experiment.events, DELTA),
            least_loss(tpr, fpr, experiment.events, DELTA),
        )
    else:
        claimed, bound = pure_loss(experiment.pure_epsilon), least_pure_loss(tpr, fpr)
    return AuditFinding(
        audit=CURVE,
        mechanism=experiment.mechanism,
        step=experiment.step,
        canary=experiment.canary,
        mu_claimed=claimed.mu,
        mu_lower_bound=bound.mu,
        epsilon_claimed=claimed.epsilon,
        epsilon_lower_bound=bound.epsilon,
        delta=DELTA if experiment.pure_epsilon is None else 0.0,
        trials=trials,
    )


def bound_rates(without: Floats, with_canary: Floats, risk: float) -> tuple[float, float]:
    """Returns a lower limit of one test's TPR and an upper limit of its FPR. Both hold but for `risk`.

    Rows are independent runs, as many on each side. The first fifth of them chooses the test.
    """
    fitting = len(without) // 5
    absent, present = _scores(without, with_canary, fitting)
    choices = []
    # The telling tail may be on either side, and may point to either input.
    for hits, misses in ((present, absent), (-absent, -present)):
        thresholds = np.quantile(misses[:fitting], 1 - np.geomspace(0.6, 0.1 / fitting, 60))
        # Limits, and not plain rates, keep a lucky threshold far out in a tail from being chosen.
        tprs, fprs = _limits(hits[:fitting], misses[:fitting], thresholds, risk)
        promise = ndtri(tprs) - ndtri(fprs)
        choices.append((promise.max(), thresholds[[promise.argmax()]], hits[fitting:], misses[fitting:]))
    _, threshold, hits, misses = max(choices, key=lambda choice: choice[0])
    tprs, fprs = _limits(hits, misses, threshold, risk)
    return float(tprs[0]), float(fprs[0])


def _scores(without: Floats, with_canary: Floats, fitting: int) -> tuple[Floats, Floats]:
    """Score each run by a linear discriminant, fitted on the first runs.

    It takes the numbers and their squares, so that a change of scale shows too.
    """
    views = np.stack([without, with_canary])
    # An output that is not a number is evidence too, and must not poison the fit.
    broken = ~(np.abs(views) < 1e100)
    views = np.concatenate([np.where(broken, 0, views), broken.any(axis=-1, keepdims=True)], axis=-1)
    seen = views[:, :fitting].reshape(-1, views.shape[-1])
    views = (views - seen.mean(axis=0)) / np.where(seen.std(axis=0) > 0, seen.std(axis=0), 1)
    features = np.concatenate([views, views**2], axis=-1)
    absent, present = features[:, :fitting]
    spread = np.cov(absent.T) + np.cov(present.T) + 1e-6 * np.eye(features.shape[-1])
    scores = features @ np.linalg.solve(spread, present.mean(axis=0) - absent.mean(axis=0))
    return scores[0], scores[1]


def _limits(hits: Floats, misses: Floats, thresholds: Floats, risk: float) -> tuple[Floats, Floats]:
    """Return limits of the true and false positive rates at each threshold, each at half the risk."""
    true_positives = (hits[:, None] > thresholds).sum(axis=0)
    true_negatives = (misses[:, None] <= thresholds).sum(axis=0)
    return least_rate(true_positives, len(hits), risk / 2), 1 - least_rate(
        true_negatives, len(misses), risk / 2
    )
