"""Sampling settings and the clean-up of replies, for local and served models alike."""

import re
from dataclasses import dataclass

from hushtune.base.files import hash_json

# A digit before the stop is taken for a list's numbering.
_SENTENCE_END = re.compile(r"[^\d\s][.!?][\"')\]]*(?=\s|$)")

THINKING_START, THINKING_END = "<think>", "</think>"

Replies = dict[str, list[str]]
"""By prompt."""
Drafts = dict[str, list[tuple[str, bool]]]
"""By prompt, each reply and whether it hit the token limit."""


@dataclass(frozen=True)
class Sampling:
    """How many replies to sample for each prompt, and how."""

    max_tokens: int
    per_prompt: int = 1
    temperature: float = 0
    """0 takes the likeliest token."""
    seed: int = 0

    def seed_for(self, *what: object) -> int:
        """Derive a seed from this sampling's seed and the given values, such as a prompt.

        So a prompt's draws do not depend on which other prompts there are.
        """
        return int(hash_json([self.seed, *what])[:15], 16)


@dataclass(frozen=True)
class GreedyFirst(Sampling):
    """Sampling in which a prompt's first `greedy` replies take the likeliest tokens.

    A field on `Sampling` itself would change the cache keys of replies that an API was paid for.
    """

    greedy: int = 1


def strip_thinking(text: str) -> str:
    """Return the text that follows a model's `<think>` block, or nothing if the thinking never ended.

    The block's start may be missing, since some templates open it in the prompt.
    """
    answer = text.rpartition(THINKING_END)[2].strip()
    return "" if answer.startswith(THINKING_START) else answer


def trim_to_whole_sentences(text: str) -> str:
    """Cut the text after its last whole sentence, if it has one.

    It is for a reply that hit the token limit, from which tuning would learn to stop midway.
    """
    ends = [match.end() for match in _SENTENCE_END.finditer(text)]
    return text[: ends[-1]] if ends else text


def extract_line(reply: str) -> str:
    """Return a reply as one line, without a lead-in such as "Here is one:" or quotation marks around it."""
    lines = [line.strip() for line in reply.splitlines() if line.strip()]
    if len(lines) > 1 and lines[0].endswith(":"):
        lines = lines[1:]
    text = " ".join(lines)
    is_quoted = len(text) > 1 and text[0] in '"“' and text[-1] in '"”'
    return text[1:-1].strip() if is_quoted else text
