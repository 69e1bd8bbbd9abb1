"""How likely a language model finds a reply: what DPO trains, and what its implicit reward is made of."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from hushtune.base.progress import progress_bar
from hushtune.models import chat, cutting

_BATCH_TOKENS = 1024


@dataclass(frozen=True)
class Exchange:
    question: list[int]
    answer: list[int]

    def __len__(self) -> int:
        return len(self.question) + len(self.answer)


def exchange_of(tokenizer: Any, prompt: str, reply: str, max_tokens: int) -> Exchange:
    """The prompt may take half of the tokens, and loses its start. The reply loses its end."""
    question = chat.as_question(tokenizer, chat.fit_prompt(tokenizer, prompt, max_tokens // 2))
    asked = chat.tokens_of(tokenizer, question)[-(max_tokens - 1) :]
    answer = [*chat.tokens_of(tokenizer, cutting.start_of(reply, max_tokens)), tokenizer.eos_token_id]
    return Exchange(asked, answer[: max_tokens - len(asked)])


def log_likelihoods(model: Any, exchanges: Sequence[Exchange], length: int) -> torch.Tensor:
    """Of each answer. Rows are padded on the right to `length`, where a causal model needs no mask."""
    ids = torch.tensor(
        [[*e.question, *e.answer, *[0] * (length - len(e))] for e in exchanges], device=model.device
    )
    logits = model(input_ids=ids, use_cache=False).logits.unbind()
    losses = [
        torch.nn.functional.cross_entropy(
            logits[row][len(e.question) - 1 : len(e) - 1].float(),
            ids[row, len(e.question) : len(e)],
            reduction="sum",
        )
        for row, e in enumerate(exchanges)
    ]
    return -torch.stack(losses)


def likelihoods_under(
    folder: Path, adapter: Path | None, prompts: Sequence[str], replies: Sequence[str], max_tokens: int
) -> list[float]:
    # An adapter moves a likelihood by less than bfloat16 resolves.
    tokenizer, model = chat.load_tokenizer(folder), chat.load_model(folder, adapter, torch.float32)
    max_tokens = min(max_tokens, chat.context_length(model))
    exchanges = [exchange_of(tokenizer, *texts, max_tokens) for texts in zip(prompts, replies, strict=True)]
    waiting = sorted(range(len(exchanges)), key=lambda index: -len(exchanges[index]))
    found: dict[int, float] = {}
    with torch.inference_mode(), progress_bar("Scoring test pairs", len(exchanges)) as advance:
        while waiting:
            length = len(exchanges[waiting[0]])
            rows = max(1, _BATCH_TOKENS // length)
            batch, waiting = waiting[:rows], waiting[rows:]
            values = log_likelihoods(model, [exchanges[index] for index in batch], length)
            found.update(zip(batch, values.tolist(), strict=True))
            advance(len(batch))
    return [found[index] for index in range(len(exchanges))]
