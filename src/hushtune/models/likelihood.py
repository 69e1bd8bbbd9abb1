"""How likely a language model finds a reply: what DPO trains, and how far an adapter has moved a model."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from hushtune.base.progress import progress_bar
from hushtune.models import chat, decoding
from hushtune.models.template import Exchange, load_tokenizer, tokenize_exchange

_BATCH_TOKENS = 1024


def log_likelihoods(model: Any, exchanges: Sequence[Exchange], length: int) -> torch.Tensor:
    """Return the log-likelihood of each exchange's answer given its question, from one batch.

    Rows are padded on the right to `length`, where a causal model needs no mask.
    """
    ids = torch.tensor(
        [[*exchange.question, *exchange.answer, *[0] * (length - len(exchange))] for exchange in exchanges],
        device=model.device,
    )
    logits = model(input_ids=ids, use_cache=False).logits.unbind()
    losses = [
        torch.nn.functional.cross_entropy(
            logits[row][len(exchange.question) - 1 : len(exchange) - 1].float(),
            ids[row, len(exchange.question) : len(exchange)],
            reduction="sum",
        )
        for row, exchange in enumerate(exchanges)
    ]
    return -torch.stack(losses)


def compute_likelihoods(
    folder: Path, adapter: Path | None, prompts: Sequence[str], replies: Sequence[str], max_tokens: int
) -> list[float]:
    """Return the log-likelihood of each reply given its prompt, under a model with any adapter."""
    tokenizer = load_tokenizer(folder)
    with chat.borrow_model(folder, adapter) as model, chat.compute_in_float32(model):
        max_tokens = min(max_tokens, chat.context_length(model))
        exchanges = [
            tokenize_exchange(tokenizer, *texts, max_tokens) for texts in zip(prompts, replies, strict=True)
        ]
        return _score_in_batches(model, exchanges)


def _score_in_batches(model: Any, exchanges: list[Exchange]) -> list[float]:
    """Return the log-likelihood of each exchange's answer, from batches of like length."""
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


@dataclass(frozen=True)
class Drift:
    """How far tuning has moved a model from its reference, on some replies."""

    kl: float
    """The KL divergence of the moved model from the reference, in nats a token, over the whole vocabulary."""
    perplexity: float
    """Of the replies, under the reference."""


def measure_drift(
    folder: Path, reference: Path | None, moved: Path | None, replies: Mapping[str, str], max_tokens: int
) -> Drift:
    """Measure how far one adapter has moved the model from another: the KL divergence and the perplexity.

    Args:
        folder: The base model's files.
        reference: The adapter to compare with, or None for the base model.
        moved: The adapter to measure, or None for the base model.
        replies: By prompt, the reply on whose tokens the two are compared.
        max_tokens: The most tokens of a prompt with its reply.

    Returns:
        The divergence of `moved` from `reference`, and the replies' perplexity under `reference`.
    """
    tokenizer = load_tokenizer(folder)
    unended = (
        tokenize_exchange(tokenizer, *texts, max_tokens - 1, cut_off=True) for texts in replies.items()
    )
    exchanges = [Exchange(each.question, [*each.answer, tokenizer.eos_token_id]) for each in unended]
    before = _compute_log_probabilities(folder, reference, exchanges)
    after = before if moved == reference else _compute_log_probabilities(folder, moved, exchanges)
    kl = torch.cat([(new.exp() * (new - old)).sum(dim=1) for old, new in zip(before, after, strict=True)])
    # Not of the end token: the reply may have been cut off.
    likelihoods = [
        rows[range(len(rows) - 1), exchange.answer[:-1]]
        for rows, exchange in zip(before, exchanges, strict=True)
    ]
    return Drift(float(kl.mean()), float(torch.cat(likelihoods).mean().nan_to_num().neg().exp()))


def _compute_log_probabilities(
    folder: Path, adapter: Path | None, exchanges: list[Exchange]
) -> list[torch.Tensor]:
    """Return for each exchange the log-probabilities of the whole vocabulary at each token of its answer."""
    with chat.borrow_model(folder, adapter) as model, chat.compute_in_float32(model), torch.inference_mode():
        texts = [[*each.question, *each.answer[:-1]][-chat.context_length(model) :] for each in exchanges]
        counts = [len(exchange.answer) for exchange in exchanges]
        compute = decoding.compute_last_logits if decoding.supports(model) else _compute_last_logits
        return [logits.float().log_softmax(dim=1).cpu() for logits in compute(model, texts, counts)]


def _compute_last_logits(
    model: Any, texts: Sequence[list[int]], counts: Sequence[int]
) -> Iterator[torch.Tensor]:
    """Yield for each text the logits at its last so many tokens, from any model."""
    for text, count in zip(texts, counts, strict=True):
        yield model(input_ids=torch.tensor([text], device=model.device), use_cache=False).logits[0, -count:]
