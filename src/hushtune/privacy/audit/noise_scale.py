"""The noise audit: the noise that each recorded call really draws, against the event that was charged.

Each call is repeated until it has drawn enough noise to measure. So a sum with one coordinate and a hundredth
of the budget is checked as closely as the largest.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import chdtri

from hushtune.base.arrays import Floats
from hushtune.privacy.audit.calls import Call, NoisySum, ThresholdedCounts
from hushtune.privacy.audit.curves import gaussian_loss
from hushtune.privacy.audit.experiments import DELTA
from hushtune.privacy.audit.findings import NOISE, AuditFinding

_DRAWS = 5000
# Far above any threshold, so that every noisy count is returned.
_COMMON = 10**5


def measure_noise(mechanism: str, calls: Sequence[Call], risk: float) -> list[AuditFinding]:
    """Returns a finding for each event, about that call of it whose noise fell the furthest short.

    If all calls have the noise that was charged, any is refuted with probability `risk` at most.
    """
    gaussian = [call for call in calls if isinstance(call, NoisySum | ThresholdedCounts)]
    worst: dict[str, AuditFinding] = {}
    for call in gaussian:
        found = _measured(mechanism, call, risk / len(gaussian))
        if found.step not in worst or _excess(found) > _excess(worst[found.step]):
            worst[found.step] = found
    return list(worst.values())


def _excess(finding: AuditFinding) -> float:
    """Return the ratio of a row's measured mu to its claimed one."""
    return finding.mu_lower_bound / finding.mu_claimed


def _measured(mechanism: str, call: Call, risk: float) -> AuditFinding:
    """Repeat one call, and return a finding on the noise that it drew."""
    errors = _errors_of_sum(call) if isinstance(call, NoisySum) else _errors_of_counts(call)
    # Around their own mean, since noise that is the same every time hides nothing.
    squares = float(np.square(errors - errors.mean(axis=0)).sum())
    freedom = errors.size - errors.shape[1]
    # A chi-squared variable falls below this quantile with probability `risk`.
    largest_sigma = math.sqrt(squares / chdtri(freedom, 1 - risk))
    claimed, bound = gaussian_loss(call.mu, DELTA), gaussian_loss(1 / max(largest_sigma, 1e-6), DELTA)
    return AuditFinding(
        audit=NOISE,
        mechanism=mechanism,
        step=call.charged.name,
        canary="one that moves a sum by its stated sensitivity",
        mu_claimed=claimed.mu,
        mu_lower_bound=bound.mu,
        epsilon_claimed=claimed.epsilon,
        epsilon_lower_bound=bound.epsilon,
        delta=DELTA,
        trials=errors.size,
    )


def _errors_of_sum(call: Call) -> Floats:
    """Repeat a noisy sum, and return the noise of each repeat in units of the sensitivity."""
    answers = [call.repeat(call.exact) for _ in range(1 + math.ceil(_DRAWS / call.exact.size))]
    if "parts" in call.arguments:
        # A site's part is private only in a sum of so many, which has that many times its variance.
        answers = [steps * step * math.sqrt(call.arguments["parts"]) for steps, step in answers]
    errors = np.reshape(answers, (len(answers), -1)) - call.exact.ravel()
    return errors / call.arguments["l2_sensitivity"]


def _errors_of_counts(call: Call) -> Floats:
    """Repeat thresholded counts, and return the noise of each repeat in units of the sensitivity.

    The run's own counts would be cut off by the threshold, so high ones take their place.
    """
    tallies = [dict.fromkeys(range(math.ceil(_DRAWS / len(call.exact))), _COMMON) for _ in call.exact]
    answers = [[count for found in call.repeat(tallies) for count in found.values()] for _ in range(2)]
    return (np.array(answers) - _COMMON) / math.sqrt(len(tallies))
