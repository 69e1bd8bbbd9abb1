"""Each voter's nearest and furthest candidates. A voter's ranking depends on no other voter."""

import numpy as np
from numpy.typing import NDArray

from hushtune.base.arrays import Integers

PRODUCT_CELLS = 2**23
"""How many similarities one matrix product computes."""
SCANNED_CELLS = 2**17
"""How many are searched at a time: few enough to stay in a core's own cache through all the passes."""


def rank_candidates(
    voters: NDArray[np.int16], candidates: NDArray[np.int16], top: int, sides: int
) -> Integers:
    """Return the numbers of each voter's `top` nearest candidates and, if `sides` is 2, of its furthest.

    The result is shaped (voter, side, rank). A tie goes to the earlier candidate. No vector may be longer
    than `points.MAX_LENGTH`, so that every similarity is exact.
    """
    ranked = np.empty((len(voters), sides, top), np.int64)
    columns = candidates.astype(np.float32).T
    block_rows = max(1, PRODUCT_CELLS // len(candidates))
    strip_rows = max(1, SCANNED_CELLS // len(candidates))
    for start in range(0, len(voters), block_rows):
        similarity = voters[start : start + block_rows].astype(np.float32) @ columns
        for row in range(0, len(similarity), strip_rows):
            strip = similarity[row : row + strip_rows]
            strip_ranks = ranked[start + row : start + row + len(strip)]
            if sides > 1:
                _fill_with_largest(-strip, strip_ranks[:, 1])
            _fill_with_largest(strip, strip_ranks[:, 0])
    return ranked


def _fill_with_largest(scores: NDArray[np.float32], places: Integers) -> None:
    """Fill each row of `places` with the columns of that row's largest scores, overwriting `scores`."""
    rows = np.arange(len(scores))
    # A few passes of argmax beat a partition.
    for rank in range(places.shape[1]):
        best = scores.argmax(axis=1)
        places[:, rank] = best
        scores[rows, best] = -np.inf
