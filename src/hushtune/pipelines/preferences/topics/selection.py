"""Ranking a pool of public prompts by the released topics. It is post-processing, and costs no budget."""

import numpy as np
from numpy.typing import NDArray

from hushtune.base.arrays import Arrays, Integers

# In the pool's mean variance: the least ridge, and the noise power that adds as much again.
_RIDGE, _NOISE_PER_RIDGE = 0.5, 0.02
# A pool with few prompts for each dimension has a poor covariance, and needs more.
_RIDGE_PER_DIMENSION = 4


def rank_by_topic(pool: NDArray[np.float32], released: Arrays) -> Integers | None:
    """Return the indices of the embedded public prompts, those most like the private prompts first.

    It ranks by Fisher's discriminant between the released mean and the pool. Plain nearness would favour what
    most prompts of any kind have in common. It returns None if the noise could explain how the two differ.
    """
    count, width = max(released["noisy_count"][0], 1.0), pool.shape[1]
    centred = pool - pool.mean(axis=0, dtype=np.float64)
    shift = released["total"] / count - pool.mean(axis=0)
    covariance = centred.T @ centred / len(pool)
    noise_power = width * (released["sigma"][0] / count) ** 2
    if shift @ shift <= noise_power * (1 + 2 * np.sqrt(2 / width)) + np.trace(covariance) / len(pool):
        return None
    ridge = _RIDGE + noise_power / _NOISE_PER_RIDGE + _RIDGE_PER_DIMENSION * width / len(pool)
    ridge *= max(np.trace(covariance) / width, 1e-9)
    return np.argsort(-centred @ np.linalg.solve(covariance + ridge * np.eye(width), shift), kind="stable")
