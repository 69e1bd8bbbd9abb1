"""What a number of units can buy, and how long a run takes. Both follow from public settings alone."""

import math
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from hushtune.base.files import Json
from hushtune.engine.jobs import S

Outlook = Literal["hopeless", "weak", "useful", "good", "untested"]


@dataclass(frozen=True)
class Forecast:
    """An estimate of how useful a pipeline's results would be, for a number of units and an epsilon."""

    pipeline: str
    """The pipeline's name."""
    units: int
    """The number of users or records that would be protected."""
    epsilon: float
    """The epsilon that a run would spend."""
    outlook: Outlook
    """`hopeless`, `weak`, `useful`, `good` or `untested`. The preflight refuses a plan that is hopeless."""
    text: str
    """What to expect, in words."""
    figures: Json = field(default_factory=dict)
    """The estimates behind the outlook, by name. Each pipeline has its own."""


class Duration(NamedTuple):
    """A stage's seconds on two CPU cores, to within a factor of about three."""

    fixed: float = 0.0
    per_1000_records: float = 0.0


def rate_outlook(figure: float, weak: float, useful: float, good: float = math.inf) -> Outlook:
    """Return the outlook that `figure` earns, given the least figure that counts as weak, useful and good."""
    if figure >= good:
        return "good"
    if figure >= useful:
        return "useful"
    if figure >= weak:
        return "weak"
    return "hopeless"


def with_epsilon(settings: S, epsilon: float) -> S:
    """Return a copy of the settings with another `privacy.epsilon`."""
    return settings.model_copy(update={"privacy": settings.privacy.model_copy(update={"epsilon": epsilon})})
