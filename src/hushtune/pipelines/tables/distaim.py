"""DistAIM, a baseline: AIM's rounds on the pool of all sites seen so far.

It assumes a trusted aggregator. The coordinator sees the pool's exact counts, and adds the noise itself.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from hushtune.engine.jobs import Rounds
from hushtune.pipelines.tables import aim
from hushtune.pipelines.tables.descent import refitted
from hushtune.pipelines.tables.flaim import ONE_WAYS, measured_by
from hushtune.pipelines.tables.measurements import Findings, Measurement
from hushtune.pipelines.tables.model import Model
from hushtune.pipelines.tables.scaling import scaled
from hushtune.pipelines.tables.schema import schema_from, sizes_of
from hushtune.pipelines.tables.settings import Settings
from hushtune.pipelines.tables.workload import candidates_for
from hushtune.privacy.mechanisms.allowance import Allowance
from hushtune.privacy.mechanisms.marginals import Clique, NoisyMarginals
from hushtune.sites.coordinator import Federation

# Each site sends every candidate whole.
_MOST_CELLS = 10_000


def run(settings: Settings, federation: Federation, allowance: Allowance, rounds: Rounds) -> list[Findings]:
    aggregator = _Aggregator(settings, federation, allowance)
    found = []
    for number in range(1, settings.federation.rounds + 1):
        found.append(aim.paid(rounds, allowance, partial(aggregator.play, number)))
        aggregator.measured += found[-1].measurements
    return found


class _Aggregator:
    def __init__(self, settings: Settings, federation: Federation, allowance: Allowance) -> None:
        self.measured: list[Measurement] = []
        self._settings, self._federation, self._allowance = settings, federation, allowance
        self._model = model = Model(sizes_of(schema := schema_from(settings.data.schema)))
        candidates = candidates_for(settings, list(schema))
        self._weights = {c: w for c, w in candidates.items() if len(c) == 1 or model.cells(c) <= _MOST_CELLS}
        cliques = sorted({*self._weights, *((column,) for column in range(len(schema)))})
        self._pool = {clique: np.zeros(model.cells(clique)) for clique in cliques}
        self._table = NoisyMarginals(self._pool, allowance)
        self._pooled: list[str] = []
        self._cohorts = federation.cohorts(settings.federation.rounds, settings.federation.rate)
        self._asked = 0

    def play(self, number: int) -> Findings:
        self._gather(number)
        found = self._measure(number) if self._pooled else []
        return Findings(found, self._federation.end_round())

    def _gather(self, number: int) -> None:
        """The pool is never stored, so after a resume the earlier rounds' sites send their parts again."""
        for earlier in range(self._asked, number):
            seen = {name for cohort in self._cohorts[:earlier] for name in cohort}
            new = [name for name in self._cohorts[earlier] if name not in seen]
            cliques, is_first = list(self._pool), not self._pooled
            names = self._federation.present(new, is_first) if new else []
            parts = measured_by(self._federation, f"{earlier}/pool", names, 0, self._model, cliques, is_first)
            for part in parts:
                self._pool[part.clique] += part.counts
            self._pooled += parts[0].sites if parts else ()
        self._asked = number

    def _measure(self, number: int) -> list[Measurement]:
        rounds, columns = len(self._cohorts), len(self._model.sizes)
        # The single columns are measured at the start, and again once the pool is whole.
        is_due = not self.measured or number == rounds
        found = self._of_pool(aim.one_ways(self._table, columns, ONE_WAYS / 2) if is_due else [])
        estimates, total = scaled(self.measured + found, len(self._federation.names))
        self._model = refitted(self._model, estimates, total, 2 * aim.STEPS)
        share = (1 - ONE_WAYS) / rounds
        chosen = self._select(share, self._settings.marginals.model_mb * number / rounds)
        measuring = (1 - aim.SELECTING) * share
        return found + self._of_pool([aim.measure(self._table, chosen, measuring)] if chosen else [])

    def _select(self, share: float, megabytes: float) -> Clique | None:
        sigma, cost = self._allowance.sigma((1 - aim.SELECTING) * share), aim.SELECTING * share
        return aim.select(self._table, self._model, self._weights, sigma, megabytes, cost)

    def _of_pool(self, measurements: list[Measurement]) -> list[Measurement]:
        return [replace(measurement, sites=tuple(self._pooled)) for measurement in measurements]
