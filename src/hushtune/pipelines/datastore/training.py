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
from hushtune.pipelines.datastore.licences import tier_of
from hushtune.pipelines.datastore.settings import Settings
from hushtune.pipelines.datastore.store import Store, opened


def run(job: UnprotectedJob[Settings]) -> None:
    settings = job.settings
    with opened(job.folder) as store:
        allowed = _allowed(store, settings)
        recipe = [hub.resolve_revision(settings.lm.model, job.root)]
        if allowed:
            lessons = [[entry.id, entry.digest] for entry in allowed]
            recipe += [hash_json([settings.train.model_dump(), settings.lm.window, settings.seed, lessons])]
        else:
            job.notes.append("train.epochs is 0, so nothing is trained and every document goes to the store.")
        if store.catalogue.fact("model") == recipe:
            return
        base = hub.fetch(settings.lm.model, job.root)
        with store.changing():
            if allowed:
                _train(store, allowed, base, settings)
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
            store.catalogue.note(model=recipe)


def model_folder(store: Store, settings: Settings, root: Path) -> Path:
    return store.model if store.catalogue.total("is_trained") else hub.fetch(settings.lm.model, root)


def _allowed(store: Store, settings: Settings) -> list[Entry]:
    """What `add` brought never counts, so that adding a document encodes no other one again."""
    if not settings.train.epochs:
        return []
    rule, entries = settings.licences, store.catalogue.entries("NOT is_added")
    if allowed := [entry for entry in entries if tier_of(entry.licence, rule.tiers) in rule.allowed]:
        return allowed
    raise BadInput(
        "No document's licence is in licences.allowed, so there is nothing to train on. Set train.epochs "
        "to 0, or see the tiers: hushtune check FILE"
    )


def _train(store: Store, entries: list[Entry], base: Path, settings: Settings) -> None:
    import torch
    from transformers import AutoModelForCausalLM, get_cosine_schedule_with_warmup

    from hushtune.models import chat
    from hushtune.models.template import load_tokenizer

    torch.manual_seed(settings.seed)
    rule = settings.train
    tokenizer = load_tokenizer(base)
    model = chat.load_model(base, dtype=torch.float32)
    if rule.from_scratch:
        model = AutoModelForCausalLM.from_config(model.config).to(model.device)
    pieces = sum(1 for _ in _pieces(store, entries, tokenizer, settings.lm.window))
    steps, rng = rule.epochs * math.ceil(pieces / rule.batch), random.Random(settings.seed)
    optimiser = torch.optim.AdamW(model.train().parameters(), rule.learning_rate)
    schedule = get_cosine_schedule_with_warmup(optimiser, steps // 20, steps)
    with progress_bar("Training", steps) as advance:
        for _ in range(rule.epochs):
            stream = _pieces(store, rng.sample(entries, len(entries)), tokenizer, settings.lm.window)
            while batch := list(islice(stream, rule.batch)):
                _step(model, optimiser, batch)
                schedule.step()
                advance(1)
    model.save_pretrained(store.new_model)
    tokenizer.save_pretrained(store.new_model)


def _pieces(store: Store, entries: list[Entry], tokenizer: Any, window: int) -> Iterator[list[int]]:
    from hushtune.pipelines.datastore.language import tokens_of

    for entry in entries:
        tokens = tokens_of(tokenizer, store.text_of(entry))
        yield from (tokens[start : start + window] for start in range(0, len(tokens) - 1, window - 1))


def _step(model: Any, optimiser: Any, batch: list[list[int]]) -> None:
    """One piece at a time: there is no padding, and a large batch needs no more memory."""
    import torch

    targets = sum(len(piece) - 1 for piece in batch)
    for piece in batch:
        tokens = torch.tensor(piece, device=model.device)
        logits = model(input_ids=tokens[None, :-1], use_cache=False).logits[0]
        (torch.nn.functional.cross_entropy(logits, tokens[1:], reduction="sum") / targets).backward()
    if not torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0).isfinite():
        raise HushtuneError("The training diverged. Lower train.learning_rate.")
    optimiser.step()
    optimiser.zero_grad()
