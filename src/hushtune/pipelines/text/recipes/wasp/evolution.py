"""WASP's loop (Zou et al., arXiv 2502.00245): write a batch, and have the private texts vote on the pool."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol

from hushtune.base.arrays import Arrays, Floats
from hushtune.base.errors import HushtuneError
from hushtune.base.files import Json
from hushtune.engine.jobs import Rounds
from hushtune.pipelines.text.generators import Generator
from hushtune.pipelines.text.points import Points
from hushtune.pipelines.text.recipes.wasp.history import (
    Round,
    Tally,
    arrays_of,
    collect_pool,
    decode_rounds,
    find_latest_tally,
)
from hushtune.pipelines.text.settings import Settings, Votes
from hushtune.pipelines.text.steering import by_votes
from hushtune.pipelines.text.writing import written_batch
from hushtune.sites.coordinator import Federation


class Voters(Protocol):
    """The loop's only way to the private data."""

    def vote(self, number: int, pool: Points) -> tuple[Tally | None, Json]:
        """The noisy votes, and facts about the round."""

    def replayed(self) -> None:
        """A stored round takes from the budget what it took when it was drawn."""


def write_next_batch(
    settings: Settings, generators: Sequence[Generator], rounds: list[Round], size: int, seed: int
) -> tuple[list[Json], Floats]:
    """Its texts, and the generators' weights."""
    pool = collect_pool(rounds)
    guidance = by_votes(settings, pool, find_latest_tally(rounds))
    return written_batch(settings, generators, pool, guidance, len(rounds), size, seed), guidance.weights


def run_voting_rounds(
    settings: Settings,
    generators: Sequence[Generator],
    place: Callable[[list[Json]], Points],
    voting: Voters,
    stored: Rounds,
    seed: int = 0,
) -> list[Round]:
    """The seed settles the prompts and the sampling, and none of the noise."""
    rounds: list[Round] = []
    drawn = set()

    def play(number: int) -> Arrays:
        try:
            texts, weights = write_next_batch(settings, generators, rounds, settings.generate.batch, seed)
        except HushtuneError as error:
            raise type(error)(f"{error} Run again to go on from round {number}, at no new charge.") from None
        tally, facts = voting.vote(number, place(collect_pool(rounds) + texts))
        drawn.add(number)
        return arrays_of([Round(texts, weights.tolist(), tally, facts)])

    for number in range(1, settings.votes.rounds + 1):
        rounds += decode_rounds(stored(partial(play, number)))
        if number not in drawn:
            voting.replayed()
    return rounds


class AcrossSites:
    def __init__(self, federation: Federation, rule: Votes) -> None:
        self._federation, self._rule = federation, rule

    def vote(self, number: int, pool: Points) -> tuple[Tally | None, Json]:
        federation, is_first = self._federation, number == 1
        names = federation.roll_call(federation.names, essential=is_first)
        share, query = 1 / self._rule.rounds, pool._asdict()
        summed = federation.secure_sum(f"{number}/votes", names, share, query, essential=is_first)
        tally = Tally(summed.total.reshape(-1, len(pool.labels)), summed.sigma) if summed else None
        return tally, {"sites": len(federation.names), **federation.end_round()}

    def replayed(self) -> None:
        """Each site keeps its own count."""
