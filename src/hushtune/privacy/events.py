"""What a release costs, as immutable events. Changed behaviour gets a new kind, never a new meaning."""

from dataclasses import asdict, dataclass, fields
from typing import ClassVar

from hushtune.base.errors import Refused
from hushtune.base.files import Json

KIND = "poisson-gaussian/1"


@dataclass(frozen=True)
class GaussianEvent:
    """`count` noisy sums, each over its own Poisson sample of the units.

    The noise's standard deviation is `noise_multiplier` times the sum's L2 sensitivity to adding or
    removing one unit. A `sampling_rate` of 1 is the plain Gaussian mechanism.
    """

    kind: ClassVar[str] = KIND

    name: str
    noise_multiplier: float
    count: int = 1
    sampling_rate: float = 1.0

    def __post_init__(self) -> None:
        if not (self.noise_multiplier > 0 and self.count >= 1 and 0 < self.sampling_rate <= 1):
            raise ValueError(f"not a valid event: {self}")

    def to_json(self) -> Json:
        """Return the event as the ledger stores it, with its kind."""
        return {"kind": self.kind, **asdict(self)}

    @classmethod
    def from_json(cls, event: Json) -> "GaussianEvent":
        """Return the event that `to_json` stored. Raise `Refused` if its kind is unknown."""
        for known in (GaussianEvent, AllowanceEvent):
            if event.get("kind") == known.kind:
                return known(**{field.name: event[field.name] for field in fields(known)})
        raise Refused(f"Events of kind {event.get('kind')!r} are unknown here. Upgrade hushtune.")


@dataclass(frozen=True)
class AllowanceEvent(GaussianEvent):
    """Any steps that together cost no more than one noisy sum with this `noise_multiplier`.

    Each step is mu-GDP, and may choose its mu after seeing earlier results. The squares add up to at most
    1 / noise_multiplier^2, so the whole has that sum's privacy curve (Smith and Thakurta, "Fully Adaptive
    Composition for Gaussian Differential Privacy", 2022).
    """

    kind: ClassVar[str] = "gaussian-allowance/1"

    threshold_delta: float = 0.0
    """The chance that a value which one unit alone holds is published. It is taken out of delta."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.count == self.sampling_rate == 1 and 0 <= self.threshold_delta < 1):
            raise ValueError(f"not a valid event: {self}")
