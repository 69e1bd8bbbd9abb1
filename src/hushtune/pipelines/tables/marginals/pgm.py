"""private-pgm (`mbi`), set up as it asks to be. Columns go by their numbers."""

from collections.abc import Collection, Sequence
from functools import lru_cache

import jax as jax

from hushtune.privacy.mechanisms.marginals import Clique

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_enable_compilation_cache", False)

import mbi as mbi  # noqa: E402 (it reads those two settings as it loads)


def build_domain(sizes: Sequence[int]) -> mbi.Domain:
    """Return mbi's domain for numbered columns with these numbers of bins."""
    return mbi.Domain(tuple(range(len(sizes))), tuple(sizes))


def find_maximal_cliques(cliques: Collection[Clique]) -> tuple[Clique, ...]:
    """Return the cliques that no other one contains, in sorted order."""
    return tuple(sorted({a for a in cliques if not any(set(a) < set(b) for b in cliques)}))


@lru_cache(maxsize=256)
def build_junction_tree(
    sizes: tuple[int, ...], cliques: tuple[Clique, ...]
) -> tuple[tuple[Clique, int], ...]:
    """Build the junction tree of the cliques, as each node with its parent's index, parents first.

    The first node is empty, and joins the unconnected parts.
    """
    forest, _ = mbi.junction_tree.make_junction_tree(build_domain(sizes), cliques)
    nodes: list[tuple[Clique, int]] = [((), -1)]
    waiting = set(forest)

    def add(node: Clique, parent: int) -> None:
        """Append a node, and then the subtrees of its neighbours."""
        waiting.remove(node)
        nodes.append((node, parent))
        number = len(nodes) - 1
        for neighbour in sorted(waiting.intersection(forest[node])):
            add(neighbour, number)

    while waiting:
        add(min(waiting), 0)
    return tuple(nodes)


@lru_cache(maxsize=65536)
def compute_megabytes(sizes: tuple[int, ...], cliques: tuple[Clique, ...]) -> float:
    """Return the size in megabytes that a graphical model with these cliques would have."""
    return float(mbi.junction_tree.hypothetical_model_size(build_domain(sizes), cliques))
