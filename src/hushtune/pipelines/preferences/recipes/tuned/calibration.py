"""From a reward's margin to the chance that a person agrees with it.

A reward is too sure of the votes that it was trained on. So some units sit out the first half of the
descent, and the agreement on them sets the slope: a typical margin is given that chance. With few units
that fifth would say too little, so each unit is tested on the reward less its own part in it.
"""

import math

import numpy as np
from scipy.special import logit

from hushtune.base.arrays import Floats

CALIBRATING_SHARE = 0.2
WIDEST_MARGIN = 4.0
FEW_UNITS = 10_000

HOLDOUT_FIGURES = ("agreement", "longer_wins", "equal_length_agreement")


def typical_margin(wins: Floats, sigma: float) -> float:
    """The mean size of a margin, plus its standard error: too small a value would overstate confidence."""
    return WIDEST_MARGIN * min(1.0, estimate_win_rate(wins, sigma)[0] + sigma / max(wins.sum(), 1e-9))


def slope_of(agreement: Floats, typical_margin: float) -> float:
    """Confidence is expit(slope * margin). A lead over chance within its error counts for nothing."""
    lead, error = agreement[0] - 0.5, agreement[1]
    if lead <= error:
        return 0.0
    return float(logit(min(0.5 + lead - error**2 / lead, 0.99))) / typical_margin


def estimate_win_rate(wins: Floats, sigma: float) -> tuple[float, float]:
    """The share won of noisy points won and lost, and its standard error from sampling and noise."""
    won, lost = np.maximum(wins, 0)
    # The count is noisy too. Taking a low value for it errs toward a wide error.
    count = won + lost - math.sqrt(2) * sigma
    if count < 1:
        return 0.5, 0.5
    rate = won / (won + lost)
    variance = 0.25 / count + (rate**2 + (1 - rate) ** 2) * (sigma / count) ** 2
    return float(rate), min(math.sqrt(variance), 0.5)
