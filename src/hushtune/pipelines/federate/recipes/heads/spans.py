"""What an answering head sees of each token: the frozen encoder's state, and cues from the question.

Each window runs through the encoder by itself, so no other row can change its rounding.
"""

import re
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoModel, AutoTokenizer

from hushtune.base.arrays import Flags, Floats, Integers
from hushtune.base.cache import Cache
from hushtune.base.files import Json, hash_json
from hushtune.models import hub
from hushtune.models.device import best_device, describe_hardware, prepare_memory
from hushtune.pipelines.federate.examples import Framer, Window
from hushtune.pipelines.federate.settings import Model

_ASKS = (r"\bwho", r"\b(when|year|century|date)\b", r"\bwhere\b", r"\bhow (many|much|long)|percent", "")
_REACHES = (2, 5, 12)
_SHAPES = 10
CUES = 4 + 2 * len(_REACHES) + _SHAPES * len(_ASKS)
_LONGEST_ANSWER, _MOST_WINDOWS = 12, 64
# Beside a state of length 1.
_CUE_WEIGHT = 0.5


class Reader:
    def __init__(self, folder: Path, max_tokens: int, cache: Cache | None) -> None:
        prepare_memory()
        self._framer = Framer(AutoTokenizer.from_pretrained(folder), Model(max_tokens=max_tokens))
        model = AutoModel.from_pretrained(folder, dtype=torch.float32, use_safetensors=True)
        self._model, self.width = model.to(device := best_device()).eval(), model.config.hidden_size + CUES
        versions = [version(name) for name in ("torch", "transformers")]
        self._cache, self._identity = (
            cache,
            [hub.read_folder_revision(folder), max_tokens, describe_hardware(device), versions],
        )

    def tokens_of(self, record: Json) -> tuple[Floats, list[tuple[int, int]]]:
        """A row for each token of each window, and where it lies in the text."""
        windows = [window for window in self._framer.windows(record)[:_MOST_WINDOWS] if window.places]
        key = hash_json(["spans", self._identity, record["text"], record["question"]])
        if (kept := dict(self._cache.get_many([key]) if self._cache else ()).get(key)) is None:
            kept = b"".join(self._rows(record, window).astype(np.float16).tobytes() for window in windows)
            if self._cache:
                self._cache.put_many([(key, kept)])
        rows: Any = np.frombuffer(kept, np.float16).reshape(-1, self.width)
        return rows, [place for window in windows for place in window.places]

    @torch.inference_mode()
    def _rows(self, record: Json, window: Window) -> Floats:
        ids = torch.tensor([window.example.tokens], device=self._model.device)
        # A text that spells a token with no embedding must not be the one that fails.
        ids = ids.clamp(max=self._model.get_input_embeddings().num_embeddings - 1)
        layers = self._model(input_ids=ids, output_hidden_states=True).hidden_states
        question, text = slice(1, (window.example.second or 0) - 1), slice(window.example.second, -1)
        states, last = (layers[n][0].cpu().numpy() for n in (len(layers) // 2, -1))
        words = np.array(window.example.tokens)
        shapes = _shapes(record["text"], window.places)
        asks = [re.search(pattern, record["question"], re.IGNORECASE) is not None for pattern in _ASKS]
        cues = [
            *_matches(
                words[text],
                words[question],
                shapes[:, 2] > 0,
                unit_length(last[text]),
                unit_length(last[question]),
            ),
            np.kron(asks, shapes),
        ]
        return np.column_stack(
            [unit_length(states[text] - states[text].mean(axis=0)), _CUE_WEIGHT * np.column_stack(cues)]
        )


def _matches(words: Floats, asked: Floats, is_stop: Flags, states: Floats, question: Floats) -> list[Floats]:
    """An answer lies near the question's words, in the sentence most like it, and is not one of them."""
    is_asked = np.isin(words, asked)
    _, kinds, counts = np.unique(words, return_inverse=True, return_counts=True)
    rare, likeness = is_asked / counts[kinds], (states @ question.T).max(axis=1, initial=0)
    sums, at = np.append(0, np.cumsum(rare)), np.arange(len(words))
    before = [(sums[at] - sums[np.maximum(at - reach, 0)]) / reach**0.5 for reach in _REACHES]
    after = [(sums[np.minimum(at + 1 + reach, len(at))] - sums[at + 1]) / reach**0.5 for reach in _REACHES]
    sentences: Integers = np.cumsum(is_stop) - is_stop
    shared = np.bincount(sentences, rare)
    alike = np.bincount(sentences, likeness) / np.bincount(sentences)
    whole = [2 * shared / max(shared.max(), 1), 2 * np.exp(10 * (alike - alike.max()))]
    return [is_asked.astype(np.float64), likeness, *before, *after, *(each[sentences] for each in whole)]


def _shapes(text: str, places: Sequence[tuple[int, int]]) -> Floats:
    def shape(left: int, right: int) -> list[bool]:
        word, before, after = text[left:right], text[max(left - 2, 0) : left], text[right : right + 2]
        return [
            word[:1].isupper(),
            word[:1].isdigit(),
            word in ".?!" and not after.strip().islower() and after[:1].isspace(),
            not word[:1].isalnum(),
            before[-1:].isalnum(),
            after[:1].isalnum(),
            after[:1] in ".,;:)",
            after[1:].isupper(),
            not before[:1].isalnum(),
            len(word) <= 3 and word.islower(),
        ]

    return np.array([shape(*place) for place in places], np.float64)


def unit_length(rows: Floats) -> Floats:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-9)


def likeliest(scores: Floats, places: Sequence[tuple[int, int]]) -> slice:
    """The best short span, from each token's scores as a start and as an end."""
    spans = [
        (scores[first, 0] + scores[last, 1], places[first][0], places[last][1])
        for first in range(len(places))
        for last in range(first, min(first + _LONGEST_ANSWER, len(places)))
        # The next window starts further back.
        if places[last][0] >= places[first][0]
    ]
    return slice(*max(spans, default=(0, 0, 0))[1:])
