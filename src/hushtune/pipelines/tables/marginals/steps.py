"""The two noisy steps of a round, which AIM and FLAIM share: select a marginal, and measure it."""

from collections.abc import Callable, Mapping, Sequence

from hushtune.base.arrays import Arrays, Floats
from hushtune.engine.jobs import Rounds
from hushtune.pipelines.tables.marginals.measurements import (
    Measurement,
    MeasurementSet,
    compute_expected_noise,
)
from hushtune.pipelines.tables.marginals.model import Model
from hushtune.privacy.mechanisms.allowance import Allowance
from hushtune.privacy.mechanisms.marginals import Clique, ModelMarginals, NoisyMarginals

SELECTION_SHARE = 0.1
"""The part of a round's share that pays for selecting its marginal."""
FIT_STEPS = 60
"""The steps of descent that refit the steering model after one new measurement."""


def select_marginal(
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
    """Select by the exponential mechanism a marginal on which the model is wrong by more than noise would be.

    Args:
        table: The private table.
        model: The model so far, which was fitted to noisy results alone.
        weights: The candidates, each with its weight in the workload.
        sigma: The noise that the selected marginal would be measured with.
        megabytes: The size that the model must stay within.
        share: The part of the allowance to spend.
        total: The noisy number of rows. None scales the model to the exact number, at twice the sensitivity.
        one_ways: Each column's distribution over all sites. A site's distance from it is taken off its
            errors, which doubles the sensitivity again.

    Returns:
        The marginal's columns, or None if the model has room for no candidate.
    """
    noise = {clique: compute_expected_noise(sigma, model.count_cells(clique)) for clique in weights}
    expected = ModelMarginals(model.marginal, total, one_ways)
    return table.select(expected, weights, noise, lambda clique: model.has_room(clique, megabytes), share)


def measure_marginal(table: NoisyMarginals, clique: Clique, share: float) -> Measurement:
    """Count one marginal with Gaussian noise, for `share` of the allowance."""
    return Measurement(clique, *table.measure(clique, share))


def measure_one_ways(table: NoisyMarginals, columns: int, share: float) -> list[Measurement]:
    """Count each column alone with Gaussian noise, for `share` of the allowance in all."""
    return [measure_marginal(table, (column,), share / columns) for column in range(columns)]


def draw_or_replay_round(
    rounds: Rounds, allowance: Allowance, draw: Callable[[], MeasurementSet]
) -> MeasurementSet:
    """Return the next round as it was stored, or else draw it and store it with what it cost.

    A round that is replayed takes from the allowance what it took when it was drawn.
    """
    before = allowance.spent

    def draw_with_cost() -> Arrays:
        """Draw the round, and add the share that it spent to its facts."""
        found = draw()
        facts = {**found.facts, "share": allowance.spent - before}
        return MeasurementSet(found.measurements, facts).to_arrays()

    found = MeasurementSet.from_arrays(rounds(draw_with_cost))
    if allowance.spent == before:
        allowance.debit(found.facts["share"])
    return found
