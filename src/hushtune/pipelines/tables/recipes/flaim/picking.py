"""A site's part in FLAIM (Maddock, Cormode and Maple, 2024): it picks the marginals to count."""

from hushtune.pipelines.tables.marginals.descent import refit_model
from hushtune.pipelines.tables.marginals.measurements import Measurement, estimate_row_count
from hushtune.pipelines.tables.marginals.model import Model
from hushtune.pipelines.tables.marginals.workload import select_measurable
from hushtune.pipelines.tables.recipes.aim import algorithm
from hushtune.pipelines.tables.recipes.flaim.queries import PickRequest
from hushtune.privacy.mechanisms.marginals import Clique, NoisyMarginals


def split_turn_share(steps: int) -> tuple[float, float]:
    """The parts of a turn that pay for each pick, and for each measurement.

    A turn has `steps` picks, a local measurement after each but the last, and `steps` shared measurements.
    """
    return algorithm.SELECTION_SHARE / steps, (1 - algorithm.SELECTION_SHARE) / (2 * steps - 1)


def pick_marginals(
    table: NoisyMarginals,
    sizes: tuple[int, ...],
    asked: PickRequest,
    candidates: dict[Clique, float],
    steps: int,
    share: float,
) -> list[Clique]:
    """Distinct picks. `share` is the whole turn's, and the shared measurements are paid for later."""
    (picking, measuring), model = split_turn_share(steps), Model(sizes, asked.potentials)
    weights = select_measurable(candidates, sizes, asked.sigma, asked.rows, asked.megabytes)
    weights = {c: weight for c, weight in weights.items() if len(c) > 1 or not asked.one_ways}
    picks: list[Clique] = []
    local: list[Measurement] = []
    for _ in range(steps):
        if picks:
            local.append(algorithm.measure(table, picks[-1], measuring * share))
            model = refit_model(model, local, estimate_row_count(local), algorithm.FIT_STEPS // 3)
        pick = algorithm.select(
            table, model, weights, asked.sigma, asked.megabytes, picking * share, one_ways=asked.one_ways
        )
        if pick is None:
            break
        picks.append(pick)
        del weights[pick]
    return picks
