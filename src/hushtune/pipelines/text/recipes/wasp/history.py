"""All that WASP releases: the batches that were written, and each round's noisy votes on them."""

from dataclasses import dataclass, field

from hushtune.base.arrays import Arrays, Floats
from hushtune.base.files import Json
from hushtune.base.formats import array_to_json, json_to_array


@dataclass(frozen=True)
class Tally:
    votes: Floats
    """The near votes, then any far votes, for the texts written until then."""
    sigma: float


@dataclass(frozen=True)
class Round:
    texts: list[Json]
    """Each has its fields, its `label`, its `generator`'s number and its `batch`."""
    weights: list[float]
    """The generators' shares of this batch."""
    tally: Tally | None
    """None if the sum was lost."""
    facts: Json = field(default_factory=dict)


def arrays_of(rounds: list[Round]) -> Arrays:
    about = [[r.texts, r.weights, r.tally and r.tally.sigma, r.facts] for r in rounds]
    votes = {f"votes.{number}": r.tally.votes for number, r in enumerate(rounds) if r.tally}
    return {"about": json_to_array(about), **votes}


def decode_rounds(arrays: Arrays) -> list[Round]:
    return [
        Round(texts, weights, None if sigma is None else Tally(arrays[f"votes.{number}"], sigma), facts)
        for number, (texts, weights, sigma, facts) in enumerate(array_to_json(arrays["about"]))
    ]


def collect_pool(rounds: list[Round]) -> list[Json]:
    return [text for played in rounds for text in played.texts]


def find_latest_tally(rounds: list[Round]) -> Tally | None:
    return next((played.tally for played in reversed(rounds) if played.tally), None)
