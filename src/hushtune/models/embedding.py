"""Embeddings of a prompt with a reply. A text's embedding depends on that text alone."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sentence_transformers import SentenceTransformer

from hushtune.models.device import best_device
from hushtune.progress import progress_bar

_LENGTH_STEP = 16
_BATCH_TOKENS = {"cpu": 1024, "other": 16384}


class Embedder:
    def __init__(self, folder: Path, max_tokens: int) -> None:
        self._device = best_device()
        options = {"dtype": torch.float32, "use_safetensors": True}
        self._model = SentenceTransformer(str(folder), device=str(self._device), model_kwargs=options).eval()
        self._tokenizer = self._model.tokenizer
        self._encoder: Any = self._model.transformers_model
        self._max_tokens = max_tokens
        self._opening, self._closing = self._special_tokens()

    def embed(self, prompts: Sequence[str], replies: Sequence[str]) -> NDArray[np.float32]:
        """Unit-length rows. A prompt that does not fit loses its start, so that the reply survives."""
        return self._pooled(prompts, replies, middle=False)

    def at_two_depths(self, texts: Sequence[str]) -> list[NDArray[np.float32]]:
        """The usual embeddings, and the mean over tokens of the middle layer. Both have unit length."""
        return np.hsplit(
            self._pooled([""] * len(texts), texts, middle=True), [-self._encoder.config.hidden_size]
        )

    def _pooled(self, prompts: Sequence[str], replies: Sequence[str], middle: bool) -> NDArray[np.float32]:
        texts = [self._fit(*pair) for pair in zip(self._tokens(prompts), self._tokens(replies), strict=True)]
        by_length = defaultdict(list)
        for text in dict.fromkeys(texts):
            by_length[self._padded_length(text)].append(text)
        vectors: dict[tuple[int, ...], NDArray[np.float32]] = {}
        with progress_bar("Embedding", sum(map(len, by_length.values()))) as advance:
            for length, group in by_length.items():
                rows = max(1, _BATCH_TOKENS.get(self._device.type, _BATCH_TOKENS["other"]) // length)
                for start in range(0, len(group), rows):
                    batch = group[start : start + rows]
                    vectors.update(zip(batch, self._forward(batch, rows, length, middle), strict=False))
                    advance(len(batch))
        return np.stack([vectors[text] for text in texts])

    @torch.inference_mode()
    def _forward(
        self, batch: list[tuple[int, ...]], rows: int, length: int, middle: bool
    ) -> NDArray[np.float32]:
        """The shape follows from a text's own length. Rounding differs between shapes, so padding to the
        longest batch-mate, or a short last batch, would let one record move another's features."""
        ids = torch.full((rows, length), self._tokenizer.pad_token_id or 0)
        mask = torch.zeros((rows, length), dtype=torch.long)
        for row in range(rows):
            text = batch[row % len(batch)]
            ids[row, : len(text)], mask[row, : len(text)] = torch.tensor(text), 1
        features = {"input_ids": ids.to(self._device), "attention_mask": mask.to(self._device)}
        self._encoder.config.output_hidden_states = middle
        output = self._model(features)
        pooled = [output["sentence_embedding"]]
        if middle:
            layers = output["all_layer_embeddings"]
            pooled.append((layers[len(layers) // 2] * mask.to(self._device)[..., None]).sum(dim=1))
        return torch.cat([torch.nn.functional.normalize(part, dim=1) for part in pooled], dim=1).cpu().numpy()

    def _padded_length(self, text: tuple[int, ...]) -> int:
        # Always some padding: a batch with none would take another attention kernel.
        return min((len(text) // _LENGTH_STEP + 1) * _LENGTH_STEP, self._max_tokens)

    def _fit(self, prompt: list[int], reply: list[int]) -> tuple[int, ...]:
        room = self._max_tokens - 1 - len(self._opening) - len(self._closing)
        return (*self._opening, *(prompt + reply[:room])[-room:], *self._closing)

    def _tokens(self, texts: Sequence[str]) -> list[list[int]]:
        distinct = list(dict.fromkeys(texts))
        ids = self._tokenizer(distinct, add_special_tokens=False, verbose=False).input_ids
        by_text = dict(zip(distinct, ids, strict=True))
        return [by_text[text] for text in texts]

    def _special_tokens(self) -> tuple[list[int], list[int]]:
        plain, wrapped = self._tokens(["a"])[0], self._tokenizer("a").input_ids
        start = wrapped.index(plain[0])
        return wrapped[:start], wrapped[start + len(plain) :]
