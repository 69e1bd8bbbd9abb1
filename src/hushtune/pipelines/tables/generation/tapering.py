"""Where values lie within a wide end bin. Spread evenly over 64 to 127, half of the old would be over 95.

It reads the fitted model alone.
"""

from typing import NamedTuple

import numpy as np

from hushtune.base.arrays import Floats, Integers
from hushtune.pipelines.tables.cells.schema import Column
from hushtune.pipelines.tables.estimate.binning import FAR
from hushtune.pipelines.tables.marginals.tails import compute_bin_magnitudes, is_amount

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

    def drawn(self, codes: Integers, rng: np.random.Generator) -> Integers:
        """A part of each bin in `codes`."""
        parts = np.searchsorted(self.bins, codes)
        for code in np.flatnonzero(np.bincount(self.bins) > 1):
            own, rows = np.flatnonzero(self.bins == code), codes == code
            # Conditions that no row meets together can leave a drawn bin with no share.
            chances = self.shares[own] + 1e-300
            parts[rows] = rng.choice(own, rows.sum(), p=chances / chances.sum())
        return parts


def split_end_bins(column: Column, law: Floats) -> SubBins:
    """`law` has the probability of each bin."""
    whole = SubBins(column, np.arange(column.size), np.ones(column.size))
    if not is_amount(column) or column.filled < 3 or np.abs(column.cuts).max() > 2**48:
        return whole
    cuts, law = column.cuts, law[: column.filled]
    (below, low_shares), (above, high_shares) = (
        _taper_last_bin(1 - cuts[::-1], law[::-1]),
        _taper_last_bin(cuts, law),
    )
    if not len(below) + len(above):
        return whole
    ticks = np.concatenate([1 - below[::-1], cuts[1:-1], above])
    keys = column.model_dump(exclude_unset=True) | {"edges": list(map(column.value_at, ticks))}
    counts = [len(low_shares), *[1] * (column.filled - 2), len(high_shares), *[1] * bool(column.missing)]
    shares = [*low_shares[::-1], *[1] * (column.filled - 2), *high_shares, *[1] * bool(column.missing)]
    return SubBins(Column.model_construct(None, **keys), np.repeat(whole.bins, counts), np.array(shares))


def _taper_last_bin(cuts: Floats, law: Floats) -> tuple[Floats, Floats]:
    """Cuts within the last bin, and its parts' shares. The density falls exponentially from that of the
    nearest bin which is not a single value. A far bin stays even, as a spike there can carry the mean."""
    even, widths = (np.zeros(0), np.ones(1)), np.diff(cuts)
    near = -2 if widths[-2] > 1 else -3
    is_far = abs(cuts[-2]) * law.sum() > FAR * (compute_bin_magnitudes(cuts) @ law)
    if (
        is_far
        or widths[-1] < _WIDE * widths[near]
        or not 0 < law[-1] * widths[near] < law[near] * widths[-1] / 2
    ):
        return even
    scale = max(law[-1] * widths[near] / law[near], 1)
    steps = np.unique(np.ceil(_STEPS * scale))
    steps = steps[steps < widths[-1]]
    shares = -np.diff(np.exp(-np.array([0, *steps, widths[-1]]) / scale))
    return cuts[-2] + steps, shares / shares.sum()
