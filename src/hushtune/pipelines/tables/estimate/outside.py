"""Noisy counts of the cells that lie outside a schema, since nobody checks an unattended batch exactly."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from hushtune.base.arrays import Flags, Floats, Integers
from hushtune.base.files import Json
from hushtune.pipelines.tables.cells.coding import (
    NO_BIN,
    assign_bins,
    get_column_texts,
    is_missing,
    parse_ticks,
)
from hushtune.pipelines.tables.cells.schema import Column, Schema
from hushtune.privacy.mechanisms.allowance import Allowance
from hushtune.privacy.mechanisms.histograms import noisy_sparse_histograms

CASES = ("below", "above", "empty", "unknown", "other")
"""A cell may be under the least value or over the greatest, empty in a column that allows no missing value,
a value that the column has no bin for, or one that it counts as `other`."""
BELOW, ABOVE, EMPTY, UNKNOWN, OTHER = range(len(CASES))
_FITS = -1
_SHARE = 0.03


@dataclass(frozen=True)
class OutsideCounts:
    """Noisy counts of the cells outside a schema, by column and case.

    They err low, as a row that is outside in k columns adds 1/√k to each.
    """

    counts: dict[str, Floats]
    sigma: float

    def to_json(self) -> Json:
        """Convert the counts to JSON, for a release's facts."""
        return {"counts": {name: row.tolist() for name, row in self.counts.items()}, "sigma": self.sigma}

    @classmethod
    def from_json(cls, document: Json) -> Self:
        """Rebuild the counts from what `to_json` gave."""
        return cls({name: np.array(row) for name, row in document["counts"].items()}, document["sigma"])

    def add_earlier(self, earlier: "OutsideCounts | None") -> "OutsideCounts":
        """Return the sum of these counts and those of earlier batches, if there are any."""
        if earlier is None:
            return self
        counts = {name: row + earlier.counts[name] for name, row in self.counts.items()}
        return OutsideCounts(counts, float(np.hypot(self.sigma, earlier.sigma)))

    def find_clear(self, name: str, deviations: float) -> Flags:
        """Flag each case whose count in this column is more than so many standard deviations of the noise."""
        return self.counts[name] > deviations * self.sigma


def count_outside(
    units: Sequence[Json], schema: Schema, allowance: Allowance, with_other: bool
) -> OutsideCounts:
    """Count with noise the cells outside the schema, at L2 sensitivity 1.

    Each row of `units` must be a unit of its own. `with_other` also counts the cells that fall under `other`.
    """
    cases = np.array(
        [classify_outside_cells(get_column_texts(units, name), column) for name, column in schema.items()]
    )
    if not with_other:
        cases[cases == OTHER] = _FITS
    counts = noisy_sparse_histograms(cases, len(CASES), allowance, _SHARE)
    return OutsideCounts(dict(zip(schema, counts, strict=True)), allowance.sigma(_SHARE))


def classify_outside_cells(texts: Sequence[str], column: Column) -> Integers:
    """Return for each cell the index in `CASES` of how it is outside the column, or -1 if it fits."""
    codes, cases = assign_bins(texts, column), np.full(len(texts), _FITS)
    for row in np.flatnonzero(codes == NO_BIN).tolist():
        if not is_missing(texts[row], column):
            cases[row] = UNKNOWN
        elif not column.missing:
            cases[row] = EMPTY
    if column.type != "category":
        ticks = parse_ticks(texts, column)
        cases[ticks < column.cuts[0]] = BELOW
        cases[ticks >= column.cuts[-1]] = ABOVE
    elif column.other:
        cases[codes == column.value_bins - 1] = OTHER
    return cases


def list_clear_counts(facts: Json) -> dict[str, dict[str, int]]:
    """Return, from a release's facts, the outside counts that are clearly above zero, by column and case."""
    # The sum finds a trickle, and the last batch alone finds a change that the sum's noise would hide.
    tallies = [OutsideCounts.from_json(facts[key]) for key in ("outside_last", "outside") if key in facts]
    found: dict[str, dict[str, int]] = {}
    for tally in tallies:
        for name, counts in tally.counts.items():
            for case in np.flatnonzero(tally.find_clear(name, deviations=4)[:OTHER]):
                found.setdefault(name, {})[CASES[case]] = round(counts[case])
    return found
