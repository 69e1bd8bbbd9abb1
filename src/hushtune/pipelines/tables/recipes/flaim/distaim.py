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
from hushtune.pipelines.tables.marginals.steps import (
    FIT_STEPS,
    SELECTION_SHARE,
    draw_or_replay_round,
    measure_marginal,
    measure_one_ways,
    select_marginal,
)
from hushtune.pipelines.tables.marginals.workload import build_candidates
from hushtune.pipelines.tables.recipes.flaim.coordinator import ONE_WAY_SHARE, measure_at_sites
from hushtune.pipelines.tables.recipes.flaim.scaling import scale_to_whole_table
from hushtune.pipelines.tables.settings import Settings
from hushtune.privacy.mechanisms.allowance import Allowance
from hushtune.privacy.mechanisms.marginals import NoisyMarginals
from hushtune.sites.coordinator import Federation

# Each site sends every candidate whole.
_MOST_CELLS = 10_000


def run_distaim(
    settings: Settings, federation: Federation, allowance: Allowance, rounds: Rounds
) -> list[MeasurementSet]:
    """Run DistAIM's rounds, in which the coordinator spends the allowance, and return what each measured."""
    aggregator = _Aggregator(settings, federation, allowance)
    found = []
    for number in range(1, settings.federation.rounds + 1):
        found.append(draw_or_replay_round(rounds, allowance, partial(aggregator.draw_round, number)))
        aggregator.measured += found[-1].measurements
    return found


class _Aggregator:
    """The trusted coordinator's state between rounds: the pool's exact counts, and the model."""

    def __init__(self, settings: Settings, federation: Federation, allowance: Allowance) -> None:
        """Start with an empty pool of every candidate marginal that is small enough to send."""
        self.measured: list[Measurement] = []
        self._settings, self._federation, self._allowance = settings, federation, allowance
        schema = parse_schema(settings.data.schema)
        self._model = Model(list_bin_counts(schema))
        self._weights = {
            clique: weight
            for clique, weight in build_candidates(settings, list(schema)).items()
            if len(clique) == 1 or self._model.count_cells(clique) <= _MOST_CELLS
        }
        cliques = sorted({*self._weights, *((column,) for column in range(len(schema)))})
        self._pool = {clique: np.zeros(self._model.count_cells(clique)) for clique in cliques}
        self._table = NoisyMarginals(self._pool, allowance)
        self._pooled: list[str] = []
        self._cohorts = federation.schedule_cohorts(settings.federation.rounds, settings.federation.rate)
        self._asked = 0

    def draw_round(self, number: int) -> MeasurementSet:
        """Run one round: add its new sites to the pool, and select and measure a marginal of the pool."""
        self._pool_new_sites(number)
        found = self._measure_pool(number) if self._pooled else []
        return MeasurementSet(found, self._federation.end_round())

    def _pool_new_sites(self, number: int) -> None:
        """Add to the pool the exact counts of the sites whose first turn is in this round or an earlier one.

        The pool is never stored, so after a resume the earlier rounds' sites send their parts again.
        """
        for earlier in range(self._asked, number):
            seen = {name for cohort in self._cohorts[:earlier] for name in cohort}
            new = [name for name in self._cohorts[earlier] if name not in seen]
            label, cliques, is_first = f"{earlier}/pool", list(self._pool), not self._pooled
            names = self._federation.roll_call(new, is_first) if new else []
            parts = measure_at_sites(self._federation, label, names, 0, self._model, cliques, is_first)
            for part in parts:
                self._pool[part.clique] += part.counts
            self._pooled += parts[0].sites if parts else ()
        self._asked = number

    def _measure_pool(self, number: int) -> list[Measurement]:
        """Refit the model, select a marginal of the pool, and return this round's noisy measurements."""
        rounds, columns = len(self._cohorts), len(self._model.sizes)
        found: list[Measurement] = []
        # The single columns are measured at the start, and again once the pool is whole.
        if not self.measured or number == rounds:
            found += map(self._label_with_sites, measure_one_ways(self._table, columns, ONE_WAY_SHARE / 2))
        estimates, total = scale_to_whole_table(self.measured + found, len(self._federation.names))
        self._model = refit_model(self._model, estimates, total, 2 * FIT_STEPS)
        share = (1 - ONE_WAY_SHARE) / rounds
        selecting, measuring = SELECTION_SHARE * share, (1 - SELECTION_SHARE) * share
        sigma, megabytes = (
            self._allowance.sigma(measuring),
            self._settings.marginals.model_mb * number / rounds,
        )
        if chosen := select_marginal(self._table, self._model, self._weights, sigma, megabytes, selecting):
            found.append(self._label_with_sites(measure_marginal(self._table, chosen, measuring)))
        return found

    def _label_with_sites(self, measurement: Measurement) -> Measurement:
        """Return the measurement with the names of the sites that are in the pool so far."""
        return replace(measurement, sites=tuple(self._pooled))
