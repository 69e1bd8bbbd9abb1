"""Words of the embedder's own vocabulary that point in a direction, to tell a generator where to go."""

from pathlib import Path

import numpy as np
from scipy.special import softmax

from hushtune.base.arrays import Floats
from hushtune.pipelines.text.points import QuantizedEmbedder
from hushtune.privacy.rows import normalize_rows

_SHORTLIST = 20
_TEMPERATURE = 0.05
# A tokenizer lists common words first. Among many rare ones, some would fit the noise by chance.
_RARITY_PENALTY = 0.02
_COMMON_WORDS = 500


class Vocabulary:
    """Embedded words, commonest first, that can be searched by direction."""

    def __init__(self, embedder: QuantizedEmbedder, words: list[str]) -> None:
        self._words = words
        vectors = embedder.embed_texts(words).astype(np.float64)
        # Single words have much in common that says nothing about any of them.
        self._directions = normalize_rows(vectors - vectors.mean(axis=0))
        self._penalties = _RARITY_PENALTY * np.log(np.arange(len(words)) + _COMMON_WORDS)

    def find_nearest_words(self, direction: Floats) -> dict[str, float]:
        """Return the words that best match a direction, best first, each with its chance of being drawn."""
        scores = self._directions @ normalize_rows(direction[None])[0] - self._penalties
        best = np.argsort(-scores, kind="stable")[:_SHORTLIST]
        chances = softmax(scores[best] / _TEMPERATURE)
        return {self._words[number]: chance for number, chance in zip(best, chances, strict=True)}


def list_whole_words(folder: Path, size: int) -> list[str]:
    """Return a tokenizer's first `size` tokens that are words of three letters or more, and not endings."""
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder)
    pieces = [piece.strip() for piece in tokenizer.batch_decode([[token] for token in range(len(tokenizer))])]
    candidates = {token: piece for token, piece in enumerate(pieces) if len(piece) > 2 and piece.isalpha()}
    if not candidates:
        return []
    # A word, unlike an ending, is still the same one token when it follows a space.
    encoded = tokenizer([f" {piece}" for piece in candidates.values()], add_special_tokens=False).input_ids
    words = [piece for (token, piece), ids in zip(candidates.items(), encoded, strict=True) if ids == [token]]
    return words[:size]
