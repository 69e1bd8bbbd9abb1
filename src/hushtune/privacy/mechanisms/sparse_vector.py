"""The sparse vector technique: any number of counts are compared with a threshold, for one charge."""

import math
from dataclasses import dataclass, field
from typing import Self

from scipy.special import expit, ndtri

from hushtune.privacy.events import AllowanceEvent
from hushtune.privacy.noise import Noise

FALSE_ALARM_RATE = 1e-4
"""The chance that a count of 0 is taken to be above the threshold."""


@dataclass(frozen=True)
class AboveThreshold:
    """Tells whether a count is high. All its answers, up to and including the first yes, are together
    `epsilon`-DP if one unit moves each count by at most 1. It must not be asked again after a yes.

    This is AboveThreshold (Dwork and Roth, "The Algorithmic Foundations of Differential Privacy", 2014), with
    geometric noise in place of Laplace noise. Its proof raises the threshold's noise by 1, and that of the
    count which gets the yes by 2. It never lowers either, so one-sided noise is enough, and the two shifts
    cost 1 / scale + 2 / scale.
    """

    epsilon: float
    threshold_noise: int = field(repr=False)
    """Drawn once. It must stay secret."""
    noise: Noise = field(default_factory=Noise, repr=False)

    @classmethod
    def start(cls, epsilon: float, noise: Noise) -> Self:
        """Return a new check, with the secret noise of its threshold drawn."""
        return cls(epsilon, noise.geometric(_scale(epsilon)), noise)

    def is_above(self, count: int) -> bool:
        """Return whether the count, with fresh noise, reaches the noisy threshold."""
        noisy_count = count + self.noise.geometric(_scale(self.epsilon))
        return noisy_count >= threshold(self.epsilon) + self.threshold_noise


def threshold(epsilon: float) -> int:
    """Return the count that gets a yes half of the time."""
    # The two noises differ by t or more with a chance of about exp(-t / scale) / 2.
    return 1 + math.ceil(_scale(epsilon) * math.log(0.5 / FALSE_ALARM_RATE))


def build_event(name: str, epsilon: float) -> AllowanceEvent:
    """Return the event to charge. Whatever is epsilon-DP is mu-GDP where Phi(mu / 2) = expit(epsilon): the
    Gaussian trade-off curve is convex, and then passes through the corner of the curve of epsilon-DP."""
    mu = -2 * float(ndtri(expit(-epsilon)))
    return AllowanceEvent(name, noise_multiplier=1 / (mu * (1 + 1e-9)))


def _scale(epsilon: float) -> int:
    """Return the scale of the geometric noise for this epsilon."""
    return math.ceil(3 / epsilon)
