"""Nearest-neighbour search over keys. The FAISS index is filled in memory, and is never saved."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import faiss
import numpy as np
from numpy.typing import NDArray

from hushtune.base.compiled import compiled
from hushtune.pipelines.datastore.catalogue import Entry
from hushtune.pipelines.datastore.flat_file import FlatFile, build_damage_error
from hushtune.pipelines.datastore.quantiser import is_exact, load_quantiser, read_keys
from hushtune.pipelines.datastore.settings import Index
from hushtune.pipelines.datastore.store import Store


class Neighbours(NamedTuple):
    """The nearest keys of some queries. Each field is shaped (query, neighbour), nearest first.

    A missing neighbour is at infinity, with the value -1.
    """

    distances: NDArray[np.float32]
    """Squared, and exact for either kind of index."""
    values: NDArray[np.int32]
    """The token that followed each key."""
    places: NDArray[np.int64]
    """Each key's position among all that are searched, which `Searcher.locate` takes."""


class Searcher:
    """Finds the nearest keys among those of some stored documents."""

    def __init__(self, store: Store, entries: Sequence[Entry], options: Index) -> None:
        """Build an exact or an IVF-PQ index over the documents' keys, in the order given."""
        self.entries = entries
        self._starts = np.cumsum([0, *(entry.rows for entry in entries)])
        self.size = int(self._starts[-1])
        self.is_exact = is_exact(self.size, options)
        if self.size:
            self._rows = np.concatenate([np.arange(e.row, e.row + e.rows) for e in entries])
            end, width = int(self._rows.max()) + 1, store.catalogue.get_fact("width")
            self._keys = _memory_map(store.keys, "<u2", end * width).reshape(end, width)
            self._values = _memory_map(store.values, "<i4", end)
            self._index = (
                self._build_exact_index(store)
                if self.is_exact
                else self._build_approximate_index(store, options.probes)
            )

    def find_nearest(self, queries: NDArray[np.float32], k: int) -> Neighbours:
        """Return the `k` nearest keys of each query, searching on several threads."""
        if not self.size:
            missing = np.full((len(queries), 1), -1)
            return Neighbours(np.full(missing.shape, np.inf, np.float32), missing.astype(np.int32), missing)
        threads = min(faiss.omp_get_max_threads(), len(queries))
        with ThreadPoolExecutor(threads) as pool:
            parts = pool.map(self._search_chunk, np.array_split(queries, threads), [k] * threads)
            return Neighbours._make(map(np.concatenate, zip(*parts, strict=True)))

    def locate(self, places: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Return for each key's place its document's index in `entries`, and its offset there in tokens."""
        numbers = np.searchsorted(self._starts, places, "right") - 1
        return numbers, places - self._starts[numbers]

    def read_tokens(self, number: int) -> NDArray[np.int32]:
        """Return the tokens of the document with this index in `entries`."""
        entry = self.entries[number]
        return self._values[entry.row : entry.row + entry.rows]

    def _search_chunk(self, queries: NDArray[np.float32], k: int) -> Neighbours:
        """Search the index for some queries on one thread, and sort the candidates by exact distance."""
        # For this thread alone: the threads already share out the queries.
        faiss.omp_set_num_threads(1)
        places = self._index.search(queries, min(k, self.size))[1]
        rows = np.where(places < 0, -1, self._rows[places])
        distances = _compute_distances(self._keys, rows, np.ascontiguousarray(queries))
        order = np.argsort(distances, axis=1)
        values = np.where(rows < 0, np.int32(-1), self._values[rows])
        return Neighbours._make(np.take_along_axis(part, order, 1) for part in (distances, values, places))

    def _build_exact_index(self, store: Store) -> Any:
        """Return a flat FAISS index that holds every key of the documents."""
        index = faiss.IndexFlatL2(self._keys.shape[1])
        for entry in self.entries:
            for keys in read_keys(store, entry):
                index.add(keys)
        return index

    def _build_approximate_index(self, store: Store, probes: int) -> Any:
        """Return a fast-scan IVF-PQ index of the documents' stored codes, which reads `probes` lists."""
        # The fast index borrows this one's centroids, so it is kept.
        self._plain = plain = load_quantiser(store)
        size = plain.sa_code_size()
        for entry, start in zip(self.entries, self._starts, strict=False):
            codes = np.frombuffer(store.codes.read(entry.row * size, entry.rows * size), np.uint8)
            plain.add_sa_codes(codes.reshape(-1, size), np.arange(start, start + entry.rows))
        index = faiss.IndexIVFPQFastScan(plain)
        index.nprobe = probes
        plain.reset()
        return index


def _memory_map(file: FlatFile, dtype: str, count: int) -> NDArray[Any]:
    """Map a file's first `count` values into memory, read-only. Raise `HushtuneError` if it is shorter."""
    if file.size < count * np.dtype(dtype).itemsize:
        raise build_damage_error(file.path)
    return np.asarray(np.memmap(file.path, dtype, "r", shape=count))


@compiled
def _compute_distances(
    keys: NDArray[np.uint16], rows: NDArray[np.int64], queries: NDArray[np.float32]
) -> NDArray[np.float32]:
    """Return the squared distance from each query to the bfloat16 keys in its `rows`, or infinity for -1."""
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
