"""The graphical model that steers the rounds, in NumPy on mbi's junction tree.

Its shape changes in every round, and mbi would compile a program for each shape and each query.
"""

import math
from collections.abc import Callable, Collection, Mapping
from functools import cached_property

import numpy as np

from hushtune.base.arrays import Floats
from hushtune.pipelines.tables.marginals import pgm
from hushtune.privacy.mechanisms.marginals import Clique

Factor = tuple[Clique, Floats]

# NumPy's annotations lack the form that numbers the axes.
_einsum: Callable[..., Floats] = np.einsum


class Model:
    def __init__(self, sizes: tuple[int, ...], potentials: Mapping[Clique, Floats] | None = None) -> None:
        """`potentials` are logarithms, with an axis for each column of their clique."""
        self.sizes, self.potentials = sizes, dict(potentials or {})
        self._tree = pgm.build_junction_tree(sizes, tuple(sorted(self.potentials)))
        self._messages: dict[tuple[int, Clique], Factor] = {}

    def cells(self, clique: Clique) -> int:
        return math.prod(self.sizes[column] for column in clique)

    def has_room(self, clique: Clique, megabytes: float, besides: Collection[Clique] = ()) -> bool:
        """Whether it covers the clique already, or stays within the size with it."""
        cliques = {*self.potentials, *besides}
        if len(clique) == 1 or any(set(clique) <= set(other) for other in cliques):
            return True
        return pgm.compute_megabytes(self.sizes, pgm.find_maximal_cliques({*cliques, clique})) <= megabytes

    def marginal(self, clique: Clique) -> Floats:
        """Probabilities, with an axis for each column."""
        wanted = set(clique)
        for number, (node, _) in enumerate(self._tree):
            if wanted.issubset(node):
                return sum_out(self._joints[number], node, clique)
        top = max(number for number, below in enumerate(self._below) if wanted <= below)
        return self._contracted(top, self._joints[top], wanted, clique)

    def _contracted(self, number: int, table: Floats, wanted: set[int], result: Clique) -> Floats:
        node = self._tree[number][0]
        factors = [
            self._message(child, beyond)
            for child, (_, parent) in enumerate(self._tree)
            if parent == number and (beyond := tuple(sorted(wanted & self._below[child] - set(node))))
        ]
        needed = set(result).union(*(columns for columns, _ in factors))
        columns = tuple(column for column in node if column in needed)
        table = sum_out(table, node, columns)
        while factors:
            other = factors.pop()
            needed = set(result).union(*(columns for columns, _ in factors))
            columns, table = _multiply_factors((columns, table), other, needed)
        return table

    def _message(self, number: int, wanted: Clique) -> Factor:
        """The law of `wanted`, which lie at or below the node, given what it shares with its parent."""
        if (number, wanted) not in self._messages:
            columns = tuple(sorted({*self._shared(number), *wanted}))
            table = self._contracted(number, self._conditionals[number], set(wanted), columns)
            self._messages[number, wanted] = columns, table
        return self._messages[number, wanted]

    def _shared(self, number: int) -> Clique:
        node, parent = self._tree[number]
        return tuple(column for column in node if column in self._tree[parent][0])

    @cached_property
    def _below(self) -> list[set[int]]:
        below = [set(node) for node, _ in self._tree]
        for number in range(len(below) - 1, 0, -1):
            below[self._tree[number][1]] |= below[number]
        return below

    @cached_property
    def _conditionals(self) -> list[Floats]:
        """Each node's law, given the columns that it shares with its parent."""
        tables = [np.zeros([self.sizes[column] for column in node]) for node, _ in self._tree]
        for clique, potential in self.potentials.items():
            number = next(n for n, (node, _) in enumerate(self._tree) if set(clique).issubset(node))
            tables[number] += expand_axes(potential, clique, self._tree[number][0])
        for number in range(len(tables) - 1, 0, -1):
            (node, parent), shared, table = self._tree[number], self._shared(number), tables[number]
            peak = table.max(axis=_list_other_axes(node, shared))
            table -= expand_axes(peak, shared, node)
            mass = sum_out(np.exp(table, out=table), node, shared)
            table /= expand_axes(mass, shared, node)
            tables[parent] += expand_axes(np.log(mass) + peak, shared, self._tree[parent][0])
        return [np.ones(()), *tables[1:]]

    @cached_property
    def _joints(self) -> list[Floats]:
        joints = [np.ones(())]
        for number, (node, parent) in enumerate(self._tree[1:], 1):
            above = sum_out(joints[parent], self._tree[parent][0], shared := self._shared(number))
            joints.append(self._conditionals[number] * expand_axes(above, shared, node))
        return joints


def sum_out(table: Floats, columns: Clique, kept: Clique) -> Floats:
    # einsum is several times as fast as sum over scattered axes.
    return _einsum(table, range(len(columns)), [columns.index(column) for column in kept])


def expand_axes(table: Floats, columns: Clique, over: Clique) -> Floats:
    """With an axis of length 1 for each column that it lacks."""
    return np.asarray(table)[tuple(slice(None) if column in columns else None for column in over)]


def _list_other_axes(columns: Clique, kept: Clique) -> tuple[int, ...]:
    return tuple(axis for axis, column in enumerate(columns) if column not in kept)


def _multiply_factors(one: Factor, other: Factor, needed: set[int]) -> Factor:
    every = sorted({*one[0], *other[0]})
    kept = tuple(column for column in every if column in needed)
    first, second, result = ([every.index(column) for column in part] for part in (one[0], other[0], kept))
    return kept, _einsum(one[1], first, other[1], second, result, optimize=one[1].size > 2000)
