"""Sampling several replies to a prompt, with less work than `generate` does for the same distribution.

A prompt is read once for all its replies, and a system prompt once for all prompts. A finished reply leaves
the batch, the attention cache is allocated once, and a draw looks only at the likeliest tokens.
"""

import inspect
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from transformers import DynamicCache
from transformers.cache_utils import DynamicLayer

from hushtune.models import chat

TOP_K = 50
# Finished rows are carried along until they are this share of the batch: dropping them copies the cache.
_IDLE_SHARE = 0.1
# Settings of a model's generation config that leave the distribution to the arguments here.
_SUPPORTED_SETTINGS = {
    *("bos_token_id", "eos_token_id", "pad_token_id", "transformers_version", "_from_model_config"),
    *("do_sample", "temperature", "top_k", "top_p", "max_length", "max_new_tokens", "use_cache"),
    *("output_attentions", "output_hidden_states"),
}


def supports(model: Any) -> bool:
    """Return whether `decode` can stand in for this model's `generate`.

    It can if every layer has plain attention, and the model asks for no penalty or other processing of its
    logits.
    """
    base = model.get_base_model() if hasattr(model, "get_base_model") else model
    parameters = inspect.signature(base.forward).parameters.keys()
    return (
        {"cache", "position_ids", "logits_to_keep"} <= parameters
        and not model.config.is_encoder_decoder
        and chat.has_plain_attention(model)
        and model.generation_config.to_diff_dict().keys() <= _SUPPORTED_SETTINGS
    )


@torch.inference_mode()
def compute_last_logits(
    model: Any, texts: Sequence[list[int]], counts: Sequence[int]
) -> Iterator[torch.Tensor]:
    """Yield for each text the logits at its last so many tokens, from a model that `supports` accepts."""
    shared = chat.count_shared_start(
        [text[: len(text) - n + 1] for text, n in zip(texts, counts, strict=True)]
    )
    cache = DynamicCache(config=model.config)

    def read(tokens: list[int], count: int) -> torch.Tensor:
        """Feed the tokens after those in the cache, and return the logits at the last `count`."""
        ids = torch.tensor([tokens], device=model.device)
        return model(input_ids=ids, cache=cache, use_cache=True, logits_to_keep=count).logits[0]

    if shared:
        read(texts[0][:shared], 1)
    for text, count in zip(texts, counts, strict=True):
        yield read(text[shared:], count)
        cache.crop(shared - len(text))


@torch.inference_mode()
def decode(
    model: Any, prompts: Sequence[list[int]], draws: torch.Tensor, temperature: float, ends: Sequence[int]
) -> list[list[int]]:
    """Sample replies to tokenized prompts from a causal model that `supports` accepts.

    Args:
        model: The language model.
        prompts: The tokens of each prompt.
        draws: Uniform random numbers, shaped (prompt, reply, token). Their shape sets the number of replies
            and the token limit.
        temperature: The sampling temperature. 0 takes the likeliest token.
        ends: The tokens that end a reply.

    Returns:
        The tokens of each reply, with its end token, prompt by prompt.
    """
    _, per_prompt, max_tokens = draws.shape
    logits, cache, mask = _prefill(model, prompts, per_prompt, max_tokens)
    draws, stops = draws.flatten(0, 1).to(model.device), torch.tensor(ends, device=model.device)
    tokens = torch.full_like(draws, -1, dtype=torch.long)
    rows = torch.arange(len(draws), device=model.device)
    unfinished = torch.ones_like(draws[:, 0], dtype=torch.bool)
    for step in range(max_tokens):
        picked = sample_token(logits, draws[rows, step], temperature)
        tokens[rows[unfinished], step] = picked[unfinished]
        unfinished &= ~torch.isin(picked, stops)
        if step + 1 == max_tokens or not unfinished.any():
            break
        if unfinished.float().mean() <= 1 - _IDLE_SHARE:
            kept = unfinished.nonzero()[:, 0]
            cache.batch_select_indices(kept)
            rows, unfinished, picked, mask = rows[kept], unfinished[kept], picked[kept], mask[kept]
        mask = torch.nn.functional.pad(mask, (0, 1), value=1)
        logits = _compute_next_logits(model, picked[:, None], mask, cache)
    return [[token for token in reply if token >= 0] for reply in tokens.tolist()]


def sample_token(logits: torch.Tensor, draws: torch.Tensor, temperature: float) -> torch.Tensor:
    """Sample one token for each row of logits, using that row's uniform draw.

    It samples from the `TOP_K` likeliest tokens, and any that tie with the last. At temperature 0 it takes
    the likeliest.
    """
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
    """Read the prompts once, and return the first logits, the cache and the mask for every reply."""
    shared = chat.count_shared_start(prompts) if len(prompts) > 1 else 0
    ids, mask = chat.pad_left([prompt[shared:] for prompt in prompts], 0, model.device)
    cache = DynamicCache(config=model.config)
    cache.layers = [_PreallocatedCacheLayer(shared + ids.shape[1] + max_tokens) for _ in cache.layers]
    if shared:
        start = torch.tensor([prompts[0][:shared]], device=model.device)
        _compute_next_logits(model, start, torch.ones_like(start), cache)
        cache.batch_select_indices(torch.zeros(len(ids), dtype=torch.long, device=model.device))
        mask = torch.nn.functional.pad(mask, (shared, 0), value=1)
    logits = _compute_next_logits(model, ids, mask, cache)
    rows = torch.arange(len(ids), device=model.device).repeat_interleave(per_prompt)
    cache.batch_select_indices(rows)
    return logits[rows], cache, mask[rows]


def _compute_next_logits(
    model: Any, ids: torch.Tensor, mask: torch.Tensor, cache: DynamicCache
) -> torch.Tensor:
    """Feed new tokens to the model, extending the cache, and return the logits of the next token."""
    positions = (mask.cumsum(dim=1) - 1).clamp(min=0)[:, -ids.shape[1] :]
    inputs = {"input_ids": ids, "attention_mask": mask, "position_ids": positions}
    return model(**inputs, cache=cache, use_cache=True, logits_to_keep=1).logits[:, -1]


class _PreallocatedCacheLayer(DynamicLayer):
    """A layer of the key-value cache that is allocated once, for `capacity` tokens.

    Its parent class copies the whole cache to add one token.
    """

    def __init__(self, capacity: int) -> None:
        """Make an empty layer. Its buffers are allocated at the first update."""
        super().__init__()
        self._capacity, self._buffers = capacity, list[torch.Tensor]()

    def update(self, *states: Any, **options: Any) -> tuple[torch.Tensor, torch.Tensor]:
        """Append new keys and values to the cache, and return all the keys and values so far."""
        start, states = self.get_seq_length(), states[:2]
        self._buffers = self._buffers or [self._allocate(state, len(state)) for state in states]
        for buffer, state in zip(self._buffers, states, strict=True):
            buffer[:, :, start : start + state.shape[2]] = state
        return self._expose(start + states[0].shape[2])

    def batch_select_indices(self, indices: torch.Tensor) -> None:
        """Keep only these rows of the batch. An index that is repeated copies its row."""
        length, old = self.get_seq_length(), self._buffers
        self._buffers = [self._allocate(buffer, len(indices)) for buffer in old]
        for buffer, before in zip(self._buffers, old, strict=True):
            buffer[:, :, :length] = before[indices, :, :length]
        self._expose(length)

    def _allocate(self, like: torch.Tensor, rows: int) -> torch.Tensor:
        """Return an uninitialized buffer for so many rows, with the heads, width and dtype of `like`."""
        return like.new_empty(rows, like.shape[1], self._capacity, like.shape[3])

    def _expose(self, length: int) -> tuple[torch.Tensor, torch.Tensor]:
        """Point `keys` and `values` at the first `length` tokens of the buffers, and return them."""
        self.keys, self.values = keys, values = [buffer[:, :, :length] for buffer in self._buffers]
        self.is_initialized = True
        return keys, values
