"""Nearest keys. The FAISS index is filled in memory, in the catalogue's order, and is never saved."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import faiss
import numpy as np
from numpy.typing import NDArray

from hushtune.base.compiled import compiled
from hushtune.pipelines.datastore.catalogue import Entry
from hushtune.pipelines.datastore.columns import Column, damaged
from hushtune.pipelines.datastore.quantiser import is_exact, keys_of, quantiser_of
from hushtune.pipelines.datastore.settings import Index
from hushtune.pipelines.datastore.store import Store


class Neighbours(NamedTuple):
    """Each is shaped (query, neighbour), nearest first. One that is lacking is at infinity, with value -1."""

    distances: NDArray[np.float32]
    """Squared, and exact for either kind of index."""
    values: NDArray[np.int32]
    places: NDArray[np.int64]


class Searcher:
    def __init__(self, store: Store, entries: Sequence[Entry], rule: Index) -> None:
        self.entries = entries
        self._starts = np.cumsum([0, *(entry.rows for entry in entries)])
        self.size = int(self._starts[-1])
        self.is_exact = is_exact(self.size, rule)
        if self.size:
            self._rows = np.concatenate([np.arange(e.row, e.row + e.rows) for e in entries])
            end, width = int(self._rows.max()) + 1, store.catalogue.fact("width")
            self._keys = _mapped(store.keys, "<u2", end * width).reshape(end, width)
            self._values = _mapped(store.values, "<i4", end)
            self._index = self._exact(store) if self.is_exact else self._approximate(store, rule.probes)

    def nearest(self, queries: NDArray[np.float32], k: int) -> Neighbours:
        if not self.size:
            lacking = np.full((len(queries), 1), -1)
            return Neighbours(np.full(lacking.shape, np.inf, np.float32), lacking.astype(np.int32), lacking)
        threads = min(faiss.omp_get_max_threads(), len(queries))
        with ThreadPoolExecutor(threads) as pool:
            parts = pool.map(self._nearest, np.array_split(queries, threads), [k] * threads)
            return Neighbours._make(map(np.concatenate, zip(*parts, strict=True)))

    def located(self, places: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Each one's number among `entries`, and its offset there, in tokens."""
        numbers = np.searchsorted(self._starts, places, "right") - 1
        return numbers, places - self._starts[numbers]

    def tokens(self, number: int) -> NDArray[np.int32]:
        entry = self.entries[number]
        return self._values[entry.row : entry.row + entry.rows]

    def _nearest(self, queries: NDArray[np.float32], k: int) -> Neighbours:
        # For this thread alone: the threads already share out the queries.
        faiss.omp_set_num_threads(1)
        places = self._index.search(queries, min(k, self.size))[1]
        rows = np.where(places < 0, -1, self._rows[places])
        distances = _distances(self._keys, rows, np.ascontiguousarray(queries))
        order = np.argsort(distances, axis=1)
        values = np.where(rows < 0, np.int32(-1), self._values[rows])
        return Neighbours._make(np.take_along_axis(part, order, 1) for part in (distances, values, places))

    def _exact(self, store: Store) -> Any:
        index = faiss.IndexFlatL2(self._keys.shape[1])
        for entry in self.entries:
            for keys in keys_of(store, entry):
                index.add(keys)
        return index

    def _approximate(self, store: Store, probes: int) -> Any:
        # The fast index borrows this one's centroids, so it is kept.
        self._plain = plain = quantiser_of(store)
        size = plain.sa_code_size()
        for entry, start in zip(self.entries, self._starts, strict=False):
            codes = np.frombuffer(store.codes.read(entry.row * size, entry.rows * size), np.uint8)
            plain.add_sa_codes(codes.reshape(-1, size), np.arange(start, start + entry.rows))
        index = faiss.IndexIVFPQFastScan(plain)
        index.nprobe = probes
        plain.reset()
        return index


def _mapped(column: Column, dtype: str, count: int) -> NDArray[Any]:
    if column.size < count * np.dtype(dtype).itemsize:
        raise damaged(column.path)
    return np.asarray(np.memmap(column.path, dtype, "r", shape=count))


@compiled
def _distances(
    keys: NDArray[np.uint16], rows: NDArray[np.int64], queries: NDArray[np.float32]
) -> NDArray[np.float32]:
    distances = np.full(rows.shape, np.inf, np.float32)
    bits = np.empty(keys.shape[1], np.uint32)
    widened = bits.view(np.float32)
    for number in range(len(rows)):
        query = queries[number]
        for rank in range(rows.shape[1]):
            if rows[number, rank] >= 0:
                key, total = keys[rows[number, rank]], np.float32(0)
                for axis in range(len(key)):
                    bits[axis] = np.uint32(key[axis]) << np.uint32(16)
                for axis in range(len(key)):
                    gap = widened[axis] - query[axis]
                    total += gap * gap
                distances[number, rank] = total
    return distances
