"""The paper's k-means: each row's nearest centre, and new centres and shares from noisy sums."""

import numpy as np

from hushtune.base.arrays import Floats, Integers
from hushtune.privacy.blocks import row_by_row


def starting_centres(count: int, width: int) -> Floats:
    """The same scattered directions for every data set, so they cost nothing."""
    directions = np.random.default_rng(0).normal(size=(count, width))
    return directions / np.linalg.norm(directions, axis=1, keepdims=True)


def moved_centres(centres: Floats, noisy: Floats) -> Floats:
    """`noisy` has each cluster's sum of unit vectors, and then its count."""
    totals, counts = noisy[:, :-1], noisy[:, -1:]
    # A mean of unit vectors lies in the unit ball, so noise that takes it outside is undone.
    means = totals / np.maximum(np.maximum(counts, 1), np.linalg.norm(totals, axis=1, keepdims=True))
    return np.where(counts >= 1, means, centres)


def shares_of(sizes: Floats) -> Floats:
    """A cluster under n / (K + 4) is dropped and gets a share of 0. The largest always stays."""
    sizes = np.maximum(sizes, 1.0)
    kept = np.where(sizes >= sizes.sum() / (len(sizes) + 4), sizes, 0.0)
    return kept / kept.sum()


def nearest(rows: Floats, centres: Floats) -> Integers:
    def of_block(block: slice) -> Floats:
        return (np.square(centres).sum(axis=1) - 2 * np.einsum("np,kp->nk", rows[block], centres)).argmin(
            axis=1
        )

    return row_by_row(of_block, len(rows), max(centres.shape)).astype(np.int64)
