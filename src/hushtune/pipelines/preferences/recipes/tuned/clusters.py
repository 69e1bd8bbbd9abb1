"""Clusters of raters who share a taste, by spherical k-means: each rater's place, and post-processing.

One half of a rater's votes picks the cluster, and the other half is added to it. Raters who differ only by
chance then give every centre the same direction, and the centres merge into one.
"""

import math

import numpy as np

from hushtune.base.arrays import Arrays, Floats, Integers
from hushtune.pipelines.preferences.recipes.paper.kmeans import project_rows
from hushtune.privacy.blocks import map_row_blocks
from hushtune.privacy.rows import normalize_rows
from hushtune.privacy.units import assign_halves, iter_half_sums

# Two centres with a larger cosine than this are one taste.
_SAME_TASTE = 0.5
_LEAST_SHARE = 0.05


def taste_basis(moment: Floats, sigma: float, most: int) -> Floats:
    """The directions of a noisy moment that stand out of its noise, and always the first."""
    strengths, vectors = np.linalg.eigh(moment)
    return vectors[:, ::-1][:, : min(max(int((strengths > _edge(sigma, len(moment))).sum()), 1), most)]


def fewest_raters(sigma: float, width: int) -> float:
    """With fewer, not even two camps of plainly opposite taste stand out of the moment's noise."""
    return 2.5 * _edge(sigma, width)


def _edge(sigma: float, width: int) -> float:
    """The largest eigenvalue of the noise alone, by Wigner's law, with room for its spread."""
    return sigma * math.sqrt(2 * width) * (1 + 2 * width ** (-2 / 3))


def moved_centres(sums: Floats, sigma: float, noisy_count: float) -> Floats:
    # As long as a cluster's sum can get from the noise, and from raters who vote at random.
    by_chance = math.hypot(sigma * (math.sqrt(sums.shape[1]) + 2), math.sqrt(2 * max(noisy_count, 0)))
    return normalize_rows(distinct(sums, by_chance))


def largest(centres: Floats, sizes: Floats, sigma: float, noisy_count: Floats) -> Arrays:
    """The cluster stage's result, from noisy sizes: the clusters that are not too small, largest first."""
    least = max(3 * sigma, _LEAST_SHARE * sizes.sum())
    kept = np.argsort(-sizes)[: max(1, int((sizes >= least).sum()))]
    if len(kept) == 1:
        return {"centres": centres[kept], "noisy_sizes": noisy_count, "shares": np.ones(1)}
    return {"centres": centres[kept], "noisy_sizes": sizes[kept], "shares": sizes[kept] / sizes[kept].sum()}


def starting_centres(width: int) -> Floats:
    """Both ways along each direction, and the diagonals of the two strongest. An empty one costs nothing."""
    axes = np.eye(width)
    diagonals = [axes[0] + axes[1], axes[0] - axes[1]] if width > 1 else []
    one_way = normalize_rows(np.array([*axes, *diagonals]))
    return np.concatenate([one_way, -one_way])


def distinct(sums: Floats, least_length: float) -> Floats:
    """Drops short sums, and adds up those of one taste. The longest comes first."""
    lengths = np.linalg.norm(sums, axis=1)
    clear = int((lengths > least_length).sum())
    sums = sums[np.argsort(-lengths)[: max(clear, 1)]]
    while len(sums) > 1:
        cosines = np.triu(normalize_rows(sums) @ normalize_rows(sums).T, k=1)
        if cosines.max() <= _SAME_TASTE:
            break
        kept, merged = np.unravel_index(cosines.argmax(), cosines.shape)
        sums[kept] += sums[merged]
        sums = np.delete(sums, merged, axis=0)
    return sums[np.argsort(-np.linalg.norm(sums, axis=1))]


def clusters_of_rows(rows: Floats, units: Integers, inputs: dict[str, Arrays]) -> tuple[Integers, Integers]:
    """Each row's cluster by all its rater's votes, and by the other half, which has not seen its label."""
    if len(inputs["cluster"]["shares"]) == 1:
        return np.zeros(len(rows), np.int64), np.zeros(len(rows), np.int64)
    tastes = project_rater_tastes(rows, units, inputs["pca"]["basis"])
    rater = np.unique(units, return_inverse=True)[1]
    whole, *by_half = (nearest(kind, inputs["cluster"]["centres"]) for kind in tastes)
    return whole[rater], np.array(by_half)[1 - assign_halves(units), rater]


def nearest(tastes: Floats, centres: Floats) -> Integers:
    def of_block(block: slice) -> Floats:
        return np.einsum("np,kp->nk", tastes[block], centres).argmax(axis=1)

    return map_row_blocks(of_block, len(tastes), max(centres.shape)).astype(np.int64)


def widened(basis: Floats, width: int) -> Floats:
    """A classifier's columns come last among the features, and a stored basis may lack them."""
    return np.pad(basis, [(0, width - len(basis)), (0, 0)])


def project_rater_tastes(rows: Floats, units: Integers, basis: Floats) -> Floats:
    """Shaped (3, rater, direction): all of a rater's votes, then each half, at length 1 in the basis."""
    basis = widened(basis, rows.shape[1])
    tastes, done = np.empty((3, len(np.unique(units)), basis.shape[1])), 0
    for first, second in iter_half_sums(rows, units):
        for kind, sums in enumerate((first + second, first, second)):
            tastes[kind, done : done + len(sums)] = project_rows(sums, basis)
        done += len(first)
    return tastes
