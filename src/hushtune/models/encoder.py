"""A sentence-transformers model, run on batches whose shape follows from a text's own length.

Rounding differs between shapes. Padding to the longest batch-mate, or a short last batch, would let one
record move another's features.
"""

import operator
from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from sentence_transformers import SentenceTransformer

from hushtune.base.errors import BadInput
from hushtune.models import cutting, hub, packing
from hushtune.models.device import (
    best_device,
    describe_numerics,
    language_model_dtype,
    prepare_memory,
    silence_transformers,
)

Vectors = NDArray[np.float32]
Tokens = NDArray[np.int32]

# How close a vector in half precision must be to the one in float32.
LEAST_COSINE = 0.9997
_LENGTH_STEP, _MIN_TEXT_TOKENS = 16, 8
_BATCH_TOKENS = {"cpu": 1024, "other": 4096}
_TOKENIZED_AT_ONCE = 1024
# A shard is what a killed run loses at most, and what a cluster's worker gets at once.
_SHARD_BATCHES = 16
# Made-up texts on which a precision is tried, so that no record decides it.
_PROBES = (
    "Yes.",
    "How long should I boil an egg, if I like the yolk soft?",
    "Sorry, I can't help with that request.",
    "1) Mix 200 g of flour with water.\n2) Bake at 180 °C!",
)


class _SpecialTokens(NamedTuple):
    """The special tokens around a text."""

    opening: list[int]
    closing: list[int]


class Encoder:
    """Turns texts into vectors with a sentence-transformers model. A vector depends on its own text alone."""

    def __init__(self, folder: Path, max_tokens: int, prompt: str | None = None) -> None:
        """Load the model in float32. `prompt` is the instruction as the setting `embed.prompt` gives it."""
        prepare_memory()
        self._prompt = prompt
        self._folder, self._device, self._max_tokens = folder, best_device(), max_tokens
        self._float32_model = self._load_model(torch.float32)
        self._half_precision_is_safe: dict[int, bool] = {}
        self._max_text_tokens = max_tokens - 1 - sum(map(len, self._special_tokens))
        if self._max_text_tokens < _MIN_TEXT_TOKENS:
            raise BadInput(
                f"embed.max_tokens is {max_tokens}, and embed.model's template leaves no room in it."
            )

    @cached_property
    def hidden_size(self) -> int:
        """The width of the transformer's hidden layers."""
        return int(self._transformer.config.hidden_size)

    @property
    def _transformer(self) -> Any:
        """The underlying Transformers model in float32, without the pooling that follows it."""
        return self._float32_model.transformers_model

    @cached_property
    def numerics_fingerprint(self) -> str:
        """A description of the precision, hardware, libraries and batch shapes in use.

        These are all that a vector's last bits depend on, besides the model and the text.
        """
        shapes = _LENGTH_STEP, _BATCH_TOKENS, cutting.CHARACTERS_PER_TOKEN, self._uses_packing
        return str([self._fastest_model.dtype, describe_numerics(self._device), shapes])

    def output_width(self, with_middle_layer: bool) -> int:
        """Return the number of columns that `vectors` gives, with or without the middle layer's."""
        return self._float32_probe_vectors.shape[1] - (0 if with_middle_layer else self.hidden_size)

    def tokenize_pairs(self, texts: Sequence[tuple[str, str]]) -> list[Tokens]:
        """Tokenize each (prompt, reply) pair as one input, with the model's special tokens.

        A prompt that does not fit loses its start, and a reply that does not fit loses its end.
        """
        opening, closing = self._special_tokens
        room = self._max_text_tokens
        fitted = []
        for start in range(0, len(texts), _TOKENIZED_AT_ONCE):
            prompts, replies = [], []
            for prompt, reply in texts[start : start + _TOKENIZED_AT_ONCE]:
                prompts.append(self._leading_space + cutting.keep_end(prompt, room) if prompt else "")
                space = " " if prompt and self._prompt is not None else self._leading_space
                replies.append(space + cutting.keep_start(reply, room))
            for prompt_ids, reply_ids in zip(self._tokenize(prompts), self._tokenize(replies), strict=True):
                kept = prompt_ids[max(0, len(prompt_ids) + len(reply_ids) - room) :]
                fitted.append(np.array([*opening, *kept, *reply_ids[:room], *closing], np.int32))
        return fitted

    def padded_length(self, text: Tokens) -> int:
        """Return the length to which a text is padded, which follows from its own length alone."""
        # Always some padding: a batch with none would take another attention kernel.
        return min((len(text) // _LENGTH_STEP + 1) * _LENGTH_STEP, self._max_tokens)

    def batch_rows(self, length: int) -> int:
        """Return how many rows every batch of this padded length has."""
        # An expert's matrices take their shape from all the tokens that a batch routes to it.
        config = vars(self._transformer.config)
        if any("expert" in key and value for key, value in config.items() if not key.startswith("_")):
            return 1
        return max(1, _BATCH_TOKENS.get(self._device.type, _BATCH_TOKENS["other"]) // length)

    def shards(self, texts: Sequence[Tokens]) -> list[list[int]]:
        """Split tokenized texts into shards of a few batches each, and return the indices in each shard."""
        if self._uses_packing:
            rows = packing.pack_rows(list(map(len, texts)), self._packed_length)
            size = _SHARD_BATCHES * torch.get_num_threads()
            return [list(chain(*rows[start : start + size])) for start in range(0, len(rows), size)]
        shards = []
        for length, group in sorted(self._group_by_length(texts).items()):
            size = _SHARD_BATCHES * self.batch_rows(length)
            shards += [group[start : start + size] for start in range(0, len(group), size)]
        return shards

    def vectors(self, texts: Sequence[Tokens], with_middle_layer: bool) -> Vectors:
        """Encode the tokenized texts of one shard, and return a row for each.

        A row is the embedding, followed if asked by the mean of the middle layer. The texts may be of any
        lengths, since on a cluster the shard was cut by another encoder, which may pack differently.
        """
        if self._uses_packing:
            pooled = partial(self._pool_single_text, with_middle_layer=with_middle_layer)
            return np.concatenate(
                packing.encode_packed(self._transformer, texts, self._packed_length, pooled)
            )
        vectors = np.empty((len(texts), self.output_width(with_middle_layer)), np.float32)
        for numbers in self._group_by_length(texts).values():
            vectors[numbers] = self._encode_same_length(
                [texts[number] for number in numbers], with_middle_layer
            )
        return vectors

    @cached_property
    def _uses_packing(self) -> bool:
        """Whether texts are packed end to end with no padding, as for a BERT in float32 on the CPU."""
        is_plain = self._device.type == "cpu" and self._fastest_model is self._float32_model
        return is_plain and packing.supports(self._transformer) and self._pools_last_layer

    @property
    def _pools_last_layer(self) -> bool:
        """Whether the modules after the transformer need only its last layer, as packing requires."""
        after = {type(module).__name__ for module in list(self._float32_model)[1:]}
        return after <= {"Pooling", "Dense", "Normalize"}

    @property
    def _packed_length(self) -> int:
        """The number of tokens in a row of packed texts."""
        return max(_BATCH_TOKENS["cpu"], self._max_tokens)

    def _group_by_length(self, texts: Sequence[Tokens]) -> dict[int, list[int]]:
        """Return the texts' indices, grouped by their padded length."""
        by_length = defaultdict(list)
        for number, text in enumerate(texts):
            by_length[self.padded_length(text)].append(number)
        return by_length

    def _encode_same_length(self, texts: Sequence[Tokens], with_middle_layer: bool) -> Vectors:
        """Encode texts that share one padded length, in batches of a fixed shape."""
        length = self.padded_length(texts[0])
        rows, model = self.batch_rows(length), self._choose_model(length)
        batches = (texts[start : start + rows] for start in range(0, len(texts), rows))
        return np.concatenate(
            [self._forward(model, b, rows, length, with_middle_layer)[: len(b)] for b in batches]
        )

    @cached_property
    def _fastest_model(self) -> Any:
        """The model in bfloat16 if the hardware has it and it is accurate enough, else the one in float32."""
        if language_model_dtype(self._device) != torch.bfloat16:
            return self._float32_model
        half = self._load_model(torch.bfloat16)
        return (
            half
            if self._precisions_agree(self._encode_probes(half), self._float32_probe_vectors)
            else self._float32_model
        )

    def _precisions_agree(self, half: Vectors, exact: Vectors) -> bool:
        """Return whether vectors in half and in full precision are nearly the same, at both depths."""
        parts = (np.hsplit(vectors, [-self.hidden_size]) for vectors in (half, exact))
        return all(np.einsum("nd,nd->n", *pair).min() >= LEAST_COSINE for pair in zip(*parts, strict=True))

    @cached_property
    def _float32_probe_vectors(self) -> Vectors:
        """The vectors of a few made-up texts in float32, with which half precision is compared."""
        return self._encode_probes(self._float32_model)

    def _encode_probes(self, model: Any) -> Vectors:
        """Encode a few made-up texts with the given model, to test its precision."""
        texts = self.tokenize_pairs([("", text) for text in _PROBES])
        return self._forward(
            model, texts, len(texts), max(map(self.padded_length, texts)), with_middle_layer=True
        )

    def _choose_model(self, length: int) -> Any:
        """Return the model for batches of this padded length: in half precision if safe, else in float32.

        Half precision would blow a last-bit difference between a batch's rows up to a thousandth. So a shape
        gets it only if one made-up text comes out the same in every row.
        """
        if self._fastest_model is not self._float32_model and length not in self._half_precision_is_safe:
            text = np.resize(self.tokenize_pairs([("", " ".join(_PROBES))])[0], length - 1)
            vectors = self._forward(
                self._fastest_model, [text], self.batch_rows(length), length, with_middle_layer=True
            )
            self._half_precision_is_safe[length] = bool((vectors == vectors[0]).all())
        return self._fastest_model if self._half_precision_is_safe.get(length) else self._float32_model

    @torch.inference_mode()
    def _forward(
        self, model: Any, batch: Sequence[Tokens], rows: int, length: int, with_middle_layer: bool
    ) -> Vectors:
        """Pad a batch to `rows` by `length`, run the model on it, and return a vector for each row."""
        ids, mask = self._pad_batch(batch, rows, length, self._tokenizer.pad_token_id or 0)
        model.transformers_model.config.output_hidden_states = with_middle_layer
        output: Any = model({"input_ids": ids, "attention_mask": mask, **self._pooling_options})
        layers = output["all_layer_embeddings"] if with_middle_layer else [None]
        return _concatenate_pooled(output["sentence_embedding"], layers[len(layers) // 2], mask)

    def _pool_single_text(
        self, last: torch.Tensor, halfway: torch.Tensor, with_middle_layer: bool
    ) -> Vectors:
        """Pool one unpadded text's last layer, and if asked its middle layer, into its vector."""
        mask = torch.ones(last.shape[:2], dtype=torch.long)
        features: Any = {"token_embeddings": last, "attention_mask": mask, **self._pooling_options}
        for module in list(self._float32_model)[1:]:
            features = module(features)
        return _concatenate_pooled(
            features["sentence_embedding"], halfway if with_middle_layer else None, mask
        )

    @cached_property
    def _pooling_options(self) -> dict[str, int]:
        """The instruction's length as an input for pooling, since some models leave it out of the mean."""
        return {"prompt_length": len(self._special_tokens.opening)} if self._instruction else {}

    def _pad_batch(self, batch: Sequence[Tokens], rows: int, length: int, padding: int) -> list[torch.Tensor]:
        """Return token ids and their mask, shaped `rows` by `length`. A short batch repeats its texts."""
        ids, mask = np.full((rows, length), padding), np.zeros((rows, length), np.int64)
        for row in range(rows):
            text = batch[row % len(batch)]
            ids[row, : len(text)], mask[row, : len(text)] = text, 1
        return [torch.tensor(table, device=self._device) for table in (ids, mask)]

    def _load_model(self, dtype: torch.dtype) -> Any:
        """Load the sentence-transformers model onto the device, in this precision."""
        options = {"dtype": dtype, "use_safetensors": True}
        # A classifier's head goes unused here, which the library would report at each load.
        with silence_transformers() if hub.is_classifier(self._folder) else nullcontext():
            return SentenceTransformer(
                str(self._folder), device=str(self._device), model_kwargs=options
            ).eval()

    def _tokenize(self, texts: Sequence[str]) -> list[list[int]]:
        """Tokenize texts with no special tokens, and drop any token that the model has no embedding for."""
        distinct = list(dict.fromkeys(texts))
        ids = self._tokenizer(distinct, add_special_tokens=False, verbose=False).input_ids
        # A text that spells a token with no embedding must not be the one that fails.
        known = self._transformer.get_input_embeddings().num_embeddings
        by_text = {text: [t for t in some if t < known] for text, some in zip(distinct, ids, strict=True)}
        return [by_text[text] for text in texts]

    @cached_property
    def _tokenizer(self) -> Any:
        """The model's tokenizer."""
        return self._float32_model.tokenizer

    @cached_property
    def _special_tokens(self) -> _SpecialTokens:
        """The tokens that the library puts before and after a text, the instruction included.

        They are the start and the end that its tokens for two different texts have in common.
        """
        one, other = map(self._tokenize_as_library, "ab")
        start = list(map(operator.eq, one, other)).index(False)
        end = list(map(operator.eq, one[::-1], other[::-1])).index(False)
        return _SpecialTokens(one[:start], one[len(one) - end :])

    def _tokenize_as_library(self, text: str) -> Any:
        """Tokenize a text as sentence-transformers does, with its special tokens and the instruction."""
        if self._prompt is None:
            return self._tokenizer(text).input_ids
        return self._float32_model.preprocess([text], prompt=self._instruction)["input_ids"][0].tolist()

    @cached_property
    def _instruction(self) -> str | None:
        """The text that goes before each input: the model's default prompt, the user's own, or None."""
        if self._prompt not in ("auto", "own"):
            return self._prompt
        return self._float32_model.prompts.get(self._float32_model.default_prompt_name) or None

    @cached_property
    def _leading_space(self) -> str:
        """A space to put before the text if the instruction ends in one, and otherwise the empty string.

        Many tokenizers join an instruction's last space to the next word.
        """
        return " " if self._instruction and self._instruction.endswith(" ") else ""


def _concatenate_pooled(embeddings: torch.Tensor, layer: torch.Tensor | None, mask: torch.Tensor) -> Vectors:
    """Return the embeddings and, beside them, a layer's mean over unmasked tokens. Each has unit length."""
    parts = [embeddings.float()]
    if layer is not None:
        parts.append((layer.float() * mask[..., None]).sum(dim=1))
    return torch.cat([torch.nn.functional.normalize(part, dim=1) for part in parts], dim=1).cpu().numpy()
