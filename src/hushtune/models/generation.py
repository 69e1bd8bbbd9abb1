"""Replies to public prompts, from a local model."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch

from hushtune.base import context
from hushtune.base.errors import BadInput
from hushtune.base.progress import progress_bar
from hushtune.models import chat, decoding, hub, template
from hushtune.models.replies import (
    THINKING_START,
    Drafts,
    GreedyFirst,
    Replies,
    Sampling,
    strip_thinking,
    trim_to_whole_sentences,
)

_LONGEST_PROMPT = 1024
# A killed run loses one batch, and a CPU is slow to write it again.
_MOST_ROWS = {"cpu": 240, "other": 1024}
_CACHE_BYTES_ON_CPU = 2**30
# The prompts of a batch are padded to its longest, and read at once.
_MOST_PROMPT_TOKENS = 8192
_SHARDS_PER_WORKER, _LARGEST_SHARD = 4, 200


def generate_replies(
    folder: Path, adapter: Path | None, prompts: Sequence[str], sampling: Sampling
) -> Iterator[Drafts]:
    """Generate replies to prompts with a local model, in this process or on the run's cluster.

    Args:
        folder: The model's files, as `hub.fetch` gives them.
        adapter: The folder of a LoRA adapter, if any. It is local, so with one the cluster is not used.
        prompts: Public prompts. Each may be a transcript of several turns.
        sampling: How many replies to sample, and how.

    Yields:
        For some prompts at a time, each reply and whether it hit the token limit.

    Raises:
        BadInput: The folder holds no causal language model, or one that spends all its tokens on thinking.
    """
    cluster = None if adapter else context.get_current().cluster
    with progress_bar("Writing replies", len(prompts)) as advance, ExitStack() as stack:
        if cluster is None:
            model = stack.enter_context(chat.borrow_model(folder, adapter))
            parts = Writer(folder, model).drafts(prompts, sampling)
        else:
            size = min(math.ceil(len(prompts) / (_SHARDS_PER_WORKER * cluster.workers)), _LARGEST_SHARD)
            ordered, name = sorted(prompts, key=len), hub.get_portable_name(folder)
            shards = [
                (name, ordered[start : start + size], sampling) for start in range(0, len(ordered), size)
            ]
            parts = (replies for _, replies in cluster.map_unordered(_generate_on_worker, shards))
        for replies in parts:
            yield replies
            advance(len(replies))


class Writer:
    """Generates replies to prompts with a local causal language model."""

    def __init__(self, folder: Path, model: Any = None) -> None:
        """Load the folder's tokenizer, and its model unless a loaded `model` is given."""
        self._tokenizer = template.load_tokenizer(folder)
        self._model = chat.load_model(folder) if model is None else model
        configured = self._model.generation_config.eos_token_id
        ends = {self._tokenizer.eos_token_id, *(configured if isinstance(configured, list) else [configured])}
        self._ends = sorted(ends - {None})

    def replies(
        self,
        prompts: Sequence[str],
        max_tokens: int,
        per_prompt: int = 1,
        temperature: float = 0,
        seed: int = 0,
    ) -> list[list[str]]:
        """Generate `per_prompt` replies to each prompt, in order. Temperature 0 takes the likeliest token."""
        batches = self.batches(prompts, Sampling(max_tokens, per_prompt, temperature, seed))
        by_prompt = {prompt: replies for batch in batches for prompt, replies in batch.items()}
        return [by_prompt[prompt] for prompt in prompts]

    def batches(self, prompts: Sequence[str], sampling: Sampling) -> Iterator[Replies]:
        """Generate replies, and yield their texts by prompt, one batch of prompts at a time."""
        for batch in self.token_batches(prompts, sampling):
            yield {prompt: list(map(self._detokenize, replies)) for prompt, replies in batch.items()}

    def drafts(self, prompts: Sequence[str], sampling: Sampling) -> Iterator[Drafts]:
        """Generate replies, and yield by prompt each text and whether it was cut off, a batch at a time."""
        for batch in self.token_batches(prompts, sampling):
            yield {
                prompt: [(self._detokenize(tokens), self._is_cut_off(tokens)) for tokens in replies]
                for prompt, replies in batch.items()
            }

    def token_batches(
        self, prompts: Sequence[str], sampling: Sampling
    ) -> Iterator[dict[str, list[list[int]]]]:
        """Generate replies, and yield their tokens by prompt, in batches from the shortest prompts up."""
        max_prompt_tokens = min(_LONGEST_PROMPT, chat.context_length(self._model) - sampling.max_tokens)
        questions = {prompt: self._tokenize_prompt(prompt, max_prompt_tokens) for prompt in prompts}
        waiting = sorted(questions, key=lambda prompt: len(questions[prompt]))
        per_prompt = sampling.per_prompt
        sample = self._sample_fast if decoding.supports(self._model) else self._sample_with_generate
        while waiting:
            lengths = [len(questions[prompt]) for prompt in waiting[: _MOST_ROWS["other"]]]
            size = self._choose_batch_size(lengths, sampling)
            batch, waiting = {prompt: questions[prompt] for prompt in waiting[:size]}, waiting[size:]
            replies = sample(batch, sampling)
            if all(
                THINKING_START in self._tokenizer.decode(r[:8]) and not self._detokenize(r) for r in replies
            ):
                raise BadInput(
                    f"The model thinks for all of its {sampling.max_tokens} tokens, and its chat template "
                    "cannot turn that off. Choose a model that answers at once, or allow far more tokens."
                )
            yield {prompt: replies[n * per_prompt : (n + 1) * per_prompt] for n, prompt in enumerate(batch)}

    def _tokenize_prompt(self, prompt: str, max_prompt_tokens: int) -> list[int]:
        """Return a prompt's tokens under the chat template, cut to `max_prompt_tokens`."""
        return template.tokenize_question(self._tokenizer, prompt, max_prompt_tokens)

    def _choose_batch_size(self, lengths: list[int], sampling: Sampling) -> int:
        """Return how many of the first prompts fit in one batch, given their lengths in rising order."""
        device = self._model.device
        most_rows = _MOST_ROWS.get(device.type, _MOST_ROWS["other"])
        # Dropping rows copies the cache, and the logits need room too.
        memory = torch.cuda.mem_get_info(device)[0] // 2 if device.type == "cuda" else _CACHE_BYTES_ON_CPU
        most_tokens = memory // chat.cache_bytes_per_token(self._model)

        def fits(count: int, length: int) -> bool:
            """Return whether so many prompts of this length are within the limits of one batch."""
            rows = count * sampling.per_prompt
            in_memory = rows * (length + sampling.max_tokens) <= most_tokens
            return in_memory and rows <= most_rows and count * length <= _MOST_PROMPT_TOKENS

        return max(1, sum(fits(count, length) for count, length in enumerate(lengths, 1)))

    def _sample_fast(self, questions: dict[str, list[int]], sampling: Sampling) -> list[list[int]]:
        """Sample the replies' tokens with `decoding.decode`, from random draws that are seeded by prompt."""
        generators = (torch.Generator().manual_seed(sampling.seed_for(prompt)) for prompt in questions)
        draws = torch.stack(
            [torch.rand(sampling.per_prompt, sampling.max_tokens, generator=g) for g in generators]
        )
        if isinstance(sampling, GreedyFirst):
            # A draw of 0 takes the likeliest token.
            draws[:, : sampling.greedy] = 0
        return decoding.decode(self._model, list(questions.values()), draws, sampling.temperature, self._ends)

    def _sample_with_generate(self, questions: dict[str, list[int]], sampling: Sampling) -> list[list[int]]:
        """Sample the replies' tokens with the model's own `generate`, which works for any model."""
        replies = self._generate(questions, sampling)
        if isinstance(sampling, GreedyFirst):
            for number, reply in enumerate(self._generate(questions, Sampling(sampling.max_tokens))):
                first = number * sampling.per_prompt
                replies[first : first + sampling.greedy] = [reply] * sampling.greedy
        return replies

    def _generate(self, questions: dict[str, list[int]], sampling: Sampling) -> list[list[int]]:
        """Call the model's `generate` once, and return the tokens of each reply, prompt by prompt."""
        torch.manual_seed(sampling.seed_for(*questions))
        ids, mask = chat.pad_left(list(questions.values()), self._tokenizer.pad_token_id, self._model.device)
        distribution: dict[str, Any] = {
            "temperature": sampling.temperature,
            "top_k": decoding.TOP_K,
            "top_p": 1.0,
        }
        output = self._model.generate(
            input_ids=ids,
            attention_mask=mask,
            max_new_tokens=sampling.max_tokens,
            num_return_sequences=sampling.per_prompt,
            do_sample=bool(sampling.temperature),
            eos_token_id=self._ends,
            pad_token_id=self._tokenizer.pad_token_id,
            **(distribution if sampling.temperature else {}),
        )
        return list(output[:, ids.shape[1] :].tolist())

    def _detokenize(self, tokens: list[int]) -> str:
        """Return a reply's text without its thinking. One that was cut off ends at its last sentence."""
        text = strip_thinking(self._tokenizer.decode(tokens, skip_special_tokens=True))
        return trim_to_whole_sentences(text) if self._is_cut_off(tokens) else text

    def _is_cut_off(self, tokens: list[int]) -> bool:
        """Return whether a reply hit the token limit, and so has no end token."""
        return set(tokens).isdisjoint(self._ends)


@lru_cache(maxsize=1)
def _load_writer_on_worker(model: str) -> Writer:
    """Load a model for generation in a cluster's worker, or return the one that is loaded already."""
    return Writer(hub.fetch(model, Path()))


def _generate_on_worker(model: str, prompts: list[str], sampling: Sampling) -> Drafts:
    """Generate the replies to one shard of prompts in a cluster's worker."""
    batches = _load_writer_on_worker(model).drafts(prompts, sampling)
    return {prompt: replies for batch in batches for prompt, replies in batch.items()}
