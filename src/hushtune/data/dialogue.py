"""Prompts and replies as plain text, whether they came as strings, messages or transcripts."""

import re
from typing import Any

HUMAN, ASSISTANT = "\n\nHuman:", "\n\nAssistant:"
_SPEAKERS = {"user": HUMAN, "assistant": ASSISTANT, "system": "\n\nSystem:"}


class BadRow(Exception):
    """Its message is fixed text, with nothing from the row."""


def text_of(value: Any, field: str) -> str:
    if value is None:
        raise BadRow(f"a row has no {field}")
    if not isinstance(value, str):
        raise BadRow(f"a row's {field} is not text")
    # JSON can spell half of a surrogate pair, which no tokenizer or Parquet file accepts.
    return re.sub("[\ud800-\udfff]", "\ufffd", value)


def transcript_of(value: Any, field: str) -> str:
    """Text stays as it is. A list of messages becomes a Human and Assistant transcript."""
    if not isinstance(value, list):
        return text_of(value, field)
    if not all(isinstance(turn, dict) and str(turn.get("role")) in _SPEAKERS for turn in value):
        raise BadRow(f"a row's {field} has a message whose role is not user, assistant or system")
    return "".join(
        f"{_SPEAKERS[turn['role']]} {text_of(turn.get('content'), 'message content')}" for turn in value
    )


def plain_prompt(transcript: str) -> str:
    """A single question loses its speaker labels, so that it looks like a public prompt."""
    text = transcript.rstrip().removesuffix(ASSISTANT)
    if text.startswith(HUMAN) and text.count(HUMAN) == 1 and ASSISTANT not in text:
        text = text.removeprefix(HUMAN)
    return text.strip()


def user_turns(prompt: str) -> list[str]:
    """What the person said, turn by turn. A prompt with no speaker labels is one turn."""
    opening, *turns = f"\n\n{prompt}".split(HUMAN)
    return [turn.partition(ASSISTANT)[0].strip() for turn in turns or [opening]]


def split_transcripts(chosen: str, rejected: str) -> tuple[str, str, str]:
    """Cuts at the last assistant turn that both sides reach together, never inside a turn or a word."""
    cut = chosen.rfind(ASSISTANT)
    while cut >= 0 and not rejected.startswith(chosen[: cut + len(ASSISTANT)]):
        cut = chosen.rfind(ASSISTANT, 0, cut)
    if cut < 0:
        raise BadRow("a row has no prompt, and its chosen and rejected do not share a conversation")
    start = cut + len(ASSISTANT)
    return chosen[:start], chosen[start:], rejected[start:]
