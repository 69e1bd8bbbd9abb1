"""What is common to replies from a local model and from a server."""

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
    max_tokens: int
    per_prompt: int = 1
    temperature: float = 0
    """0 takes the likeliest token."""
    seed: int = 0

    def seed_for(self, *what: object) -> int:
        """So that a prompt's draws do not depend on which other prompts there are."""
        return int(hash_json([self.seed, *what])[:15], 16)


@dataclass(frozen=True)
class GreedyFirst(Sampling):
    """A prompt's first `greedy` replies take the likeliest tokens, where the model can be decoded row by row.

    A field on `Sampling` itself would change the cache keys of replies that an API was paid for.
    """

    greedy: int = 1


def strip_thinking(text: str) -> str:
    """Empty if the thinking never ended. Some templates open it in the prompt."""
    answer = text.rpartition(THINKING_END)[2].strip()
    return "" if answer.startswith(THINKING_START) else answer


def trim_to_whole_sentences(text: str) -> str:
    """A reply that hit the limit ends at its last full sentence, or tuning would teach stopping midway."""
    ends = [match.end() for match in _SENTENCE_END.finditer(text)]
    return text[: ends[-1]] if ends else text


def extract_line(reply: str) -> str:
    """Without a lead-in such as "Here is one:", and without quotation marks around it."""
    lines = [line.strip() for line in reply.splitlines() if line.strip()]
    text = " ".join(lines[1:] if len(lines) > 1 and lines[0].endswith(":") else lines)
    return text[1:-1].strip() if len(text) > 1 and text[0] in '"“' and text[-1] in '"”' else text
