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
from hushtune.pipelines.datastore.store import KEY_BYTES, STORED, VALUE_BYTES, Store, opened
from hushtune.pipelines.datastore.training import model_folder

if TYPE_CHECKING:
    from hushtune.pipelines.datastore.language import Language

_LACKING = f"{STORED} AND row IS NULL"
_SECONDS_BETWEEN_COMMITS = 2


def check(settings: Settings, root: Path) -> None:
    extras.require("datastore", "The datastore pipeline")
    if hub.read_config(settings.lm.model, root).get("is_encoder_decoder"):
        raise BadInput(f"lm.model must be a causal language model, and {settings.lm.model} is not one.")
    for limit in ("max_position_embeddings", "n_positions"):
        hub.check_model_limit(settings.lm.model, root, limit, "lm.window", settings.lm.window)


def language_of(store: Store, settings: Settings, root: Path) -> "Language":
    from hushtune.pipelines.datastore.language import Language

    return Language(model_folder(store, settings, root), settings.lm.window)


def run(job: UnprotectedJob[Settings]) -> None:
    with opened(job.folder) as store:
        if store.catalogue.fact("encoder") != (encoder := {"window": job.settings.lm.window}):
            with store.changing():
                store.drop_keys()
                store.catalogue.note(encoder=encoder)
        if lacking := store.catalogue.total(where=_LACKING):
            _encode_all(store, language_of(store, job.settings, job.root), lacking)


def _encode_all(store: Store, language: "Language", count: int) -> None:
    with store.changing(), progress_bar("Encoding", count) as advance:
        store.catalogue.note(width=language.keys([0, 0], 1).shape[1], tuned=None)
        committed = time.monotonic()
        for entry in store.catalogue.entries(_LACKING):
            _encode(store, language, entry)
            if time.monotonic() - committed > _SECONDS_BETWEEN_COMMITS:
                store.commit()
                committed = time.monotonic()
            advance(1)


def _encode(store: Store, language: "Language", entry: Entry) -> None:
    import torch

    first = row = store.values.size // VALUE_BYTES
    for tokens, new in language.windows(language.tokens(store.text_of(entry))):
        keys = language.keys(tokens, new).to(torch.bfloat16).view(torch.int16).cpu().numpy()
        store.keys.write(row * keys.shape[1] * KEY_BYTES, keys.astype("<i2").tobytes())
        store.values.write(row * VALUE_BYTES, np.array(tokens[-new:], "<i4").tobytes())
        row += new
    store.catalogue.update(entry.id, row=first, rows=row - first)
