"""The encode stage: a key and a value for each token of each document that lacks them.

A document is encoded alone, with no padding and no neighbour in its window, so no key depends on another
document. One window is in memory at a time.
"""

import time
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from hushtune.base import extras
from hushtune.base.errors import BadInput
from hushtune.base.progress import progress_bar
from hushtune.engine.jobs import UnprotectedJob
from hushtune.models import hub
from hushtune.pipelines.datastore.catalogue import Entry
from hushtune.pipelines.datastore.settings import Settings
from hushtune.pipelines.datastore.store import KEY_BYTES, SEARCHABLE, VALUE_BYTES, Store, open_store
from hushtune.pipelines.datastore.training import find_model_folder

if TYPE_CHECKING:
    from hushtune.pipelines.datastore.language_model import LanguageModel

_NOT_ENCODED = f"{SEARCHABLE} AND row IS NULL"
_SECONDS_BETWEEN_COMMITS = 2


def check_model(settings: Settings, root: Path) -> None:
    """Raise `BadInput` if the datastore's libraries are missing, or lm.model is not causal or too short."""
    extras.require("datastore", "The datastore pipeline")
    if hub.read_config(settings.lm.model, root).get("is_encoder_decoder"):
        raise BadInput(f"lm.model must be a causal language model, and {settings.lm.model} is not one.")
    for limit in ("max_position_embeddings", "n_positions"):
        hub.check_model_limit(settings.lm.model, root, limit, "lm.window", settings.lm.window)


def load_language_model(store: Store, settings: Settings, root: Path) -> "LanguageModel":
    """Load the store's language model: the one that was trained on its documents, or else lm.model."""
    from hushtune.pipelines.datastore.language_model import LanguageModel

    return LanguageModel(find_model_folder(store, settings, root), settings.lm.window)


def run(job: UnprotectedJob[Settings]) -> None:
    """Encode the documents that have no keys yet, or all of them if lm.window has changed."""
    with open_store(job.folder) as store:
        encoder = {"window": job.settings.lm.window}
        if store.catalogue.get_fact("encoder") != encoder:
            with store.transaction():
                store.drop_keys()
                store.catalogue.set_facts(encoder=encoder)
        if count := store.catalogue.compute_total(where=_NOT_ENCODED):
            _encode_new_documents(store, load_language_model(store, job.settings, job.root), count)


def _encode_new_documents(store: Store, lm: "LanguageModel", count: int) -> None:
    """Encode the `count` documents that have no keys, and commit every few seconds."""
    with store.transaction(), progress_bar("Encoding", count) as advance:
        store.catalogue.set_facts(width=lm.compute_keys([0, 0], 1).shape[1], tuned=None)
        committed = time.monotonic()
        for entry in store.catalogue.iter_entries(_NOT_ENCODED):
            _encode_document(store, lm, entry)
            if time.monotonic() - committed > _SECONDS_BETWEEN_COMMITS:
                store.commit()
                committed = time.monotonic()
            advance(1)


def _encode_document(store: Store, lm: "LanguageModel", entry: Entry) -> None:
    """Append a document's keys (hidden states, in bfloat16) and values (next tokens) to the store."""
    import torch

    first = row = store.values.size // VALUE_BYTES
    for tokens, new in lm.split_into_windows(lm.tokenize(store.read_text(entry))):
        keys = lm.compute_keys(tokens, new).to(torch.bfloat16).view(torch.int16).cpu().numpy()
        store.keys.write(row * keys.shape[1] * KEY_BYTES, keys.astype("<i2").tobytes())
        store.values.write(row * VALUE_BYTES, np.array(tokens[-new:], "<i4").tobytes())
        row += new
    store.catalogue.update(entry.id, row=first, rows=row - first)
