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
from hushtune.pipelines.datastore.store import KEY_BYTES, STORED, Store, opened

_MOST_LISTS, _KEYS_PER_LIST, _MOST_SAMPLED = 4096, 40, 40_960
# Four bits a part is what FAISS's fast scan reads.
_BITS = 4
_CHUNK = 2048


def run(job: UnprotectedJob[Settings]) -> None:
    with opened(job.folder) as store:
        rule, keys = job.settings.index, store.catalogue.total("rows")
        lists = min(_MOST_LISTS, 2 ** round(math.log2(max(keys, 1)) / 2))
        wanted = min(_KEYS_PER_LIST * lists, _MOST_SAMPLED, keys)
        sample = [] if is_exact(keys, rule) else _sample(store, wanted)
        recipe = hash_json([lists, rule.code_bytes, [entry.digest for entry in sample]]) if sample else None
        if store.catalogue.fact("quantiser") != recipe:
            with store.changing():
                store.drop_codes()
        if sample:
            with store.changing():
                if not store.catalogue.fact("quantiser"):
                    _train(store, sample, wanted, lists, rule.code_bytes)
                    store.catalogue.note(quantiser=recipe)
                _code_all(store)


def is_exact(keys: int, rule: Index) -> bool:
    return rule.exact_up_to is None or keys <= rule.exact_up_to


def quantiser_of(store: Store) -> Any:
    return faiss.deserialize_index(np.frombuffer(store.quantiser.read_bytes(), np.uint8))


def keys_of(store: Store, entry: Entry) -> Iterator[NDArray[np.float32]]:
    """In chunks, widened from bfloat16."""
    width = store.catalogue.fact("width")
    for start in range(0, entry.rows, _CHUNK):
        rows = min(_CHUNK, entry.rows - start)
        content = store.keys.read((entry.row + start) * width * KEY_BYTES, rows * width * KEY_BYTES)
        yield (np.frombuffer(content, "<u2").astype(np.uint32) << 16).view(np.float32).reshape(rows, width)


def _sample(store: Store, wanted: int) -> list[Entry]:
    sample = []
    for entry in store.catalogue.entries(STORED):
        sample.append(entry)
        if (wanted := wanted - entry.rows) <= 0:
            break
    return sample


def _train(store: Store, sample: list[Entry], wanted: int, lists: int, code_bytes: int) -> None:
    width, filled = store.catalogue.fact("width"), 0
    keys = np.empty((wanted, width), np.float32)
    for entry in sample:
        store.catalogue.update(entry.id, is_sampled=True)
        for chunk in keys_of(store, entry):
            part = keys[filled : filled + len(chunk)]
            part[:], filled = chunk[: len(part)], filled + len(part)
    parts = max(n for n in range(1, code_bytes * 8 // _BITS + 1) if width % n == 0)
    index = faiss.IndexIVFPQ(faiss.IndexFlatL2(width), width, lists, parts, _BITS)
    # Below its own minimum, FAISS prints the number of keys.
    index.cp.min_points_per_centroid = index.pq.cp.min_points_per_centroid = 1
    index.train(keys)
    write_durably(store.quantiser, faiss.serialize_index(index).tobytes(), mode=0o600)
    store.catalogue.note(code_bytes=index.sa_code_size())


def _code_all(store: Store) -> None:
    index, lacking = quantiser_of(store), f"{STORED} AND NOT is_coded"
    with progress_bar("Indexing", store.catalogue.total(where=lacking)) as advance:
        for entry in store.catalogue.entries(lacking):
            row = entry.row
            for keys in keys_of(store, entry):
                store.codes.write(row * index.sa_code_size(), index.sa_encode(keys).tobytes())
                row += len(keys)
            store.catalogue.update(entry.id, is_coded=True)
            advance(1)
