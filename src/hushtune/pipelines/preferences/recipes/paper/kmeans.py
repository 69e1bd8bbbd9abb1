"""The parts of DP-KMeans around its noisy sums. Only `assign_to_nearest` is given private rows."""

import numpy as np

from hushtune.base.arrays import Floats, Integers
from hushtune.privacy.blocks import map_row_blocks


def make_initial_centres(count: int, width: int) -> Floats:
    """Return `count` scattered unit vectors. They are the same for every data set, so they cost no budget."""
    directions = np.random.default_rng(0).normal(size=(count, width))
    return directions / np.linalg.norm(directions, axis=1, keepdims=True)


def assign_to_nearest(rows: Floats, centres: Floats) -> Integers:
    """Return the index of each row's nearest centre, by Euclidean distance. No row affects another's."""

    def assign_block(block: slice) -> Floats:
        """Return the nearest centre's index for each row of one block."""
        distances = np.square(centres).sum(axis=1) - 2 * np.einsum("np,kp->nk", rows[block], centres)
        return distances.argmin(axis=1)

    return map_row_blocks(assign_block, len(rows), max(centres.shape)).astype(np.int64)


def move_centres(centres: Floats, noisy: Floats) -> Floats:
    """Move each centre to its cluster's noisy mean. A cluster that seems empty keeps its centre.

    A row of `noisy` has a cluster's sum of unit vectors, and then its count.
    """
    totals, counts = noisy[:, :-1], noisy[:, -1:]
    # A mean of unit vectors lies in the unit ball, so noise that takes it outside is undone.
    means = totals / np.maximum(np.maximum(counts, 1), np.linalg.norm(totals, axis=1, keepdims=True))
    return np.where(counts >= 1, means, centres)


def compute_cluster_shares(noisy_sizes: Floats) -> Floats:
    """Return each cluster's share of the data, or 0 for a cluster that is too small to keep.

    Of K clusters with n rows in all, one under n / (K + 4) is dropped. The largest always stays.
    """
    sizes = np.maximum(noisy_sizes, 1.0)
    kept = np.where(sizes >= sizes.sum() / (len(sizes) + 4), sizes, 0.0)
    return kept / kept.sum()
