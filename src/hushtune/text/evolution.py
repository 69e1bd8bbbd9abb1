"""WASP's loop (Zou et al., arXiv 2502.00245): write a batch, and have the private texts vote on the pool."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol

from hushtune.data.tables import Arrays
from hushtune.errors import HushtuneError
from hushtune.files import Json
from hushtune.means import Rounds
from hushtune.text.batches import next_batch
from hushtune.text.generators import Generator
from hushtune.text.history import Round, Tally, arrays_of, pool_of, rounds_in
from hushtune.text.points import Points
from hushtune.text.settings import Settings


class Electorate(Protocol):
    """The loop's only way to the private data."""

    def vote(self, number: int, pool: Points) -> tuple[Tally | None, Json]:
        """The noisy votes, and facts about the round."""

    def replayed(self) -> None:
        """A stored round takes from the budget what it took when it was drawn."""


def evolved(
    settings: Settings,
    generators: Sequence[Generator],
    place: Callable[[list[Json]], Points],
    electorate: Electorate,
    stored: Rounds,
    seed: int = 0,
) -> list[Round]:
    """The seed settles the prompts and the sampling, and none of the noise."""
    rounds: list[Round] = []
    drawn = set()

    def play(number: int) -> Arrays:
        try:
            texts, weights = next_batch(settings, generators, rounds, settings.generate.batch, seed)
        except HushtuneError as error:
            raise type(error)(f"{error} Run again to go on from round {number}, at no new charge.") from None
        tally, facts = electorate.vote(number, place(pool_of(rounds) + texts))
        drawn.add(number)
        return arrays_of([Round(texts, weights.tolist(), tally, facts)])

    for number in range(1, settings.votes.rounds + 1):
        rounds += rounds_in(stored.next(partial(play, number)))
        if number not in drawn:
            electorate.replayed()
    return rounds
