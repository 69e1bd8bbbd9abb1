"""Where noise would do most harm: in bins that may be empty, and in the far bins that sway a column's mean.

It is all post-processing of noisy counts.
"""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from hushtune.base.arrays import Flags, Floats
from hushtune.pipelines.tables.cells.schema import Column
from hushtune.pipelines.tables.estimate.binning import FAR
from hushtune.pipelines.tables.marginals.measurements import Measurement

# In standard deviations of the noise.
_POSSIBLE, _LIKELY, _SURE, _SETTLED = 1.0, 2.0, 3.0, 4.5
# Shares of a mean.
_TOLERATED_ERROR, _HARMFUL = 0.02, 0.05
_MOST_REMEASURED = 3


def estimate_one_way(
    measurements: Sequence[Measurement], number: int, sizes: Sequence[int]
) -> Measurement | None:
    """A column's counts, from every marginal that has it."""
    counts, precisions = [], []
    for each in (m for m in measurements if number in m.clique and m.trust is None):
        table = np.moveaxis(
            each.counts.reshape([sizes[c] for c in each.clique]), each.clique.index(number), 0
        )
        counts.append(table.reshape(sizes[number], -1).sum(axis=1))
        precisions.append(sizes[number] / (each.sigma**2 * each.counts.size))
    if not counts:
        return None
    return Measurement((number,), np.average(counts, axis=0, weights=precisions), sum(precisions) ** -0.5)


def find_empty_bins(column: Column, measured: Measurement) -> Flags:
    """Those for missing and other values, and the far ones, whose counts the noise could explain."""
    deviations, least = measured.counts / measured.sigma, np.full(column.size, -np.inf)
    least[column.filled - bool(column.other) :] = _SURE
    if is_amount(column):
        sway = _compute_mean_sensitivity(column, measured)
        least[: column.filled] = np.select([sway > _HARMFUL, sway > 0], [_SURE, _LIKELY], -np.inf)
    # The largest stays, however noisy.
    return (deviations < least) & (deviations < deviations.max())


def choose_column_to_recount(columns: Sequence[Column], measured: Sequence[Measurement]) -> int | None:
    """A column whose mean one more count could steady: first the few that the noise moves most, once each,
    and then any that has a bin in doubt."""
    sizes, times = [column.size for column in columns], Counter(m.clique for m in measured)
    amounts = [number for number, column in enumerate(columns) if is_amount(column)]
    counts = {number: each for number in amounts if (each := estimate_one_way(measured, number, sizes))}
    errors = {
        n: math.hypot(*_compute_mean_sensitivity(columns[n], counts[n])) for n in counts if times[n,] == 1
    }
    if len(counts) - len(errors) < _MOST_REMEASURED and max(errors.values(), default=0) > _TOLERATED_ERROR:
        return max(errors, key=errors.__getitem__)
    doubts = {number: _compute_mean_uncertainty(columns[number], each) for number, each in counts.items()}
    return max(doubts, key=doubts.__getitem__) if any(doubts.values()) else None


def _compute_mean_uncertainty(column: Column, measured: Measurement) -> float:
    """How far the mean hangs on a bin that may or may not hold rows."""
    deviations, sway = (
        measured.counts[: column.filled] / measured.sigma,
        _compute_mean_sensitivity(column, measured),
    )
    is_open = (sway > _HARMFUL) & (deviations > _POSSIBLE) & (deviations < _SETTLED)
    return float(np.max(deviations * sway, where=is_open, initial=0))


def is_amount(column: Column) -> bool:
    return column.type in ("integer", "decimal")


def compute_bin_magnitudes(cuts: Floats) -> Floats:
    """How far each bin's middle lies from zero."""
    return np.abs(cuts[:-1] + cuts[1:] - 1) / 2


def _estimate_usual_size(column: Column, measured: Measurement) -> float:
    """The mean size of the values in the bins that surely hold some. Infinite if none does."""
    counts = measured.counts[: column.filled]
    sure = np.where(counts > _SURE * measured.sigma, counts, 0)
    return (
        max(float(compute_bin_magnitudes(column.cuts) @ sure / sure.sum()), 1.0) if sure.any() else math.inf
    )


def _compute_mean_sensitivity(column: Column, measured: Measurement) -> Floats:
    """For each far bin, the share of the mean that one standard deviation of its count stands for."""
    size, middles = _estimate_usual_size(column, measured), compute_bin_magnitudes(column.cuts)
    rows = max(float(measured.counts.sum()), 1.0)
    return np.where(middles > FAR * size, middles, 0) * measured.sigma / (size * rows)
