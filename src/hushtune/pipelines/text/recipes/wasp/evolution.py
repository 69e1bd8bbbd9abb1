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
    collect_pool,
    decode_rounds,
    encode_rounds,
    find_latest_tally,
)
from hushtune.pipelines.text.recipes.wasp.selection import select_examples
from hushtune.pipelines.text.settings import Settings
from hushtune.pipelines.text.steering import Guidance, Tally, compute_generator_weights
from hushtune.pipelines.text.writing import write_batch


class Voters(Protocol):
    """The loop's only way to the private data."""

    def vote(self, number: int, pool: Points) -> tuple[Tally | None, Json]:
        """Return round `number`'s noisy votes on the pool, or None if they are lost, and its facts."""

    def debit_stored_round(self) -> None:
        """Take from the budget, for a round that is replayed, what it took when it was drawn."""


def write_next_batch(
    settings: Settings, generators: Sequence[Generator], rounds: list[Round], size: int, seed: int
) -> tuple[list[Json], Floats]:
    """Write a batch that the latest noisy votes guide, and return its texts and the generators' shares."""
    pool = collect_pool(rounds)
    tally = find_latest_tally(rounds)
    weights = compute_generator_weights(settings, pool, tally)
    examples = {name: select_examples(name, pool, tally, settings.prompts.best) for name in settings.labels}
    texts = write_batch(settings, generators, pool, Guidance(weights, examples), len(rounds), size, seed)
    return texts, weights


def run_voting_rounds(
    settings: Settings,
    generators: Sequence[Generator],
    embed: Callable[[list[Json]], Points],
    voters: Voters,
    get_or_draw: Rounds,
    seed: int = 0,
) -> list[Round]:
    """Run `votes.rounds` rounds, each of which writes a batch and gets noisy votes on all texts so far.

    Args:
        settings: The workspace's settings.
        generators: The models that write.
        embed: Turns synthetic texts into points.
        voters: The private texts.
        get_or_draw: Gives the next round as an earlier run stored it, or else draws and stores it.
        seed: Settles the prompts and the sampling, and none of the noise.

    Returns:
        The rounds, in order.

    Raises:
        HushtuneError: If a generator fails. The finished rounds are stored, so a rerun goes on from there.
    """
    rounds: list[Round] = []
    drawn = set()

    def draw_round(number: int) -> Arrays:
        """Write a batch, have the pool voted on, and return the round's arrays."""
        try:
            texts, weights = write_next_batch(settings, generators, rounds, settings.generate.batch, seed)
        except HushtuneError as error:
            raise type(error)(f"{error} Run again to go on from round {number}, at no new charge.") from None
        tally, facts = voters.vote(number, embed(collect_pool(rounds) + texts))
        drawn.add(number)
        return encode_rounds([Round(texts, weights.tolist(), tally, facts)])

    for number in range(1, settings.votes.rounds + 1):
        rounds += decode_rounds(get_or_draw(partial(draw_round, number)))
        if number not in drawn:
            voters.debit_stored_round()
    return rounds
