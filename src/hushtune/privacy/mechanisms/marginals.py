"""A table's marginals: measuring them, and choosing which to measure next.

A row's bins must depend on that row and the schema alone. A user's rows weigh 1 together, so a unit moves
any marginal by at most 1, in L1 and in L2. The steps are those of AIM (McKenna, Mullins, Sheldon and Miklau,
2022) and FLAIM (Maddock, Cormode and Maple, 2024). Each costs `share` of an allowance.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from hushtune.base.arrays import Floats, Integers
from hushtune.privacy.mechanisms.allowance import Allowance
from hushtune.privacy.mechanisms.clipping import BoundedSum
from hushtune.privacy.mechanisms.sums import noisy_total

Clique = tuple[int, ...]
"""The columns of a marginal, in rising order."""

_MOST_KEPT = 2**25


class MarginalSource(Protocol):
    """Anything that gives a clique's exact counts, as a flat array."""

    def __getitem__(self, clique: Clique, /) -> Floats: ...


class ExactMarginals:
    """A table's exact marginals as flat arrays, computed on demand and cached."""

    def __init__(self, codes: Integers, sizes: tuple[int, ...], units: Integers | None = None) -> None:
        """Take the bins, with a row of `codes` for each column. Without `units`, each record is one."""
        self.sizes, self._codes = sizes, codes
        self._weights = None if units is None else 1 / np.bincount(units)[units]
        self._kept: dict[Clique, Floats] = {}
        self._room = _MOST_KEPT

    def __getitem__(self, clique: Clique) -> Floats:
        """Return the weighted count of rows in each cell of the clique."""
        if clique in self._kept:
            return self._kept[clique]
        shape = [self.sizes[column] for column in clique]
        cells = np.ravel_multi_index([self._codes[column] for column in clique], shape)
        counts = np.bincount(cells, self._weights, math.prod(shape)).astype(np.float64)
        if counts.size <= self._room:
            self._kept[clique], self._room = counts, self._room - counts.size
        return counts


class ModelMarginals(NamedTuple):
    """What the marginals are compared with. All of it must be public or noisy."""

    shares: Callable[[Clique], Floats]
    """The model's distribution over a clique's cells."""
    total: float | None = None
    """The number of rows. None scales the model to the exact number."""
    one_ways: Sequence[Floats] = ()
    """Each column's distribution over all sites. A site's distance from it is taken off its errors."""


@dataclass(frozen=True, repr=False)
class NoisyMarginals:
    """All that the algorithms are handed of a table."""

    _counts: MarginalSource
    allowance: Allowance

    def measure(self, clique: Clique, share: float) -> tuple[Floats, float]:
        """Return a clique's noisy counts, and the noise's standard deviation. The sensitivity is 1."""
        return noisy_total(stack_marginals(self._counts, [clique]), self.allowance, share)

    def select(
        self,
        belief: ModelMarginals,
        weights: Mapping[Clique, float],
        penalties: Mapping[Clique, float],
        is_allowed: Callable[[Clique], bool],
        share: float,
    ) -> Clique | None:
        """Pick the clique on which the model errs most, by the exponential mechanism.

        The score is weight x (error - penalty). Its sensitivity is that of the errors, times the largest
        weight. No argument may depend on private data, but through noise.
        """
        cliques = list(weights)
        errors, sensitivity = compute_errors(self._counts, belief, cliques)
        scores = np.array([weights[c] * (errors[c] - penalties[c]) for c in cliques])
        reach = sensitivity * max(map(abs, weights.values()), default=1)
        chosen = self.allowance.exponential_choice(scores, reach, share, lambda n: is_allowed(cliques[n]))
        return None if chosen is None else cliques[chosen]


def stack_marginals(counts: MarginalSource, cliques: Sequence[Clique]) -> BoundedSum:
    """Return the cliques' exact counts end to end. A unit moves k marginals by at most root k."""
    return BoundedSum(np.concatenate([counts[clique] for clique in cliques]), math.sqrt(len(cliques)))


def compute_errors(
    counts: MarginalSource, belief: ModelMarginals, cliques: Sequence[Clique]
) -> tuple[dict[Clique, float], float]:
    """Return the L1 error of the model on each clique, and how far a unit can move one.

    That is 1 against a noisy total. A unit moves an exact total too, which makes 2. The skew adds as much.

    Raises:
        ValueError: If a distribution in `belief` does not have one share for each cell of its marginal.
    """
    total, sensitivity = (float(counts[0,].sum()), 2) if belief.total is None else (belief.total, 1)
    errors = {c: _compute_l1_error(counts[c], total, belief.shares(c)) for c in cliques}
    if not belief.one_ways:
        return errors, sensitivity
    skews = [_compute_l1_error(counts[column,], total, law) for column, law in enumerate(belief.one_ways)]
    return {c: error - sum(skews[n] for n in c) / len(c) for c, error in errors.items()}, 2 * sensitivity


def _compute_l1_error(counts: Floats, total: float, shares: Floats) -> float:
    """Return the L1 distance of a marginal's counts from `total` rows that are spread as `shares` says."""
    # A single share would be broadcast over k cells, where a unit would move the expected counts by k.
    if shares.size != counts.size:
        raise ValueError(f"a distribution over {shares.size} cells was given for a marginal of {counts.size}")
    return float(np.abs(counts - total * _limit_l1_norm(shares)).sum())


def _limit_l1_norm(shares: Floats) -> Floats:
    """Return the shares as a flat array, scaled down if their L1 norm is above 1."""
    return shares.ravel() / max(1.0, np.abs(shares).sum())
