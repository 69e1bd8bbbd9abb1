"""Bounds and bins for numbers and dates: find the ranges that hold many values, then zoom in on them."""

import datetime
import math
from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from hushtune.base.arrays import Floats
from hushtune.privacy.mechanisms.allowance import Allowance
from hushtune.privacy.mechanisms.histograms import histogram_sigma

_ZOOMS, _PARTS = 3, 8
_DAYS, _LAST_DAY = 2**13, datetime.date.max.toordinal()


class Range(NamedTuple):
    low: float
    end: float
    rows: float
    """Noisy."""


def first_ranges(ticks: Floats, kind: str) -> list[str]:
    """Each value's key of a range that needs no bounds: 22 years, or a sign and a power of two."""
    ticks = ticks[np.isfinite(ticks)]
    keys = ticks // _DAYS if kind == "date" else np.sign(ticks) * np.frexp(ticks)[1]
    return list(map(str, keys.astype(np.int64).tolist()))


def ranges_in(found: Mapping[str, float], kind: str) -> list[Range]:
    """Those that were found, and the gaps between them."""
    ranges = sorted(Range(*_ends(int(key), kind), count) for key, count in found.items())
    gaps = [Range(a.end, b.low, 0.0) for a, b in pairwise(ranges) if a.end < b.low]
    return sorted(ranges + gaps)


def _ends(key: int, kind: str) -> tuple[float, float]:
    if kind == "date":
        return max(1, key * _DAYS), min((key + 1) * _DAYS, _LAST_DAY + 1)
    # 2^59 is within a schema's limit, at any number of places.
    power = min(abs(key), 59)
    low, end = (2.0 ** (power - 1), 2.0**power) if key else (0.0, 1.0)
    return (low, end) if key >= 0 else (1 - end, 1 - low)


def zoomed(
    noisy_counts: Callable[[dict[str, list[float]], float], list[Floats]],
    ranges: dict[str, list[Range]],
    bins: int,
    allowance: Allowance,
) -> dict[str, list[float]]:
    """The cuts of each column in `ranges`. It spends what is left of the allowance.

    `noisy_counts` takes each column's cuts and a share, and gives the counts between the cuts.
    """
    if not ranges:
        return {}
    share = allowance.left / _ZOOMS
    sigma = histogram_sigma(len(ranges), allowance, share)
    for _ in range(_ZOOMS):
        cuts = {name: _finer(parts, 2.5 * sigma) for name, parts in ranges.items()}
        counts = noisy_counts(cuts, share)
        ranges = {
            name: _trimmed(
                [Range(*ends, count) for ends, count in zip(pairwise(cuts[name]), part, strict=True)], sigma
            )
            for name, part in zip(ranges, counts, strict=True)
        }
    return {name: _merged(parts, bins, sigma) for name, parts in ranges.items()}


def _finer(ranges: list[Range], least: float) -> list[float]:
    """A part is left with a count of `least`, on average, or it would be all noise."""
    cuts = {ranges[-1].end}
    for low, end, count in ranges:
        parts = min(_PARTS, 2 ** int(math.log2(max(1, count / least))))
        cuts |= set(np.ceil(np.linspace(low, end, parts + 1)).tolist())
    return sorted(cuts)


def _trimmed(ranges: list[Range], sigma: float) -> list[Range]:
    """Without the ranges at either end that, taken together, may well be empty."""

    def first_held(counts: Floats) -> int:
        return int(np.argmax(np.cumsum(counts) > 2.5 * sigma * np.sqrt(np.arange(len(counts)) + 1)))

    counts = np.array([part.rows for part in ranges])
    return ranges[first_held(counts) : len(ranges) - first_held(counts[::-1])] or ranges


def _merged(ranges: list[Range], bins: int, sigma: float) -> list[float]:
    """Joins the two neighbours that lose least by it, until at most `bins` are left."""
    ranges = [part._replace(rows=max(part.rows, 0.0)) for part in ranges]
    while len(ranges) > bins:
        number = min(range(len(ranges) - 1), key=lambda n: _loss(ranges[n], ranges[n + 1], sigma))
        first, second = ranges[number : number + 2]
        ranges[number : number + 2] = [Range(first.low, second.end, first.rows + second.rows)]
    return [*(part.low for part in ranges), ranges[-1].end]


def _loss(first: Range, second: Range, sigma: float) -> float:
    """The rows that an even spread would misplace, and a little for those that the bin cannot tell apart."""
    count = first.rows + second.rows
    misplaced = abs(first.rows - count * (first.end - first.low) / (second.end - first.low))
    return max(misplaced - sigma, 0.0) + count / 4
