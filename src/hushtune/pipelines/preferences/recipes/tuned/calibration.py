"""From a reward's margin to the chance that a person agrees with it. It is given noisy results alone.

A reward is too sure of the votes that it was trained on. So a validation split stays out of the first half of
the descent, and the agreement on it sets the slope: a typical margin is given that chance. With few units
that fifth would say too little, so a leave-one-out agreement takes its place.
"""

from scipy.special import logit

from hushtune.base.arrays import Floats
from hushtune.pipelines.preferences.agreement import estimate_win_rate

VALIDATION_SHARE = 0.2
WIDEST_MARGIN = 4.0
FEW_UNITS = 10_000


def estimate_typical_margin(totals: Floats, sigma: float) -> float:
    """Return the mean size of a margin, from the noisy totals of m and 1 - m for capped, scaled margins m.

    A standard error is added, since too small a value would overstate confidence.
    """
    return WIDEST_MARGIN * min(1.0, estimate_win_rate(totals, sigma)[0] + sigma / max(totals.sum(), 1e-9))


def fit_confidence_slope(agreement: Floats, typical_margin: float) -> float:
    """Return the slope at which expit(slope * margin) is the chance that a person agrees with a label.

    `agreement` is a rate and its standard error. A lead over chance within that error counts for nothing.
    """
    lead, error = agreement[0] - 0.5, agreement[1]
    if lead <= error:
        return 0.0
    return float(logit(min(0.5 + lead - error**2 / lead, 0.99))) / typical_margin
