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

_PLACEHOLDER = "\0"
# Some templates name today's date, which would change the scores from day to day.
_FIXED_DAY = "{% macro strftime_now(layout) %}01 Jan 2025{% endmacro %}"


class Classifier(Encoder):
    """An encoder whose vectors are a sequence classifier's logits, followed by its last hidden state.

    With one output, the model scores a reply to a prompt. With several labels, it classifies the reply alone.
    """

    def tokenize_pairs(self, texts: Sequence[tuple[str, str]]) -> list[Tokens]:
        """Tokenize each (prompt, reply) pair. A classifier with several labels gets the reply alone."""
        if not self._reads_prompts:
            texts = [("", reply) for _, reply in texts]
        return super().tokenize_pairs(texts)

    @property
    def _reads_prompts(self) -> bool:
        """Whether the model has one output, and so scores a reply together with its prompt."""
        return bool(self._float32_model.config.num_labels == 1)

    def _load_model(self, dtype: torch.dtype) -> Any:
        """Load the classifier in this precision. Raise `BadInput` if its files lack any weight."""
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
        """The underlying Transformers model in float32, which is the classifier itself."""
        return self._float32_model

    @cached_property
    def _tokenizer(self) -> Any:
        """The classifier's tokenizer, loaded at first use."""
        return AutoTokenizer.from_pretrained(self._folder)

    @cached_property
    def hidden_size(self) -> int:
        """The width of the hidden state that the classification head reads."""
        return int(_find_head(self._float32_model).in_features)

    @cached_property
    def _special_tokens(self) -> SpecialTokens:
        """The tokens that the model expects before, between and after a prompt and its reply."""
        if not self._reads_prompts:
            return super()._special_tokens
        if self._tokenizer.chat_template:
            turns = [{"role": role, "content": _PLACEHOLDER} for role in ("user", "assistant")]
            template = _FIXED_DAY + self._tokenizer.get_chat_template()
            framed = self._tokenizer.apply_chat_template(turns, chat_template=template, tokenize=False)
            return SpecialTokens(*self._tokenize(framed.split(_PLACEHOLDER)))
        # A cross-encoder: read the special tokens off a tokenized pair, where they belong to neither text.
        pair = self._tokenizer("a", "b")
        parts: list[list[int]] = [[], [], []]
        place = 0
        for text, tokens in groupby(zip(pair.sequence_ids(), pair.input_ids, strict=True), lambda t: t[0]):
            if text is None:
                parts[place] = [token for _, token in tokens]
            else:
                place = text + 1
        return SpecialTokens(*parts)

    def _precisions_agree(self, half: Vectors, exact: Vectors) -> bool:
        """Return whether the hidden states in half and in full precision are nearly the same.

        The logits follow from the hidden states, so they are not compared.
        """
        states = (vectors[:, -self.hidden_size :] for vectors in (half, exact))
        return bool(np.einsum("nd,nd->n", *states).min() >= LEAST_COSINE)

    @torch.inference_mode()
    def _forward(
        self, model: Any, batch: Sequence[Tokens], rows: int, length: int, with_middle_layer: bool
    ) -> Vectors:
        """Run one padded batch, and return each row's logits followed by its hidden state at unit length."""
        ids, mask = self._pad_batch(batch, rows, length, model.config.pad_token_id)
        inputs, head_inputs = {"input_ids": ids, "attention_mask": mask}, []
        if "token_type_ids" in self._tokenizer.model_input_names and self._special_tokens.between:
            # The reply's tokens, which follow the first separator, are of type 1.
            is_between = ids == self._special_tokens.between[-1]
            inputs["token_type_ids"] = (is_between.cumsum(dim=1) > is_between) * mask
        with _find_head(model).register_forward_pre_hook(lambda head, given: head_inputs.append(given[0])):
            model(**inputs)
        # A decoder's head is given every position.
        last = ((ids != model.config.pad_token_id) * mask.cumsum(dim=1)).argmax(dim=1)
        state = (head_inputs[0] if head_inputs[0].dim() == 2 else head_inputs[0][range(rows), last]).float()
        return np.hstack(
            [self._compute_logits(state.cpu().numpy()), torch.nn.functional.normalize(state).cpu().numpy()]
        )

    def _compute_logits(self, states: Vectors) -> Vectors:
        """Apply the float32 classification head to hidden states, in NumPy.

        The model's own logits are not used, since BLAS rounds a product with one vector differently from row
        to row.
        """
        head = {
            name: part.detach().cpu().numpy()
            for name, part in _find_head(self._float32_model).named_parameters()
        }
        return np.asarray(np.einsum("nd,kd->nk", states, head["weight"]) + head.get("bias", 0), np.float32)


def _find_head(model: Any) -> Any:
    """Return the model's classification head: its last linear layer with one output for each label."""
    layers = [layer for layer in model.modules() if isinstance(layer, torch.nn.Linear)]
    return [layer for layer in layers if layer.out_features == model.config.num_labels][-1]
