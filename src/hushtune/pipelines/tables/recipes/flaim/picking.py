"""A site's part in FLAIM (Maddock, Cormode and Maple, 2024): it picks the marginals to count."""

from hushtune.pipelines.tables.marginals.descent import refit_model
from hushtune.pipelines.tables.marginals.measurements import Measurement, estimate_row_count
from hushtune.pipelines.tables.marginals.model import Model
from hushtune.pipelines.tables.marginals.steps import (
    FIT_STEPS,
    SELECTION_SHARE,
    measure_marginal,
    select_marginal,
)
from hushtune.pipelines.tables.marginals.workload import select_measurable
from hushtune.pipelines.tables.recipes.flaim.queries import PickRequest
from hushtune.privacy.mechanisms.marginals import Clique, NoisyMarginals


def split_turn_share(steps: int) -> tuple[float, float]:
    """Return the parts of a site's turn that pay for each pick, and for each measurement.

    A turn has `steps` picks, a local measurement after each but the last, and `steps` shared measurements.
    """
    return SELECTION_SHARE / steps, (1 - SELECTION_SHARE) / (2 * steps - 1)


def pick_marginals(
    table: NoisyMarginals,
    sizes: tuple[int, ...],
    asked: PickRequest,
    candidates: dict[Clique, float],
    steps: int,
    share: float,
) -> list[Clique]:
    """Pick up to `steps` distinct marginals on which the model is wrong about this site's rows.

    Each pick is by the exponential mechanism. Between two, the site measures the last with noise and refits
    its own copy of the model. `share` is the whole turn's, of which the shared measurements are paid for
    later.
    """
    (picking, measuring), model = split_turn_share(steps), Model(sizes, asked.potentials)
    weights = select_measurable(candidates, sizes, asked.sigma, asked.rows, asked.megabytes)
    weights = {c: weight for c, weight in weights.items() if len(c) > 1 or not asked.one_ways}
    picks: list[Clique] = []
    local: list[Measurement] = []
    for _ in range(steps):
        if picks:
            local.append(measure_marginal(table, picks[-1], measuring * share))
            model = refit_model(model, local, estimate_row_count(local), FIT_STEPS // 3)
        pick = select_marginal(
            table, model, weights, asked.sigma, asked.megabytes, picking * share, one_ways=asked.one_ways
        )
        if pick is None:
            break
        picks.append(pick)
        del weights[pick]
    return picks
