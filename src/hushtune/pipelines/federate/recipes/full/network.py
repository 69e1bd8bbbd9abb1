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
from hushtune.pipelines.federate.recipes.full.examples import DENOISE, FILL, IGNORED
from hushtune.pipelines.federate.tokens import Example

_LABEL_SMOOTHING = 0.1


class Network(nn.Module):
    """A BERT encoder with all that any objective puts on top of it.

    Its `parts` are the `encoder`, the `filler` of masked words, a `decoder` that starts as a copy of the
    BERT, a task's `head`, and the `projection` of the contrastive loss.
    """

    def __init__(self, folder: Path, seed: int, task: str = "", labels: int = 0) -> None:
        super().__init__()
        prepare_memory()
        # Every site starts from the same weights, even in the layers that BERT lacks.
        with torch.random.fork_rng([]), silence_transformers():
            torch.manual_seed(seed)
            base = _load_bert(BertForPreTraining, folder)
            self.writer = _load_bert(BertLMHeadModel, folder, is_decoder=True, add_cross_attention=True)
            self.bert = base.bert
            self.filler = base.cls.predictions
            width = base.config.hidden_size
            self.projection = nn.Sequential(nn.Linear(width, width), nn.Tanh(), nn.Linear(width, width))
            self.head = nn.Linear(width, max(2, labels))
        modules = {
            "encoder": [self.bert.encoder],
            "filler": [self.filler.transform],
            "decoder": [self.writer.bert.encoder, self.writer.cls.predictions.transform],
            "head": [self.head, self.bert.pooler] if task == "classify" else [self.head],
            "projection": [self.projection],
        }
        self.device = best_device()
        self.requires_grad_(False).to(self.device).train()
        self.parts = {
            name: [weight for module in own for weight in module.parameters()]
            for name, own in modules.items()
        }
        for weight in self.get_weights(self.parts):
            weight.requires_grad_(True)

    def get_weights(self, parts: Iterable[str]) -> list[Any]:
        """Return the parameters of the named parts, in one list."""
        return [weight for part in parts for weight in self.parts[part]]

    def flatten_parts(self, parts: Iterable[str]) -> Arrays:
        """Return a copy of each named part's weights as one flat vector."""
        return {
            part: nn.utils.parameters_to_vector(self.parts[part]).detach().cpu().numpy() for part in parts
        }

    def load_parts(self, vectors: Arrays) -> None:
        """Overwrite the weights of each part that `vectors` has a flat vector for, ignoring other names."""
        for part in vectors.keys() & self.parts.keys():
            weights = self.parts[part]
            for weight, values in zip(weights, split_vector(vectors[part], weights), strict=True):
                weight.data.copy_(values)

    def compute_losses(
        self, objective: str, examples: Sequence[Example], shape: tuple[int, int] | None = None
    ) -> Tensor:
        """Return each example's loss under an objective.

        With `shape`, the lengths to which inputs and targets are padded, no arithmetic depends on the other
        rows.
        """
        input_length, target_length = shape or (None, None)
        inputs = collate_inputs(examples, self.device, input_length)
        states = self.bert(**inputs)
        if objective == FILL:
            target_length = inputs["input_ids"].shape[1]
        targets = _pad([example.targets for example in examples], target_length).to(self.device)

        if objective == "classify":
            return functional.cross_entropy(self.head(states.pooler_output), targets[:, 0], reduction="none")
        if objective == "answer":
            is_padding = inputs["attention_mask"][..., None] == 0
            logits = self.head(states.last_hidden_state).masked_fill(is_padding, -1e4)
            return functional.cross_entropy(logits, targets[:, :2], reduction="none").mean(dim=1)
        if objective == FILL:
            words = self.filler.transform(states.last_hidden_state)
            return self._compute_word_losses(words, targets, 0.0, row_by_row=shape is not None)
        written = self.writer.bert(
            input_ids=targets[:, :-1].clamp(min=0),
            encoder_hidden_states=states.last_hidden_state,
            encoder_attention_mask=inputs["attention_mask"],
            use_cache=False,
        )
        words = self.writer.cls.predictions.transform(written.last_hidden_state)
        smoothing = 0.0 if objective == DENOISE else _LABEL_SMOOTHING
        return self._compute_word_losses(words, targets[:, 1:], smoothing, row_by_row=shape is not None)

    def compute_views(self, probes: Sequence[Example]) -> Tensor:
        """Return the site's view of each probe: the mean of its tokens' projected states.

        It runs the live encoder, so that a loss on the views trains that.
        """
        inputs = collate_inputs(probes, self.device)
        mask = inputs["attention_mask"][..., None]
        return (self.projection(self.bert(**inputs).last_hidden_state) * mask).sum(dim=1) / mask.sum(dim=1)

    def _compute_word_losses(
        self, states: Tensor, targets: Tensor, smoothing: float, row_by_row: bool
    ) -> Tensor:
        """Return each row's mean cross-entropy over the vocabulary, at the places that have a target."""
        if row_by_row:
            rows = zip(states.split(1), targets.split(1), strict=True)
            return torch.cat([self._compute_word_losses(*row, smoothing, row_by_row=False) for row in rows])
        counted = targets != IGNORED
        logits = self.filler.decoder(states[counted])
        losses = functional.cross_entropy(
            logits, targets[counted], reduction="none", label_smoothing=smoothing
        )
        totals = losses.new_zeros(targets.shape).masked_scatter(counted, losses).sum(1)
        return totals / counted.sum(1).clamp(min=1)


def collate_inputs(
    examples: Sequence[Example], device: torch.device, length: int | None = None
) -> dict[str, Tensor]:
    """Return a BERT's input tensors for a batch of examples, padded to `length` or else to the longest."""
    tokens = _pad([example.tokens for example in examples], length)
    text_starts = torch.tensor([example.text_start or tokens.shape[1] for example in examples])
    inputs = {
        "input_ids": tokens.clamp(min=0),
        "attention_mask": tokens != IGNORED,
        "token_type_ids": torch.arange(tokens.shape[1]) >= text_starts[:, None],
    }
    return {name: values.to(device, torch.long) for name, values in inputs.items()}


def split_vector(vector: Any, weights: Sequence[Tensor]) -> list[Tensor]:
    """Split a flat vector into tensors with the shape, type and device of each weight."""
    parts = torch.tensor(vector).split([weight.numel() for weight in weights])
    return [part.view_as(weight).to(weight) for part, weight in zip(parts, weights, strict=True)]


def _pad(rows: list[list[int]], length: int | None) -> Tensor:
    """Stack rows of token ids, filled up with `IGNORED` to `length` or else to the longest."""
    length = length or max(map(len, rows))
    return torch.tensor([row + [IGNORED] * (length - len(row)) for row in rows])


def _load_bert(model_class: Any, folder: Path, **changes: Any) -> Any:
    """Load a pretrained BERT as `model_class`, with changes to its configuration and with no dropout."""
    # Without dropout a step is quicker, and a round can be repeated exactly.
    changes |= {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    try:
        config = AutoConfig.from_pretrained(folder, **changes)
        return model_class.from_pretrained(folder, config=config, dtype=torch.float32, use_safetensors=True)
    except (OSError, ValueError) as error:
        raise BadInput(f"{folder} is not a BERT: {str(error).splitlines()[0]}") from None
