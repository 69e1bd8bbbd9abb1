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

_DEVIATIONS = 2


class Noisy(NamedTuple):
    values: Floats
    sigma: float


def alike(sums: Mapping[str, Noisy], least_cosine: float) -> list[list[str]]:
    """`least_cosine` is between the sums as they would be without noise."""
    parts, rows = [[name] for name in sums], np.array([each.values for each in sums.values()])
    products, variances = rows @ rows.T, np.array([each.sigma**2 for each in sums.values()])
    while True:
        signals = np.maximum(products.diagonal() - rows.shape[1] * variances, 0)
        joinable = []
        for one, other in combinations(range(len(parts)), 2):
            spread = math.sqrt(products[one, one] * variances[other] + signals[other] * variances[one])
            needed = least_cosine * math.sqrt(signals[one] * signals[other])
            # A site that has sent nothing has no spread, and takes what the others learn.
            if products[one, other] + _DEVIATIONS * spread >= needed:
                joinable.append((products[one, other] / max(spread, 1e-12), one, other))
        if not joinable:
            return [sorted(part) for part in parts]
        _, one, other = max(joinable)
        merging = np.eye(len(parts))
        merging[one, other] = 1
        merging = np.delete(merging, other, axis=0)
        products, variances = merging @ products @ merging.T, merging @ variances
        parts[one] += parts.pop(other)
