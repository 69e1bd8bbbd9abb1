"""Texts as unit-length embeddings in whole numbers, for private and synthetic texts alike."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hushtune.base.arrays import Flags, Floats, Integers
from hushtune.base.files import Json
from hushtune.pipelines.text.records import join_fields
from hushtune.pipelines.text.settings import Settings
from hushtune.privacy.units import number_units

RADIUS = 2048
"""The length to which an embedding is scaled before it is rounded."""
MAX_LENGTH = 4096
"""The greatest length of a quantized embedding.

No part of the dot product of two such exceeds 2^24, so float32 gives it exactly, in any order of adding.
If it did not, a record's place in the file could break another record's tie."""


class Points(NamedTuple):
    """Quantized embeddings of texts, with each one's label and privacy unit."""

    vectors: NDArray[np.int16]
    """A row of length about `RADIUS` for each text."""
    labels: Integers
    """A label's number among the sorted names, or -1 for one that is not listed."""
    units: Integers
    """The number of the record or user that each text belongs to."""

    @property
    def embeddings(self) -> Floats:
        """The vectors as floats, scaled back to length 1."""
        return self.vectors / RADIUS


class QuantizedEmbedder:
    """Turns records into `Points`, with the embedding model in a folder."""

    def __init__(self, settings: Settings, folder: Path) -> None:
        from hushtune.models.embedding import Embedder

        self.folder = folder
        self._fields = settings.data.fields
        self._label_numbers = {name: number for number, name in enumerate(settings.labels)}
        self._embedder = Embedder(folder, settings.embed.max_tokens, prompt=settings.embed.prompt)

    def embed_texts(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """Return a unit-length embedding of each text, without quantizing it."""
        return self._embedder.embed([""] * len(texts), texts)

    def embed_records(self, records: Sequence[Json]) -> Points:
        """Return the records' quantized embeddings, with the numbers of their labels and units."""
        vectors = self.embed_texts([join_fields(record, self._fields) for record in records])
        units = number_units(record.get("user") for record in records)
        labels = [self._label_numbers.get(record["label"], -1) for record in records]
        return Points(quantize_embeddings(vectors), np.array(labels, np.int64), units)


def quantize_embeddings(vectors: NDArray[np.float32]) -> NDArray[np.int16]:
    """Scale unit-length rows by `RADIUS` and round them. A longer or non-finite row becomes zero.

    No row of the result is longer than `MAX_LENGTH`.
    """
    is_valid = np.einsum("nd,nd->n", vectors, vectors) < 1.1
    quantized: NDArray[np.int16] = np.rint(np.where(is_valid[:, None], vectors, 0) * RADIUS).astype(np.int16)
    # Rounding lengthens a row by up to half the root of its width.
    quantized[is_too_long(quantized)] = 0
    return quantized


def is_too_long(vectors: NDArray[np.int16]) -> Flags:
    """Return, for each quantized embedding, whether it is longer than `MAX_LENGTH`."""
    squared_lengths: Integers = np.einsum("nd,nd->n", vectors, vectors, dtype=np.int64)
    return squared_lengths > MAX_LENGTH**2
