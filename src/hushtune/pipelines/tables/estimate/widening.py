"""Widening an estimated schema to what a batch holds: new categories, further bounds and missing values.

The batch is read only through `outside.count_outside` and `privacy.mechanisms.histograms`. Which columns get
a closer look follows from noisy counts, so a batch that fits the schema pays only for the first count.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import compress, pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from hushtune.base.arrays import Flags, Floats
from hushtune.base.errors import BadInput
from hushtune.base.files import Json
from hushtune.pipelines.tables.cells.coding import get_column_texts, parse_ticks
from hushtune.pipelines.tables.cells.schema import MOST_BINS, Column, Schema, dump_schema, parse_schema
from hushtune.pipelines.tables.estimate import binning, estimation, outside
from hushtune.pipelines.tables.estimate.binning import Range
from hushtune.pipelines.tables.estimate.outside import OutsideCounts, count_outside
from hushtune.pipelines.tables.marginals.measurements import Measurement
from hushtune.privacy.mechanisms.allowance import Allowance
from hushtune.privacy.mechanisms.histograms import find_frequent_values, histogram_sigma, noisy_histograms

VALUES_SHARE, _RANGES_SHARE = 0.06, 0.05
MORE_BINS = 16
"""How many bins a number or a date may gain over all batches. After that, neighbouring bins merge."""
# In standard deviations of the noise: a count that is not zero, and one that can be split.
_CLEAR, _SPLITTABLE = 3.0, 4.0
_MOST_PARTS = 16
# The chance that noise alone seems to fill the nearest range beyond a bound.
_FALSE_RANGE = 0.003


class EarlierReleases(NamedTuple):
    """What the earlier releases tell: the first schema, each column's noisy counts, and the cells outside."""

    first_schema: Schema
    one_ways: dict[str, Measurement]
    outside: OutsideCounts | None


class _Side(NamedTuple):
    """One end of a column of numbers or dates."""

    name: str
    is_above: bool


class _RangeCounts(NamedTuple):
    """The noisy counts of the rows between some distances from a bound, nearest first."""

    cuts: Floats
    counts: Floats
    sigma: float

    def keep_nearest(self, ranges: int) -> "_RangeCounts":
        """Return only so many ranges, those nearest the bound."""
        return _RangeCounts(self.cuts[: ranges + 1], self.counts[:ranges], self.sigma)


def widen_schema(
    units: Sequence[Json], schema: Schema, earlier: EarlierReleases, allowance: Allowance
) -> tuple[Schema, OutsideCounts]:
    """Widen an estimated schema to a batch's new categories, further bounds and missing values.

    Args:
        units: The batch's private rows. Each must be a unit of its own.
        schema: The schema so far.
        earlier: What the earlier releases tell.
        allowance: The batch's. At most 27% of it is spent here.

    Returns:
        The wider schema, and noisy counts of the cells that are still outside it.
    """
    schema, one_ways = dict(schema), {}
    for name, column in schema.items():
        schema[name], one_ways[name] = _drop_idle_ends(column, earlier.one_ways[name])
    counted = count_outside(units, schema, allowance, with_other=True)
    clear = _find_clear(counted, earlier.outside)
    unlisted = [
        name
        for name, column in schema.items()
        if column.type == "category" and (clear[name][outside.UNKNOWN] or clear[name][outside.OTHER])
    ]
    sides = [
        _Side(name, case == outside.ABOVE)
        for name, column in schema.items()
        for case in (outside.BELOW, outside.ABOVE)
        if column.type != "category" and clear[name][case]
    ]

    wider = dict(schema)
    for name, texts in _find_values(units, schema, unlisted, allowance).items():
        wider[name] = _add_values(schema[name], texts)
    for name, ranges in _find_ranges(units, schema, sides, allowance).items():
        most_bins = earlier.first_schema[name].value_bins + MORE_BINS
        wider[name] = _add_ranges(schema[name], one_ways[name], ranges, most_bins)
    if dump_schema(wider) != dump_schema(schema):
        counted = count_outside(units, wider, allowance, with_other=False)
    return add_fallbacks(wider, counted, earlier.outside)


def _drop_idle_ends(column: Column, counted: Measurement) -> tuple[Column, Measurement]:
    """Drop a date column's end bins that are wide and hold only noise, and return the other counts too.

    Noise can stretch an estimate by years. Later dates would fit such a bin, and be spread all over it.
    """
    if column.type != "date":
        return column, counted
    counts, widths = counted.counts[: column.value_bins], np.diff(column.cuts)
    noise, usual_density = _CLEAR * counted.sigma, np.median(counts / widths)
    is_idle = (counts < noise) & (usual_density * widths > 4 * noise)
    if is_idle.all() or not (is_idle[0] or is_idle[-1]):
        return column, counted
    first, last = np.flatnonzero(~is_idle)[[0, -1]]
    return _recut(column, column.cuts[first : last + 2].tolist()), replace(counted, counts=counts[first:])


def _find_clear(counted: OutsideCounts, earlier: OutsideCounts | None) -> dict[str, Flags]:
    """Flag by column the ways of being outside the schema that stand out from the noise.

    They may do so in this batch, or in all batches together: a trickle shows only there.
    """
    summed = counted.add_earlier(earlier)
    return {
        name: counted.find_clear(name, _CLEAR) | summed.find_clear(name, _CLEAR) for name in counted.counts
    }


def _find_values(
    units: Sequence[Json], schema: Schema, names: list[str], allowance: Allowance
) -> dict[str, Collection[str]]:
    """Find the unlisted values of these columns whose noisy count passes the threshold."""
    # An unfinished batch may have been charged by a version that paid for no threshold.
    if not names or not allowance.event.threshold_delta:
        return {}
    columns = []
    for name in names:
        texts = get_column_texts(units, name)
        cases = outside.classify_outside_cells(texts, schema[name])
        columns.append(compress(texts, np.isin(cases, (outside.UNKNOWN, outside.OTHER))))
    return dict(zip(names, find_frequent_values(columns, allowance, VALUES_SHARE), strict=True))


def _add_values(column: Column, found: Collection[str]) -> Column:
    """Return the category with new values after its earlier ones, in their type where they can have it."""
    texts = [text for text in found if text != estimation.OTHER][: MOST_BINS - len(column.values)]
    types = set(map(type, column.values))
    values: list[Any] = texts
    if types == {bool} and set(texts) <= {"true", "false"}:
        values = [text == "true" for text in texts]
    elif types and types <= {int, float}:
        values = estimation.convert_to_numbers(texts)
    return _update_column(column, values=[*column.values, *values])


def _find_ranges(
    units: Sequence[Json], schema: Schema, sides: list[_Side], allowance: Allowance
) -> dict[str, list[Range]]:
    """Find by noisy counts the ranges beyond the columns' bounds that hold rows.

    One count tells about how far the rows reach, and a finer one tells where they lie. A third places their
    far end, if enough rows lie there.
    """
    distances = {side: _compute_distances_beyond(units, schema[side.name], side) for side in sides}
    doubling = {side: _build_doubling_cuts(schema[side.name], side) for side in sides}
    coarse = _count_between(distances, doubling, allowance)

    def refine(found: dict[_Side, _RangeCounts]) -> dict[_Side, _RangeCounts]:
        """Split the ranges, count the parts with noise, and drop the far ones that seem empty."""
        finer = _count_between(
            distances, {side: _split_ranges(each) for side, each in found.items()}, allowance
        )
        return {side: _trim_far_ranges(each) for side, each in finer.items()}

    found = refine({side: _cut_to_reach(each) for side, each in coarse.items()})
    found |= refine({side: each for side, each in found.items() if _has_full_end(each)})

    ranges: dict[str, list[Range]] = {}
    for side, counted in found.items():
        low, end = schema[side.name].cuts[[0, -1]]
        for near, far, rows in _join_gaps(counted):
            ends = (end + near, end + far) if side.is_above else (low - far, low - near)
            ranges.setdefault(side.name, []).append(Range(*ends, rows, counted.sigma**2))
    return ranges


def _compute_distances_beyond(units: Sequence[Json], column: Column, side: _Side) -> Floats:
    """Return how many ticks lie between each cell and the column's bound. It is negative within the bound."""
    ticks = parse_ticks(get_column_texts(units, side.name), column)
    return ticks - column.cuts[-1] if side.is_above else column.cuts[0] - 1 - ticks


def _build_doubling_cuts(column: Column, side: _Side) -> Floats:
    """Return distances from the bound that cut ranges of doubling width, as far as a schema can reach."""
    # Beyond 2^52, sums of whole ticks would be rounded.
    least, greatest = (1, binning.LAST_DAY + 1) if column.type == "date" else (-(2.0**52), 2.0**52)
    low, end = column.cuts[[0, -1]]
    room = greatest - end if side.is_above else low - least
    first_width = max((end - low) // 32, 1)
    return np.unique(np.minimum(first_width * (2.0 ** np.arange(54) - 1), max(room, 0)))


def _count_between(
    distances: dict[_Side, Floats], cuts: dict[_Side, Floats], allowance: Allowance
) -> dict[_Side, _RangeCounts]:
    """Count with noise the rows between the cuts of each side that has a range."""
    sides = [side for side in cuts if len(cuts[side]) > 1]
    if not sides:
        return {}
    # NaN sorts last, and so falls in no range.
    columns = [np.searchsorted(cuts[side], distances[side], side="right") - 1 for side in sides]
    noisy = noisy_histograms(columns, [len(cuts[side]) - 1 for side in sides], allowance, _RANGES_SHARE)
    sigma = histogram_sigma(len(sides), allowance, _RANGES_SHARE)
    return {side: _RangeCounts(cuts[side], counts, sigma) for side, counts in zip(sides, noisy, strict=True)}


def _cut_to_reach(counted: _RangeCounts) -> _RangeCounts:
    """Drop the ranges beyond the last one that clearly holds rows."""
    # A far range needs more evidence, since a false one would stretch the column.
    least = -ndtri(_FALSE_RANGE / np.arange(1, len(counted.counts) + 1) ** 2) * counted.sigma
    return counted.keep_nearest(np.flatnonzero(counted.counts > least).max(initial=-1) + 1)


def _split_ranges(counted: _RangeCounts) -> Floats:
    """Return finer cuts, between which the counts should still stand out from the noise."""
    finer = [0.0]
    for (near, far), rows in zip(pairwise(counted.cuts), counted.counts, strict=True):
        parts = int(np.clip(rows / (_SPLITTABLE * counted.sigma), 1, _MOST_PARTS))
        finer.extend(np.ceil(np.linspace(near, far, parts + 1)))
    return np.unique(finer)


def _trim_far_ranges(counted: _RangeCounts) -> _RangeCounts:
    """Drop the farthest ranges, for as long as noise could explain each of their counts and the sum."""
    inward, noise = counted.counts[::-1], _CLEAR * counted.sigma
    is_held = (inward > noise) | (np.cumsum(inward) > noise * np.sqrt(np.arange(1, len(inward) + 1)))
    return counted.keep_nearest(len(inward) - int(is_held.argmax()) if is_held.any() else 0)


def _has_full_end(counted: _RangeCounts) -> bool:
    """Tell whether the farthest range holds enough rows to be split and counted again."""
    return len(counted.counts) > 0 and counted.counts[-1] > 2 * _SPLITTABLE * counted.sigma


def _join_gaps(counted: _RangeCounts) -> Iterator[tuple[float, float, float]]:
    """Yield each range's ends and count. Neighbours that may be empty become one, to take less noise."""
    is_held = counted.counts > _CLEAR * counted.sigma
    inner = [number for number in range(1, len(is_held)) if is_held[number - 1] or is_held[number]]
    for start, stop in pairwise(sorted({0, *inner, len(is_held)})):
        yield counted.cuts[start], counted.cuts[stop], counted.counts[start:stop].sum()


def _add_ranges(column: Column, counted: Measurement, ranges: list[Range], most_bins: int) -> Column:
    """Return the column with bins for new ranges. Earlier bins may merge, and are never split."""
    own = [
        Range(low, end, rows, counted.sigma**2)
        for (low, end), rows in zip(pairwise(column.cuts), counted.counts, strict=False)
    ]
    return _recut(column, binning.merge_ranges(sorted(own + ranges), most_bins))


def _recut(column: Column, cuts: list[float]) -> Column:
    """Return the column with the bounds and bin edges that these cuts give."""
    draft = column.model_dump(exclude_defaults=True, exclude={"min", "max", "edges"})
    return _update_column(column, **estimation.add_bounds(draft, cuts))


def add_fallbacks(
    schema: Schema, counted: OutsideCounts, earlier: OutsideCounts | None
) -> tuple[Schema, OutsideCounts]:
    """Add a bin for missing or other values to each column whose cells clearly need it.

    Return the wider schema, and the counts without those cells, which are outside it no more.
    """
    wider, counts = dict(schema), {name: row.copy() for name, row in counted.counts.items()}
    for name, clear in _find_clear(counted, earlier).items():
        column = schema[name]
        # Among numbers or truth values, a text such as (other) would change the column's type.
        is_text = column.holds_texts
        if clear[outside.UNKNOWN] and is_text:
            column = _update_column(column, other=estimation.OTHER)
            counts[name][outside.UNKNOWN] = 0
        if clear[outside.EMPTY] or (clear[outside.UNKNOWN] and not is_text):
            column = _update_column(column, missing=True)
            counts[name][outside.EMPTY] = 0
        wider[name] = column
    return wider, OutsideCounts(counts, counted.sigma)


def _update_column(column: Column, **keys: Any) -> Column:
    """Return the column with these keys changed, or as it was if no schema allows them.

    It must not fail: the next run would draw new noise under the same charge.
    """
    try:
        return parse_schema({"": column.model_dump(exclude_defaults=True) | keys})[""]
    except BadInput:
        return column
