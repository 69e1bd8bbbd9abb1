"""A sequence classifier, such as a public reward model: its logits, and the hidden state that gives them.

It is batched as `Encoder` is, so that a text's result depends on that text alone.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from hushtune.base.errors import BadInput
from hushtune.models.encoder import LEAST_COSINE, Encoder, SpecialTokens, Tokens, Vectors

_PLACE = "\0"
# Some templates name today's date, which would change the scores from day to day.
_FIXED_DAY = "{% macro strftime_now(layout) %}01 Jan 2025{% endmacro %}"


class Classifier(Encoder):
    """With one output it scores a reply to a prompt. With several labels, it classifies the reply alone."""

    def tokens_of(self, texts: Sequence[tuple[str, str]]) -> list[Tokens]:
        return super().tokens_of([(prompt * self._reads_prompts, reply) for prompt, reply in texts])

    @property
    def _reads_prompts(self) -> bool:
        return bool(self._exact.config.num_labels == 1)

    def _load(self, dtype: torch.dtype) -> Any:
        model, loaded = AutoModelForSequenceClassification.from_pretrained(
            self._folder, dtype=dtype, use_safetensors=True, output_loading_info=True
        )
        # They would be drawn at random, and afresh in each process.
        if missing := sorted(loaded["missing_keys"]):
            raise BadInput(f"embed.model is a classifier whose weights lack {missing[0]}.")
        # A decoder finds a text's last token by the padding, and refuses a batch if it has no such token.
        if model.config.pad_token_id is None:
            model.config.pad_token_id = self._tokenizer.convert_tokens_to_ids(
                self._tokenizer.pad_token or self._tokenizer.eos_token
            )
        return model.to(self._device).eval()

    @property
    def _transformer(self) -> Any:
        return self._exact

    @cached_property
    def _tokenizer(self) -> Any:
        return AutoTokenizer.from_pretrained(self._folder)

    @cached_property
    def hidden_size(self) -> int:
        return int(_find_head(self._exact).in_features)

    @cached_property
    def _frame(self) -> SpecialTokens:
        if not self._reads_prompts:
            return super()._frame
        if self._tokenizer.chat_template:
            turns = [{"role": role, "content": _PLACE} for role in ("user", "assistant")]
            template = _FIXED_DAY + self._tokenizer.get_chat_template()
            framed = self._tokenizer.apply_chat_template(turns, chat_template=template, tokenize=False)
            return SpecialTokens(*self._tokens(framed.split(_PLACE)))
        pair = self._tokenizer("a", "b")
        parts: list[list[int]] = [[], [], []]
        place = 0
        for text, tokens in groupby(zip(pair.sequence_ids(), pair.input_ids, strict=True), lambda t: t[0]):
            if text is None:
                parts[place] = [token for _, token in tokens]
            else:
                place = text + 1
        return SpecialTokens(*parts)

    def _agree(self, half: Vectors, exact: Vectors) -> bool:
        """The logits follow from the hidden state."""
        states = (vectors[:, -self.hidden_size :] for vectors in (half, exact))
        return bool(np.einsum("nd,nd->n", *states).min() >= LEAST_COSINE)

    @torch.inference_mode()
    def _forward(self, model: Any, batch: Sequence[Tokens], rows: int, length: int, middle: bool) -> Vectors:
        """The logits, then the hidden state at length 1."""
        ids, mask = self._padded(batch, rows, length, model.config.pad_token_id)
        inputs, seen = {"input_ids": ids, "attention_mask": mask}, []
        if "token_type_ids" in self._tokenizer.model_input_names and self._frame.between:
            is_between = ids == self._frame.between[-1]
            inputs["token_type_ids"] = (is_between.cumsum(dim=1) > is_between) * mask
        with _find_head(model).register_forward_pre_hook(lambda head, given: seen.append(given[0])):
            model(**inputs)
        # A decoder's head is given every position.
        last = ((ids != model.config.pad_token_id) * mask.cumsum(dim=1)).argmax(dim=1)
        state = (seen[0] if seen[0].dim() == 2 else seen[0][range(rows), last]).float()
        return np.hstack(
            [self._logits(state.cpu().numpy()), torch.nn.functional.normalize(state).cpu().numpy()]
        )

    def _logits(self, states: Vectors) -> Vectors:
        """Not the model's own, since BLAS rounds a product with one vector differently from row to row."""
        head = {
            name: part.detach().cpu().numpy() for name, part in _find_head(self._exact).named_parameters()
        }
        return np.asarray(np.einsum("nd,kd->nk", states, head["weight"]) + head.get("bias", 0), np.float32)


def _find_head(model: Any) -> Any:
    layers = [layer for layer in model.modules() if isinstance(layer, torch.nn.Linear)]
    return [layer for layer in layers if layer.out_features == model.config.num_labels][-1]
