"""Loading a causal language model, and reading the limits of its architecture."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from typing import Any

import torch
from torch.nn.utils.parametrize import register_parametrization, remove_parametrizations
from transformers import AutoModelForCausalLM, DynamicCache
from transformers.cache_utils import DynamicLayer

from hushtune.base import context
from hushtune.base.errors import BadInput
from hushtune.models.device import best_device, language_model_dtype, prepare_memory


def load_model(folder: Path, adapter: Path | None = None, dtype: torch.dtype | None = None) -> Any:
    """Load a causal language model for inference, on the best device.

    Args:
        folder: The model's files, as `hub.fetch` gives them.
        adapter: The folder of a LoRA adapter to apply, if any.
        dtype: The precision of the weights. None is bfloat16 where the hardware has it, and otherwise
            float32.

    Returns:
        The model, in evaluation mode.

    Raises:
        BadInput: The folder holds no causal language model in safetensors.
    """
    prepare_memory()
    device = best_device()
    try:
        model: Any = AutoModelForCausalLM.from_pretrained(
            folder, dtype=dtype or language_model_dtype(device), use_safetensors=True
        )
    except (OSError, ValueError) as error:
        raise BadInput(f"{folder} is not a causal language model: {str(error).splitlines()[0]}") from None
    if adapter:
        from peft import PeftModel

        model = PeftModel.from_pretrained(model, adapter, autocast_adapter_dtype=False)
        # Merged it runs faster, but in bfloat16 a small update would be rounded away.
        if model.dtype == torch.float32:
            model = model.merge_and_unload()
    return model.to(device).eval()


@contextmanager
def borrow_model(folder: Path, adapter: Path | None) -> Iterator[Any]:
    """Yield the model with any adapter, for inference inside the `with` block.

    The base model stays loaded for the stage, which may try dozens of adapters on it.
    """
    kept = context.get_current().kept_models
    if folder not in kept:
        kept[folder] = load_model(folder)
    if adapter is None:
        yield kept[folder]
        return
    from peft import PeftModel

    # It is taken out meanwhile, so that a failure cannot leave the adapter in the kept model.
    adapted = PeftModel.from_pretrained(kept.pop(folder), adapter, autocast_adapter_dtype=False).eval()
    yield adapted
    kept[folder] = adapted.unload()


@contextmanager
def compute_in_float32(model: Any) -> Iterator[None]:
    """Make the model compute in float32 inside the `with` block. Its weights take no more memory.

    An adapter moves a likelihood by less than bfloat16 resolves, and with attention logits as large as
    Pythia's the rounding alone reads as drift.
    """
    halved = [
        (module, name)
        for module in model.modules()
        for name, weight in module.named_parameters(recurse=False)
        if weight.dtype == torch.bfloat16
    ]
    for module, name in halved:
        register_parametrization(module, name, _ToFloat32(), unsafe=True)
    try:
        yield
    finally:
        for module, name in halved:
            remove_parametrizations(module, name, leave_parametrized=False)


class _ToFloat32(torch.nn.Module):
    """Gives a layer a float32 copy of its weight, for as long as the layer runs."""

    def forward(self, weight: torch.Tensor) -> torch.Tensor:
        """Return the weight in float32."""
        return weight.float()


def context_length(model: Any) -> int:
    """Return how many tokens the model can read at once, or 2,048 if its config does not say."""
    return int(getattr(model.config, "max_position_embeddings", 2048))


def has_plain_attention(model: Any) -> bool:
    """Return whether every layer attends to all that its mask allows, with no window or recurrent state."""
    layers = DynamicCache(config=model.config).layers
    standard = model.is_backend_compatible() and model.config._attn_implementation == "sdpa"
    return bool(standard and layers) and all(type(layer) is DynamicLayer for layer in layers)


def cache_bytes_per_token(model: Any) -> int:
    """Return how many bytes one token takes in the model's key-value cache."""
    config = model.config.get_text_config()
    heads = getattr(config, "num_attention_heads", 1)
    width = getattr(config, "head_dim", None) or config.hidden_size // heads
    key_heads = getattr(config, "num_key_value_heads", None) or heads
    return int(2 * config.num_hidden_layers * key_heads * width * model.dtype.itemsize)


def count_shared_start(texts: Sequence[list[int]]) -> int:
    """Return how many tokens, such as a system prompt's, open all the texts. Each keeps one of its own."""
    columns = zip(*(text[:-1] for text in texts), strict=False)
    return sum(1 for _ in takewhile(lambda tokens: len(set(tokens)) == 1, columns))


def build_branching_mask(parts: torch.Tensor, shared_part: int) -> torch.Tensor:
    """Return the attention mask under which a token sees the earlier ones of its own and the shared part.

    `parts` numbers each token's part, and is shaped (row, token).
    """
    earlier = torch.ones(parts.shape[1], parts.shape[1], dtype=torch.bool, device=parts.device).tril()
    return (earlier & ((parts[:, None] == shared_part) | (parts[:, None] == parts[..., None])))[:, None]


def pad_left(texts: Sequence[list[int]], padding: int, device: torch.device) -> list[torch.Tensor]:
    """Pad token lists on the left to one length, and return the token ids and their attention mask."""
    longest = max(map(len, texts))
    ids = [[padding] * (longest - len(text)) + text for text in texts]
    mask = [[0] * (longest - len(text)) + [1] * len(text) for text in texts]
    return [torch.tensor(rows, device=device) for rows in (ids, mask)]
