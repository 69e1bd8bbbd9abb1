"""DPO gradients of a LoRA adapter, unit by unit, from Opacus. The clipping and the noise are the caller's."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from opacus import GradSampleModule
from peft import get_peft_model, get_peft_model_state_dict

from hushtune.base.arrays import Arrays, Floats
from hushtune.base.files import Json
from hushtune.models import chat
from hushtune.models.adapters import lora_config
from hushtune.models.device import best_device
from hushtune.models.likelihood import log_likelihoods
from hushtune.models.template import Exchange, load_tokenizer, tokenize_exchange

BETA = 0.1
_LENGTH_STEP = 16
_BATCH_TOKENS = 8192
# In float32, what the backward pass keeps of a token: for each hidden unit of a layer, and for each word.
_BYTES_PER_UNIT, _BYTES_PER_WORD = 80, 16

Pair = tuple[Exchange, Exchange]


def _choose_batch_tokens(model: Any) -> int:
    """Return how many tokens a batch may have, going by the model's size and the GPU's free memory.

    It is fixed before any record is seen, since running out of memory would tell what was sampled.
    """
    if model.device.type != "cuda":
        return _BATCH_TOKENS
    config = model.config.get_text_config()
    each = (
        _BYTES_PER_UNIT * config.hidden_size * config.num_hidden_layers + _BYTES_PER_WORD * config.vocab_size
    )
    return int(min(_BATCH_TOKENS, 0.6 * torch.cuda.mem_get_info(model.device)[0] // each))


class Learner:
    """A LoRA adapter under DP training: it gives each unit's DPO gradient, and steps along a noisy sum."""

    def __init__(self, folder: Path, lora_rank: int, max_tokens: int, learning_rate: float) -> None:
        """Load the model with a new adapter. Raise `ValueError` if its tokenizer has tokens that it lacks."""
        # A CPU gains nothing from batches. Where units share one, half precision could tie them together.
        self._batched = best_device().type != "cpu"
        self._tokenizer = load_tokenizer(folder)
        base = chat.load_model(folder, dtype=torch.float32 if self._batched else None)
        # Otherwise a text that spells such a token would raise an error, and so show that it was sampled.
        if len(self._tokenizer) > base.get_input_embeddings().num_embeddings:
            raise ValueError("its tokenizer has tokens that the model lacks")
        self._max_tokens = min(max_tokens, chat.context_length(base))
        self._model: Any = get_peft_model(base, lora_config(lora_rank)).eval()
        self._lora_layers = [layer for name, layer in self._model.named_modules() if ".lora_" in name]
        self._hooks = GradSampleModule(self._model, loss_reduction="sum", strict=False)
        self._weights: list[Any] = [weight for weight in self._model.parameters() if weight.requires_grad]
        self._optimizer = torch.optim.Adam(self._weights, lr=learning_rate)
        self._batch_tokens = _choose_batch_tokens(base)
        self.size = sum(weight.numel() for weight in self._weights)

    def unit_gradients(self, units: Sequence[Sequence[Json]]) -> Iterator[Floats]:
        """Yield for each privacy unit the summed DPO gradient of its pairs, unclipped and in no set order.

        Rounding differs between batch shapes, so a unit's shape follows from its own longest text.
        """
        by_length = defaultdict(list)
        for pairs in units:
            unit = [self.tokenized(pair) for pair in pairs]
            longest = max(len(side) for pair in unit for side in pair)
            length = min(math.ceil(longest / _LENGTH_STEP) * _LENGTH_STEP, self._max_tokens)
            by_length[length].append(unit)
        for length, group in by_length.items():
            gradients = self._compute_pair_gradients([pair for unit in group for pair in unit], length)
            for unit in group:
                yield torch.stack(list(itertools.islice(gradients, len(unit)))).sum(dim=0).cpu().numpy()

    def step(self, gradient: Floats) -> None:
        """Update the adapter's weights by one step of Adam along a flat gradient."""
        parts = torch.tensor(gradient).split([weight.numel() for weight in self._weights])
        for weight, part in zip(self._weights, parts, strict=True):
            weight.grad = part.view_as(weight).to(weight)
        self._optimizer.step()

    def state(self) -> Arrays:
        """Return the adapter's weights and Adam's moments, from which `restore` resumes training.

        They come from the noisy gradients alone.
        """
        moments = self._optimizer.state
        parts = ({"weight": weight.detach(), **moments[weight]} for weight in self._weights)
        return {
            f"{n}.{name}": value.cpu().numpy() for n, part in enumerate(parts) for name, value in part.items()
        }

    def restore(self, state: Arrays) -> None:
        """Set the adapter's weights and Adam's moments to those that `state` returned."""
        for number, weight in enumerate(self._weights):
            saved = {
                name: torch.tensor(state[f"{number}.{name}"])
                for name in ("weight", "step", "exp_avg", "exp_avg_sq")
            }
            weight.data.copy_(saved.pop("weight"))
            self._optimizer.state[weight] = {
                name: value.reshape(()) if name == "step" else value.to(weight)
                for name, value in saved.items()
            }

    def adapter(self) -> Arrays:
        """Return the adapter's weights in float32, under the names that PEFT saves them with."""
        state = get_peft_model_state_dict(self._model, save_embedding_layers=False)
        return {name: weight.detach().float().cpu().numpy() for name, weight in state.items()}

    def tokenized(self, pair: Json) -> Pair:
        """Tokenize a preference pair as two exchanges: the prompt with each of its replies."""
        chosen, rejected = (
            tokenize_exchange(self._tokenizer, pair["prompt"], pair[side], self._max_tokens)
            for side in ("chosen", "rejected")
        )
        return chosen, rejected

    def _compute_pair_gradients(self, pairs: list[Pair], length: int) -> Iterator[torch.Tensor]:
        """Yield each pair's flat DPO gradient in order, from batches of a fixed shape."""
        size = max(1, self._batch_tokens // (2 * length)) if self._batched else 1
        for start in range(0, len(pairs), size):
            batch = pairs[start : start + size]
            # A short last batch repeats its pairs, so that its shape is that of every other.
            filled = [side for row in range(size) for side in batch[row % len(batch)]]
            by_reply = self._compute_reply_gradients(filled, length)
            yield from by_reply.view(size, 2, -1).sum(dim=1)[: len(batch)]

    def _compute_reply_gradients(self, exchanges: list[Exchange], length: int) -> torch.Tensor:
        """Return each reply's part of its pair's DPO gradient. Chosen and rejected replies alternate."""
        with torch.no_grad(), self._model.disable_adapter():
            reference = log_likelihoods(self._model, exchanges, length)
        # Opacus follows only layers in training mode. The rest stay out of it, and so drop nothing out.
        for layer in self._lora_layers:
            layer.training = True
        chosen, rejected = (log_likelihoods(self._model, exchanges, length) - reference).view(-1, 2).T
        self._hooks.zero_grad(set_to_none=True)
        torch.nn.functional.softplus(BETA * (rejected - chosen)).sum().backward()
        if any(len(weight.grad_sample) != len(exchanges) for weight in self._weights):
            raise ValueError("it mixes the rows of a batch in one of its layers")
        return torch.cat([weight.grad_sample.flatten(1) for weight in self._weights], dim=1)
