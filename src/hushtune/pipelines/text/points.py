"""Texts as points on a sphere, for private and synthetic texts alike."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hushtune.base.arrays import Floats, Integers
from hushtune.base.files import Json
from hushtune.pipelines.text.records import joined
from hushtune.pipelines.text.settings import Settings
from hushtune.privacy.units import number_units

RADIUS = 2048
"""Every part of a dot product stays below 2^24, so float32 gives it exactly, in any order of adding.
If it did not, a record's place in the file could break another record's tie."""


class Points(NamedTuple):
    """Texts on a sphere, in whole numbers."""

    vectors: NDArray[np.int16]
    labels: Integers
    """A label's number among the sorted names, or -1 for one that is not listed."""
    units: Integers

    @property
    def embeddings(self) -> Floats:
        return self.vectors / RADIUS


class QuantizedEmbedder:
    def __init__(self, settings: Settings, embedder: Path) -> None:
        from hushtune.models.embedding import Embedder

        self.folder = embedder
        self._fields, self._numbers = settings.data.fields, {n: i for i, n in enumerate(settings.labels)}
        self._embedder = Embedder(embedder, settings.embed.max_tokens, prompt=settings.embed.prompt)

    def embedded(self, texts: Sequence[str]) -> NDArray[np.float32]:
        return self._embedder.embed([""] * len(texts), texts)

    def embed_records(self, records: Sequence[Json]) -> Points:
        vectors = self.embedded([joined(record, self._fields) for record in records])
        units = number_units(record.get("user") for record in records)
        labels = [self._numbers.get(record["label"], -1) for record in records]
        return Points(quantize_embeddings(vectors), np.array(labels, np.int64), units)


def quantize_embeddings(vectors: NDArray[np.float32]) -> NDArray[np.int16]:
    """For rows of length 1. Any other becomes zero."""
    is_sound = np.einsum("nd,nd->n", vectors, vectors) < 1.1
    return np.rint(np.where(is_sound[:, None], vectors, 0) * RADIUS).astype(np.int16)
