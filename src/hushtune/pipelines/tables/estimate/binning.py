"""Choosing bounds and bins for numbers and dates from noisy counts.

The coarse ranges that hold many values are found first. Each *zoom* then splits the ranges and counts them
again, and at the end neighbours are merged into few bins. Values are in ticks, as in `Column`.
"""

import datetime
import math
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from hushtune.base.arrays import Floats
from hushtune.pipelines.tables.marginals.tails import FAR
from hushtune.privacy.mechanisms.allowance import Allowance
from hushtune.privacy.mechanisms.histograms import histogram_sigma

_ZOOMS, _TAIL_ZOOMS, _PARTS = 3, 2, 8
_TAIL_SHARE = 0.3
# 2^59 is within a schema's limit, at any number of places.
_POWERS = 59
# In standard deviations: what a tail needs beside the rows found so far, and far off, where many are tried.
_NEAR, _DISTANT = 3.2, 5.5
_CLEAR = 4.8
# Spare bins, and the share of the rows that the zooms must be able to miss for a column to get them.
_SPARE, _MISSABLE = 3, 0.004
_DAYS, LAST_DAY = 2**13, datetime.date.max.toordinal()


class Range(NamedTuple):
    """The ticks from `low` up to `end`, less one, with a noisy count of the rows among them."""

    low: float
    end: float
    rows: float
    """The noisy count."""
    variance: float = math.inf
    """That of the noise on `rows`. It is infinite until a zoom has counted the range."""


def assign_coarse_ranges(ticks: Floats, kind: str) -> list[str]:
    """Return for each value the key of a fixed wide range: 22 years, or a sign and a power of two.

    These ranges need no bounds, and a value's key depends on that value alone.
    """
    ticks = ticks[np.isfinite(ticks)]
    keys = ticks // _DAYS if kind == "date" else np.sign(ticks) * np.frexp(ticks)[1]
    return list(map(str, keys.astype(np.int64).tolist()))


class InitialRanges(NamedTuple):
    """What the thresholded counts tell of a column, before any zoom."""

    body: list[Range]
    """The ranges that passed the threshold, and the gaps between them."""
    beyond: list[Range]
    """Where a thin tail could lie."""
    spikes: Sequence[float]
    """Single values that passed the threshold."""


def build_initial_ranges(found: Mapping[str, float], kind: str, spikes: Sequence[float]) -> InitialRanges:
    """Lay out the ranges to zoom in on, from the ranges and single values that passed the threshold."""
    # Numbers beyond a schema's limit lie in no range.
    fitting = {key: count for key, count in found.items() if kind == "date" or abs(int(key)) <= _POWERS}
    ranges = sorted(
        Range(*_compute_range_ends(int(key), kind), count) for key, count in (fitting or found).items()
    )
    gaps = [Range(a.end, b.low, 0.0) for a, b in pairwise(ranges) if a.end < b.low]
    low, end = ranges[0].low, ranges[-1].end
    every = (
        []
        if kind == "date"
        else [Range(*_compute_range_ends(key, kind), 0.0) for key in range(-_POWERS, _POWERS + 1)]
    )
    beyond = [part for part in every if part.end <= low or part.low >= end]
    return InitialRanges(
        sorted(ranges + gaps), beyond, [tick for tick in spikes if low <= tick < end or beyond]
    )


def _compute_range_ends(key: int, kind: str) -> tuple[float, float]:
    """Return the first tick of the coarse range with this key, and the tick after its last."""
    if kind == "date":
        return max(1, key * _DAYS), min((key + 1) * _DAYS, LAST_DAY + 1)
    power = min(abs(key), _POWERS)
    low, end = (2.0 ** (power - 1), 2.0**power) if key else (0.0, 1.0)
    return (low, end) if key >= 0 else (1 - end, 1 - low)


def refine_bins(
    noisy_counts: Callable[[dict[str, list[float]], float], list[Floats]],
    starts: dict[str, InitialRanges],
    bins: int,
    allowance: Allowance,
) -> dict[str, list[float]]:
    """Choose each column's bin edges by counting finer and finer ranges, with all of the allowance left.

    Args:
        noisy_counts: Takes each column's cuts and a share, and gives the noisy counts between the cuts.
        starts: The ranges to begin with, by column.
        bins: The most bins that a column may get.
        allowance: The one that `noisy_counts` spends from.

    Returns:
        The cuts of each column in `starts`, in ticks.
    """
    if not starts:
        return {}
    zooms = {name: list[list[Range]]() for name in starts}
    latest = {name: sorted(start.body + start.beyond) for name, start in starts.items()}

    def zoom(names: list[str], share: float) -> None:
        """Split these columns' ranges, and count the parts with noise for `share` of the allowance."""
        sigma = histogram_sigma(len(names), allowance, share)
        cuts = {name: _split_ranges(latest[name], starts[name].spikes, sigma) for name in names}
        for name, counts in zip(names, noisy_counts(cuts, share), strict=True):
            ranges = [Range(*ends, n, sigma**2) for ends, n in zip(pairwise(cuts[name]), counts, strict=True)]
            zooms[name].append(ranges)
            latest[name] = _average_recounts(latest[name], ranges)

    share = allowance.left * (1 - _TAIL_SHARE) / _ZOOMS
    for _ in range(_ZOOMS):
        zoom(list(starts), share)
    # The fewer the columns, the less noise each gets.
    for left in range(_TAIL_ZOOMS, 0, -1):
        tailed = [name for name, start in starts.items() if _may_have_tail(start, latest[name])]
        zoom(tailed or list(starts), allowance.left / left)
    return {name: _choose_cuts(start, zooms[name], latest[name], bins) for name, start in starts.items()}


def _choose_cuts(
    start: InitialRanges, zooms: list[list[Range]], ranges: list[Range], bins: int
) -> list[float]:
    """Return a column's final cuts: its occupied ranges merged into few bins, and any spare bins beyond."""
    held = _find_occupied_ranges(start, zooms, ranges)
    spare = _choose_spare_cuts(start, held) if _may_have_missed_tail(held, ranges) else []
    if len(spare) > bins / 2:
        spare = []
    return sorted(merge_ranges(held, bins - len(spare)) + spare)


def _may_have_missed_tail(held: list[Range], ranges: list[Range]) -> bool:
    """Tell whether a tail that is too thin for the zooms could still hold a fair share of the rows."""
    least_sigma = math.sqrt(min(part.variance for part in ranges))
    return _NEAR * least_sigma > _MISSABLE * sum(part.rows for part in held)


def _choose_spare_cuts(start: InitialRanges, held: list[Range]) -> list[float]:
    """Return cuts for a few spare bins, each twice as far out, beyond a skewed column's last rows.

    The marginals have more of the budget than the zooms, and can find a thinner tail there.
    """
    if not start.beyond:
        return []
    # In a very small table no zoomed range is clear, but those that passed the threshold are sure.
    low, end, far = (
        held[0].low,
        held[-1].end,
        FAR * max(_estimate_usual_size(held), _compute_mean_size(start.body)),
    )
    factors = [2.0**power for power in range(1, _SPARE + 1)]
    cuts = [low * each for each in factors if low < -far] + [end * each for each in factors if end > far]
    return [cut for cut in cuts if abs(cut) <= 2.0**_POWERS]


def _average_recounts(earlier: list[Range], later: list[Range]) -> list[Range]:
    """Return the `later` ranges, where one that was counted before takes the precision-weighted mean."""
    known, pooled = {part[:2]: part for part in earlier}, []
    for new in later:
        old = known.get(new[:2], new._replace(variance=math.inf))
        variance = 1 / (1 / old.variance + 1 / new.variance)
        pooled.append(
            Range(*new[:2], variance * (old.rows / old.variance + new.rows / new.variance), variance)
        )
    return pooled


def _stands_out(part: Range, deviations: float) -> bool:
    """Tell whether a range's count is more than so many standard deviations of its noise."""
    return part.rows > deviations * math.sqrt(part.variance)


def _estimate_usual_size(ranges: list[Range]) -> float:
    """Estimate the mean absolute value, leaving out the ranges that noise could have filled."""
    return _compute_mean_size([part for part in ranges if _stands_out(part, _CLEAR)])


def _compute_mean_size(ranges: list[Range]) -> float:
    """Return about the mean absolute value of the rows in these ranges, plus 1 so that it is never zero."""
    total = sum(abs(_compute_midpoint(part)) * part.rows for part in ranges)
    return 1 + total / (1 + sum(part.rows for part in ranges))


def _may_have_tail(start: InitialRanges, ranges: list[Range]) -> bool:
    """Tell whether a column shows values far beyond its usual size, or nothing but zeros.

    If only zeros were found, a tail is all that the column could tell.
    """
    size = _estimate_usual_size(ranges)
    likely = [part for part in ranges if _stands_out(part, 3) and abs(_compute_midpoint(part)) < 1000 * size]
    sure = [part for part in start.body if part.rows]
    is_zero = all(_compute_midpoint(part) == 0 for part in sure)
    return is_zero or any(abs(_compute_midpoint(part)) > FAR * size for part in likely + sure)


def _split_ranges(ranges: list[Range], spikes: Sequence[float], sigma: float) -> list[float]:
    """Return finer cuts, which give each frequent single value a range of its own.

    A part keeps a count that stands out of the noise `sigma`, unless the range is a heavy tail.
    """
    cuts = {ranges[-1].end, *(tick + more for tick in spikes if abs(tick) < 2**52 for more in (0, 1))}
    size = _estimate_usual_size(ranges)
    for part in ranges:
        is_heavy = _stands_out(part, 3.5) and abs(_compute_midpoint(part)) > FAR * size
        parts = min(_PARTS, 2 ** int(math.log2(max(2 if is_heavy else 1, part.rows / (2.5 * sigma)))))
        cuts |= set(np.ceil(np.linspace(part.low, part.end, parts + 1)).tolist())
    return sorted(cuts)


def _find_occupied_ranges(start: InitialRanges, zooms: list[list[Range]], ranges: list[Range]) -> list[Range]:
    """Return the ranges from the lowest that clearly holds rows to the highest."""
    # No empty range passes the threshold, so each end of the body keeps a part.
    held = [start.body[0], start.body[-1]]
    for tail in sorted(
        start.beyond, key=lambda part: abs(_compute_midpoint(part) - _compute_midpoint(held[0]))
    ):
        has_spike = any(tail.low <= tick < tail.end for tick in start.spikes)
        if has_spike or _compute_evidence(tail, zooms) > _compute_required_evidence(
            tail, min(held).low, max(held).end
        ):
            held.append(tail)
    lowest, highest = (_trim_empty_ends(_select_overlapping(end, ranges)) for end in (min(held), max(held)))
    return _select_overlapping(Range(lowest[0].low, highest[-1].end, 0.0), ranges)


def _compute_required_evidence(tail: Range, low: float, end: float) -> float:
    """Return how many standard deviations a tail's count needs, to be believed.

    It grows with the distance from the rows found so far, which lie from `low` to `end`.
    """
    near, edge = (tail.low, end - 1) if tail.low >= end else (tail.end - 1, low)
    doublings = abs(math.log2((abs(near) + 1) / (abs(edge) + 1)))
    is_new_sign = near * edge <= 0 and (low, end) != (0, 1)
    return _DISTANT if is_new_sign else min(_NEAR + 0.35 * doublings**0.5, _DISTANT)


def _compute_evidence(whole: Range, zooms: list[list[Range]]) -> float:
    """Return what all the zooms together counted in a range, in standard deviations of the noise."""
    each = [_select_overlapping(whole, ranges) for ranges in zooms]
    precisions = np.array([1 / sum(part.variance for part in parts) for parts in each])
    return float(precisions @ [sum(part.rows for part in parts) for parts in each] / precisions.sum() ** 0.5)


def _select_overlapping(whole: Range, ranges: list[Range]) -> list[Range]:
    """Return those of `ranges` that overlap the range `whole`."""
    return [part for part in ranges if part.end > whole.low and part.low < whole.end]


def _compute_midpoint(part: Range) -> float:
    """Return the middle of a range's ticks."""
    return (part.low + part.end - 1) / 2


def _trim_empty_ends(ranges: list[Range]) -> list[Range]:
    """Drop the ranges at either end that, taken together, may well be empty."""

    def first_held(parts: list[Range]) -> int:
        """Return the index of the first range whose count, or the sum up to it, stands out of the noise."""
        rows, variances = np.cumsum([part[2:] for part in parts], axis=0).T
        is_clear = [_stands_out(part, 3.5) for part in parts]
        return int(np.argmax((rows > 2.5 * np.sqrt(variances)) | is_clear))

    return ranges[first_held(ranges) : len(ranges) - first_held(ranges[::-1])] or ranges


def merge_ranges(ranges: list[Range], bins: int) -> list[float]:
    """Join the two neighbours that lose least by it until at most `bins` are left, and return the cuts."""
    size, sigma = _estimate_usual_size(ranges), math.sqrt(max(part.variance for part in ranges))
    ranges = [part._replace(rows=max(part.rows, 0.0)) for part in ranges]
    losses = np.array([_compute_merge_loss(*pair, sigma, size) for pair in pairwise(ranges)])
    while len(ranges) > bins:
        number = int(losses.argmin())
        first, second = ranges[number : number + 2]
        ranges[number : number + 2] = [Range(first.low, second.end, first.rows + second.rows)]
        losses = np.delete(losses, number)
        for near in range(max(number - 1, 0), min(number + 1, len(losses))):
            losses[near] = _compute_merge_loss(ranges[near], ranges[near + 1], sigma, size)
    return [*(part.low for part in ranges), ranges[-1].end]


def _compute_merge_loss(first: Range, second: Range, sigma: float, size: float) -> float:
    """Score how much is lost by merging two neighbouring ranges into one bin.

    It counts the rows that an even spread would misplace, and a little for those that the bin cannot tell
    apart. A row counts for more the further it moves, beside the `size` of a usual value. Noise may hide
    some.
    """
    count, width = first.rows + second.rows, second.end - first.low
    misplaced = abs(first.rows - count * (first.end - first.low) / width)
    return max(misplaced - sigma, 0.0) + count / 4 + max(misplaced, sigma / 2) * (width / 2) / size
