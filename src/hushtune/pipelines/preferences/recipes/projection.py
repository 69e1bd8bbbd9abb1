"""Projecting feature rows onto released directions, in a way that lets no row affect another."""

import numpy as np

from hushtune.base.arrays import Floats
from hushtune.privacy.blocks import map_row_blocks
from hushtune.privacy.rows import zero_invalid_rows


def project_rows(rows: Floats, basis: Floats) -> Floats:
    """Project each row onto the columns of `basis`, and scale it to length 1. A zero row stays zero."""
    axes = np.ascontiguousarray(basis.T)

    def project_block(block: slice) -> Floats:
        """Project one block of the rows, and scale each to length 1."""
        # Not `@`: BLAS rounds a row differently according to how many rows come with it.
        projected = np.einsum("nd,pd->np", zero_invalid_rows(rows[block]), axes)
        return projected / np.maximum(np.linalg.norm(projected, axis=1, keepdims=True), 1e-12)

    return map_row_blocks(project_block, *rows.shape)
