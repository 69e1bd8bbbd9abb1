"""What the paper's rewards see of a reply: its embedding after the prompt."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from hushtune.base.arrays import Arrays, Floats
from hushtune.base.files import Json
from hushtune.pipelines.preferences.units import units_of
from hushtune.privacy.blocks import row_by_row
from hushtune.privacy.rows import usable
from hushtune.readers.layouts.pairs import both_sides


def pair_features(pairs: Sequence[Json], folder: Path, max_tokens: int) -> Arrays:
    chosen, rejected = np.split(_embeddings(*both_sides(pairs), folder, max_tokens), 2)
    sides = {"chosen": chosen, "rejected": rejected}
    return {**sides, "differences": chosen - rejected, "units": units_of(pairs)}


def margins(features: Arrays, pca: Arrays, weights: Floats) -> Floats:
    """Chosen minus rejected, with a column a cluster."""
    chosen, rejected = (project(features[side], pca["basis"]) for side in ("chosen", "rejected"))
    return np.einsum("np,kp->nk", chosen - rejected, weights)


def scores(
    prompts: Sequence[str],
    replies: Sequence[str],
    folder: Path,
    max_tokens: int,
    pca: Arrays,
    weights: Floats,
) -> Floats:
    """Of each reply, with a column a cluster."""
    return project(_embeddings(prompts, replies, folder, max_tokens), pca["basis"]) @ weights.T


def _embeddings(prompts: Sequence[str], replies: Sequence[str], folder: Path, max_tokens: int) -> Floats:
    from hushtune.models.embedding import Embedder

    return np.asarray(Embedder(folder, max_tokens).embed(prompts, replies))


def project(rows: Floats, basis: Floats) -> Floats:
    """Unit-length rows in the basis. A zero row stays zero."""
    axes = np.ascontiguousarray(basis.T)

    def of_block(block: slice) -> Floats:
        # Not `@`: BLAS rounds a row differently according to how many rows come with it.
        projected = np.einsum("nd,pd->np", usable(rows[block]), axes)
        return projected / np.maximum(np.linalg.norm(projected, axis=1, keepdims=True), 1e-12)

    return row_by_row(of_block, *rows.shape)
