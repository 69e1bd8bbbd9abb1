"""Where noise would do most harm: in bins that may be empty, and in the far bins that sway a column's mean.

It is all post-processing of noisy counts.
"""

import math
from collections.abc import Sequence

import numpy as np

from hushtune.base.arrays import Flags, Floats
from hushtune.pipelines.tables.binning import FAR
from hushtune.pipelines.tables.measurements import Measurement
from hushtune.pipelines.tables.schema import Column

# In standard deviations of the noise.
_SURE, _LIKELY = 3.0, 2.0
_TOLERATED_ERROR, _MOST_REMEASURED = 0.02, 3


def one_way(measurements: Sequence[Measurement], number: int, sizes: Sequence[int]) -> Measurement | None:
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


def empty_bins(column: Column, measured: Measurement) -> Flags:
    """Those for missing and other values, and the far ones, whose counts the noise could explain."""
    deviations, least = measured.counts / measured.sigma, np.full(column.size, -np.inf)
    least[column.filled - bool(column.other) :] = _SURE
    if _is_amount(column):
        least[: column.filled][np.abs(_middles(column)) > FAR * _usual_size(column, measured)] = _LIKELY
    # The largest stays, however noisy.
    return (deviations < least) & (deviations < deviations.max())


def unsteady(columns: Sequence[Column], one_ways: Sequence[Measurement]) -> list[int]:
    """The few columns whose means the noise moves most, if a second count could steady them."""
    errors = {
        number: _error_of_mean(column, measured)
        for number, (column, measured) in enumerate(zip(columns, one_ways, strict=True))
        if _is_amount(column)
    }
    worst = sorted(errors, key=errors.__getitem__, reverse=True)[:_MOST_REMEASURED]
    return [number for number in worst if errors[number] > _TOLERATED_ERROR]


def _is_amount(column: Column) -> bool:
    return column.type in ("integer", "decimal")


def _middles(column: Column) -> Floats:
    return (column.cuts[:-1] + column.cuts[1:] - 1) / 2


def _usual_size(column: Column, measured: Measurement) -> float:
    """The mean size of the values in the bins that surely hold some. Infinite if none does."""
    counts = measured.counts[: column.filled]
    sure = np.where(counts > _SURE * measured.sigma, counts, 0)
    return max(float(np.abs(_middles(column)) @ sure / sure.sum()), 1.0) if sure.any() else math.inf


def _error_of_mean(column: Column, measured: Measurement) -> float:
    """Relative, and from the far bins alone."""
    size, middles = _usual_size(column, measured), np.abs(_middles(column))
    far = float(np.linalg.norm(middles[middles > FAR * size]))
    return measured.sigma * far / (size * max(float(measured.counts.sum()), 1.0))
