"""Which sites' noisy sums point the same way.

Small sites gain most from joining, and have the least evidence. So sites join unless they clearly differ,
and the surest go first: a group's pooled sum tells more than each of its members'.
"""

import math
from collections.abc import Mapping
from itertools import combinations
from typing import NamedTuple

import numpy as np

from hushtune.base.arrays import Floats

# By how many standard deviations of the noise two sums must fall short of the cosine, to stay apart.
_DEVIATIONS = 2


class NoisySum(NamedTuple):
    """A site's flat noisy sum, and the standard deviation of the noise in each of its cells."""

    values: Floats
    sigma: float


def cluster_noisy_sums(sums: Mapping[str, NoisySum], least_cosine: float) -> list[list[str]]:
    """Merge sites into clusters for as long as two clusters' sums may have at least `least_cosine`.

    That cosine is between the sums as they would be without noise.
    """
    clusters = [[name] for name in sums]
    rows = np.array([each.values for each in sums.values()])
    products = rows @ rows.T
    variances = np.array([each.sigma**2 for each in sums.values()])
    while True:
        pair = _find_surest_pair(products, variances, rows.shape[1], least_cosine)
        if pair is None:
            return [sorted(cluster) for cluster in clusters]
        one, other = pair
        # This matrix adds the sum `other` to the sum `one`, and then drops it.
        merging = np.eye(len(clusters))
        merging[one, other] = 1
        merging = np.delete(merging, other, axis=0)
        products = merging @ products @ merging.T
        variances = merging @ variances
        clusters[one] += clusters.pop(other)


def _find_surest_pair(
    products: Floats, variances: Floats, width: int, least_cosine: float
) -> tuple[int, int] | None:
    """Return the two sums that most surely point the same way, or None if all pairs clearly differ.

    Args:
        products: The dot product of every two noisy sums.
        variances: The variance of the noise in a cell of each sum.
        width: The number of cells in a sum.
        least_cosine: The cosine without noise below which two sums differ.
    """
    squared_lengths = np.maximum(products.diagonal() - width * variances, 0)
    joinable = []
    for one, other in combinations(range(len(variances)), 2):
        spread = math.sqrt(products[one, one] * variances[other] + squared_lengths[other] * variances[one])
        needed = least_cosine * math.sqrt(squared_lengths[one] * squared_lengths[other])
        # A site that has sent nothing has no spread, and takes what the others learn.
        if products[one, other] + _DEVIATIONS * spread >= needed:
            joinable.append((products[one, other] / max(spread, 1e-12), one, other))
    return max(joinable)[1:] if joinable else None
