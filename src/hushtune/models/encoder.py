"""A sentence-transformers model, run on batches whose shape follows from a text's own length.

Rounding differs between shapes. Padding to the longest batch-mate, or a short last batch, would let one
record move another's features.
"""

import operator
import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from functools import cached_property, partial
from importlib.metadata import version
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
    describe_hardware,
    language_model_dtype,
    prepare_memory,
    silence_transformers,
)

Vectors = NDArray[np.float32]
Tokens = NDArray[np.int32]

LEAST_COSINE = 0.9997
_LENGTH_STEP, _LEAST_ROOM = 16, 8
_BATCH_TOKENS = {"cpu": 1024, "other": 16384}
_TOKENIZED_AT_ONCE = 1024
# A shard is what a killed run loses at most, and what a cluster's worker gets at once.
_SHARD_BATCHES = 16
_KERNEL_SWITCHES = ("ONEDNN_", "DNNL_", "MKL_CBWR", "MKL_ENABLE", "ATEN_CPU", "NVIDIA_TF32", "CUBLAS_")
_PROBES = (
    "Yes.",
    "How long should I boil an egg, if I like the yolk soft?",
    "Sorry, I can't help with that request.",
    "1) Mix 200 g of flour with water.\n2) Bake at 180 °C!",
)


class SpecialTokens(NamedTuple):
    """The special tokens around a prompt and its reply."""

    opening: list[int]
    between: list[int]
    closing: list[int]


class Encoder:
    def __init__(self, folder: Path, max_tokens: int, prompt: str | None = None) -> None:
        """`prompt` is as `embed.prompt`."""
        prepare_memory()
        self._prompt = prompt
        self._folder, self._device, self._max_tokens = folder, best_device(), max_tokens
        self._exact = self._load(torch.float32)
        self._rows_are_alike: dict[int, bool] = {}
        self._room = max_tokens - 1 - sum(map(len, self._frame))
        if self._room < _LEAST_ROOM:
            raise BadInput(
                f"embed.max_tokens is {max_tokens}, and embed.model's template leaves no room in it."
            )

    @cached_property
    def hidden_size(self) -> int:
        return int(self._transformer.config.hidden_size)

    @property
    def _transformer(self) -> Any:
        return self._exact.transformers_model

    @cached_property
    def numerics_fingerprint(self) -> str:
        """All that a vector's last bits depend on, besides the model and the text."""
        versions = [
            version(name) for name in ("torch", "transformers", "sentence-transformers", "tokenizers")
        ]
        switches = sorted(item for item in os.environ.items() if item[0].startswith(_KERNEL_SWITCHES))
        precision = self._model.dtype, torch.get_float32_matmul_precision()
        shapes = _LENGTH_STEP, _BATCH_TOKENS, cutting.CHARACTERS_PER_TOKEN, self._packs
        return str([precision, describe_hardware(self._device), versions, switches, shapes])

    def width(self, middle: bool) -> int:
        return self._probes.shape[1] - (0 if middle else self.hidden_size)

    def tokens_of(self, texts: Sequence[tuple[str, str]]) -> list[Tokens]:
        """Of a prompt with a reply. A prompt that does not fit loses its start."""
        (opening, between, closing), room, fitted = self._frame, self._room, []
        for start in range(0, len(texts), _TOKENIZED_AT_ONCE):
            some = texts[start : start + _TOKENIZED_AT_ONCE]
            prompts = self._tokens([self._lead * bool(p) + cutting.keep_end(p, room) for p, _ in some])
            leads = (" " if prompt and self._prompt is not None else self._lead for prompt, _ in some)
            replies = self._tokens(
                [a + cutting.keep_start(r, room) for a, (_, r) in zip(leads, some, strict=True)]
            )
            for prompt, reply in zip(prompts, replies, strict=True):
                kept = prompt[max(0, len(prompt) + len(reply) - room) :]
                fitted.append(np.array([*opening, *kept, *between, *reply[:room], *closing], np.int32))
        return fitted

    def padded_length(self, text: Tokens) -> int:
        # Always some padding: a batch with none would take another attention kernel.
        return min((len(text) // _LENGTH_STEP + 1) * _LENGTH_STEP, self._max_tokens)

    def batch_rows(self, length: int) -> int:
        # An expert's matrices take their shape from all the tokens that a batch routes to it.
        if any(
            "expert" in key and value
            for key, value in vars(self._transformer.config).items()
            if key[0] != "_"
        ):
            return 1
        return max(1, _BATCH_TOKENS.get(self._device.type, _BATCH_TOKENS["other"]) // length)

    def shards(self, texts: Sequence[Tokens]) -> list[list[int]]:
        """The texts' numbers, in groups that `vectors` can take."""
        if self._packs:
            rows = packing.pack_rows(list(map(len, texts)), self._packed_length)
            size = _SHARD_BATCHES * torch.get_num_threads()
            return [list(chain(*rows[start : start + size])) for start in range(0, len(rows), size)]
        return [
            group[start : start + size]
            for length, group in sorted(self._by_length(texts).items())
            for size in [_SHARD_BATCHES * self.batch_rows(length)]
            for start in range(0, len(group), size)
        ]

    def vectors(self, texts: Sequence[Tokens], middle: bool) -> Vectors:
        """For the texts of one shard. On a cluster, it was cut by an encoder that may not pack."""
        if self._packs:
            pooled = partial(self._pooled_alone, middle=middle)
            return np.concatenate(
                packing.encode_packed(self._transformer, texts, self._packed_length, pooled)
            )
        vectors = np.empty((len(texts), self.width(middle)), np.float32)
        for numbers in self._by_length(texts).values():
            vectors[numbers] = self._of_one_length([texts[number] for number in numbers], middle)
        return vectors

    @cached_property
    def _packs(self) -> bool:
        is_plain = self._device.type == "cpu" and self._model is self._exact
        return is_plain and packing.supports(self._transformer) and self._pools_last_layer

    @property
    def _pools_last_layer(self) -> bool:
        after = {type(module).__name__ for module in list(self._exact)[1:]}
        return after <= {"Pooling", "Dense", "Normalize"}

    @property
    def _packed_length(self) -> int:
        return max(_BATCH_TOKENS["cpu"], self._max_tokens)

    def _by_length(self, texts: Sequence[Tokens]) -> dict[int, list[int]]:
        by_length = defaultdict(list)
        for number, text in enumerate(texts):
            by_length[self.padded_length(text)].append(number)
        return by_length

    def _of_one_length(self, texts: Sequence[Tokens], middle: bool) -> Vectors:
        length = self.padded_length(texts[0])
        rows, model = self.batch_rows(length), self._model_for(length)
        batches = (texts[start : start + rows] for start in range(0, len(texts), rows))
        return np.concatenate([self._forward(model, b, rows, length, middle)[: len(b)] for b in batches])

    @cached_property
    def _model(self) -> Any:
        """In bfloat16 if the hardware has it, and if made-up texts show that this model bears it."""
        if language_model_dtype(self._device) != torch.bfloat16:
            return self._exact
        half = self._load(torch.bfloat16)
        return half if self._agree(self._probe(half), self._probes) else self._exact

    def _agree(self, half: Vectors, exact: Vectors) -> bool:
        parts = (np.hsplit(vectors, [-self.hidden_size]) for vectors in (half, exact))
        return all(np.einsum("nd,nd->n", *pair).min() >= LEAST_COSINE for pair in zip(*parts, strict=True))

    @cached_property
    def _probes(self) -> Vectors:
        return self._probe(self._exact)

    def _probe(self, model: Any) -> Vectors:
        texts = self.tokens_of([("", text) for text in _PROBES])
        return self._forward(model, texts, len(texts), max(map(self.padded_length, texts)), middle=True)

    def _model_for(self, length: int) -> Any:
        """Half precision would blow a last-bit difference between a batch's rows up to a thousandth. So a
        shape gets it only if one made-up text comes out the same in every row."""
        if self._model is not self._exact and length not in self._rows_are_alike:
            text = np.resize(self.tokens_of([("", " ".join(_PROBES))])[0], length - 1)
            vectors = self._forward(self._model, [text], self.batch_rows(length), length, middle=True)
            self._rows_are_alike[length] = bool((vectors == vectors[0]).all())
        return self._model if self._rows_are_alike.get(length) else self._exact

    @torch.inference_mode()
    def _forward(self, model: Any, batch: Sequence[Tokens], rows: int, length: int, middle: bool) -> Vectors:
        ids, real = self._padded(batch, rows, length, self._tokenizer.pad_token_id or 0)
        model.transformers_model.config.output_hidden_states = middle
        output: Any = model({"input_ids": ids, "attention_mask": real, **self._prompt_length})
        layers = output["all_layer_embeddings"] if middle else [None]
        return _concatenate_pooled(output["sentence_embedding"], layers[len(layers) // 2], real)

    def _pooled_alone(self, last: torch.Tensor, halfway: torch.Tensor, middle: bool) -> Vectors:
        real = torch.ones(last.shape[:2], dtype=torch.long)
        features: Any = {"token_embeddings": last, "attention_mask": real, **self._prompt_length}
        for module in list(self._exact)[1:]:
            features = module(features)
        return _concatenate_pooled(features["sentence_embedding"], halfway if middle else None, real)

    @cached_property
    def _prompt_length(self) -> dict[str, int]:
        """Some models leave their prompt out of the mean."""
        return {"prompt_length": len(self._frame.opening)} if self._instruction else {}

    def _padded(self, batch: Sequence[Tokens], rows: int, length: int, padding: int) -> list[torch.Tensor]:
        """The tokens and their mask. A batch with too few texts repeats them."""
        ids, mask = np.full((rows, length), padding), np.zeros((rows, length), np.int64)
        for row in range(rows):
            text = batch[row % len(batch)]
            ids[row, : len(text)], mask[row, : len(text)] = text, 1
        return [torch.tensor(table, device=self._device) for table in (ids, mask)]

    def _load(self, dtype: torch.dtype) -> Any:
        options = {"dtype": dtype, "use_safetensors": True}
        # A classifier's head goes unused here, which the library would report at each load.
        with silence_transformers() if hub.is_classifier(self._folder) else nullcontext():
            return SentenceTransformer(
                str(self._folder), device=str(self._device), model_kwargs=options
            ).eval()

    def _tokens(self, texts: Sequence[str]) -> list[list[int]]:
        distinct = list(dict.fromkeys(texts))
        ids = self._tokenizer(distinct, add_special_tokens=False, verbose=False).input_ids
        # A text that spells a token with no embedding must not be the one that fails.
        known = self._transformer.get_input_embeddings().num_embeddings
        by_text = {text: [t for t in some if t < known] for text, some in zip(distinct, ids, strict=True)}
        return [by_text[text] for text in texts]

    @cached_property
    def _tokenizer(self) -> Any:
        return self._exact.tokenizer

    @cached_property
    def _frame(self) -> SpecialTokens:
        """Where the library's own tokens for two texts part, and where they meet again."""
        one, other = map(self._wrapped, "ab")
        start, end = (list(map(operator.eq, one[::way], other[::way])).index(False) for way in (1, -1))
        return SpecialTokens(one[:start], [], one[len(one) - end :])

    def _wrapped(self, text: str) -> Any:
        if self._prompt is None:
            return self._tokenizer(text).input_ids
        return self._exact.preprocess([text], prompt=self._instruction)["input_ids"][0].tolist()

    @cached_property
    def _instruction(self) -> str | None:
        if self._prompt not in ("auto", "own"):
            return self._prompt
        return self._exact.prompts.get(self._exact.default_prompt_name) or None

    @cached_property
    def _lead(self) -> str:
        """Many tokenizers join a prompt's last space to the next word."""
        return " " * (self._instruction or "").endswith(" ")


def _concatenate_pooled(embeddings: torch.Tensor, layer: torch.Tensor | None, real: torch.Tensor) -> Vectors:
    """The embeddings and, beside them, the mean of a layer's real tokens. Each has length 1."""
    parts = [embeddings.float(), *([] if layer is None else [(layer.float() * real[..., None]).sum(dim=1)])]
    return torch.cat([torch.nn.functional.normalize(part, dim=1) for part in parts], dim=1).cpu().numpy()
