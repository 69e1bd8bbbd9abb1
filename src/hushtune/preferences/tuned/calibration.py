"""From a reward's margin to the chance that a person agrees with it.

A reward is too sure of the votes that it was trained on. So some units sit out the first half of the
descent, and the agreement on them sets the slope: a typical margin is given that chance.
"""

import numpy as np
from scipy.special import logit

from hushtune.preferences.tallies import noisy_rate, noisy_tally
from hushtune.privacy.gaussian import Floats, Gaussian
from hushtune.privacy.noise import Integers

CALIBRATING_SHARE = 0.2
_WIDEST_MARGIN = 4.0


def noisy_agreement(margins: Floats, units: Integers, mechanism: Gaussian) -> Floats:
    """The agreement, and its standard error from sampling and noise together."""
    tally = noisy_tally((np.sign(margins)[:, None] + 1) / 2, units, mechanism)
    return np.array(noisy_rate(tally[0], mechanism.event.noise_multiplier))


def noisy_typical_margin(margins: Floats, units: Integers, mechanism: Gaussian) -> float:
    """The mean size of a margin, plus its standard error: too small a value would overstate confidence."""
    tally = noisy_tally(np.minimum(np.abs(margins) / _WIDEST_MARGIN, 1)[:, None], units, mechanism)
    mean, _ = noisy_rate(tally[0], mechanism.event.noise_multiplier)
    return _WIDEST_MARGIN * min(1.0, mean + mechanism.event.noise_multiplier / max(tally.sum(), 1e-9))


def slope_of(agreement: Floats, typical_margin: float) -> float:
    """Confidence is expit(slope * margin). A lead over chance within its error counts for nothing."""
    lead, error = agreement[0] - 0.5, agreement[1]
    if lead <= error:
        return 0.0
    return float(logit(min(0.5 + lead - error**2 / lead, 0.99))) / typical_margin
