"""Words of the embedder's own vocabulary that point in a direction, to tell a generator where to go."""

from itertools import islice
from pathlib import Path

import numpy as np
from scipy.special import softmax

from hushtune.base.arrays import Floats
from hushtune.pipelines.text.points import QuantizedEmbedder
from hushtune.privacy.rows import normalize_rows

_SHORTLIST = 20
_TEMPERATURE = 0.05
# A tokenizer lists common words first. Among many rare ones, some would fit the noise by chance.
_RARITY, _COMMON = 0.02, 500


class Vocabulary:
    def __init__(self, placer: QuantizedEmbedder, words: list[str]) -> None:
        self._words = words
        vectors = placer.embedded(self._words).astype(np.float64)
        # Single words have much in common that says nothing about any of them.
        self._directions = normalize_rows(vectors - vectors.mean(axis=0))
        self._rarity = _RARITY * np.log(np.arange(len(self._words)) + _COMMON)

    def toward(self, direction: Floats) -> dict[str, float]:
        """The best words, in order, each with its chance of being drawn."""
        scores = self._directions @ normalize_rows(direction[None])[0] - self._rarity
        best = np.argsort(-scores, kind="stable")[:_SHORTLIST]
        return dict(zip((self._words[n] for n in best), softmax(scores[best] / _TEMPERATURE), strict=True))


def whole_words(embedder: Path, size: int) -> list[str]:
    """The first tokens of three letters or more that are a word alone, and not only the end of one."""
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(embedder)
    pieces = tokenizer.batch_decode([[token] for token in range(len(tokenizer))])
    letters = {
        token: piece for token, piece in enumerate(pieces) if len(w := piece.strip()) > 2 and w.isalpha()
    }
    if not letters:
        return []
    alone = tokenizer([f" {piece.strip()}" for piece in letters.values()], add_special_tokens=False).input_ids
    words = (
        piece.strip() for (token, piece), ids in zip(letters.items(), alone, strict=True) if ids == [token]
    )
    return list(islice(words, size))
