"""Sampling from an exponential tail within a wide first or last bin. It reads the fitted model alone.

If ages were drawn uniformly from a last bin of 64 to 127, half of the old would be over 95.
"""

from typing import NamedTuple

import numpy as np

from hushtune.base.arrays import Floats, Integers
from hushtune.pipelines.tables.cells.schema import Column
from hushtune.pipelines.tables.marginals.tails import FAR, compute_bin_magnitudes, is_amount

# An end bin is wide if it is so many times its neighbour.
_WIDE = 4
# Where it is cut, in units of the distance over which its density falls by a factor of e.
_STEPS = np.array([0.5, 1, 2, 4, 8])


class SubBins(NamedTuple):
    """A column's bins, of which those at the ends may be cut finer."""

    column: Column
    """With a bin for each part."""
    bins: Integers
    """The bin that each part lies in."""
    shares: Floats
    """Each part's share of that bin."""

    def draw(self, codes: Integers, rng: np.random.Generator) -> Integers:
        """Draw one of the parts of each bin in `codes`, by the parts' shares, and return their numbers."""
        parts = np.searchsorted(self.bins, codes)
        for code in np.flatnonzero(np.bincount(self.bins) > 1):
            own, rows = np.flatnonzero(self.bins == code), codes == code
            # Conditions that no row meets together can leave a drawn bin with no share.
            chances = self.shares[own] + 1e-300
            parts[rows] = rng.choice(own, rows.sum(), p=chances / chances.sum())
        return parts


def split_end_bins(column: Column, distribution: Floats) -> SubBins:
    """Cut a column's wide, thinly filled end bins into parts whose shares fall off exponentially.

    `distribution` has the probability of each bin. Every other bin is one part.
    """
    whole = SubBins(column, np.arange(column.size), np.ones(column.size))
    if not is_amount(column) or column.value_bins < 3 or np.abs(column.cuts).max() > 2**48:
        return whole
    cuts, distribution = column.cuts, distribution[: column.value_bins]
    below, low_shares = _taper_last_bin(1 - cuts[::-1], distribution[::-1])
    above, high_shares = _taper_last_bin(cuts, distribution)
    if not len(below) + len(above):
        return whole
    ticks = np.concatenate([1 - below[::-1], cuts[1:-1], above])
    keys = column.model_dump(exclude_unset=True) | {"edges": list(map(column.from_tick, ticks))}
    inner = [1] * (column.value_bins - 2)
    counts, shares = [len(low_shares), *inner, len(high_shares)], [*low_shares[::-1], *inner, *high_shares]
    if column.missing:
        counts.append(1)
        shares.append(1)
    return SubBins(Column.model_construct(None, **keys), np.repeat(whole.bins, counts), np.array(shares))


def _taper_last_bin(cuts: Floats, distribution: Floats) -> tuple[Floats, Floats]:
    """Return cuts within the last bin, and its parts' shares. A bin that stays uniform has no cuts.

    The density falls exponentially from that of the nearest bin which is not a single value. A far bin stays
    uniform, as a spike there can carry the mean.
    """
    even, widths = (np.zeros(0), np.ones(1)), np.diff(cuts)
    near = -2 if widths[-2] > 1 else -3
    is_far = abs(cuts[-2]) * distribution.sum() > FAR * (compute_bin_magnitudes(cuts) @ distribution)
    if (
        is_far
        or widths[-1] < _WIDE * widths[near]
        or not 0 < distribution[-1] * widths[near] < distribution[near] * widths[-1] / 2
    ):
        return even
    scale = max(distribution[-1] * widths[near] / distribution[near], 1)
    steps = np.unique(np.ceil(_STEPS * scale))
    steps = steps[steps < widths[-1]]
    shares = -np.diff(np.exp(-np.array([0, *steps, widths[-1]]) / scale))
    return cuts[-2] + steps, shares / shares.sum()
