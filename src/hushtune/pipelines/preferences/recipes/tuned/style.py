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


class Asked(NamedTuple):
    """What a reply is compared with in its prompt."""

    words: set[str]
    triples: set[tuple[str, ...]]
    question_words: set[str]


def read_prompt(prompt: str, question: str) -> Asked:
    """Splits a prompt into words, once for all of its replies. `question` is its last turn."""
    words = _words(prompt[-_COUNTED:])
    return Asked(set(words), _triples(words), set(_words(question[-_COUNTED:])))


def style_of(asked: Asked, reply: str) -> Floats:
    """Counts are on a log scale, so that none swamps the rest."""
    length, reply, ending = len(reply), reply[:_COUNTED], reply[-1:]
    words = _words(reply)
    distinct = set(words)
    counts = [
        length,
        *(len(re.findall(pattern, reply)) for pattern in _PATTERNS.values()),
        len(words) - len(distinct),
        sum(len(word) > 6 for word in distinct),
        len(distinct - asked.words),
        len(distinct & asked.question_words),
        len(_triples(words) & asked.triples),
    ]
    habits = [ending == "?", ending.isalnum(), reply[:1].islower()]
    return np.concatenate([np.log1p(counts), habits])


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.lower())


def _triples(words: list[str]) -> set[tuple[str, ...]]:
    return set(zip(words, words[1:], words[2:], strict=False))
