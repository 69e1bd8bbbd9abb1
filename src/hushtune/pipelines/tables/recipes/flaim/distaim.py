"""DistAIM, a baseline: AIM's rounds on the pool of all sites seen so far.

It assumes a trusted aggregator. The coordinator sees the pool's exact counts, and adds the noise itself.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from hushtune.engine.jobs import Rounds
from hushtune.pipelines.tables.cells.schema import list_bin_counts, parse_schema
from hushtune.pipelines.tables.marginals.descent import refit_model
from hushtune.pipelines.tables.marginals.measurements import Measurement, MeasurementSet
from hushtune.pipelines.tables.marginals.model import Model
from hushtune.pipelines.tables.marginals.workload import build_candidates
from hushtune.pipelines.tables.recipes.aim import algorithm
from hushtune.pipelines.tables.recipes.flaim.coordinator import ONE_WAY_SHARE, measure_at_sites
from hushtune.pipelines.tables.recipes.flaim.scaling import scale_to_whole_table
from hushtune.pipelines.tables.settings import Settings
from hushtune.privacy.mechanisms.allowance import Allowance
from hushtune.privacy.mechanisms.marginals import Clique, NoisyMarginals
from hushtune.sites.coordinator import Federation

# Each site sends every candidate whole.
_MOST_CELLS = 10_000


def run_distaim(
    settings: Settings, federation: Federation, allowance: Allowance, rounds: Rounds
) -> list[MeasurementSet]:
    aggregator = _Aggregator(settings, federation, allowance)
    found = []
    for number in range(1, settings.federation.rounds + 1):
        found.append(algorithm.draw_or_replay_round(rounds, allowance, partial(aggregator.play, number)))
        aggregator.measured += found[-1].measurements
    return found


class _Aggregator:
    def __init__(self, settings: Settings, federation: Federation, allowance: Allowance) -> None:
        self.measured: list[Measurement] = []
        self._settings, self._federation, self._allowance = settings, federation, allowance
        self._model = model = Model(list_bin_counts(schema := parse_schema(settings.data.schema)))
        candidates = build_candidates(settings, list(schema))
        self._weights = {c: w for c, w in candidates.items() if len(c) == 1 or model.cells(c) <= _MOST_CELLS}
        cliques = sorted({*self._weights, *((column,) for column in range(len(schema)))})
        self._pool = {clique: np.zeros(model.cells(clique)) for clique in cliques}
        self._table = NoisyMarginals(self._pool, allowance)
        self._pooled: list[str] = []
        self._cohorts = federation.schedule_cohorts(settings.federation.rounds, settings.federation.rate)
        self._asked = 0

    def play(self, number: int) -> MeasurementSet:
        self._gather(number)
        found = self._measure(number) if self._pooled else []
        return MeasurementSet(found, self._federation.end_round())

    def _gather(self, number: int) -> None:
        """The pool is never stored, so after a resume the earlier rounds' sites send their parts again."""
        for earlier in range(self._asked, number):
            seen = {name for cohort in self._cohorts[:earlier] for name in cohort}
            new = [name for name in self._cohorts[earlier] if name not in seen]
            cliques, is_first = list(self._pool), not self._pooled
            names = self._federation.roll_call(new, is_first) if new else []
            parts = measure_at_sites(
                self._federation, f"{earlier}/pool", names, 0, self._model, cliques, is_first
            )
            for part in parts:
                self._pool[part.clique] += part.counts
            self._pooled += parts[0].sites if parts else ()
        self._asked = number

    def _measure(self, number: int) -> list[Measurement]:
        rounds, columns = len(self._cohorts), len(self._model.sizes)
        # The single columns are measured at the start, and again once the pool is whole.
        is_due = not self.measured or number == rounds
        found = self._of_pool(algorithm.one_ways(self._table, columns, ONE_WAY_SHARE / 2) if is_due else [])
        estimates, total = scale_to_whole_table(self.measured + found, len(self._federation.names))
        self._model = refit_model(self._model, estimates, total, 2 * algorithm.FIT_STEPS)
        share = (1 - ONE_WAY_SHARE) / rounds
        chosen = self._select(share, self._settings.marginals.model_mb * number / rounds)
        measuring = (1 - algorithm.SELECTION_SHARE) * share
        return found + self._of_pool([algorithm.measure(self._table, chosen, measuring)] if chosen else [])

    def _select(self, share: float, megabytes: float) -> Clique | None:
        sigma, cost = (
            self._allowance.sigma((1 - algorithm.SELECTION_SHARE) * share),
            algorithm.SELECTION_SHARE * share,
        )
        return algorithm.select(self._table, self._model, self._weights, sigma, megabytes, cost)

    def _of_pool(self, measurements: list[Measurement]) -> list[Measurement]:
        return [replace(measurement, sites=tuple(self._pooled)) for measurement in measurements]
