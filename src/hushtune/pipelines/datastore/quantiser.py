"""The index stage: for a large store, an IVF-PQ quantiser and a code for each key.

The quantiser learns from the documents with the smallest digests, so it follows from what the store holds
and not from its history. It is trained again when one of those comes or goes.
"""

import math
from collections.abc import Iterator
from typing import Any

import faiss
import numpy as np
from numpy.typing import NDArray

from hushtune.base.files import hash_json, write_durably
from hushtune.base.progress import progress_bar
from hushtune.engine.jobs import UnprotectedJob
from hushtune.pipelines.datastore.catalogue import Entry
from hushtune.pipelines.datastore.settings import Index, Settings
from hushtune.pipelines.datastore.store import KEY_BYTES, SEARCHABLE, Store, open_store

_MOST_LISTS, _KEYS_PER_LIST, _MOST_SAMPLED = 4096, 40, 40_960
# Four bits a part is what FAISS's fast scan reads.
_BITS = 4
_CHUNK = 2048


def run(job: UnprotectedJob[Settings]) -> None:
    """Train the quantiser if its training documents have changed, and give each new key its code.

    A store that is small enough for exact search gets neither.
    """
    with open_store(job.folder) as store:
        options, keys = job.settings.index, store.catalogue.compute_total("rows")
        lists = min(_MOST_LISTS, 2 ** round(math.log2(max(keys, 1)) / 2))
        wanted = min(_KEYS_PER_LIST * lists, _MOST_SAMPLED, keys)
        sample = [] if is_exact(keys, options) else _choose_training_documents(store, wanted)
        fingerprint = (
            hash_json([lists, options.code_bytes, [entry.digest for entry in sample]]) if sample else None
        )
        if store.catalogue.get_fact("quantiser") != fingerprint:
            with store.transaction():
                store.drop_codes()
        if sample:
            with store.transaction():
                if not store.catalogue.get_fact("quantiser"):
                    _train_quantiser(store, sample, wanted, lists, options.code_bytes)
                    store.catalogue.set_facts(quantiser=fingerprint)
                _quantise_new_keys(store)


def is_exact(keys: int, options: Index) -> bool:
    """Return whether a store with so many keys is searched exactly, and not through IVF-PQ."""
    return options.exact_up_to is None or keys <= options.exact_up_to


def load_quantiser(store: Store) -> Any:
    """Load the store's trained IVF-PQ index from its file. It holds no codes."""
    return faiss.deserialize_index(np.frombuffer(store.quantiser.read_bytes(), np.uint8))


def read_keys(store: Store, entry: Entry) -> Iterator[NDArray[np.float32]]:
    """Yield a document's keys in chunks, widened from bfloat16 to float32."""
    width = store.catalogue.get_fact("width")
    for start in range(0, entry.rows, _CHUNK):
        rows = min(_CHUNK, entry.rows - start)
        content = store.keys.read((entry.row + start) * width * KEY_BYTES, rows * width * KEY_BYTES)
        yield (np.frombuffer(content, "<u2").astype(np.uint32) << 16).view(np.float32).reshape(rows, width)


def _choose_training_documents(store: Store, wanted: int) -> list[Entry]:
    """Return the first documents, by digest, that together have `wanted` keys to train the quantiser on."""
    sample = []
    for entry in store.catalogue.iter_entries(SEARCHABLE):
        sample.append(entry)
        wanted -= entry.rows
        if wanted <= 0:
            break
    return sample


def _train_quantiser(store: Store, sample: list[Entry], wanted: int, lists: int, code_bytes: int) -> None:
    """Train an IVF-PQ index on `wanted` keys of the sampled documents, and save it in the store."""
    width, filled = store.catalogue.get_fact("width"), 0
    keys = np.empty((wanted, width), np.float32)
    for entry in sample:
        store.catalogue.update(entry.id, is_sampled=True)
        for chunk in read_keys(store, entry):
            part = keys[filled : filled + len(chunk)]
            part[:], filled = chunk[: len(part)], filled + len(part)
    # The most sub-vectors that fit in a code and divide the width.
    parts = max(n for n in range(1, code_bytes * 8 // _BITS + 1) if width % n == 0)
    index = faiss.IndexIVFPQ(faiss.IndexFlatL2(width), width, lists, parts, _BITS)
    # Below its own minimum, FAISS prints the number of keys.
    index.cp.min_points_per_centroid = index.pq.cp.min_points_per_centroid = 1
    index.train(keys)
    write_durably(store.quantiser, faiss.serialize_index(index).tobytes(), mode=0o600)
    store.catalogue.set_facts(code_bytes=index.sa_code_size())


def _quantise_new_keys(store: Store) -> None:
    """Compute and store the IVF-PQ codes of every document that has none."""
    index, not_coded = load_quantiser(store), f"{SEARCHABLE} AND NOT is_coded"
    with progress_bar("Indexing", store.catalogue.compute_total(where=not_coded)) as advance:
        for entry in store.catalogue.iter_entries(not_coded):
            row = entry.row
            for keys in read_keys(store, entry):
                store.codes.write(row * index.sa_code_size(), index.sa_encode(keys).tobytes())
                row += len(keys)
            store.catalogue.update(entry.id, is_coded=True)
            advance(1)
