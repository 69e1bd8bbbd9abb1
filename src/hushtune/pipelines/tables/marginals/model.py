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
    """A distribution over a table's rows, as a product of one factor for each of some cliques."""

    def __init__(self, sizes: tuple[int, ...], potentials: Mapping[Clique, Floats] | None = None) -> None:
        """Build the model over columns of `sizes` bins. With no potentials it is uniform.

        `potentials` are logarithms, with an axis for each column of their clique.
        """
        self.sizes, self.potentials = sizes, dict(potentials or {})
        self._tree = pgm.build_junction_tree(sizes, tuple(sorted(self.potentials)))
        self._messages: dict[tuple[int, Clique], Factor] = {}

    def count_cells(self, clique: Clique) -> int:
        """Return the number of cells in the marginal over these columns."""
        return math.prod(self.sizes[column] for column in clique)

    def has_room(self, clique: Clique, megabytes: float, besides: Collection[Clique] = ()) -> bool:
        """Tell whether the model covers the clique already, or would stay within `megabytes` with it.

        The cliques in `besides` count as part of the model.
        """
        cliques = {*self.potentials, *besides}
        if len(clique) == 1 or any(set(clique) <= set(other) for other in cliques):
            return True
        return pgm.compute_megabytes(self.sizes, pgm.find_maximal_cliques({*cliques, clique})) <= megabytes

    def marginal(self, clique: Clique) -> Floats:
        """Compute the model's probabilities over the clique's cells, with an axis for each column."""
        wanted = set(clique)
        for number, (node, _) in enumerate(self._tree):
            if wanted.issubset(node):
                return sum_out(self._joints[number], node, clique)
        top = max(number for number, below in enumerate(self._below) if wanted <= below)
        return self._contract(top, self._joints[top], wanted, clique)

    def _contract(self, number: int, table: Floats, wanted: set[int], result: Clique) -> Floats:
        """Multiply a node's table by its children's messages about `wanted`, and sum out all but `result`."""
        node = self._tree[number][0]
        factors = []
        for child, (_, parent) in enumerate(self._tree):
            if parent == number:
                beyond = wanted & self._below[child] - set(node)
                if beyond:
                    factors.append(self._compute_message(child, tuple(sorted(beyond))))
        needed = set(result).union(*(columns for columns, _ in factors))
        columns = tuple(column for column in node if column in needed)
        table = sum_out(table, node, columns)
        while factors:
            other = factors.pop()
            needed = set(result).union(*(columns for columns, _ in factors))
            columns, table = _multiply_factors((columns, table), other, needed)
        return table

    def _compute_message(self, number: int, wanted: Clique) -> Factor:
        """Return the distribution of `wanted`, at or below a node, given those shared with its parent."""
        if (number, wanted) not in self._messages:
            columns = tuple(sorted({*self._list_shared_columns(number), *wanted}))
            table = self._contract(number, self._conditionals[number], set(wanted), columns)
            self._messages[number, wanted] = columns, table
        return self._messages[number, wanted]

    def _list_shared_columns(self, number: int) -> Clique:
        """Return the columns that a node of the junction tree shares with its parent."""
        node, parent = self._tree[number]
        return tuple(column for column in node if column in self._tree[parent][0])

    @cached_property
    def _below(self) -> list[set[int]]:
        """For each node of the junction tree, the columns at it or at any node below it."""
        below = [set(node) for node, _ in self._tree]
        for number in range(len(below) - 1, 0, -1):
            below[self._tree[number][1]] |= below[number]
        return below

    @cached_property
    def _conditionals(self) -> list[Floats]:
        """For each node of the junction tree, its distribution given the columns shared with its parent."""
        tables = [np.zeros([self.sizes[column] for column in node]) for node, _ in self._tree]
        for clique, potential in self.potentials.items():
            number = next(n for n, (node, _) in enumerate(self._tree) if set(clique).issubset(node))
            tables[number] += expand_axes(potential, clique, self._tree[number][0])
        for number in range(len(tables) - 1, 0, -1):
            (node, parent), shared, table = (
                self._tree[number],
                self._list_shared_columns(number),
                tables[number],
            )
            peak = table.max(axis=_list_other_axes(node, shared))
            table -= expand_axes(peak, shared, node)
            mass = sum_out(np.exp(table, out=table), node, shared)
            table /= expand_axes(mass, shared, node)
            tables[parent] += expand_axes(np.log(mass) + peak, shared, self._tree[parent][0])
        return [np.ones(()), *tables[1:]]

    @cached_property
    def _joints(self) -> list[Floats]:
        """For each node of the junction tree, the joint distribution of its columns."""
        joints = [np.ones(())]
        for number, (node, parent) in enumerate(self._tree[1:], 1):
            shared = self._list_shared_columns(number)
            above = sum_out(joints[parent], self._tree[parent][0], shared)
            joints.append(self._conditionals[number] * expand_axes(above, shared, node))
        return joints


def sum_out(table: Floats, columns: Clique, kept: Clique) -> Floats:
    """Sum a table over all of its `columns` but those in `kept`."""
    # einsum is several times as fast as sum over scattered axes.
    return _einsum(table, range(len(columns)), [columns.index(column) for column in kept])


def expand_axes(table: Floats, columns: Clique, over: Clique) -> Floats:
    """Give a table an axis of length 1 for each column of `over` that it lacks, so that it broadcasts."""
    return np.asarray(table)[tuple(slice(None) if column in columns else None for column in over)]


def _list_other_axes(columns: Clique, kept: Clique) -> tuple[int, ...]:
    """Return the positions of the columns that are not in `kept`."""
    return tuple(axis for axis, column in enumerate(columns) if column not in kept)


def _multiply_factors(one: Factor, other: Factor, needed: set[int]) -> Factor:
    """Multiply two factors, and sum out the columns that are not `needed`."""
    every = sorted({*one[0], *other[0]})
    kept = tuple(column for column in every if column in needed)
    first, second, result = ([every.index(column) for column in part] for part in (one[0], other[0], kept))
    return kept, _einsum(one[1], first, other[1], second, result, optimize=one[1].size > 2000)
