"""The train stage: it routes documents by licence, and trains the model on the allowed tiers alone."""

import math
import random
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from hushtune.base.errors import BadInput, HushtuneError
from hushtune.base.files import hash_json, remove, replace_path, sync_tree
from hushtune.base.progress import progress_bar
from hushtune.engine.jobs import UnprotectedJob
from hushtune.models import hub
from hushtune.pipelines.datastore.catalogue import Entry
from hushtune.pipelines.datastore.licences import find_tier
from hushtune.pipelines.datastore.settings import Settings
from hushtune.pipelines.datastore.store import Store, open_store


def run(job: UnprotectedJob[Settings]) -> None:
    """Train the model on the documents of the allowed licences, unless it is up to date.

    The old model stays until the new one is complete. Any change of model discards all keys.
    """
    settings = job.settings
    with open_store(job.folder) as store:
        allowed = _select_trainable(store, settings)
        fingerprint = [hub.resolve_revision(settings.lm.model, job.root)]
        if allowed:
            trained_on = [[entry.id, entry.digest] for entry in allowed]
            fingerprint += [
                hash_json([settings.train.model_dump(), settings.lm.window, settings.seed, trained_on])
            ]
        else:
            job.notes.append("train.epochs is 0, so nothing is trained and every document goes to the store.")
        if store.catalogue.get_fact("model") == fingerprint:
            return
        base = hub.fetch(settings.lm.model, job.root)
        with store.transaction():
            if allowed:
                _train_model(store, allowed, base, settings)
            store.drop_model()
            store.catalogue.update(None, is_trained=False)
            store.commit()
            if allowed:
                replace_path(store.new_model, store.model)
                sync_tree(store.model)
            else:
                remove(store.model)
            for entry in allowed:
                store.catalogue.update(entry.id, is_trained=True)
            store.catalogue.set_facts(model=fingerprint)


def find_model_folder(store: Store, settings: Settings, root: Path) -> Path:
    """Return the folder of the model that was trained on the store's documents, or else fetch lm.model."""
    return store.model if store.catalogue.compute_total("is_trained") else hub.fetch(settings.lm.model, root)


def _select_trainable(store: Store, settings: Settings) -> list[Entry]:
    """Return the documents whose licences allow training, or none if train.epochs is 0.

    What `add` brought never counts, so that adding a document encodes no other one again.
    """
    if not settings.train.epochs:
        return []
    options, entries = settings.licences, store.catalogue.iter_entries("NOT is_added")
    if allowed := [entry for entry in entries if find_tier(entry.licence, options.tiers) in options.allowed]:
        return allowed
    raise BadInput(
        "No document's licence is in licences.allowed, so there is nothing to train on. Set train.epochs "
        "to 0, or see the tiers: hushtune check FILE"
    )


def _train_model(store: Store, entries: list[Entry], base: Path, settings: Settings) -> None:
    """Train the base model to predict the documents' tokens, and save it as the store's new model."""
    import torch
    from transformers import AutoModelForCausalLM, get_cosine_schedule_with_warmup

    from hushtune.models import chat
    from hushtune.models.template import load_tokenizer

    torch.manual_seed(settings.seed)
    options = settings.train
    tokenizer = load_tokenizer(base)
    model = chat.load_model(base, dtype=torch.float32)
    if options.from_scratch:
        model = AutoModelForCausalLM.from_config(model.config).to(model.device)
    windows = sum(1 for _ in _iter_windows(store, entries, tokenizer, settings.lm.window))
    steps, rng = options.epochs * math.ceil(windows / options.batch), random.Random(settings.seed)
    optimiser = torch.optim.AdamW(model.train().parameters(), options.learning_rate)
    schedule = get_cosine_schedule_with_warmup(optimiser, steps // 20, steps)
    with progress_bar("Training", steps) as advance:
        for _ in range(options.epochs):
            stream = _iter_windows(store, rng.sample(entries, len(entries)), tokenizer, settings.lm.window)
            while batch := list(islice(stream, options.batch)):
                _step(model, optimiser, batch)
                schedule.step()
                advance(1)
    model.save_pretrained(store.new_model)
    tokenizer.save_pretrained(store.new_model)


def _iter_windows(store: Store, entries: list[Entry], tokenizer: Any, window: int) -> Iterator[list[int]]:
    """Yield the documents' tokens in windows that overlap by one, so that each token is predicted once."""
    from hushtune.pipelines.datastore.language_model import tokenize_document

    for entry in entries:
        tokens = tokenize_document(tokenizer, store.read_text(entry))
        yield from (tokens[start : start + window] for start in range(0, len(tokens) - 1, window - 1))


def _step(model: Any, optimiser: Any, batch: list[list[int]]) -> None:
    """Take one optimiser step on a batch of token windows. Raise `HushtuneError` if the gradient diverges.

    The windows go through one at a time: there is no padding, and a large batch needs no more memory.
    """
    import torch

    targets = sum(len(window_tokens) - 1 for window_tokens in batch)
    for window_tokens in batch:
        tokens = torch.tensor(window_tokens, device=model.device)
        logits = model(input_ids=tokens[None, :-1], use_cache=False).logits[0]
        (torch.nn.functional.cross_entropy(logits, tokens[1:], reduction="sum") / targets).backward()
    if not torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0).isfinite():
        raise HushtuneError("The training diverged. Lower train.learning_rate.")
    optimiser.step()
    optimiser.zero_grad()
