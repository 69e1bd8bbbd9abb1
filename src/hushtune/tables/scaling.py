"""From measurements of some sites' rows to estimates for the whole table."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from hushtune.tables.measurements import Findings, Measurement, averaged, total_of

Estimates = tuple[list[Measurement], float]
"""Measurements of the whole table, and its noisy number of rows."""


def whole_table(release: Findings) -> Estimates:
    if "sites" not in release.facts:
        return averaged(release.measurements), total_of(release.measurements)
    return scaled(release.measurements, len(release.facts["sites"]), release.facts["method"] != "naive-flaim")


def scaled(measurements: Sequence[Measurement], sites: int, weighted: bool = True) -> Estimates:
    """If `weighted`, a measurement counts for as many rows as it covers. If not, all count alike."""
    by_group = defaultdict(list)
    for measurement in measurements:
        by_group[measurement.sites].append(measurement)
    rows = {group: total_of(taken) for group, taken in by_group.items()}
    total = _total(rows, sites)
    by_clique = defaultdict(list)
    for group, taken in by_group.items():
        for measurement in averaged(taken):
            by_clique[measurement.clique].append((measurement, rows[group]))
    parts = map(_pooled, by_clique.values()) if weighted else (p for same in by_clique.values() for p in same)
    estimates = [
        Measurement(m.clique, m.counts * total / count, m.sigma * (total / count if weighted else 1))
        for m, count in parts
        # Dividing by a count that is mostly noise would blow the noise up.
        if count > 2 * m.sigma * math.sqrt(m.counts.size) or count == total
    ]
    return averaged(estimates), total


def _total(rows: dict[tuple[str, ...], float], sites: int) -> float:
    """From the largest groups that share no site. The sites beyond them are taken to be of the same size."""
    covered: set[str] = set()
    total = 0.0
    for group in sorted(rows, key=len, reverse=True):
        if covered.isdisjoint(group):
            covered, total = covered.union(group), total + rows[group]
    return total * (sites / len(covered)) if covered else 1.0


def _pooled(parts: list[tuple[Measurement, float]]) -> tuple[Measurement, float]:
    """Adding the groups' counts weighs every row alike, however much the groups differ."""
    counts = sum((m.counts for m, _ in parts[1:]), parts[0][0].counts)
    sigma = math.hypot(*(m.sigma for m, _ in parts))
    return replace(parts[0][0], counts=counts, sigma=sigma), sum(count for _, count in parts)
