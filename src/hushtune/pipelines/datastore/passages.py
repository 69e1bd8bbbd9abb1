"""BM25 over passages, for retrieval in context. Its statistics are computed in memory, and never saved."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import bm25s
import numpy as np

from hushtune.pipelines.datastore.catalogue import Entry
from hushtune.pipelines.datastore.store import Store


class Passage(NamedTuple):
    entry: Entry
    text: str


class Passages:
    def __init__(self, store: Store, entries: Sequence[Entry], words: int) -> None:
        self._store, self._places, corpus = store, [], []
        self._vocabulary: dict[str, int] = {}
        for entry in entries:
            text = store.text_of(entry)
            for span in _spans(text, words):
                self._places.append((entry, span))
                corpus.append(
                    [self._vocabulary.setdefault(t, len(self._vocabulary)) for t in _terms(text[span])]
                )
        self._index = bm25s.BM25()
        if self._vocabulary:
            self._index.index((corpus, dict(self._vocabulary)), show_progress=False)

    def best(self, query: str) -> Passage | None:
        """None if no passage shares a word with the query."""
        if not (terms := [term for term in _terms(query) if term in self._vocabulary]):
            return None
        entry, span = self._places[int(np.argmax(self._index.get_scores(terms)))]
        return Passage(entry, self._store.text_of(entry)[span])


def _spans(text: str, words: int) -> Iterator[slice]:
    """They overlap by half, and none crosses into another document."""
    found = [match.span() for match in re.finditer(r"\S{1,40}", text)]
    for first in range(0, max(1, len(found) - words // 2), words - words // 2):
        yield slice(found[first][0], found[min(first + words, len(found)) - 1][1])


def _terms(text: str) -> list[str]:
    return re.findall(r"\w\w+", text.casefold())
