"""A site's model, in parts that travel as flat vectors, and the loss of each objective.

The embeddings and the vocabulary matrix stay as they came. They are nine tenths of a small BERT, and their
rows would show which words a site uses.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AutoConfig, BertForPreTraining, BertLMHeadModel

from hushtune.base.arrays import Arrays
from hushtune.base.errors import BadInput
from hushtune.models.device import best_device, prepare_memory, silence_transformers
from hushtune.pipelines.federate.examples import DENOISE, FILL, IGNORED, Example

_SMOOTHING = 0.1


class Network(nn.Module):
    def __init__(self, folder: Path, seed: int, task: str = "", labels: int = 0) -> None:
        super().__init__()
        prepare_memory()
        # Every site starts from the same weights, even in the layers that BERT lacks.
        with torch.random.fork_rng([]), silence_transformers():
            torch.manual_seed(seed)
            base = _loaded(BertForPreTraining, folder)
            self.writer = _loaded(BertLMHeadModel, folder, is_decoder=True, add_cross_attention=True)
            self.bert, self.filler, width = base.bert, base.cls.predictions, base.config.hidden_size
            self.projection = nn.Sequential(nn.Linear(width, width), nn.Tanh(), nn.Linear(width, width))
            self.head = nn.Linear(width, max(2, labels))
        modules = {
            "encoder": [self.bert.encoder],
            "filler": [self.filler.transform],
            "decoder": [self.writer.bert.encoder, self.writer.cls.predictions.transform],
            "head": [self.head, *([self.bert.pooler] if task == "classify" else [])],
            "projection": [self.projection],
        }
        self.device = best_device()
        self.requires_grad_(False).to(self.device).train()
        self.parts = {
            name: [w for module in own for w in module.parameters()] for name, own in modules.items()
        }
        for weight in self.weights(self.parts):
            weight.requires_grad_(True)

    def weights(self, parts: Iterable[str]) -> list[Any]:
        return [weight for part in parts for weight in self.parts[part]]

    def vectors(self, parts: Iterable[str]) -> Arrays:
        return {p: nn.utils.parameters_to_vector(self.parts[p]).detach().cpu().numpy() for p in parts}

    def load(self, vectors: Arrays) -> None:
        for part in vectors.keys() & self.parts.keys():
            for weight, values in zip(self.parts[part], pieces(vectors[part], self.parts[part]), strict=True):
                weight.data.copy_(values)

    def losses(
        self, objective: str, examples: Sequence[Example], shape: tuple[int, int] | None = None
    ) -> Tensor:
        """One for each example. With `shape`, the padded lengths, no arithmetic depends on the other rows."""
        inputs = inputs_of(examples, self.device, shape and shape[0])
        states = self.bert(**inputs)
        length = inputs["input_ids"].shape[1] if objective == FILL else shape and shape[1]
        targets = _padded([example.targets for example in examples], IGNORED, length).to(self.device)
        if objective == "classify":
            return functional.cross_entropy(self.head(states.pooler_output), targets[:, 0], reduction="none")
        if objective == "answer":
            logits = self.head(states.last_hidden_state).masked_fill(
                inputs["attention_mask"][..., None] == 0, -1e4
            )
            return functional.cross_entropy(logits, targets[:, :2], reduction="none").mean(dim=1)
        if objective == FILL:
            return self._word_losses(self.filler.transform(states.last_hidden_state), targets, 0, bool(shape))
        written = self.writer.bert(
            input_ids=targets[:, :-1].clamp(min=0),
            encoder_hidden_states=states.last_hidden_state,
            encoder_attention_mask=inputs["attention_mask"],
            use_cache=False,
        )
        words = self.writer.cls.predictions.transform(written.last_hidden_state)
        return self._word_losses(words, targets[:, 1:], _SMOOTHING * (objective != DENOISE), bool(shape))

    def views(self, probes: Sequence[Example]) -> Tensor:
        """Through the live encoder, so that a loss on them trains it."""
        inputs = inputs_of(probes, self.device)
        mask = inputs["attention_mask"][..., None]
        return (self.projection(self.bert(**inputs).last_hidden_state) * mask).sum(dim=1) / mask.sum(dim=1)

    def _word_losses(self, states: Tensor, targets: Tensor, smoothing: float, apart: bool) -> Tensor:
        if apart:
            rows = zip(states.split(1), targets.split(1), strict=True)
            return torch.cat([self._word_losses(*row, smoothing, apart=False) for row in rows])
        counted = targets != IGNORED
        logits = self.filler.decoder(states[counted])
        each = functional.cross_entropy(logits, targets[counted], reduction="none", label_smoothing=smoothing)
        return each.new_zeros(targets.shape).masked_scatter(counted, each).sum(1) / counted.sum(1).clamp(
            min=1
        )


def inputs_of(
    examples: Sequence[Example], device: torch.device, length: int | None = None
) -> dict[str, Tensor]:
    tokens = _padded([example.tokens for example in examples], IGNORED, length)
    seconds = torch.tensor([example.second or tokens.shape[1] for example in examples])
    inputs = {
        "input_ids": tokens.clamp(min=0),
        "attention_mask": tokens != IGNORED,
        "token_type_ids": torch.arange(tokens.shape[1]) >= seconds[:, None],
    }
    return {name: values.to(device, torch.long) for name, values in inputs.items()}


def pieces(vector: Any, weights: Sequence[Tensor]) -> list[Tensor]:
    parts = torch.tensor(vector).split([weight.numel() for weight in weights])
    return [part.view_as(weight).to(weight) for part, weight in zip(parts, weights, strict=True)]


def _padded(rows: list[list[int]], filling: int, length: int | None) -> Tensor:
    length = length or max(map(len, rows))
    return torch.tensor([row + [filling] * (length - len(row)) for row in rows])


def _loaded(kind: Any, folder: Path, **changes: Any) -> Any:
    # Without dropout a step is quicker, and a round can be repeated exactly.
    changes |= {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    try:
        config = AutoConfig.from_pretrained(folder, **changes)
        return kind.from_pretrained(folder, config=config, dtype=torch.float32, use_safetensors=True)
    except (OSError, ValueError) as error:
        raise BadInput(f"{folder} is not a BERT: {str(error).splitlines()[0]}") from None
