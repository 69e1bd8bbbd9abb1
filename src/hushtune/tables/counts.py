"""Exact marginals of coded rows. Adding or removing a unit moves any of them by at most 1, in L1 and L2."""

import math
from collections.abc import Sequence

import numpy as np

from hushtune.files import Json
from hushtune.privacy.gaussian import Floats
from hushtune.privacy.noise import Integers
from hushtune.tables.coding import encoded
from hushtune.tables.measurements import Clique
from hushtune.tables.reading import USER
from hushtune.tables.schema import Schema, sizes_of

_MOST_KEPT = 2**25


class Counts:
    def __init__(self, codes: Integers, sizes: tuple[int, ...], users: Sequence[str] | None = None) -> None:
        """`codes` has a row for each column. A user's rows weigh 1 together."""
        self.sizes, self._codes = sizes, codes
        self._weights = None
        if users is not None:
            _, owners, rows = np.unique(np.array(users, object), return_inverse=True, return_counts=True)
            self._weights = 1 / rows[owners]
        self._kept: dict[Clique, Floats] = {}
        self._room = _MOST_KEPT

    def __getitem__(self, clique: Clique) -> Floats:
        if clique in self._kept:
            return self._kept[clique]
        shape = [self.sizes[column] for column in clique]
        cells = np.ravel_multi_index([self._codes[column] for column in clique], shape)
        counts = np.bincount(cells, self._weights, math.prod(shape)).astype(np.float64)
        if counts.size <= self._room:
            self._kept[clique], self._room = counts, self._room - counts.size
        return counts


def counts_of(rows: Sequence[Json], schema: Schema) -> Counts:
    users = [row[USER] for row in rows] if rows and USER in rows[0] else None
    return Counts(encoded(rows, schema), sizes_of(schema), users)
