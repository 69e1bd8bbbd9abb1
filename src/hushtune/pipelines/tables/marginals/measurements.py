"""Noisy marginals: all that is released. Everything after them is post-processing."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from hushtune.base.arrays import Arrays, Floats
from hushtune.base.files import Json
from hushtune.base.formats import array_to_json, json_to_array
from hushtune.privacy.mechanisms.marginals import Clique


@dataclass(frozen=True)
class Measurement:
    """One marginal's noisy counts, with the standard deviation of the noise on each."""

    clique: Clique
    counts: Floats
    """Flat, with the last column running fastest."""
    sigma: float
    sites: tuple[str, ...] = ()
    """Whose rows were counted. Empty for the whole table."""
    trust: Floats | None = None
    """For an estimate whose cells are not equally sure: the error of each is sigma / trust."""


@dataclass(frozen=True)
class MeasurementSet:
    """The measurements of a round or a whole release, with facts about them such as the schema."""

    measurements: list[Measurement]
    facts: Json = field(default_factory=dict)

    def to_arrays(self, prefix: str = "") -> Arrays:
        """Convert it to named arrays for storing. `prefix` starts each name."""
        about = [[m.clique, m.sigma, m.sites] for m in self.measurements]
        counts = {f"{prefix}counts.{number}": m.counts for number, m in enumerate(self.measurements)}
        return {f"{prefix}about": json_to_array({"measurements": about, "facts": self.facts}), **counts}

    @classmethod
    def from_arrays(cls, arrays: Arrays, prefix: str = "") -> "MeasurementSet":
        """Rebuild it from the arrays that `to_arrays` made with this `prefix`."""
        about = array_to_json(arrays[f"{prefix}about"])
        measurements = [
            Measurement(tuple(clique), arrays[f"{prefix}counts.{number}"], sigma, tuple(sites))
            for number, (clique, sigma, sites) in enumerate(about["measurements"])
        ]
        return cls(measurements, about["facts"])


Estimates = tuple[list[Measurement], float]
"""One estimate of each measured marginal of the whole table, and its noisy number of rows."""
Estimator = Callable[[MeasurementSet], Estimates]
"""How a recipe's release becomes estimates for the whole table. It is post-processing."""


def estimate_at_one_site(release: MeasurementSet) -> Estimates:
    """Return each marginal's mean measurement and the noisy row count, where all are of the whole table."""
    return average_repeats(release.measurements), estimate_row_count(release.measurements)


def renumber_columns(measurement: Measurement, sizes: Sequence[int], numbers: Sequence[int]) -> Measurement:
    """Return the measurement with column n, which has `sizes[n]` bins, renumbered to `numbers[n]`."""
    moved = [numbers[column] for column in measurement.clique]
    table = measurement.counts.reshape([sizes[column] for column in measurement.clique])
    return replace(
        measurement, clique=tuple(sorted(moved)), counts=table.transpose(np.argsort(moved)).ravel()
    )


def estimate_row_count(measurements: Iterable[Measurement]) -> float:
    """Estimate the number of rows, at least 1, by a precision-weighted mean of the measurements' sums.

    They must all be of the same rows.
    """
    sums, weights = [], []
    for measurement in measurements:
        sums.append(measurement.counts.sum())
        weights.append(1 / (measurement.sigma**2 * measurement.counts.size))
    return max(1.0, float(np.average(sums, weights=weights))) if sums else 1.0


def average_repeats(measurements: Sequence[Measurement]) -> list[Measurement]:
    """Merge the measurements of each marginal into their precision-weighted mean.

    A least-squares fit comes out the same.
    """
    by_clique = defaultdict(list)
    for measurement in measurements:
        by_clique[measurement.clique].append(measurement)
    merged = []
    for clique, repeats in by_clique.items():
        if len(repeats) == 1:
            merged += repeats
            continue
        weights = [m.sigma**-2 for m in repeats]
        counts = np.average([m.counts for m in repeats], axis=0, weights=weights)
        merged.append(Measurement(clique, counts, sum(weights) ** -0.5))
    return merged


def add_measurements(one: Measurement, other: Measurement) -> Measurement:
    """Add up two measurements of one marginal, from sets of rows that share none."""
    return Measurement(one.clique, one.counts + other.counts, math.hypot(one.sigma, other.sigma))


def compute_expected_noise(sigma: float, cells: int) -> float:
    """Return the expected L1 size of Gaussian noise on a marginal of so many cells."""
    return math.sqrt(2 / math.pi) * sigma * cells
