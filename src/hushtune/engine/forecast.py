"""What a number of units can buy, and how long a run takes. Both follow from public settings alone."""

import math
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal, NamedTuple

from hushtune.base.files import Json
from hushtune.engine.jobs import S
from hushtune.engine.settings import PrivacySettings
from hushtune.privacy.accounting import calibrate
from hushtune.privacy.events import GaussianEvent

Outlook = Literal["hopeless", "weak", "useful", "good", "untested"]


@dataclass(frozen=True)
class Forecast:
    pipeline: str
    units: int
    epsilon: float
    outlook: Outlook
    """The preflight refuses a plan that is hopeless."""
    text: str
    figures: Json = field(default_factory=dict)


class Duration(NamedTuple):
    """A stage's seconds on two CPU cores, to within a factor of about three."""

    fixed: float = 0.0
    per_1000_records: float = 0.0


def rate_outlook(figure: float, weak: float, useful: float, good: float = math.inf) -> Outlook:
    """By the least figure of each."""
    return (
        "good"
        if figure >= good
        else "useful"
        if figure >= useful
        else "weak"
        if figure >= weak
        else "hopeless"
    )


def with_epsilon(settings: S, epsilon: float) -> S:
    return settings.model_copy(update={"privacy": settings.privacy.model_copy(update={"epsilon": epsilon})})


@lru_cache(maxsize=64)
def calibrate_whole_budget(privacy: PrivacySettings) -> float:
    """The noise multiplier of one sum that takes the whole budget. It is the noise, counted in units."""
    # A hair more, so that rounding in the shares of it cannot take their total over the budget.
    return calibrate(lambda m: [GaussianEvent("whole", m)], privacy.epsilon, privacy.delta) * (1 + 1e-9)
