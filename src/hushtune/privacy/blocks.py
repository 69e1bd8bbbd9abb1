"""Working through many rows a block at a time: memory stays bounded, and a block stays in the CPU's cache."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from typing import TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from hushtune.base.arrays import Floats, Integers

B = TypeVar("B")
R = TypeVar("R")
Index = slice | Integers

# The numbers in a block. As float64 they fill a typical second-level cache.
BLOCK_NUMBERS = 2**17
# More threads than this only wait for memory, and for each other.
_MOST_THREADS = 8


def rows_per_block(width: int) -> int:
    """Return how many rows of this width fit in the CPU's cache."""
    return max(1, BLOCK_NUMBERS // max(1, width))


def make_slices(count: int, size: int) -> list[slice]:
    """Cut the numbers up to `count` into slices of at most `size`."""
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


@dataclass(frozen=True)
class UnitBlock:
    """The rows of some whole units."""

    rows: Integers
    """Unit by unit, and each unit's in their own order."""
    owners: Integers
    """For each of `rows`, its unit's place in the block."""
    pieces: Sequence[slice]
    """Parts of `rows` that are small enough to hold. There are several only for one huge unit."""

    @property
    def units(self) -> int:
        """The number of units in the block."""
        return int(self.owners[-1]) + 1


def split_into_unit_blocks(units: Integers, size: int) -> list[UnitBlock]:
    """Group the rows into blocks of about `size` that keep each unit whole, in the units' order."""
    order = np.argsort(units, kind="stable")
    first_of_unit = np.diff(units[order], prepend=units[order[:1]] - 1) != 0
    owners, starts = np.cumsum(first_of_unit) - 1, np.append(np.flatnonzero(first_of_unit), len(units))
    blocks, unit = [], 0
    while unit < len(starts) - 1:
        after = max(unit + 1, int(np.searchsorted(starts, starts[unit] + size, "right")) - 1)
        span = slice(starts[unit], starts[after])
        blocks.append(UnitBlock(order[span], owners[span] - unit, make_slices(span.stop - span.start, size)))
        unit = after
    return blocks


def sum_over_blocks(function: Callable[[B], Floats], blocks: Sequence[B], shape: tuple[int, ...]) -> Floats:
    """Return the sum of `function` over the blocks, computed on several threads."""

    def total_of(share: Sequence[B]) -> Floats:
        total = np.zeros(shape)
        for block in share:
            total += function(block)
        return total

    return np.sum(_run_on_threads(total_of, blocks), axis=0)


def map_row_blocks(function: Callable[[slice], Floats], count: int, width: int) -> Floats:
    """Apply `function` to `count` rows of this `width` a block at a time, and join the results."""
    first, *others = make_slices(count, rows_per_block(width)) or [slice(0, 0)]
    start = function(first)
    results = np.empty((count, *start.shape[1:]), start.dtype)
    results[first] = start

    def fill(share: Sequence[slice]) -> None:
        for block in share:
            results[block] = function(block)

    _run_on_threads(fill, others)
    return results


def _run_on_threads(function: Callable[[Sequence[B]], R], blocks: Sequence[B]) -> list[R]:
    """Share the blocks among threads, and return what `function` gives for each share.

    NumPy lets go of the interpreter while it computes, and BLAS lends its threads for the while.
    """
    if len(blocks) < 2 * _MOST_THREADS:
        return [function(blocks)]
    threads = min(_MOST_THREADS, max((pool["num_threads"] for pool in _blas().info()), default=1))
    with _blas().limit(limits=1), ThreadPoolExecutor(threads) as pool:
        return list(
            pool.map(
                function, (blocks[part] for part in make_slices(len(blocks), -(-len(blocks) // threads)))
            )
        )


@cache
def _blas() -> ThreadpoolController:
    """Return the controller of the BLAS library's threads."""
    return ThreadpoolController().select(user_api="blas")
