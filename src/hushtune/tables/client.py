"""A site's part in FLAIM (Maddock, Cormode and Maple, 2024): it picks marginals, and counts them."""

import math

import numpy as np

from hushtune.data.tables import Arrays
from hushtune.files import Json
from hushtune.privacy.allowance import Allowance
from hushtune.privacy.gaussian import Floats
from hushtune.tables import aim, queries
from hushtune.tables.counts import Counts, counts_of
from hushtune.tables.descent import refitted
from hushtune.tables.measurements import Clique, Measurement, total_of
from hushtune.tables.model import Model
from hushtune.tables.queries import Picking
from hushtune.tables.schema import schema_from
from hushtune.tables.settings import Settings
from hushtune.tables.workload import candidates_for, within_reach


def opened(settings: Settings, records: list[Json]) -> "Client":
    settings = settings.with_sorted(settings.data.schema)
    counts = counts_of(records, schema := schema_from(settings.data.schema))
    if not settings.marginals.method.endswith("flaim"):
        return Client(counts, {}, 0)
    return Client(counts, candidates_for(settings, list(schema)), settings.federation.local_steps)


def shares_of_turn(steps: int) -> tuple[float, float]:
    """The parts of a turn that pay for each pick, and for each measurement.

    A turn has `steps` picks, a local measurement after each but the last, and `steps` shared measurements.
    """
    return aim.SELECTING / steps, (1 - aim.SELECTING) / (2 * steps - 1)


class Client:
    def __init__(self, counts: Counts, candidates: dict[Clique, float], steps: int) -> None:
        self._counts, self._candidates, self._steps = counts, candidates, steps

    def total(self, query: Arrays) -> tuple[Floats, float]:
        cliques = queries.named_in(query)
        return np.concatenate([self._counts[clique] for clique in cliques]), math.sqrt(len(cliques))

    def answer(self, query: Arrays, allowance: Allowance, share: float) -> Arrays:
        """Distinct picks. `share` is the whole turn's, and the shared measurements are paid for later."""
        asked, (picking, measuring) = Picking.from_arrays(query), shares_of_turn(self._steps)
        model = Model(self._counts.sizes, asked.potentials)
        weights = within_reach(self._candidates, model.sizes, asked.sigma, asked.rows, asked.megabytes)
        weights = {c: weight for c, weight in weights.items() if len(c) > 1 or not asked.one_ways}
        picks: list[Clique] = []
        local: list[Measurement] = []
        for _ in range(self._steps):
            if picks:
                local.append(aim.measure(self._counts, picks[-1], allowance, measuring * share))
                model = refitted(model, local, total_of(local), aim.STEPS // 3)
            errors, sensitivity = local_errors(self._counts, model, list(weights), asked.one_ways)
            pick = aim.select(
                errors, sensitivity, weights, model, asked.sigma, asked.megabytes, allowance, picking * share
            )
            if pick is None:
                break
            picks.append(pick)
            del weights[pick]
        return queries.naming(picks)


def local_errors(
    counts: aim.Exact, model: Model, cliques: list[Clique], one_ways: list[Floats]
) -> tuple[dict[Clique, float], float]:
    """How wrong the model is on each clique, less the site's own skew, and the sensitivity of that.

    The model is scaled to the exact number of rows, which a unit moves too: that makes 2. The skew adds 2.
    """
    rows = float(counts[0,].sum())
    errors = {clique: aim.distance(counts[clique], rows, model, clique) for clique in cliques}
    if not one_ways:
        return errors, 2
    skews = [np.abs(counts[column,] - rows * law).sum() for column, law in enumerate(one_ways)]
    return {c: error - sum(skews[column] for column in c) / len(c) for c, error in errors.items()}, 4
