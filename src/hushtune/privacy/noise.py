"""Randomness for releases: the operating system's entropy, turned into noise by integer arithmetic.

Floating-point samplers leave gaps in their output that give the true value away. The discrete
Gaussian has none. The sampler is that of Canonne, Kamath and Steinke, "The Discrete Gaussian for
Differential Privacy" (2020), applied to whole arrays.
"""

import math
import os
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from hushtune.base.arrays import Flags, Integers

SIGMA = 2**24
# Beyond this the Gaussian's mass is under 1e-3500, and a square would overflow 64 bits.
_FARTHEST = 128 * SIGMA
_REFILL = 2**15
LOGIT_STEPS = 2**20


class Noise:
    """The source of all noise.

    No setting reaches `entropy`: only a test, in Python, passes another source.
    """

    def __init__(self, entropy: Callable[[int], bytes] = os.urandom) -> None:
        self._entropy = entropy
        self._spare: Integers = np.empty(0, np.int64)

    def discrete_gaussian(self, size: int) -> Integers:
        """Draw independent integers, with P(x) proportional to exp(-x^2 / (2 SIGMA^2))."""
        while len(self._spare) < size:
            tries = max(_REFILL, 2 * (size - len(self._spare)))
            self._spare = np.concatenate([self._spare, self._try_gaussians(tries)])
        drawn, self._spare = self._spare[:size], self._spare[size:]
        return drawn

    def poisson_sample(self, population: int, rate: float) -> Integers:
        """Draw a sample in which each member is chosen on its own with probability `rate`, to about 2^-53."""
        if rate == 1:
            return np.arange(population)
        # Drawing the gaps costs as much as the sample, not the population. The rate is shaded to
        # cover the rounding of the logarithms.
        log_miss = math.log1p(-rate * (1 - 1e-6))
        chosen, last = [], -1
        while last < population:
            uniform = (self._below(2**53, int(population * rate) + 16) + 1) / 2**53
            chosen.append(last + np.cumsum((np.log(uniform) / log_miss).astype(np.int64) + 1))
            last = int(chosen[-1][-1])
        members = np.concatenate(chosen)
        return members[members < population]

    def softmax_draw(self, logits: NDArray[np.float64]) -> int:
        """Draw an index, with P(i) proportional to exp(logits[i] / LOGIT_STEPS), for whole-number logits."""
        whole, part = np.divmod(np.minimum(logits.max() - logits, 2.0**60).astype(np.int64), LOGIT_STEPS)
        while True:
            tries = self._below(len(logits), 2 * len(logits))
            kept = (self._geometric(len(tries)) >= whole[tries]) & self._exp_coin(part[tries], LOGIT_STEPS)
            if kept.any():
                return int(tries[kept.argmax()])

    def geometric(self, scale: int) -> int:
        """Draw an integer from 0, with P(x) proportional to exp(-x / scale)."""
        while True:
            low = self._below(scale, 1)
            if self._exp_coin(low, scale)[0]:
                return int(low[0] + scale * self._geometric(1)[0])

    def _try_gaussians(self, tries: int) -> Integers:
        """Return the discrete Gaussian draws that rejection sampling accepts out of so many tries."""
        laplace = self._try_laplaces(tries)
        laplace = laplace[np.abs(laplace) < _FARTHEST]
        whole, part = np.divmod((np.abs(laplace) - SIGMA) ** 2, 2 * SIGMA**2)
        return laplace[(self._geometric(len(laplace)) >= whole) & self._exp_coin(part, 2 * SIGMA**2)]

    def _try_laplaces(self, tries: int) -> Integers:
        """Return the discrete Laplace draws that rejection sampling accepts out of so many tries."""
        low = self._below(SIGMA, tries)
        low = low[self._exp_coin(low, SIGMA)]
        magnitude = low + SIGMA * self._geometric(len(low))
        negative = self._below(2, len(low)) == 1
        # Zero would otherwise come up under both signs.
        return np.where(negative, -magnitude, magnitude)[~(negative & (magnitude == 0))]

    def _geometric(self, size: int) -> Integers:
        """Draw integers from 0, with P(x >= k) = exp(-k)."""
        counts = np.zeros(size, np.int64)
        going = np.arange(size)
        while len(going):
            going = going[self._exp_coin(np.ones(len(going), np.int64), 1)]
            counts[going] += 1
        return counts

    def _exp_coin(self, numerators: Integers, denominator: int) -> Flags:
        """Toss coins that are true with probability exp(-numerator / denominator), for ratios from 0 to 1."""
        heads = np.zeros(len(numerators), bool)
        going, term = np.arange(len(numerators)), 1
        while len(going):
            heads[going] = term % 2 == 1
            going = going[self._below(denominator * term, len(going)) < numerators[going]]
            term += 1
        return heads

    def _below(self, bound: int, size: int) -> Integers:
        """Draw uniform integers from 0 to bound - 1.

        Words past the last whole multiple of `bound` are drawn again.
        """
        words = (np.frombuffer(self._entropy(8 * size), np.uint64) >> np.uint64(1)).astype(np.int64)
        uneven = words > 2**63 - 2**63 % bound - 1
        if uneven.any():
            words[uneven] = self._below(bound, int(uneven.sum()))
        return words % bound
