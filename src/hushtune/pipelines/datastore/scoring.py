"""The log-probability of a text's tokens: by the model alone, with kNN, and with retrieval in context."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from hushtune.base.arrays import Floats
from hushtune.pipelines.datastore.knn import Mix
from hushtune.pipelines.datastore.language import Language
from hushtune.pipelines.datastore.passages import Passage, Passages
from hushtune.pipelines.datastore.search import Searcher

_QUERY_TOKENS = 64
# A document's first tokens have no query, so the first retrieval comes sooner.
_FIRST_STRIDE = 16


def with_knn(language: Language, tokens: list[int], searchers: Sequence[Searcher], mix: Mix) -> Floats:
    """A row for the model alone, and one for each searcher."""
    parts = [np.empty((1 + len(searchers), 0))]
    for window, new in language.windows(tokens):
        logs, states = language.scored(window, new)
        mixed = [mix.mixed(logs, searcher.nearest(states, mix.k), window[-new:]) for searcher in searchers]
        parts.append(np.array([logs, *mixed]))
    return np.concatenate(parts, axis=1)


def in_context(language: Language, tokens: list[int], passages: Passages, stride: int) -> Floats:
    """Every `stride` tokens a passage is fetched, by tokens that have been scored already."""
    parts, stride = [np.empty(0)], min(stride, language.window // 2)
    for window, new in language.windows(tokens, stride, min(stride, _FIRST_STRIDE)):
        passage = passages.best(language.text(window[:-new][-_QUERY_TOKENS:]))
        parts.append(language.scored(behind(language, passage, window, language.room), new)[0])
    return np.concatenate(parts)


def behind(language: Language, passage: Passage | None, tokens: list[int], room: int) -> list[int]:
    """The passage gets the room that the tokens leave, and at least a third."""
    if passage is None:
        return tokens[-room:]
    front = language.tokens(f"{passage.text}\n\n")[: max(room - len(tokens), room // 3)]
    own = tokens[1:] if tokens[0] == front[0] else tokens
    return front + own[len(front) - room :]


def perplexity(logs: Iterable[Floats]) -> float:
    return math.exp(-np.concatenate(list(logs)).mean())
