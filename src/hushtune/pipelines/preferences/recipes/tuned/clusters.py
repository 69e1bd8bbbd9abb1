"""The parts of spherical k-means on raters that lie around its noisy sums.

One half of a rater's votes picks the cluster, and the other half is added to it. Raters who differ only by
chance then give every centre the same direction, and the centres merge into one.

`project_rater_tastes`, `assign_to_nearest` and `assign_rows` are given private rows, and treat each rater
apart. The other functions are given settings, public rows and noisy results alone.
"""

import math
from typing import NamedTuple

import numpy as np

from hushtune.base.arrays import Arrays, Floats, Integers
from hushtune.pipelines.preferences.embedding import PUBLIC
from hushtune.pipelines.preferences.recipes.projection import project_rows
from hushtune.pipelines.preferences.settings import Settings
from hushtune.privacy.blocks import map_row_blocks
from hushtune.privacy.rows import normalize_rows
from hushtune.privacy.units import assign_halves, iter_half_sums

# Two centres with a larger cosine than this are one taste.
_SAME_TASTE = 0.5
_LEAST_SHARE = 0.05

TASTE_SPACE = f"{PUBLIC}taste_space"
"""Orthonormal columns, within whose span tastes are sought if there is a reader."""
# The raters that clusters need grow with the root of the width, and a reader has thousands of columns.
READER_DIRECTIONS = 128


class Assignment(NamedTuple):
    """The index of each private vote's cluster, found in two ways."""

    own: Integers
    """By all of its rater's votes. The vote trains this cluster."""
    blind: Integers
    """By the other half of its rater's votes, which has not seen its label. It is tested on this one."""


def is_clustering_on(settings: Settings) -> bool:
    """Return whether raters are grouped by taste. A rater's votes may be pooled only if they are a unit."""
    is_by_rater = settings.privacy.unit == "user" and settings.data.rater_column == settings.data.user_column
    return is_by_rater and settings.cluster.count > 1


def find_main_directions(public_rows: Floats) -> Floats:
    """Return as columns the directions in which public contrasts differ most."""
    _, _, directions = np.linalg.svd(normalize_rows(public_rows), full_matrices=False)
    return directions[:READER_DIRECTIONS].T.astype(np.float32)


def project_rater_tastes(rows: Floats, units: Integers, basis: Floats) -> Floats:
    """Return the direction of each rater's votes in the basis: of them all, and of each half.

    The result is shaped (3, rater, direction), and each vector has length 1 or 0.
    """
    basis = pad_basis(basis, rows.shape[1])
    tastes, done = np.empty((3, len(np.unique(units)), basis.shape[1])), 0
    for first, second in iter_half_sums(rows, units):
        for kind, sums in enumerate((first + second, first, second)):
            tastes[kind, done : done + len(sums)] = project_rows(sums, basis)
        done += len(first)
    return tastes


def assign_to_nearest(tastes: Floats, centres: Floats) -> Integers:
    """Return the index of the centre that has the greatest cosine with each row. No row affects another's."""

    def assign_block(block: slice) -> Floats:
        """Return the nearest centre's index for each row of one block."""
        return np.einsum("np,kp->nk", tastes[block], centres).argmax(axis=1)

    return map_row_blocks(assign_block, len(tastes), max(centres.shape)).astype(np.int64)


def assign_rows(rows: Floats, units: Integers, releases: dict[str, Arrays]) -> Assignment:
    """Assign each vote to a released cluster: once by all its rater's votes, and once by the other half."""
    if len(releases["cluster"]["shares"]) == 1:
        return Assignment(np.zeros(len(rows), np.int64), np.zeros(len(rows), np.int64))
    tastes = project_rater_tastes(rows, units, releases["pca"]["basis"])
    rater = np.unique(units, return_inverse=True)[1]
    by_all, *by_half = (assign_to_nearest(kind, releases["cluster"]["centres"]) for kind in tastes)
    return Assignment(own=by_all[rater], blind=np.array(by_half)[1 - assign_halves(units), rater])


def compute_fewest_raters(sigma: float, width: int) -> float:
    """Return the fewest raters that are worth clustering, given the moment's noise and number of features.

    With fewer, not even two camps of plainly opposite taste stand out of the noise.
    """
    return 2.5 * _bound_noise_eigenvalue(sigma, width)


def find_taste_basis(moment: Floats, sigma: float, most: int) -> Floats:
    """Return the eigenvectors of a noisy moment that stand out of its noise: at least 1, at most `most`."""
    eigenvalues, eigenvectors = np.linalg.eigh(moment)
    clear = int((eigenvalues > _bound_noise_eigenvalue(sigma, len(moment))).sum())
    return eigenvectors[:, ::-1][:, : min(max(clear, 1), most)]


def pad_basis(basis: Floats, width: int) -> Floats:
    """Pad the basis with zeros to `width` features. A stored one may lack a classifier's, which come last."""
    return np.pad(basis, [(0, width - len(basis)), (0, 0)])


def make_initial_centres(width: int) -> Floats:
    """Return fixed starting centres: both ways along each direction and the two strongest ones' diagonals.

    There can be many, since an empty one costs no budget.
    """
    axes = np.eye(width)
    diagonals = [axes[0] + axes[1], axes[0] - axes[1]] if width > 1 else []
    one_way = normalize_rows(np.array([*axes, *diagonals]))
    return np.concatenate([one_way, -one_way])


def compute_centres(sums: Floats, sigma: float, noisy_count: float) -> Floats:
    """Turn the clusters' noisy sums into unit-length centres, without weak or duplicate ones."""
    # As long as a cluster's sum can get from the noise, and from raters who vote at random.
    by_chance = math.hypot(sigma * (math.sqrt(sums.shape[1]) + 2), math.sqrt(2 * max(noisy_count, 0)))
    return normalize_rows(_prune_and_merge(sums, by_chance))


def drop_small_clusters(centres: Floats, sizes: Floats, sigma: float, noisy_count: Floats) -> Arrays:
    """Return the centres, noisy sizes and shares of the clusters that are not too small, largest first."""
    least = max(3 * sigma, _LEAST_SHARE * sizes.sum())
    kept = np.argsort(-sizes)[: max(1, int((sizes >= least).sum()))]
    if len(kept) == 1:
        return {"centres": centres[kept], "noisy_sizes": noisy_count, "shares": np.ones(1)}
    return {"centres": centres[kept], "noisy_sizes": sizes[kept], "shares": sizes[kept] / sizes[kept].sum()}


def _bound_noise_eigenvalue(sigma: float, width: int) -> float:
    """Return the largest eigenvalue that noise alone would give, by Wigner's law, with room to spare."""
    return sigma * math.sqrt(2 * width) * (1 + 2 * width ** (-2 / 3))


def _prune_and_merge(sums: Floats, least_length: float) -> Floats:
    """Drop the cluster sums that are too short, add up those that point alike, and put the longest first."""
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
