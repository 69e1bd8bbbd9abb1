"""Counts that describe how a reply is written. A mean of token vectors loses them."""

import re
from typing import NamedTuple

import numpy as np

from hushtune.base.arrays import Floats

# In characters. The words of a much longer text would take gigabytes.
_COUNTED = 200_000
_PATTERNS = {
    "questions": r"\?",
    "exclamations": "!",
    "lines": "\n",
    "commas": ",",
    "stops": r"\.",
    "numbers": r"\d+",
    "shouted words": r"\b[A-Z]{3,}\b",
    "names": r"(?<=\w )[A-Z][a-z]",
    "slips": r"[.,!?][A-Za-z.!?]|\bi\b| [,.]",
}


class PromptWords(NamedTuple):
    """The words of a prompt, which a reply's are compared with."""

    words: set[str]
    triples: set[tuple[str, ...]]
    question_words: set[str]


def split_prompt(prompt: str, question: str) -> PromptWords:
    """Split a prompt into words and word triples, once for all its replies. `question` is its last turn."""
    words = _split_words(prompt[-_COUNTED:])
    return PromptWords(set(words), _collect_triples(words), set(_split_words(question[-_COUNTED:])))


def compute_style_features(prompt: PromptWords, reply: str) -> Floats:
    """Return a vector of a reply's length, punctuation, repeats, overlap with its prompt, and habits.

    Counts are on a log scale, so that none swamps the rest.
    """
    length, ending = len(reply), reply[-1:]
    reply = reply[:_COUNTED]
    words = _split_words(reply)
    distinct = set(words)
    counts = [
        length,
        *(len(re.findall(pattern, reply)) for pattern in _PATTERNS.values()),
        len(words) - len(distinct),
        sum(len(word) > 6 for word in distinct),
        len(distinct - prompt.words),
        len(distinct & prompt.question_words),
        len(_collect_triples(words) & prompt.triples),
    ]
    habits = [ending == "?", ending.isalnum(), reply[:1].islower()]
    return np.concatenate([np.log1p(counts), habits])


def _split_words(text: str) -> list[str]:
    """Return the text's words in lower case."""
    return re.findall(r"\w+", text.lower())


def _collect_triples(words: list[str]) -> set[tuple[str, ...]]:
    """Return every distinct run of three consecutive words."""
    return set(zip(words, words[1:], words[2:], strict=False))
