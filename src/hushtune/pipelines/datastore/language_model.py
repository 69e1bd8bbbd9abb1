"""Any causal language model, with a hook that captures the hidden states that serve as keys."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from hushtune.models import chat
from hushtune.models.template import load_tokenizer

States = NDArray[np.float32]

_FEED_FORWARD = re.compile(r".*\.\d+\.(mlp|feed_forward|ffn|fc1|block_sparse_moe)")
_LENGTH_STEP = 16


class _StopForward(Exception):
    """Ends a forward pass early, once its keys have been captured."""


class _Float32Head(torch.nn.Module):
    """A model's output layer in float32, which can skip all but the last positions.

    GPT-2's logits lie near -100, where bfloat16 has steps of a half.
    """

    def __init__(self, head: Any) -> None:
        """Take the weights of the model's own output layer, in float32."""
        super().__init__()
        self.weight, self.positions = head.weight.detach().float(), 0
        self.bias = None if getattr(head, "bias", None) is None else head.bias.detach().float()

    def forward(self, states: torch.Tensor) -> torch.Tensor:
        """Return the logits of the last `positions` positions, or of all if that is 0."""
        return torch.nn.functional.linear(states[:, -self.positions :].float(), self.weight, self.bias)


class LanguageModel:
    """A causal language model that gives, for each token, its log-probability and its datastore key."""

    def __init__(self, folder: Path, window: int, dtype: torch.dtype | None = None) -> None:
        """Load the model, which reads `window` tokens at a time, and hook the layer that gives the keys."""
        self.tokenizer, self.model = load_tokenizer(folder), chat.load_model(folder, dtype=dtype)
        self.window, self.context_length = window, max(window, chat.context_length(self.model))
        self._head = _Float32Head(self.model.get_output_embeddings())
        self.model.set_output_embeddings(self._head)
        self._states, self._stops_early = torch.empty(0), False
        # The input of the last feed-forward block makes the best key (Khandelwal et al., arXiv 1911.00172).
        blocks = [
            m for n, m in self.model.named_modules() if _FEED_FORWARD.fullmatch(n) and "expert" not in n
        ]
        key_layer = blocks[-1] if blocks else self._head
        key_layer.register_forward_pre_hook(self._capture_states, with_kwargs=True)

    def tokenize(self, text: str) -> list[int]:
        """Return a text's tokens, after the token that starts a text."""
        return tokenize_document(self.tokenizer, text)

    def detokenize(self, tokens: Sequence[int]) -> str:
        """Return the text of some tokens, without the special ones."""
        return str(self.tokenizer.decode(list(tokens), skip_special_tokens=True))

    def split_into_windows(
        self, tokens: list[int], stride: int = 0, first: int = 0
    ) -> Iterator[tuple[list[int], int]]:
        """Yield overlapping windows of the tokens, each with the number of tokens at its end that are new.

        Every token but the very first is new in exactly one window.

        Args:
            tokens: A text's tokens.
            stride: How many new tokens each later window has. 0 is half a window.
            first: How many new tokens the first window has. 0 fills the window.
        """
        start, end = 1, first + 1 if first else self.window
        while start < len(tokens):
            end = min(end, len(tokens))
            yield tokens[max(0, end - self.window) : end], end - start
            start, end = end, end + (stride or self.window // 2)

    def compute_keys(self, tokens: list[int], new: int) -> torch.Tensor:
        """Return the hidden states that predict the last `new` tokens, without computing any logits."""
        self._stops_early, count = True, len(tokens) - 1
        with suppress(_StopForward):
            # torch keeps memory for each length that it has met. No state depends on what follows it.
            self._forward(tokens + [0] * min(-count % _LENGTH_STEP, max(0, self.window - len(tokens))))
        self._stops_early = False
        return self._states[count - new : count]

    def score(self, tokens: list[int], new: int) -> tuple[NDArray[np.float64], States]:
        """Return the log-probabilities of the last `new` tokens, and the hidden states that predict them."""
        self._head.positions = new
        logits, self._head.positions = self._forward(tokens).logits[0], 0
        targets = torch.tensor(tokens[-new:], device=logits.device)
        losses = torch.nn.functional.cross_entropy(logits.float(), targets, reduction="none")
        return -losses.cpu().double().numpy(), self.get_last_states(new)

    def get_last_states(self, count: int) -> States:
        """Return the last `count` hidden states that the latest forward pass captured."""
        return self._states[-count:].float().cpu().numpy()

    @torch.inference_mode()
    def _forward(self, tokens: list[int]) -> Any:
        """Run the model on all tokens but the last, so that each position predicts the token after it."""
        return self.model(input_ids=torch.tensor([tokens[:-1]], device=self.model.device), use_cache=False)

    def _capture_states(
        self, module: torch.nn.Module, arguments: tuple[Any, ...], named: dict[str, Any]
    ) -> None:
        """Keep the hooked layer's input as the keys, and end the forward pass if only they are wanted."""
        states = (*arguments, *named.values())[0]
        self._states = states.reshape(-1, states.shape[-1])
        if self._stops_early:
            raise _StopForward


def tokenize_document(tokenizer: Any, text: str) -> list[int]:
    """Return a text's tokens after the start token. What looks like a special token in it stays text."""
    start = tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
    ids = tokenizer(text, add_special_tokens=False, split_special_tokens=True, verbose=False).input_ids
    return [start or 0, *ids]
