"""A site's part in FLAIM (Maddock, Cormode and Maple, 2024): it picks the marginals to count."""

from hushtune.pipelines.tables import aim
from hushtune.pipelines.tables.descent import refitted
from hushtune.pipelines.tables.measurements import Measurement, total_of
from hushtune.pipelines.tables.model import Model
from hushtune.pipelines.tables.queries import Picking
from hushtune.pipelines.tables.workload import within_reach
from hushtune.privacy.mechanisms.marginals import Clique, NoisyMarginals


def shares_of_turn(steps: int) -> tuple[float, float]:
    """The parts of a turn that pay for each pick, and for each measurement.

    A turn has `steps` picks, a local measurement after each but the last, and `steps` shared measurements.
    """
    return aim.SELECTING / steps, (1 - aim.SELECTING) / (2 * steps - 1)


def picks_of(
    table: NoisyMarginals,
    sizes: tuple[int, ...],
    asked: Picking,
    candidates: dict[Clique, float],
    steps: int,
    share: float,
) -> list[Clique]:
    """Distinct picks. `share` is the whole turn's, and the shared measurements are paid for later."""
    (picking, measuring), model = shares_of_turn(steps), Model(sizes, asked.potentials)
    weights = within_reach(candidates, sizes, asked.sigma, asked.rows, asked.megabytes)
    weights = {c: weight for c, weight in weights.items() if len(c) > 1 or not asked.one_ways}
    picks: list[Clique] = []
    local: list[Measurement] = []
    for _ in range(steps):
        if picks:
            local.append(aim.measure(table, picks[-1], measuring * share))
            model = refitted(model, local, total_of(local), aim.STEPS // 3)
        pick = aim.select(
            table, model, weights, asked.sigma, asked.megabytes, picking * share, one_ways=asked.one_ways
        )
        if pick is None:
            break
        picks.append(pick)
        del weights[pick]
    return picks
