"""The noisy gradient of a linear Bradley-Terry reward over all units, in one pass through memory.

A descent reads every row at every step. NumPy must copy each row to sum it in float64, and even in blocks
that takes over three times as long at 3,000 features, so this loop is compiled. The compiler may reorder the
sums, which `gaussian.SLACK` covers, and keeps the meaning of NaN and infinity.
"""

import math

import numpy as np

from hushtune.base.arrays import Flags, Floats, Integers
from hushtune.base.compiled import compiled
from hushtune.privacy import blocks
from hushtune.privacy.mechanisms.gaussian import Gaussian
from hushtune.privacy.rows import StoredRows, inverse_lengths

_BLOCK_ROWS = 4096
# So that a unit's sum, and its square, stay finite.
_LONGEST_VOTE = 1e100

Votes = tuple[Floats, Floats, Floats]
"""The rows, their lengths and their scales."""


class Gradients:
    """The votes of a descent, from which each of its steps takes a noisy gradient.

    With d for the direction of `rows[i]`, vote i is the vector (scales[i, 0] d, scales[i, 1] d), and its loss
    is log(1 + exp(-weights . vote)). A unit has one slot: that of its first row.
    """

    def __init__(self, rows: Floats, scales: Floats, slots: Integers, units: Integers) -> None:
        # The length is 0 for a row that must not be read.
        self._rows, self._lengths, self._slots = np.ascontiguousarray(rows), StoredRows(rows).lengths, slots
        self._scales = np.ascontiguousarray(scales * inverse_lengths(self._lengths)[:, None])
        self._blocks = [
            (block.rows, np.searchsorted(block.owners, np.arange(block.units + 1)))
            for block in blocks.split_into_unit_blocks(units, _BLOCK_ROWS)
        ]

    def noisy(self, weights: Floats, active: Flags, l2_clip_norm: float, mechanism: Gaussian) -> Floats:
        """Return the noisy direction that lowers the loss on the `active` rows, shaped as `weights`.

        A unit's gradients are summed and clipped as one vector, so the sensitivity is `l2_clip_norm`. It is
        the step of DP-SGD with every unit sampled, and costs one of the event's sums.
        """
        halves, active = weights.reshape(len(weights), 2, self._rows.shape[1]), active & (self._lengths > 0)
        votes = self._rows, self._lengths, self._scales

        def of_block(block: tuple[Integers, Integers]) -> Floats:
            return _sum(votes, self._slots, active, halves, *block, l2_clip_norm)

        total = blocks.sum_over_blocks(of_block, self._blocks, halves.shape)
        return mechanism.add_noise(total.reshape(weights.shape), l2_clip_norm)


@compiled
def _sum(
    votes: Votes,
    slots: Integers,
    active: Flags,
    weights: Floats,
    order: Integers,
    starts: Integers,
    clip: float,
) -> Floats:
    """Return each slot's sum of clipped gradients, for the units whose rows begin at `starts` of `order`."""
    total, own = np.zeros(weights.shape), np.zeros(weights.shape[1:])
    for unit in np.flatnonzero(starts[1:] - starts[:-1] > 1):
        members = order[starts[unit] : starts[unit + 1]]
        slot = slots[members[0]]
        own[:] = 0
        _add_votes(own, votes, members[active[members]], weights[slot], _LONGEST_VOTE)
        _add_clipped(total[slot].ravel(), own.ravel(), clip)
    # A lone vote's length is known without a sum, so it is clipped as it is added.
    lone = order[starts[:-1][starts[1:] - starts[:-1] == 1]]
    for slot in range(len(weights)):
        _add_votes(total[slot], votes, lone[active[lone] & (slots[lone] == slot)], weights[slot], clip)
    return total


@compiled
def _add_votes(total: Floats, votes: Votes, chosen: Integers, weights: Floats, longest: float) -> None:
    """Adds each chosen vote's gradient, shortened to `longest`.

    Four at a time: the weights and the total outgrow the first-level cache, and are then read less often.
    """
    rows, lengths, scales = votes
    factors = np.empty((4, 2))
    for start in range(0, len(chosen), 4):
        four, last = chosen[start : start + 4], min(3, len(chosen) - start - 1)
        a, b, c, d = rows[four[0]], rows[four[min(1, last)]], rows[four[min(2, last)]], rows[four[last]]
        products = _products(a, b, c, d, weights[0], weights[1])
        factors[:] = 0
        for k in range(len(four)):
            first, second = scales[four[k], 0], scales[four[k], 1]
            slope = 1 / (1 + math.exp(first * products[k] + second * products[4 + k]))
            length = slope * lengths[four[k]] * math.hypot(first, second)
            # A vote that is not finite adds nothing.
            if 0 < length < math.inf:
                slope *= longest / max(length, longest)
                factors[k, 0], factors[k, 1] = slope * first, slope * second
        for half in range(2):
            into, (fa, fb, fc, fd) = total[half], factors[:, half]
            for j in range(len(a)):
                into[j] += fa * a[j] + fb * b[j] + fc * c[j] + fd * d[j]


@compiled
def _products(a: Floats, b: Floats, c: Floats, d: Floats, u: Floats, v: Floats) -> tuple[float, ...]:
    """Return the dot products of four rows with `u`, and then with `v`."""
    au = bu = cu = du = av = bv = cv = dv = 0.0
    for j in range(len(u)):
        au, bu, cu, du = au + a[j] * u[j], bu + b[j] * u[j], cu + c[j] * u[j], du + d[j] * u[j]
        av, bv, cv, dv = av + a[j] * v[j], bv + b[j] * v[j], cv + c[j] * v[j], dv + d[j] * v[j]
    return au, bu, cu, du, av, bv, cv, dv


@compiled
def _add_clipped(total: Floats, vector: Floats, l2_clip_norm: float) -> None:
    """Add `vector` to `total`, shortened to at most `l2_clip_norm`."""
    square = 0.0
    for j in range(len(vector)):
        square += vector[j] * vector[j]
    factor = l2_clip_norm / max(math.sqrt(square), l2_clip_norm)
    for j in range(len(vector)):
        total[j] += factor * vector[j]
