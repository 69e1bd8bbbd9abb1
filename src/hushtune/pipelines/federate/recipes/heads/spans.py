"""What an answering head sees of each token: the frozen encoder's state, and cues from the question.

Each window runs through the encoder by itself, so no other row can change its rounding.
"""

import re
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from hushtune.base.arrays import Flags, Floats, Integers
from hushtune.base.cache import Cache
from hushtune.base.files import Json, hash_json
from hushtune.models import hub
from hushtune.pipelines.federate.tokens import InputBuilder, Window

# The last matches every question.
_QUESTION_KINDS = (
    r"\bwho",
    r"\b(when|year|century|date)\b",
    r"\bwhere\b",
    r"\bhow (many|much|long)|percent",
    "",
)
# In tokens, on either side.
_NEIGHBOURHOODS = (2, 5, 12)
_SPELLING_FEATURES = 10
_CUES = 4 + 2 * len(_NEIGHBOURHOODS) + _SPELLING_FEATURES * len(_QUESTION_KINDS)
_LONGEST_ANSWER = 12
_MOST_WINDOWS = 64
# Beside a state of length 1.
_CUE_WEIGHT = 0.5


class TokenFeaturizer:
    """Describes each token of a text as a possible start or end of a question's answer."""

    def __init__(self, folder: Path, max_tokens: int, cache: Cache | None) -> None:
        import torch
        from transformers import AutoModel, AutoTokenizer

        from hushtune.models.device import best_device, describe_hardware, prepare_memory

        prepare_memory()
        device = best_device()
        model = AutoModel.from_pretrained(folder, dtype=torch.float32, use_safetensors=True)
        self.width = model.config.hidden_size + _CUES
        self._model = model.to(device).eval()
        self._builder = InputBuilder(AutoTokenizer.from_pretrained(folder), max_tokens)
        self._cache = cache
        versions = [version(name) for name in ("torch", "transformers")]
        self._fingerprint = [
            hub.read_folder_revision(folder),
            max_tokens,
            describe_hardware(device),
            versions,
        ]

    def featurize(self, record: Json) -> tuple[Floats, list[tuple[int, int]]]:
        """Return a row of features for each token of each window, and where each token lies in the text."""
        windows = [each for each in self._builder.split_into_windows(record)[:_MOST_WINDOWS] if each.offsets]
        key = hash_json(["spans", self._fingerprint, record["text"], record["question"]])
        content = dict(self._cache.get_many([key])).get(key) if self._cache else None
        if content is None:
            rows = [self._featurize_window(record, window) for window in windows]
            content = b"".join(each.astype(np.float16).tobytes() for each in rows)
            if self._cache:
                self._cache.put_many([(key, content)])
        features: Any = np.frombuffer(content, np.float16).reshape(-1, self.width)
        return features, [offset for window in windows for offset in window.offsets]

    def _featurize_window(self, record: Json, window: Window) -> Floats:
        """Return a row for each text token of a window: the encoder's middle state, and then its cues."""
        tokens = np.array(window.example.tokens)
        middle, last = self._compute_states(window.example.tokens)
        text_start = window.example.text_start or 0
        question, text = slice(1, text_start - 1), slice(text_start, -1)

        spelling = np.array(
            [_describe_spelling(record["text"], *each) for each in window.offsets], np.float64
        )
        ends_sentence = spelling[:, 2] > 0
        kinds = [re.search(kind, record["question"], re.IGNORECASE) is not None for kind in _QUESTION_KINDS]
        similarity = (normalize_rows(last[text]) @ normalize_rows(last[question]).T).max(axis=1, initial=0)
        cues = [
            *_compute_match_cues(tokens[text], tokens[question], ends_sentence, similarity),
            np.kron(kinds, spelling),
        ]
        states = normalize_rows(middle[text] - middle[text].mean(axis=0))
        return np.column_stack([states, _CUE_WEIGHT * np.column_stack(cues)])

    def _compute_states(self, tokens: list[int]) -> tuple[Floats, Floats]:
        """Run the encoder on one window, and return the states of its middle layer and of its last."""
        import torch

        with torch.inference_mode():
            ids = torch.tensor([tokens], device=self._model.device)
            # A text that spells a token with no embedding must not be the one that fails.
            ids = ids.clamp(max=self._model.get_input_embeddings().num_embeddings - 1)
            layers = self._model(input_ids=ids, output_hidden_states=True).hidden_states
            return layers[len(layers) // 2][0].cpu().numpy(), layers[-1][0].cpu().numpy()


def _compute_match_cues(
    tokens: Integers, question_tokens: Integers, ends_sentence: Flags, similarity: Floats
) -> list[Floats]:
    """Return columns that say how well each token, its neighbours and its sentence match the question.

    An answer lies near the question's words, in the sentence most like it, and is not one of them.
    `similarity` has each token's highest cosine to a token of the question.
    """
    is_asked = np.isin(tokens, question_tokens)
    _, kinds, counts = np.unique(tokens, return_inverse=True, return_counts=True)
    # A word that is rare in the text says more about where the answer is.
    matches = is_asked / counts[kinds]

    running, at = np.append(0, np.cumsum(matches)), np.arange(len(tokens))
    before = [(running[at] - running[np.maximum(at - size, 0)]) / size**0.5 for size in _NEIGHBOURHOODS]
    after = [
        (running[np.minimum(at + 1 + size, len(at))] - running[at + 1]) / size**0.5
        for size in _NEIGHBOURHOODS
    ]

    sentences: Integers = np.cumsum(ends_sentence) - ends_sentence
    sentence_matches = np.bincount(sentences, matches)
    sentence_similarity = np.bincount(sentences, similarity) / np.bincount(sentences)
    by_words = 2 * sentence_matches / max(sentence_matches.max(), 1)
    by_meaning = 2 * np.exp(10 * (sentence_similarity - sentence_similarity.max()))
    return [
        is_asked.astype(np.float64),
        similarity,
        *before,
        *after,
        by_words[sentences],
        by_meaning[sentences],
    ]


def _describe_spelling(text: str, left: int, right: int) -> list[bool]:
    """Return flags on the case, digits and punctuation of the token `text[left:right]` and around it.

    The third says whether it ends a sentence.
    """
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


def normalize_rows(rows: Floats) -> Floats:
    """Scale each row to length 1. A row of zeros stays so."""
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-9)


def find_best_span(scores: Floats, offsets: Sequence[tuple[int, int]]) -> slice:
    """Return the characters of the best short span, from each token's scores as a start and as an end."""
    spans = [
        (scores[first, 0] + scores[last, 1], offsets[first][0], offsets[last][1])
        for first in range(len(offsets))
        for last in range(first, min(first + _LONGEST_ANSWER, len(offsets)))
        # The next window starts further back.
        if offsets[last][0] >= offsets[first][0]
    ]
    _, start, end = max(spans, default=(0, 0, 0))
    return slice(start, end)
