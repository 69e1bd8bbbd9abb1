"""PreflightFinding where noise would do most harm: in bins that may be empty, and in far bins that move a
mean.

It is all post-processing of noisy counts.
"""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from hushtune.base.arrays import Flags, Floats
from hushtune.pipelines.tables.cells.schema import Column
from hushtune.pipelines.tables.marginals.measurements import Measurement

FAR = 5
"""A value is far if it is so many times the size of a usual one."""
# In standard deviations of the noise.
_POSSIBLE, _LIKELY, _SURE, _SETTLED = 1.0, 2.0, 3.0, 4.5
# Shares of a mean.
_TOLERATED_ERROR, _HARMFUL = 0.02, 0.05
_MOST_REMEASURED = 3


def estimate_one_way(
    measurements: Sequence[Measurement], number: int, sizes: Sequence[int]
) -> Measurement | None:
    """Estimate one column's counts from every measured marginal that has it, or return None if none does."""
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
    """Flag the bins for missing, other and far values whose counts the noise could explain."""
    deviations, least = measured.counts / measured.sigma, np.full(column.size, -np.inf)
    least[column.value_bins - bool(column.other) :] = _SURE
    if is_amount(column):
        sway = _compute_mean_sensitivity(column, measured)
        least[: column.value_bins] = np.select([sway > _HARMFUL, sway > 0], [_SURE, _LIKELY], -np.inf)
    # The largest stays, however noisy.
    return (deviations < least) & (deviations < deviations.max())


def choose_column_to_recount(columns: Sequence[Column], measured: Sequence[Measurement]) -> int | None:
    """Choose a column of numbers whose mean one more noisy count would steady, or return None.

    First come the few whose means the noise moves most, once each, and then any that has a bin in doubt.
    """
    sizes, times = [column.size for column in columns], Counter(m.clique for m in measured)
    counts = {}
    for number, column in enumerate(columns):
        one_way = estimate_one_way(measured, number, sizes) if is_amount(column) else None
        if one_way:
            counts[number] = one_way
    errors = {
        number: math.hypot(*_compute_mean_sensitivity(columns[number], one_way))
        for number, one_way in counts.items()
        if times[number,] == 1
    }
    if len(counts) - len(errors) < _MOST_REMEASURED and max(errors.values(), default=0) > _TOLERATED_ERROR:
        return max(errors, key=errors.__getitem__)
    doubts = {number: _compute_mean_uncertainty(columns[number], each) for number, each in counts.items()}
    return max(doubts, key=doubts.__getitem__) if any(doubts.values()) else None


def _compute_mean_uncertainty(column: Column, measured: Measurement) -> float:
    """Return the largest share of a column's mean that hangs on a far bin which may or may not hold rows."""
    deviations, sway = (
        measured.counts[: column.value_bins] / measured.sigma,
        _compute_mean_sensitivity(column, measured),
    )
    is_open = (sway > _HARMFUL) & (deviations > _POSSIBLE) & (deviations < _SETTLED)
    return float(np.max(deviations * sway, where=is_open, initial=0))


def is_amount(column: Column) -> bool:
    """Tell whether the column holds numbers, and not categories or dates."""
    return column.type in ("integer", "decimal")


def compute_bin_magnitudes(cuts: Floats) -> Floats:
    """Return how far each bin's middle lies from zero, in ticks."""
    return np.abs(cuts[:-1] + cuts[1:] - 1) / 2


def _estimate_usual_size(column: Column, measured: Measurement) -> float:
    """Estimate the mean absolute value from the bins that surely hold rows. It is infinite if none does."""
    counts = measured.counts[: column.value_bins]
    sure = np.where(counts > _SURE * measured.sigma, counts, 0)
    return (
        max(float(compute_bin_magnitudes(column.cuts) @ sure / sure.sum()), 1.0) if sure.any() else math.inf
    )


def _compute_mean_sensitivity(column: Column, measured: Measurement) -> Floats:
    """Return for each far bin the share by which one standard deviation of noise on it moves the mean."""
    size, middles = _estimate_usual_size(column, measured), compute_bin_magnitudes(column.cuts)
    rows = max(float(measured.counts.sum()), 1.0)
    return np.where(middles > FAR * size, middles, 0) * measured.sigma / (size * rows)
