"""Comparing the synthetic rows with the test rows column by column, as both are written.

A test file may hold people too, so no label or figure here gives a value of it that the release lacks. What
the release has lost shows as a share: of cells beyond its bounds, or of values that it does not list.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hushtune.base.arrays import Floats, Integers
from hushtune.base.files import Json
from hushtune.pipelines.tables.cells.coding import (
    NO_BIN,
    assign_bins,
    is_missing,
    list_bin_names,
    parse_ticks,
)
from hushtune.pipelines.tables.cells.schema import Column
from hushtune.pipelines.tables.estimate import outside

MISSING, UNLISTED = "(missing)", "(not in the schema)"
_QUANTILES = (*np.linspace(0, 1, 11)[1:-1], 0.95, 0.99, 0.999)
_SPIKE = 0.05
_FAR_OFF = 0.2
# With fewer values that differ from the commonest, a mean and a standard deviation could give them away.
_FEWEST_VALUES = 10


class Binned(NamedTuple):
    """One column's synthetic and real cells as bin numbers, with the bins' labels."""

    labels: list[str]
    synthetic: Integers
    real: Integers


def bin_both_sides(synthetic: Sequence[str], real: Sequence[str], column: Column) -> Binned:
    """Put synthetic and real cells in the release's bins, with further bins for what lies outside those."""
    names, is_ordered = list_bin_names(column)[: column.value_bins], column.type != "category"
    if is_ordered:
        least, greatest = column.from_tick(column.cuts[0]), column.from_tick(column.cuts[-1] - 1)
        names = [f"under {least}", *names, f"over {greatest}"]

    def place(texts: Sequence[str]) -> Integers:
        """Return each cell's index among the labels."""
        if is_ordered:
            ticks = parse_ticks(texts, column)
            return np.where(
                np.isnan(ticks), len(names) + 1, np.searchsorted(column.cuts, ticks, side="right")
            )
        codes = assign_bins(texts, column.model_copy(update={"missing": column.missing or True}))
        for row in np.flatnonzero(codes == NO_BIN).tolist():
            codes[row] = len(names) + is_missing(texts[row], column)
        return codes

    return Binned([*names, UNLISTED, MISSING], place(synthetic), place(real))


def encode_in_real_bins(
    synthetic: Sequence[str], real: Sequence[str], column: Column
) -> tuple[Integers, Integers]:
    """Put synthetic and real cells in bins that the real values settle, and return both sides' numbers.

    An estimated schema's own bins could hide its faults. These bins' edges are real values, so they serve for
    a distance and are never shown.
    """
    if column.type == "category":
        # For a distance, a value that the release lacks is a loss even where `other` stands for it.
        listed = column.model_copy(update={"values": column.labels, "other": None})
        _, ours, theirs = bin_both_sides(synthetic, real, listed)
        return ours, theirs
    our_ticks, real_ticks = _parse_clipped_ticks(synthetic, column), _parse_clipped_ticks(real, column)
    cuts = _choose_quantile_cuts(real_ticks[~np.isnan(real_ticks)])
    # NaN sorts last.
    return np.searchsorted(cuts, our_ticks, side="right"), np.searchsorted(cuts, real_ticks, side="right")


def _parse_clipped_ticks(texts: Sequence[str], column: Column) -> Floats:
    """Parse the cells as ticks, clipped to the range in which floats hold whole numbers exactly."""
    return np.clip(parse_ticks(texts, column), -(2.0**52), 2.0**52)


def _choose_quantile_cuts(real: Floats) -> Floats:
    """Return bin edges at the real values' quantiles and ends, and around each very frequent value."""
    values, counts = np.unique(real, return_counts=True)
    spikes = values[counts > _SPIKE * len(real)]
    inner = [*np.quantile(real, _QUANTILES, method="lower"), real.min(), real.max() + 1] if len(real) else []
    return np.unique([*inner, *spikes, *(spikes + 1), np.inf])


def compare_statistics(synthetic: Sequence[str], real: Sequence[str], column: Column) -> Json | None:
    """Return the mean, SD and missing share of a column of numbers on each side, or None if it has none.

    Quantiles are single values, so only the synthetic side gets those. With too few distinct real values to
    hide among, the result is None too.
    """
    is_numeric = column.type != "category" or all(type(v) in (int, float) for v in column.values or [""])
    if column.type == "date" or not is_numeric:
        return None
    reader = column
    if column.type == "category":
        reader = Column(type="decimal", min=0, max=0, places=6)
    ours, theirs = (_parse_clipped_ticks(texts, reader) / reader.ticks_in_one for texts in (synthetic, real))
    our_values, real_values = ours[~np.isnan(ours)], theirs[~np.isnan(theirs)]
    most_alike = np.unique(real_values, return_counts=True)[1].max(initial=0)
    if not len(our_values) or len(real_values) - most_alike < _FEWEST_VALUES:
        return None
    quantiles = np.quantile(our_values, [0, 0.5, 0.99, 1], method="lower").tolist()
    is_beyond = np.isin(outside.classify_outside_cells(real, column), (outside.BELOW, outside.ABOVE))
    return {
        "synthetic": _compute_moments(ours)
        | dict(zip(("min", "median", "p99", "max"), quantiles, strict=True)),
        "real": _compute_moments(theirs) | {"beyond_bounds": float(is_beyond.mean())},
    }


def _compute_moments(values: Floats) -> Json:
    """Return the mean, standard deviation and count of the values, and the share that is NaN."""
    filled = values[~np.isnan(values)]
    moments = {"mean": float(filled.mean()), "sd": float(filled.std()), "count": len(filled)}
    return moments | {"missing": 1 - len(filled) / len(values)}


def has_drifted(found: Json) -> bool:
    """Tell whether the synthetic mean is off the real one by a fifth, and by more than sampling error."""
    gap = abs(found["synthetic"]["mean"] - found["real"]["mean"])
    error = sum(side["sd"] ** 2 / side["count"] for side in found.values()) ** 0.5
    return bool(gap > max(_FAR_OFF * abs(found["real"]["mean"]), 3 * error))
