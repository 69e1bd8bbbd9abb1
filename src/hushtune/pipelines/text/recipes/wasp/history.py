"""All that WASP releases: the batches that were written, and each round's noisy votes on them."""

from dataclasses import dataclass, field

from hushtune.base.arrays import Arrays
from hushtune.base.files import Json
from hushtune.base.formats import array_to_json, json_to_array
from hushtune.pipelines.text.steering import Tally


@dataclass(frozen=True)
class Round:
    """One batch of synthetic texts, and the noisy votes on all texts up to it."""

    texts: list[Json]
    """Each has its fields, its `label`, its `generator`'s number and its `batch`."""
    weights: list[float]
    """The generators' shares of this batch."""
    tally: Tally | None
    """None if the sites' sum was lost."""
    facts: Json = field(default_factory=dict)
    """The sites' number and traffic, if there are sites."""


def encode_rounds(rounds: list[Round]) -> Arrays:
    """Return the arrays under which these rounds are stored."""
    about = []
    votes = {}
    for number, each in enumerate(rounds):
        about.append([each.texts, each.weights, each.tally.sigma if each.tally else None, each.facts])
        if each.tally:
            votes[f"votes.{number}"] = each.tally.votes
    return {"about": json_to_array(about), **votes}


def decode_rounds(arrays: Arrays) -> list[Round]:
    """Rebuild the rounds from the arrays that `encode_rounds` gave."""
    rounds = []
    for number, (texts, weights, sigma, facts) in enumerate(array_to_json(arrays["about"])):
        tally = None if sigma is None else Tally(arrays[f"votes.{number}"], sigma)
        rounds.append(Round(texts, weights, tally, facts))
    return rounds


def collect_pool(rounds: list[Round]) -> list[Json]:
    """Return the texts of all the rounds, in the order of writing."""
    return [text for each in rounds for text in each.texts]


def find_latest_tally(rounds: list[Round]) -> Tally | None:
    """Return the noisy votes of the last round that has any, or None."""
    return next((each.tally for each in reversed(rounds) if each.tally), None)
