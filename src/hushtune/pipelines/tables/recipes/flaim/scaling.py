"""Scaling measurements of some sites' rows up to estimates for the whole table. It is all post-processing."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hushtune.base.arrays import Floats
from hushtune.pipelines.tables.marginals.measurements import (
    Estimates,
    Measurement,
    MeasurementSet,
    average_repeats,
    estimate_row_count,
)
from hushtune.privacy.mechanisms.marginals import Clique

# How much more a count varies between groups of sites than between random samples of as many rows.
_UNLIKENESS = 20
_RAKING_PASSES = 10


def estimate_with_corrections(release: MeasurementSet) -> Estimates:
    """Estimate the whole table's marginals from a release across sites, correcting for sites that differ."""
    return scale_to_whole_table(release.measurements, len(release.facts["sites"]))


def estimate_naively(release: MeasurementSet) -> Estimates:
    """Estimate the whole table's marginals from a release across sites, as if all sites were alike."""
    return scale_naively(release.measurements, len(release.facts["sites"]))


def scale_to_whole_table(measurements: Sequence[Measurement], sites: int) -> Estimates:
    """Estimate the marginals of all `sites` from sums over groups of them, which may be unlike the rest.

    The groups' counts of a marginal are added up, and reweighted until its single columns match the table's.
    """
    parts, total = _count_group_rows(measurements, sites)
    by_clique = defaultdict(list)
    for measurement, count in parts:
        by_clique[measurement.clique].append((measurement, count))
    pooled = {clique: _pool_groups(same) for clique, same in by_clique.items()}
    one_ways = {clique[0]: _smooth_distribution(m) for clique, (m, _) in pooled.items() if len(clique) == 1}
    estimates = [
        _reweight_to_whole_table(measurement, count, total, 1 - len(measurement.sites) / sites, one_ways)
        for measurement, count in pooled.values()
        if len(measurement.clique) == 1 or _is_clear(measurement, count)
    ]
    return estimates, total


def scale_naively(measurements: Sequence[Measurement], sites: int) -> Estimates:
    """Estimate the marginals of all `sites` by taking each group's sum for a random sample of the table."""
    parts, total = _count_group_rows(measurements, sites)
    samples = [replace(m, counts=m.counts * total / count) for m, count in parts if _is_clear(m, count)]
    return average_repeats(samples), total


def _count_group_rows(
    measurements: Sequence[Measurement], sites: int
) -> tuple[list[tuple[Measurement, float]], float]:
    """Pair each group of sites' marginals with its noisy number of rows, and estimate that of all `sites`."""
    by_group = defaultdict(list)
    for measurement in measurements:
        by_group[measurement.sites].append(measurement)
    rows = {group: estimate_row_count(taken) for group, taken in by_group.items()}
    parts = [(m, rows[group]) for group, taken in by_group.items() for m in average_repeats(taken)]
    return parts, _estimate_total_rows(rows, sites)


def _is_clear(measurement: Measurement, count: float) -> bool:
    """Tell whether a group's noisy number of rows, `count`, stands out from the noise on a measurement.

    Dividing by a count that is mostly noise would blow the noise up.
    """
    return count > 2 * measurement.sigma * math.sqrt(measurement.counts.size)


def _smooth_distribution(measurement: Measurement) -> Floats:
    """Turn noisy counts into probabilities, none of them zero, since a small count may be lost in noise."""
    smoothed = np.maximum(measurement.counts, measurement.sigma / 4)
    return smoothed / smoothed.sum()


def _reweight_to_whole_table(
    measurement: Measurement, count: float, total: float, unseen: float, one_ways: dict[int, Floats]
) -> Measurement:
    """Scale a group's marginal of `count` rows to `total`, so that its single columns match the table's.

    That keeps its odds ratios. `unseen` is the share of the sites outside the group. A cell that the group
    had few rows for gets a large weight, and so little trust.
    """
    counts = measurement.counts * total / count
    sigma = measurement.sigma * total / count
    clique = measurement.clique
    if not unseen or len(clique) == 1 or not set(clique) <= set(one_ways):
        return Measurement(clique, counts, sigma)
    weights = _compute_raking_weights(_smooth_distribution(measurement), clique, one_ways)
    errors = weights * np.sqrt(
        1 + _UNLIKENESS * unseen * np.maximum(measurement.counts, 0) / measurement.sigma**2
    )
    return Measurement(clique, counts * weights, sigma, trust=1 / np.maximum(errors, 1))


def _compute_raking_weights(distribution: Floats, clique: Clique, one_ways: dict[int, Floats]) -> Floats:
    """Return each cell's weight that makes a distribution's single columns match the given ones (raking)."""
    table = distribution.reshape([len(one_ways[column]) for column in clique]).copy()
    for _ in range(_RAKING_PASSES):
        for axis, column in enumerate(clique):
            along = np.moveaxis(table, axis, -1)
            along *= one_ways[column] / along.reshape(-1, along.shape[-1]).sum(axis=0)
    return table.ravel() / distribution


def _estimate_total_rows(rows: dict[tuple[str, ...], float], sites: int) -> float:
    """Estimate the number of rows at all `sites` from the largest groups that share no site.

    The sites beyond them are taken to be of the same size.
    """
    covered: set[str] = set()
    total = 0.0
    for group in sorted(rows, key=len, reverse=True):
        if covered.isdisjoint(group):
            covered, total = covered.union(group), total + rows[group]
    return total * (sites / len(covered)) if covered else 1.0


def _pool_groups(parts: list[tuple[Measurement, float]]) -> tuple[Measurement, float]:
    """Add up several groups' counts of one marginal, and their numbers of rows.

    That weighs every row alike, however much the groups differ.
    """
    counts = sum((m.counts for m, _ in parts[1:]), parts[0][0].counts)
    sigma = math.hypot(*(m.sigma for m, _ in parts))
    sites = tuple({name for m, _ in parts for name in m.sites})
    return Measurement(parts[0][0].clique, counts, sigma, sites), sum(count for _, count in parts)
