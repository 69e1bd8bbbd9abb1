"""Contrasts made by rule: a good reply against itself with junk added, or against another prompt's reply."""

import re
from collections.abc import Callable, Sequence

from hushtune.base.files import hash_json
from hushtune.pipelines.preferences.contrasts.written import Contrast, read_written_contrasts

_KINDS_A_REPLY = 2
# It shares no factor with the number of prompts, and leads to a prompt on another subject.
_STRIDE = 101

Rule = Callable[[str, str], str]
"""From a reply and another prompt's reply, to a worse reply."""


def _split_sentences(text: str) -> list[str]:
    """Return the text's sentences and lines."""
    return re.split(r"(?<=[.!?])\s+|\n+", text.strip())


def _scramble_words(text: str) -> str:
    """Return up to a dozen of the text's words, in an order that makes no sense."""
    return " ".join(sorted(set(re.findall(r"\w+", text.lower())), key=hash_json)[:12])


def _insert_stray_sentence(reply: str, other: str) -> str:
    """Put the other reply's first sentence into the middle of the reply, or before a single sentence."""
    sentences = _split_sentences(reply)
    middle = reply.index(sentences[len(sentences) // 2])
    return f"{reply[:middle]}{_split_sentences(other)[0]} {reply[middle:]}"


_RULES: dict[str, Rule] = {
    "stray ending": lambda reply, other: f"{reply} {_split_sentences(other)[-1]}",
    "repeats": lambda reply, other: reply + f" {_split_sentences(reply)[-1]}" * 2,
    "stray paragraph": lambda reply, other: f"{reply}\n\n{other}",
    "random words": lambda reply, other: f"{reply} {_scramble_words(other)}",
    "stray sentence": _insert_stray_sentence,
    "another answer": lambda reply, other: other,
}


def make_junk_contrasts() -> list[Contrast]:
    """Return a few junk variants of each written prompt's good reply. They are the same at every call."""
    good: Sequence[tuple[str, str]] = list(dict.fromkeys(each[:2] for each in read_written_contrasts()))
    kinds, contrasts = list(_RULES), list[Contrast]()
    for number, (prompt, reply) in enumerate(good):
        for turn in range(1, 1 + _KINDS_A_REPLY):
            kind, other = kinds[len(contrasts) % len(kinds)], good[(number + turn * _STRIDE) % len(good)][1]
            contrasts.append(Contrast(prompt, reply, _RULES[kind](reply, other), kind))
    return contrasts
