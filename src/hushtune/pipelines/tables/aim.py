"""AIM (McKenna, Mullins, Sheldon and Miklau, 2022): choose a marginal that the model gets wrong, measure it,
and refit. It sees the table only through `NoisyMarginals`."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from hushtune.base.arrays import Arrays, Floats
from hushtune.engine.jobs import Rounds
from hushtune.pipelines.tables.descent import refitted
from hushtune.pipelines.tables.measurements import Findings, Measurement, expected_noise, total_of
from hushtune.pipelines.tables.model import Model
from hushtune.pipelines.tables.workload import within_reach
from hushtune.privacy.mechanisms.allowance import Allowance
from hushtune.privacy.mechanisms.marginals import Belief, Clique, NoisyMarginals

SELECTING = 0.1
"""The part of a round's share that pays for its choice."""
STEPS = 60
_ROUNDS_PER_COLUMN, _STEADYING, _OPENING = 16, 0.04, 1 / 6
_MOST_RECOUNTS = 7


def run(
    table: NoisyMarginals,
    sizes: tuple[int, ...],
    candidates: dict[Clique, float],
    megabytes: float,
    rounds: Rounds,
    to_count_again: Callable[[list[Measurement]], int | None] = lambda measured: None,
    opening: Sequence[Clique] = (),
) -> list[Measurement]:
    """`to_count_again` names the next column to count with less noise, if any. `opening` needs no pick,
    and may have one marginal for each column."""
    columns, allowance = len(sizes), table.allowance
    share = 1 / (_ROUNDS_PER_COLUMN * columns)

    def first_round() -> Findings:
        counts = one_ways(table, columns, 1 / _ROUNDS_PER_COLUMN)
        each, wanted = _OPENING / columns, dict.fromkeys(opening, 1.0)
        fitting = within_reach(wanted, sizes, allowance.sigma(each), total_of(counts), megabytes * each)
        found = counts + [measure(table, clique, each) for clique in fitting]
        for _ in range(_MOST_RECOUNTS):
            if (column := to_count_again(found)) is None:
                break
            found.append(measure(table, (column,), _STEADYING))
        return Findings(found)

    measured = paid(rounds, allowance, first_round).measurements
    model = refitted(Model(sizes), measured, total_of(measured), 3 * STEPS)
    while allowance.left > 1e-6:
        if allowance.left < 2 * share:
            share = allowance.left
        room, total = megabytes * (allowance.spent + share), total_of(measured)
        step = partial(one_round, table, model, total, candidates, room, share)
        measured += paid(rounds, allowance, step).measurements
        before, model = model, refitted(model, measured, total_of(measured), STEPS)
        # Annealing: half the noise, once a measurement no longer moves the model.
        if _learnt_little(before, model, measured[-1], total):
            share *= 4
    return measured


def paid(rounds: Rounds, allowance: Allowance, draw: Callable[[], Findings]) -> Findings:
    """A round that is replayed takes from the allowance what it took when it was drawn."""
    before = allowance.spent

    def drawn() -> Arrays:
        found = draw()
        return Findings(found.measurements, {**found.facts, "share": allowance.spent - before}).to_arrays()

    found = Findings.from_arrays(rounds(drawn))
    if allowance.spent == before:
        allowance.debit(found.facts["share"])
    return found


def one_ways(table: NoisyMarginals, columns: int, share: float) -> list[Measurement]:
    return [measure(table, (column,), share / columns) for column in range(columns)]


def one_round(
    table: NoisyMarginals,
    model: Model,
    total: float,
    candidates: dict[Clique, float],
    megabytes: float,
    share: float,
) -> Findings:
    sigma = table.allowance.sigma((1 - SELECTING) * share)
    weights = within_reach(candidates, model.sizes, sigma, total, megabytes)
    chosen = select(table, model, weights, sigma, megabytes, SELECTING * share, total=total)
    return Findings([measure(table, chosen, (1 - SELECTING) * share)] if chosen else [])


def select(
    table: NoisyMarginals,
    model: Model,
    weights: Mapping[Clique, float],
    sigma: float,
    megabytes: float,
    share: float,
    *,
    total: float | None = None,
    one_ways: Sequence[Floats] = (),
) -> Clique | None:
    """Favours what a measurement would improve most. `total` and `one_ways` are as in `Belief`."""
    noise = {clique: expected_noise(sigma, model.cells(clique)) for clique in weights}
    belief = Belief(model.marginal, total, one_ways)
    return table.select(belief, weights, noise, lambda clique: model.has_room(clique, megabytes), share)


def measure(table: NoisyMarginals, clique: Clique, share: float) -> Measurement:
    return Measurement(clique, *table.measure(clique, share))


def _learnt_little(before: Model, after: Model, last: Measurement, total: float) -> bool:
    moved = total * np.abs(before.marginal(last.clique) - after.marginal(last.clique)).sum()
    return bool(moved <= expected_noise(last.sigma, last.counts.size))
