"""From measurements of some sites' rows to estimates for the whole table. It is all post-processing."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hushtune.base.arrays import Floats
from hushtune.pipelines.tables.marginals.measurements import (
    Measurement,
    MeasurementSet,
    average_repeats,
    estimate_row_count,
)
from hushtune.privacy.mechanisms.marginals import Clique

Estimates = tuple[list[Measurement], float]
"""Measurements of the whole table, and its noisy number of rows."""

# How much more a count varies between groups of sites than between random samples of as many rows.
_UNLIKENESS = 20
_RAKING_PASSES = 10


def estimate_whole_table(release: MeasurementSet) -> Estimates:
    if "sites" not in release.facts:
        return average_repeats(release.measurements), estimate_row_count(release.measurements)
    corrected = release.facts["method"] != "naive-flaim"
    return scale_to_whole_table(release.measurements, len(release.facts["sites"]), corrected)


def scale_to_whole_table(
    measurements: Sequence[Measurement], sites: int, corrected: bool = True
) -> Estimates:
    """Unless `corrected`, each measurement is taken for a sample of the table, and all count alike."""
    by_group = defaultdict(list)
    for measurement in measurements:
        by_group[measurement.sites].append(measurement)
    rows = {group: estimate_row_count(taken) for group, taken in by_group.items()}
    total = _estimate_total_rows(rows, sites)
    parts = [(m, rows[group]) for group, taken in by_group.items() for m in average_repeats(taken)]
    if not corrected:
        return average_repeats(
            [replace(m, counts=m.counts * total / n) for m, n in parts if _is_clear(m, n)]
        ), total
    by_clique = defaultdict(list)
    for measurement, count in parts:
        by_clique[measurement.clique].append((measurement, count))
    pooled = {clique: _pool_groups(same) for clique, same in by_clique.items()}
    laws = {clique[0]: _smooth_distribution(m) for clique, (m, _) in pooled.items() if len(clique) == 1}
    clear = [(m, count) for m, count in pooled.values() if len(m.clique) == 1 or _is_clear(m, count)]
    return [
        _reweight_to_whole_table(m, count, total, 1 - len(m.sites) / sites, laws) for m, count in clear
    ], total


def _is_clear(measurement: Measurement, count: float) -> bool:
    """Dividing by a count that is mostly noise would blow the noise up."""
    return count > 2 * measurement.sigma * math.sqrt(measurement.counts.size)


def _smooth_distribution(measurement: Measurement) -> Floats:
    """Nothing is ruled out, since a small count may be lost in the noise."""
    smoothed = np.maximum(measurement.counts, measurement.sigma / 4)
    return smoothed / smoothed.sum()


def _reweight_to_whole_table(
    measurement: Measurement, count: float, total: float, unseen: float, laws: dict[int, Floats]
) -> Measurement:
    """Weighs the group's rows until its single columns match the table's, which keeps its odds ratios.

    A cell that the group had few rows for gets a large weight, and so little trust.
    """
    counts = measurement.counts * total / count
    sigma = measurement.sigma * total / count
    clique = measurement.clique
    if not unseen or len(clique) == 1 or not set(clique) <= set(laws):
        return Measurement(clique, counts, sigma)
    weights = _compute_raking_weights(_smooth_distribution(measurement), clique, laws)
    errors = weights * np.sqrt(
        1 + _UNLIKENESS * unseen * np.maximum(measurement.counts, 0) / measurement.sigma**2
    )
    return Measurement(clique, counts * weights, sigma, trust=1 / np.maximum(errors, 1))


def _compute_raking_weights(law: Floats, clique: Clique, laws: dict[int, Floats]) -> Floats:
    table = law.reshape([len(laws[column]) for column in clique]).copy()
    for _ in range(_RAKING_PASSES):
        for axis, column in enumerate(clique):
            along = np.moveaxis(table, axis, -1)
            along *= laws[column] / along.reshape(-1, along.shape[-1]).sum(axis=0)
    return table.ravel() / law


def _estimate_total_rows(rows: dict[tuple[str, ...], float], sites: int) -> float:
    """From the largest groups that share no site. The sites beyond them are taken to be of the same size."""
    covered: set[str] = set()
    total = 0.0
    for group in sorted(rows, key=len, reverse=True):
        if covered.isdisjoint(group):
            covered, total = covered.union(group), total + rows[group]
    return total * (sites / len(covered)) if covered else 1.0


def _pool_groups(parts: list[tuple[Measurement, float]]) -> tuple[Measurement, float]:
    """Adding the groups' counts weighs every row alike, however much the groups differ."""
    counts = sum((m.counts for m, _ in parts[1:]), parts[0][0].counts)
    sigma = math.hypot(*(m.sigma for m, _ in parts))
    sites = tuple({name for m, _ in parts for name in m.sites})
    return Measurement(parts[0][0].clique, counts, sigma, sites), sum(count for _, count in parts)
