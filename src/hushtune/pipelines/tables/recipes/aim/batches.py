"""Adding a batch of new units: its rows are measured on the earlier marginals, and on a few new ones.

The batch is seen only through `NoisyMarginals`. Merging its counts with the earlier ones is post-processing.
"""

import math
from collections.abc import Collection, Sequence
from functools import partial
from itertools import combinations

import numpy as np

from hushtune.engine.jobs import Rounds
from hushtune.engine.merging import NoisyTotal, merge_totals
from hushtune.pipelines.tables.marginals import pgm, tails
from hushtune.pipelines.tables.marginals.descent import refit_model
from hushtune.pipelines.tables.marginals.measurements import (
    Measurement,
    MeasurementSet,
    add_measurements,
    average_repeats,
    compute_expected_noise,
    estimate_row_count,
)
from hushtune.pipelines.tables.marginals.model import Model
from hushtune.pipelines.tables.marginals.steps import FIT_STEPS, draw_or_replay_round, measure_marginal
from hushtune.pipelines.tables.marginals.workload import select_measurable
from hushtune.pipelines.tables.recipes.aim.algorithm import select_and_measure
from hushtune.privacy.mechanisms.marginals import Clique, NoisyMarginals

_ROUNDS, _ROUND_SHARE = 4, 0.04
# A new marginal is measured again in every later batch, so the model must be clearly wrong on it.
_CLEARLY = 1.5
# The standard deviations by which a bin must differ from the earlier rows for its column to have shifted.
_SHIFTED = 4.0
# A shift is far if it concerns this share of the batch's rows.
_FAR = 0.2


def measure_again(
    table: NoisyMarginals, sizes: tuple[int, ...], cliques: list[Clique], megabytes: float, searches: bool
) -> list[Measurement]:
    """Measure the earlier marginals on the batch, with all of the allowance that is left.

    If the batch then `searches` for new marginals, that search's share is kept back.
    """
    kept = _drop_oversized(cliques, sizes, megabytes)
    share = table.allowance.left - (_ROUNDS * _ROUND_SHARE if searches else 0)
    return [measure_marginal(table, clique, share / len(kept)) for clique in kept]


def _drop_oversized(cliques: list[Clique], sizes: tuple[int, ...], megabytes: float) -> list[Clique]:
    """Drop the latest of the marginals for which the model has no room, once the schema has widened."""
    if pgm.compute_megabytes(sizes, pgm.find_maximal_cliques(cliques)) <= megabytes:
        return cliques
    model, kept = Model(sizes), list[Clique]()
    for clique in cliques:
        if model.has_room(clique, megabytes, besides=kept):
            kept.append(clique)
    return kept


def search_and_merge(
    table: NoisyMarginals,
    sizes: tuple[int, ...],
    earlier: list[Measurement],
    again: list[Measurement],
    candidates: dict[Clique, float],
    megabytes: float,
    rounds: Rounds,
) -> tuple[list[Measurement], float, float]:
    """Select and measure a few new marginals on a batch, and merge all its counts with the earlier ones.

    `again` is from `measure_again`. Return the marginals of all rows so far, the batch's noisy number of
    rows, and its share in those marginals.
    """
    merger, new, model = _BatchMerger(sizes, earlier, again), list(again), Model(sizes)
    # The model of all rows is bound to be wrong about the batch in a shifted column, so picks avoid those.
    steady = {
        clique: weight for clique, weight in candidates.items() if merger.shifts.keys().isdisjoint(clique)
    }
    pairs = merger.list_shifted_pairs(candidates, table.allowance.sigma(_ROUND_SHARE), megabytes)
    for number in range(_ROUNDS if candidates else 0):
        whole, _ = merger.merge_with_earlier(new)
        model = refit_model(model, whole, estimate_row_count(whole), FIT_STEPS * (3 if number == 0 else 1))
        pairs = [pair for pair in pairs if model.has_room(pair, megabytes)]
        if pairs:
            step = partial(_measure_pair, table, pairs.pop(0))
        else:
            step = partial(
                select_and_measure, table, model, max(merger.rows, 1), steady, megabytes, _ROUND_SHARE
            )
        for found in draw_or_replay_round(rounds, table.allowance, step).measurements:
            if found.clique in {m.clique for m in new} or merger.is_worth_keeping(model, found):
                new.append(found)
    whole, share = merger.merge_with_earlier(new)
    return whole, merger.rows, share


def _measure_pair(table: NoisyMarginals, pair: Clique) -> MeasurementSet:
    """Draw a round that measures one given pair of columns, with no selection."""
    return MeasurementSet([measure_marginal(table, pair, _ROUND_SHARE)])


class _BatchMerger:
    """Merges a batch's noisy marginals with the earlier ones.

    Where the batch is like the earlier rows, each side is weighed by its noise. That would hide a shift, such
    as later dates, so marginals with a shifted column simply add up.
    """

    def __init__(self, sizes: tuple[int, ...], earlier: list[Measurement], again: list[Measurement]) -> None:
        """Compare the batch's measurements `again` with the `earlier` ones, to find its size and shifts."""
        measured = {m.clique for m in again}
        self._sizes, self._before = sizes, estimate_row_count(earlier)
        self._earlier = {m.clique: m for m in average_repeats(earlier) if m.clique in measured}
        self._earlier_model: Model | None = None
        # Not raised to 1, or empty batches would add up to rows.
        self.rows = float(
            np.average([m.counts.sum() for m in again], weights=[1 / m.counts.size for m in again])
        )
        self._total = max(self._before + self.rows, 1)
        self.shifts = self._find_shifts(again)

    def _find_shifts(self, again: Sequence[Measurement]) -> dict[int, float]:
        """Find the columns in which the batch clearly differs, each with about how many rows differ."""
        rows, shifts = max(self.rows, 0), {}
        for column in range(len(self._sizes)):
            old = tails.estimate_one_way(list(self._earlier.values()), column, self._sizes)
            new = tails.estimate_one_way(again, column, self._sizes)
            assert old and new
            ratio = rows / self._before
            expected = ratio * old.counts
            variances = new.sigma**2 + (ratio * old.sigma) ** 2 + (1 + ratio) * np.maximum(expected, 0)
            gaps = new.counts - expected
            is_clear = np.abs(gaps) > _SHIFTED * np.sqrt(variances)
            if is_clear.any():
                gained, lost = gaps[is_clear & (gaps > 0)].sum(), -gaps[is_clear & (gaps < 0)].sum()
                shifts[column] = float(max(gained, lost))
        return shifts

    def list_shifted_pairs(
        self, candidates: Collection[Clique], sigma: float, megabytes: float
    ) -> list[Clique]:
        """List the unmeasured pairs of columns that have both shifted far, largest shifts first.

        They are related in the whole table, as a new ward is to the later dates.
        """
        far = [column for column, rows in self.shifts.items() if rows > _FAR * self.rows]
        pairs: dict[Clique, float] = {
            (one, other): self.shifts[one] * self.shifts[other]
            for one, other in combinations(far, 2)
            if (one, other) in candidates and not any({one, other} <= set(c) for c in self._earlier)
        }
        measurable = select_measurable(pairs, self._sizes, sigma, self._total, megabytes)
        return sorted(measurable, key=measurable.__getitem__, reverse=True)

    def is_worth_keeping(self, model: Model, found: Measurement) -> bool:
        """Tell whether a new marginal has a shifted column, or shows the model to be clearly wrong."""
        if self._has_shifted(found.clique):
            return True
        error = np.abs(found.counts - self.rows * model.marginal(found.clique).ravel()).sum()
        noise = compute_expected_noise(found.sigma, found.counts.size)
        return bool(self.rows > noise / 2 and error > _CLEARLY * noise)

    def merge_with_earlier(self, new: Sequence[Measurement]) -> tuple[list[Measurement], float]:
        """Return the marginals of all rows so far, and the batch's mean share in them."""
        whole, shares = [], []
        for batch in average_repeats(new):
            if batch.clique in self._earlier:
                both, share = self._join(self._earlier[batch.clique], batch)
                whole.append(both)
                shares.append(share)
            else:
                whole.append(self._extend(batch))
        return whole, float(np.mean(shares))

    def _has_shifted(self, clique: Clique) -> bool:
        """Tell whether the batch clearly differs from the earlier rows in any of these columns."""
        return any(column in self.shifts for column in clique)

    def _join(self, old: Measurement, batch: Measurement) -> tuple[Measurement, float]:
        """Combine one marginal's earlier counts with the batch's, and return the batch's share in it too."""
        if self._has_shifted(batch.clique):
            return add_measurements(old, batch), max(self.rows, 0) / self._total
        earlier, later = (
            NoisyTotal(old.counts, old.sigma, self._before),
            NoisyTotal(batch.counts, batch.sigma, self.rows),
        )
        both, share = merge_totals(earlier, later, spread=1 / batch.counts.size)
        return Measurement(batch.clique, both.values, both.sigma), share

    def _extend(self, batch: Measurement) -> Measurement:
        """Estimate, for all rows so far, a marginal that was measured on the batch alone."""
        spread = 1 / batch.counts.size
        if not self._has_shifted(batch.clique):
            # The batch stands for all rows, as a sample of them.
            sigma = math.sqrt(batch.sigma**2 + self.rows * spread * self._before / self._total)
            scale = self._total / self.rows
            return Measurement(batch.clique, batch.counts * scale, sigma * scale)
        # The batch is no sample of the earlier rows, so their own model stands for them.
        if self._earlier_model is None:
            earlier = list(self._earlier.values())
            self._earlier_model = refit_model(Model(self._sizes), earlier, self._before, 3 * FIT_STEPS)
        counts = self._before * self._earlier_model.marginal(batch.clique).ravel()
        sigma = math.sqrt(batch.sigma**2 + self._before * spread)
        return add_measurements(Measurement(batch.clique, counts, sigma), batch)
