"""AIM (McKenna, Mullins, Sheldon and Miklau, 2022): choose a marginal that the model gets wrong, measure it,
and refit. It sees the table only through `NoisyMarginals`."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from hushtune.base.arrays import Arrays, Floats
from hushtune.engine.jobs import Rounds
from hushtune.pipelines.tables.marginals.descent import refit_model
from hushtune.pipelines.tables.marginals.measurements import (
    Measurement,
    MeasurementSet,
    compute_expected_noise,
    estimate_row_count,
)
from hushtune.pipelines.tables.marginals.model import Model
from hushtune.pipelines.tables.marginals.workload import select_measurable
from hushtune.privacy.mechanisms.allowance import Allowance
from hushtune.privacy.mechanisms.marginals import Clique, ModelMarginals, NoisyMarginals

SELECTION_SHARE = 0.1
"""The part of a round's share that pays for its choice."""
FIT_STEPS = 60
_ROUNDS_PER_COLUMN, _RECOUNT_SHARE, _OPENING_SHARE = 16, 0.04, 1 / 6
_MOST_RECOUNTS = 7


def run_aim(
    table: NoisyMarginals,
    sizes: tuple[int, ...],
    candidates: dict[Clique, float],
    megabytes: float,
    rounds: Rounds,
    to_count_again: Callable[[list[Measurement]], int | None] = lambda measured: None,
    opening: Sequence[Clique] = (),
) -> list[Measurement]:
    """`choose_column_to_recount` names the next column to count with less noise, if any. `opening` needs no pick,
    and may have one marginal for each column."""
    columns, allowance = len(sizes), table.allowance
    share = 1 / (_ROUNDS_PER_COLUMN * columns)

    def first_round() -> MeasurementSet:
        counts = one_ways(table, columns, 1 / _ROUNDS_PER_COLUMN)
        each, wanted = _OPENING_SHARE / columns, dict.fromkeys(opening, 1.0)
        fitting = select_measurable(
            wanted, sizes, allowance.sigma(each), estimate_row_count(counts), megabytes * each
        )
        found = counts + [measure(table, clique, each) for clique in fitting]
        for _ in range(_MOST_RECOUNTS):
            if (column := to_count_again(found)) is None:
                break
            found.append(measure(table, (column,), _RECOUNT_SHARE))
        return MeasurementSet(found)

    measured = draw_or_replay_round(rounds, allowance, first_round).measurements
    model = refit_model(Model(sizes), measured, estimate_row_count(measured), 3 * FIT_STEPS)
    while allowance.left > 1e-6:
        if allowance.left < 2 * share:
            share = allowance.left
        room, total = megabytes * (allowance.spent + share), estimate_row_count(measured)
        step = partial(pick_and_measure, table, model, total, candidates, room, share)
        measured += draw_or_replay_round(rounds, allowance, step).measurements
        before, model = model, refit_model(model, measured, estimate_row_count(measured), FIT_STEPS)
        # Annealing: half the noise, once a measurement no longer moves the model.
        if _barely_moved_model(before, model, measured[-1], total):
            share *= 4
    return measured


def draw_or_replay_round(
    rounds: Rounds, allowance: Allowance, draw: Callable[[], MeasurementSet]
) -> MeasurementSet:
    """A round that is replayed takes from the allowance what it took when it was drawn."""
    before = allowance.spent

    def drawn() -> Arrays:
        found = draw()
        return MeasurementSet(
            found.measurements, {**found.facts, "share": allowance.spent - before}
        ).to_arrays()

    found = MeasurementSet.from_arrays(rounds(drawn))
    if allowance.spent == before:
        allowance.debit(found.facts["share"])
    return found


def one_ways(table: NoisyMarginals, columns: int, share: float) -> list[Measurement]:
    return [measure(table, (column,), share / columns) for column in range(columns)]


def pick_and_measure(
    table: NoisyMarginals,
    model: Model,
    total: float,
    candidates: dict[Clique, float],
    megabytes: float,
    share: float,
) -> MeasurementSet:
    sigma = table.allowance.sigma((1 - SELECTION_SHARE) * share)
    weights = select_measurable(candidates, model.sizes, sigma, total, megabytes)
    chosen = select(table, model, weights, sigma, megabytes, SELECTION_SHARE * share, total=total)
    return MeasurementSet([measure(table, chosen, (1 - SELECTION_SHARE) * share)] if chosen else [])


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
    """Favours what a measurement would improve most. `total` and `one_ways` are as in `ModelMarginals`."""
    noise = {clique: compute_expected_noise(sigma, model.cells(clique)) for clique in weights}
    belief = ModelMarginals(model.marginal, total, one_ways)
    return table.select(belief, weights, noise, lambda clique: model.has_room(clique, megabytes), share)


def measure(table: NoisyMarginals, clique: Clique, share: float) -> Measurement:
    return Measurement(clique, *table.measure(clique, share))


def _barely_moved_model(before: Model, after: Model, last: Measurement, total: float) -> bool:
    moved = total * np.abs(before.marginal(last.clique) - after.marginal(last.clique)).sum()
    return bool(moved <= compute_expected_noise(last.sigma, last.counts.size))
