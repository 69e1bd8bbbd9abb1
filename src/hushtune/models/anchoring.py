"""Teaching an adapter how some replies begin and how others must not, in a few steps of training.

A reply's first tokens decide what kind of reply it is. So the t-th token of a reply to copy has the weight
1 / t. A reply to avoid has the unlikelihood loss -log(1 - p), where p is the probability of its opening.
"""

import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from hushtune.base.files import Json
from hushtune.base.progress import progress_bar
from hushtune.models import chat
from hushtune.models.template import Exchange

_COPIED_TOKENS, _AVOIDED_TOKENS = 16, 3
_BATCH_SIZE = 8
# Bounds the memory of one backward pass.
_MOST_PACKED_TOKENS = 256
_ADAM_BETAS = (0.5, 0.999)


@dataclass(frozen=True)
class Anchor(Exchange):
    """A question, and the beginning of an answer to copy or to avoid."""

    avoid: bool

    @classmethod
    def from_exchange(cls, exchange: Exchange, avoid: bool) -> "Anchor":
        """Cut the exchange's answer to the tokens that are trained on."""
        return cls(exchange.question, exchange.answer[: _AVOIDED_TOKENS if avoid else _COPIED_TOKENS], avoid)


def train(model: Any, anchors: Sequence[Anchor], epochs: int, learning_rate: float, seed: int) -> list[Json]:
    """Train the model's trainable weights on the anchors, and return the loss at each step."""
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    steps = epochs * math.ceil(len(anchors) / _BATCH_SIZE)
    optimizer = torch.optim.Adam(weights, learning_rate, _ADAM_BETAS)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, steps)
    # Only a model that takes any attention mask can read several anchors in one row.
    most_tokens = _MOST_PACKED_TOKENS if chat.has_plain_attention(model) else 0
    losses = []
    with progress_bar("Anchoring", steps) as advance:
        for step, batch in enumerate(_draw_batches(anchors, epochs, seed), 1):
            total = 0.0
            for pack in _split_into_packs(batch, most_tokens):
                loss = compute_losses(model, pack).sum() / _BATCH_SIZE
                loss.backward()
                total += loss.item()
            torch.nn.utils.clip_grad_norm_(weights, 1.0)
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
            losses.append({"step": step, "loss": total})
            advance(1)
    return losses


def compute_losses(model: Any, pack: Sequence[Anchor]) -> torch.Tensor:
    """Return each anchor's loss, from one call to the model."""
    targets = torch.tensor([token for anchor in pack for token in anchor.answer], device=model.device)
    surprises = torch.nn.functional.cross_entropy(_predict_answers(model, pack), targets, reduction="none")
    losses = []
    for anchor, by_token in zip(pack, surprises.split([len(each.answer) for each in pack]), strict=True):
        if anchor.avoid:
            # The floor keeps the loss finite for an opening that is certain.
            losses.append(-torch.log(1e-6 - torch.expm1(-by_token.sum())))
        else:
            weights = 1 / torch.arange(1, len(by_token) + 1, device=model.device)
            losses.append(by_token @ weights / weights.sum())
    return torch.stack(losses)


def _predict_answers(model: Any, pack: Sequence[Anchor]) -> Any:
    """Return the logits for all the answers' tokens, from one row in which they share a system prompt."""
    shared = chat.count_shared_start([anchor.question for anchor in pack])
    tokens, positions, owners = pack[0].question[:shared], list(range(shared)), [0] * shared
    predicting: list[int] = []
    for number, anchor in enumerate(pack, 1):
        own = [*anchor.question[shared:], *anchor.answer[:-1]]
        tokens += own
        positions += range(shared, shared + len(own))
        owners += [number] * len(own)
        predicting += range(len(tokens) - len(anchor.answer), len(tokens))
    ids, places, parts = torch.tensor([[tokens], [positions], [owners]], device=model.device)
    if len(pack) == 1:
        return model(input_ids=ids, use_cache=False).logits[0, predicting].float()
    inputs = {"input_ids": ids, "position_ids": places, "attention_mask": chat.build_branching_mask(parts, 0)}
    kept = torch.tensor(predicting, device=model.device)
    return model(**inputs, use_cache=False, logits_to_keep=kept).logits[0].float()


def _draw_batches(anchors: Sequence[Anchor], epochs: int, seed: int) -> Iterator[list[Anchor]]:
    """Yield the anchors in batches, in a new order for each epoch."""
    rng = random.Random(seed)
    for _ in range(epochs):
        shuffled = rng.sample(anchors, len(anchors))
        for start in range(0, len(shuffled), _BATCH_SIZE):
            yield shuffled[start : start + _BATCH_SIZE]


def _split_into_packs(batch: list[Anchor], most_tokens: int) -> Iterator[list[Anchor]]:
    """Yield runs of anchors that fit in `most_tokens` besides their shared start. A long one goes alone."""
    shared = chat.count_shared_start([anchor.question for anchor in batch])
    pack: list[Anchor] = []
    for anchor in batch:
        if pack and sum(len(each) - shared for each in (*pack, anchor)) > most_tokens:
            yield pack
            pack = []
        pack.append(anchor)
    yield pack
