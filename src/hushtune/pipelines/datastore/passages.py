"""BM25 over passages, for retrieval in context. Its statistics are computed in memory, and never saved."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import bm25s
import numpy as np

from hushtune.pipelines.datastore.catalogue import Entry
from hushtune.pipelines.datastore.store import Store


class Passage(NamedTuple):
    """A stretch of a stored document's text."""

    entry: Entry
    text: str


class Passages:
    """A BM25 index over the passages of some stored documents."""

    def __init__(self, store: Store, entries: Sequence[Entry], words: int) -> None:
        """Split the documents into passages of `words` words, and index them in memory."""
        self._store, self._places, corpus = store, [], []
        self._vocabulary: dict[str, int] = {}
        for entry in entries:
            text = store.read_text(entry)
            for span in _split_into_passages(text, words):
                self._places.append((entry, span))
                corpus.append(
                    [
                        self._vocabulary.setdefault(t, len(self._vocabulary))
                        for t in _split_into_terms(text[span])
                    ]
                )
        self._index = bm25s.BM25()
        if self._vocabulary:
            self._index.index((corpus, dict(self._vocabulary)), show_progress=False)

    def find_best(self, query: str) -> Passage | None:
        """Return the passage that BM25 ranks first for the query, or None if none shares a word with it."""
        terms = [term for term in _split_into_terms(query) if term in self._vocabulary]
        if not terms:
            return None
        entry, span = self._places[int(np.argmax(self._index.get_scores(terms)))]
        return Passage(entry, self._store.read_text(entry)[span])


def _split_into_passages(text: str, words: int) -> Iterator[slice]:
    """Yield the character spans of a text's passages of `words` words, which overlap by half."""
    found = [match.span() for match in re.finditer(r"\S{1,40}", text)]
    for first in range(0, max(1, len(found) - words // 2), words - words // 2):
        yield slice(found[first][0], found[min(first + words, len(found)) - 1][1])


def _split_into_terms(text: str) -> list[str]:
    """Return a text's words of two characters or more, in lower case, for BM25."""
    return re.findall(r"\w\w+", text.casefold())
