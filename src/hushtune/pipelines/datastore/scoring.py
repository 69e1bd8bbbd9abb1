"""The log-probability of a text's tokens: by the model alone, with kNN, and with retrieval in context."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from hushtune.base.arrays import Floats
from hushtune.pipelines.datastore.knn import KnnParams
from hushtune.pipelines.datastore.language_model import LanguageModel
from hushtune.pipelines.datastore.passages import Passage, Passages
from hushtune.pipelines.datastore.search import Searcher

_QUERY_TOKENS = 64
# A document's first tokens have no query, so the first retrieval comes sooner.
_FIRST_STRIDE = 16


def score_with_knn(
    lm: LanguageModel, tokens: list[int], searchers: Sequence[Searcher], knn_params: KnnParams
) -> Floats:
    """Return each token's log-probability: a row for the model alone, then one for kNN with each searcher."""
    parts = [np.empty((1 + len(searchers), 0))]
    for window, new in lm.split_into_windows(tokens):
        log_probs, states = lm.score(window, new)
        mixed = [
            knn_params.interpolate(log_probs, searcher.find_nearest(states, knn_params.k), window[-new:])
            for searcher in searchers
        ]
        parts.append(np.array([log_probs, *mixed]))
    return np.concatenate(parts, axis=1)


def score_in_context(lm: LanguageModel, tokens: list[int], passages: Passages, stride: int) -> Floats:
    """Return each token's log-probability, with a retrieved passage in front of the text.

    A new passage is fetched every `stride` tokens. The query holds only tokens that have been scored already.
    """
    parts, stride = [np.empty(0)], min(stride, lm.window // 2)
    for window, new in lm.split_into_windows(tokens, stride, min(stride, _FIRST_STRIDE)):
        passage = passages.find_best(lm.detokenize(window[:-new][-_QUERY_TOKENS:]))
        parts.append(lm.score(prepend_passage(lm, passage, window, lm.context_length), new)[0])
    return np.concatenate(parts)


def prepend_passage(
    lm: LanguageModel, passage: Passage | None, tokens: list[int], max_tokens: int
) -> list[int]:
    """Return the tokens with a passage in front, cut to `max_tokens` in all.

    The passage gets the room that the tokens leave, and at least a third. The tokens lose their start.
    """
    if passage is None:
        return tokens[-max_tokens:]
    front = lm.tokenize(f"{passage.text}\n\n")[: max(max_tokens - len(tokens), max_tokens // 3)]
    own = tokens[1:] if tokens[0] == front[0] else tokens
    return front + own[len(front) - max_tokens :]


def compute_perplexity(log_probs: Iterable[Floats]) -> float:
    """Return the perplexity of all tokens together, from each document's log-probabilities."""
    return math.exp(-np.concatenate(list(log_probs)).mean())
