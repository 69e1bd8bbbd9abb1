"""AIM's rounds: select a marginal that the model gets wrong, measure it, and refit the model.

They see the table only through `NoisyMarginals`. A *share* is a part of the allowance's precision.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from hushtune.engine.jobs import Rounds
from hushtune.pipelines.tables.marginals.descent import refit_model
from hushtune.pipelines.tables.marginals.measurements import (
    Measurement,
    MeasurementSet,
    compute_expected_noise,
    estimate_row_count,
)
from hushtune.pipelines.tables.marginals.model import Model
from hushtune.pipelines.tables.marginals.steps import (
    FIT_STEPS,
    SELECTION_SHARE,
    draw_or_replay_round,
    measure_marginal,
    measure_one_ways,
    select_marginal,
)
from hushtune.pipelines.tables.marginals.workload import select_measurable
from hushtune.privacy.mechanisms.marginals import Clique, NoisyMarginals

# Until it anneals, a round costs 1 / (16 x columns), as does each column's first count.
_ROUNDS_PER_COLUMN = 16
_OPENING_SHARE = 1 / 6
_RECOUNT_SHARE, _MOST_RECOUNTS = 0.04, 7


def run_aim(
    table: NoisyMarginals,
    sizes: tuple[int, ...],
    candidates: dict[Clique, float],
    megabytes: float,
    rounds: Rounds,
    choose_recount: Callable[[list[Measurement]], int | None] = lambda measured: None,
    opening: Sequence[Clique] = (),
) -> list[Measurement]:
    """Measure each column, and then select and measure marginals until the table's allowance is spent.

    Args:
        table: The private table, with its allowance.
        sizes: Each column's number of bins.
        candidates: The marginals that a round may select, each with its weight.
        megabytes: The cap on the model's size. The model may grow to it in step with what is spent.
        rounds: Stores each round, and replays those that a killed run stored.
        choose_recount: From the first round's measurements so far, names a column to count again, or None.
        opening: Marginals that the first round measures with no selection, at most one for each column.

    Returns:
        Every noisy measurement, in the order in which they were taken.
    """
    columns, allowance = len(sizes), table.allowance
    share = 1 / (_ROUNDS_PER_COLUMN * columns)

    def draw_first_round() -> MeasurementSet:
        """Measure each column, the opening marginals that the noise would not drown, and the recounts."""
        counts = measure_one_ways(table, columns, 1 / _ROUNDS_PER_COLUMN)
        each, wanted = _OPENING_SHARE / columns, dict.fromkeys(opening, 1.0)
        rows = estimate_row_count(counts)
        measurable = select_measurable(wanted, sizes, allowance.sigma(each), rows, megabytes * each)
        found = counts + [measure_marginal(table, clique, each) for clique in measurable]
        for _ in range(_MOST_RECOUNTS):
            if (column := choose_recount(found)) is None:
                break
            found.append(measure_marginal(table, (column,), _RECOUNT_SHARE))
        return MeasurementSet(found)

    measured = draw_or_replay_round(rounds, allowance, draw_first_round).measurements
    model = refit_model(Model(sizes), measured, estimate_row_count(measured), 3 * FIT_STEPS)
    while allowance.left > 1e-6:
        if allowance.left < 2 * share:
            share = allowance.left
        room, total = megabytes * (allowance.spent + share), estimate_row_count(measured)
        draw = partial(select_and_measure, table, model, total, candidates, room, share)
        measured += draw_or_replay_round(rounds, allowance, draw).measurements
        before, model = model, refit_model(model, measured, estimate_row_count(measured), FIT_STEPS)
        # Annealing: half the noise, once a measurement no longer moves the model.
        if _barely_moved_model(before, model, measured[-1], total):
            share *= 4
    return measured


def select_and_measure(
    table: NoisyMarginals,
    model: Model,
    total: float,
    candidates: dict[Clique, float],
    megabytes: float,
    share: float,
) -> MeasurementSet:
    """Draw one round: select a marginal with a tenth of `share`, and measure it with the rest.

    `total` is the noisy number of rows. The result is empty if the model has room for no candidate.
    """
    measuring = (1 - SELECTION_SHARE) * share
    sigma = table.allowance.sigma(measuring)
    weights = select_measurable(candidates, model.sizes, sigma, total, megabytes)
    chosen = select_marginal(table, model, weights, sigma, megabytes, SELECTION_SHARE * share, total=total)
    return MeasurementSet([measure_marginal(table, chosen, measuring)] if chosen else [])


def _barely_moved_model(before: Model, after: Model, last: Measurement, total: float) -> bool:
    """Tell whether the last measurement changed the model's counts by no more than its noise would."""
    moved = total * np.abs(before.marginal(last.clique) - after.marginal(last.clique)).sum()
    return bool(moved <= compute_expected_noise(last.sigma, last.counts.size))
