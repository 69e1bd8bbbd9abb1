"""The paper's recipe: what its rewards see of a reply, and k-means from noisy sums."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hushtune.base.arrays import Arrays, Floats, Integers
from hushtune.base.files import Json
from hushtune.pipelines.preferences.agreement import Scorer
from hushtune.pipelines.preferences.units import number_record_units
from hushtune.privacy.blocks import map_row_blocks
from hushtune.privacy.rows import zero_invalid_rows
from hushtune.readers.layouts.pairs import flatten_pairs


def pair_features(pairs: Sequence[Json], folder: Path, max_tokens: int, prompt: str | None = None) -> Arrays:
    return featuriser(folder, max_tokens, prompt)(pairs) | {"units": number_record_units(pairs)}


def featuriser(folder: Path, max_tokens: int, prompt: str | None) -> Callable[[Sequence[Json]], Arrays]:
    embed = _embedding(folder, max_tokens, prompt)

    def features(pairs: Sequence[Json]) -> Arrays:
        chosen, rejected = np.split(embed(*flatten_pairs(pairs)), 2)
        return {"chosen": chosen, "rejected": rejected, "differences": chosen - rejected}

    return features


def margins(features: Arrays, pca: Arrays, weights: Floats) -> Floats:
    """Chosen minus rejected, with a column a cluster."""
    chosen, rejected = (project_rows(features[side], pca["basis"]) for side in ("chosen", "rejected"))
    return np.einsum("np,kp->nk", chosen - rejected, weights)


def scorer(folder: Path, max_tokens: int, pca: Arrays, weights: Floats, prompt: str | None = None) -> Scorer:
    embed = _embedding(folder, max_tokens, prompt)
    return lambda prompts, replies: project_rows(embed(prompts, replies), pca["basis"]) @ weights.T


def _embedding(
    folder: Path, max_tokens: int, prompt: str | None
) -> Callable[[Sequence[str], Sequence[str]], Any]:
    from hushtune.models.embedding import Embedder

    return Embedder(folder, max_tokens, prompt=prompt).embed


def project_rows(rows: Floats, basis: Floats) -> Floats:
    """Unit-length rows in the basis. A zero row stays zero."""
    axes = np.ascontiguousarray(basis.T)

    def of_block(block: slice) -> Floats:
        # Not `@`: BLAS rounds a row differently according to how many rows come with it.
        projected = np.einsum("nd,pd->np", zero_invalid_rows(rows[block]), axes)
        return projected / np.maximum(np.linalg.norm(projected, axis=1, keepdims=True), 1e-12)

    return map_row_blocks(of_block, *rows.shape)


def make_initial_centres(count: int, width: int) -> Floats:
    """The same scattered directions for every data set, so they cost nothing."""
    directions = np.random.default_rng(0).normal(size=(count, width))
    return directions / np.linalg.norm(directions, axis=1, keepdims=True)


def moved_centres(centres: Floats, noisy: Floats) -> Floats:
    """`noisy` has each cluster's sum of unit vectors, and then its count."""
    totals, counts = noisy[:, :-1], noisy[:, -1:]
    # A mean of unit vectors lies in the unit ball, so noise that takes it outside is undone.
    means = totals / np.maximum(np.maximum(counts, 1), np.linalg.norm(totals, axis=1, keepdims=True))
    return np.where(counts >= 1, means, centres)


def compute_cluster_shares(sizes: Floats) -> Floats:
    """A cluster under n / (K + 4) is dropped and gets a share of 0. The largest always stays."""
    sizes = np.maximum(sizes, 1.0)
    kept = np.where(sizes >= sizes.sum() / (len(sizes) + 4), sizes, 0.0)
    return kept / kept.sum()


def assign_to_nearest(rows: Floats, centres: Floats) -> Integers:
    def of_block(block: slice) -> Floats:
        return (np.square(centres).sum(axis=1) - 2 * np.einsum("np,kp->nk", rows[block], centres)).argmin(
            axis=1
        )

    return map_row_blocks(of_block, len(rows), max(centres.shape)).astype(np.int64)
