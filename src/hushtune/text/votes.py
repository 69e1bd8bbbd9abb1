"""Top-Q voting (Zou et al., 2025): the one thing that is computed from the private texts.

A record gives 2^-r to the r-th nearest candidate of its own label, for r from 0 to Q - 1, and in a second
histogram to the r-th furthest. A user's votes are clipped together, to the length of one record's.
"""

import math

import numpy as np
from numpy.typing import NDArray

from hushtune.privacy.gaussian import Floats
from hushtune.privacy.noise import Integers
from hushtune.text.points import Points
from hushtune.text.settings import Votes

_PRODUCT_CELLS = 2**23
# Few enough to stay in a core's own cache through all the passes.
_SCANNED_CELLS = 2**17


def l2_sensitivity(rule: Votes) -> float:
    """Of `tally`, to adding or removing one unit."""
    return math.sqrt((1 + rule.furthest) * 4 / 3 * (1 - 4.0**-rule.top))


def tally(voters: Points, pool: Points, rule: Votes) -> Floats:
    """Exact. A row of near votes for the pool, and one of far votes if the rule has them."""
    size, sides = len(pool.labels), 1 + rule.furthest
    ballots = [(np.zeros(0, np.int64), np.zeros(0))]
    for label in np.unique(pool.labels):
        rows, candidates = np.flatnonzero(voters.labels == label), np.flatnonzero(pool.labels == label)
        ranked = _ranked(
            voters.vectors[rows], pool.vectors[candidates], min(rule.top, len(candidates)), sides
        )
        cells = (voters.units[rows, None, None] * sides + np.arange(sides)[:, None]) * size + candidates[
            ranked
        ]
        ballots.append(
            (cells.ravel(), np.broadcast_to(0.5 ** np.arange(ranked.shape[2]), cells.shape).ravel())
        )
    cells, weights = map(np.concatenate, zip(*ballots, strict=True))
    return _clipped_sum(cells, weights, sides * size, l2_sensitivity(rule)).reshape(sides, size)


def _clipped_sum(cells: Integers, weights: Floats, size: int, l2_clip_norm: float) -> Floats:
    """Unit u's cells are numbered from u * size."""
    distinct, places = np.unique(cells, return_inverse=True)
    sums, (units, targets) = np.bincount(places, weights), np.divmod(distinct, size)
    norms = np.sqrt(np.bincount(units, sums**2))
    return np.bincount(targets, sums * l2_clip_norm / np.maximum(norms[units], l2_clip_norm), size).astype(
        float
    )


def _ranked(voters: NDArray[np.int16], candidates: NDArray[np.int16], top: int, sides: int) -> Integers:
    """Shaped (voter, side, rank). A tie goes to the earlier candidate."""
    ranked, columns = np.empty((len(voters), sides, top), np.int64), candidates.astype(np.float32).T
    block, strip = (max(1, cells // len(candidates)) for cells in (_PRODUCT_CELLS, _SCANNED_CELLS))
    for start in range(0, len(voters), block):
        likeness = voters[start : start + block].astype(np.float32) @ columns
        for row in range(0, len(likeness), strip):
            some = likeness[row : row + strip]
            found = ranked[start + row : start + row + len(some)]
            if sides > 1:
                _take_largest(-some, found[:, 1])
            _take_largest(some, found[:, 0])
    return ranked


def _take_largest(scores: NDArray[np.float32], places: Integers) -> None:
    """A few passes of argmax beat a partition. It overwrites `scores`."""
    rows = np.arange(len(scores))
    for rank in range(places.shape[1]):
        places[:, rank] = best = scores.argmax(axis=1)
        scores[rows, best] = -np.inf
