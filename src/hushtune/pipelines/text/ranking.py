"""The nearest and furthest candidates for each text. The dot products are exact: see `points.RADIUS`."""

import numpy as np
from numpy.typing import NDArray

from hushtune.base.arrays import Integers

_PRODUCT_CELLS = 2**23
# Few enough to stay in a core's own cache through all the passes.
_SCANNED_CELLS = 2**17


def ranked_by_likeness(
    voters: NDArray[np.int16], candidates: NDArray[np.int16], top: int, sides: int
) -> Integers:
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
