"""Sampling several replies to a prompt, with less work than `generate` does for the same law.

A prompt is read once for all its replies, a finished reply leaves the batch, the attention cache is
allocated once, and a draw looks only at the likeliest tokens.
"""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from transformers import DynamicCache
from transformers.cache_utils import DynamicLayer

from hushtune.models import chat

TOP_K = 50
# Finished rows are carried along until they are this share of the batch: dropping them copies the cache.
_IDLE_SHARE = 0.1
# Settings of a model's generation config that leave the law to the arguments here.
_HARMLESS = {
    *("bos_token_id", "eos_token_id", "pad_token_id", "transformers_version", "_from_model_config"),
    *("do_sample", "temperature", "top_k", "top_p", "max_length", "max_new_tokens", "use_cache"),
    *("output_attentions", "output_hidden_states"),
}


def supports(model: Any) -> bool:
    """Whether the model has plain attention in every layer, and asks for no penalty or other processing."""
    base = model.get_base_model() if hasattr(model, "get_base_model") else model
    takes_ours = {"cache", "position_ids", "logits_to_keep"} <= inspect.signature(
        base.forward
    ).parameters.keys()
    return (
        takes_ours
        and not model.config.is_encoder_decoder
        and chat.has_plain_attention(model)
        and model.generation_config.to_diff_dict().keys() <= _HARMLESS
    )


@torch.inference_mode()
def decode(
    model: Any, prompts: Sequence[list[int]], draws: torch.Tensor, temperature: float, ends: Sequence[int]
) -> list[list[int]]:
    """The tokens of each reply, prompt by prompt. `draws` is uniform, shaped (prompt, reply, token)."""
    _, per_prompt, max_tokens = draws.shape
    logits, cache, mask = _prefill(model, prompts, per_prompt, max_tokens)
    draws, stops = draws.flatten(0, 1).to(model.device), torch.tensor(ends, device=model.device)
    tokens = torch.full_like(draws, -1, dtype=torch.long)
    rows = torch.arange(len(draws), device=model.device)
    going = torch.ones_like(draws[:, 0], dtype=torch.bool)
    for step in range(max_tokens):
        picked = sample_token(logits, draws[rows, step], temperature)
        tokens[rows[going], step] = picked[going]
        going &= ~torch.isin(picked, stops)
        if step + 1 == max_tokens or not going.any():
            break
        if going.float().mean() <= 1 - _IDLE_SHARE:
            cache.batch_select_indices(kept := going.nonzero()[:, 0])
            rows, going, picked, mask = rows[kept], going[kept], picked[kept], mask[kept]
        mask = torch.nn.functional.pad(mask, (0, 1), value=1)
        logits = _next_logits(model, picked[:, None], mask, cache)
    return [[token for token in reply if token >= 0] for reply in tokens.tolist()]


def sample_token(logits: torch.Tensor, draws: torch.Tensor, temperature: float) -> torch.Tensor:
    """From the `TOP_K` likeliest tokens, and any that tie with the last. At 0 it takes the likeliest."""
    if not temperature:
        return logits.argmax(dim=1)
    # In bfloat16 a few tokens often tie for the last place.
    best, tokens = logits.topk(min(2 * TOP_K, logits.shape[1]), dim=1)
    best = best.float().masked_fill(best < best[:, :TOP_K][:, -1:], -torch.inf)
    below = (best / temperature).softmax(dim=1).cumsum(dim=1)
    places = (below < draws[:, None] * below[:, -1:]).sum(dim=1, keepdim=True)
    return tokens.gather(1, places)[:, 0]


def _prefill(
    model: Any, prompts: Sequence[list[int]], per_prompt: int, max_tokens: int
) -> tuple[torch.Tensor, DynamicCache, torch.Tensor]:
    """The first logits, the cache and the mask, each with a row for every reply."""
    ids, mask = chat.pad_left(prompts, 0, model.device)
    cache = DynamicCache(config=model.config)
    cache.layers = [_PreallocatedCacheLayer(ids.shape[1] + max_tokens) for _ in cache.layers]
    logits = _next_logits(model, ids, mask, cache)
    cache.batch_select_indices(
        rows := torch.arange(len(ids), device=model.device).repeat_interleave(per_prompt)
    )
    return logits[rows], cache, mask[rows]


def _next_logits(model: Any, ids: torch.Tensor, mask: torch.Tensor, cache: DynamicCache) -> torch.Tensor:
    positions = (mask.cumsum(dim=1) - 1).clamp(min=0)[:, -ids.shape[1] :]
    inputs = {"input_ids": ids, "attention_mask": mask, "position_ids": positions}
    return model(**inputs, cache=cache, use_cache=True, logits_to_keep=1).logits[:, -1]


class _PreallocatedCacheLayer(DynamicLayer):
    """Its parent copies the whole cache to add one token."""

    def __init__(self, room: int) -> None:
        super().__init__()
        self._room, self._stores = room, list[torch.Tensor]()

    def update(self, *states: Any, **options: Any) -> tuple[torch.Tensor, torch.Tensor]:
        start, states = self.get_seq_length(), states[:2]
        self._stores = self._stores or [self._empty(state, len(state)) for state in states]
        for store, state in zip(self._stores, states, strict=True):
            store[:, :, start : start + state.shape[2]] = state
        return self._show(start + states[0].shape[2])

    def batch_select_indices(self, indices: torch.Tensor) -> None:
        length, old = self.get_seq_length(), self._stores
        self._stores = [self._empty(store, len(indices)) for store in old]
        for store, before in zip(self._stores, old, strict=True):
            store[:, :, :length] = before[indices, :, :length]
        self._show(length)

    def _empty(self, like: torch.Tensor, rows: int) -> torch.Tensor:
        return like.new_empty(rows, like.shape[1], self._room, like.shape[3])

    def _show(self, length: int) -> tuple[torch.Tensor, torch.Tensor]:
        self.keys, self.values = keys, values = [store[:, :, :length] for store in self._stores]
        self.is_initialized = True
        return keys, values
