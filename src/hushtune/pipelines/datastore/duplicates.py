"""Near-duplicates: documents that hold much of another one's text, word for word."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from hushtune.pipelines.datastore.documents import Document

WORDS = 8
LEAST_SHARE = 0.3


class NearDuplicate(NamedTuple):
    """Two documents that share much of their text."""

    original: str
    """The id of the document that was looked for."""
    stored: str
    """The id of the document that shares its text."""
    share: float
    """The share of the shorter one's n-grams of `WORDS` words that the other has too."""


def find_near_duplicates(documents: Sequence[Document], stored: Iterable[Document]) -> list[NearDuplicate]:
    """Return each pair of one of `documents` and a `stored` one that share `LEAST_SHARE` of their n-grams.

    `stored` is read once, and is not kept in memory.
    """
    if not documents:
        return []
    owners, sizes = defaultdict(list), []
    for number, document in enumerate(documents):
        ngrams = _hash_ngrams(document.text)
        sizes.append(len(ngrams))
        for ngram in ngrams:
            owners[ngram].append(number)
    copies = []
    for other in stored:
        ngrams = _hash_ngrams(other.text)
        for number, shared in Counter(n for ngram in ngrams & owners.keys() for n in owners[ngram]).items():
            share = shared / min(sizes[number], len(ngrams))
            if share >= LEAST_SHARE:
                copies.append(NearDuplicate(documents[number].id, other.id, share))
    return sorted(copies)


def _hash_ngrams(text: str) -> set[int]:
    """Return the hashes of a text's runs of `WORDS` words, ignoring case and punctuation."""
    words = re.findall(r"\w+", text.casefold()) or [text]
    return {hash(tuple(words[start : start + WORDS])) for start in range(max(1, len(words) - WORDS + 1))}
