"""Prompts and replies as plain text. A conversation is a Human and Assistant transcript."""

import datetime
import re
from typing import Any

from hushtune.base.files import Json
from hushtune.readers.cells import ClassLabel, is_blank
from hushtune.readers.faults import BadRow as BadRow

HUMAN, ASSISTANT, SYSTEM = "\n\nHuman:", "\n\nAssistant:", "\n\nSystem:"
_ROLES = {HUMAN: "user", ASSISTANT: "assistant", SYSTEM: "system"}
SPEAKERS = {
    **dict.fromkeys(("user", "human", "prompter"), HUMAN),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "bot", "chatbot", "model", "ai"), ASSISTANT),
    **dict.fromkeys(("system", "developer"), SYSTEM),
}
_LABEL = re.compile(f"({'|'.join(_ROLES)})")

Turn = tuple[str, str]
"""A speaker's label, and the text."""


def require_text(value: Any, field: str) -> str:
    """Return a value that is text, with lone surrogates replaced. Else raise `BadRow` about `field`."""
    if value is None:
        raise BadRow(f"a row has no {field}")
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
        raise BadRow(f"a row's {field} is a date or a time. Format the cell as text, and enter it again")
    if not isinstance(value, str):
        raise BadRow(f"a row's {field} is not text")
    # JSON can spell half of a surrogate pair, which no tokenizer or Parquet file accepts.
    return re.sub("[\ud800-\udfff]", "\ufffd", value)


def join_turns(turns: list[Turn]) -> str:
    """Join (speaker label, text) turns into one transcript."""
    return "".join(f"{speaker} {text}" for speaker, text in turns)


def as_transcript(prompt: str) -> str:
    """Return a prompt as a transcript, adding the Human label if it starts with no speaker's.

    A spreadsheet trims the blank lines that a transcript starts with, so they are put back.
    """
    opened = f"\n\n{prompt.lstrip()}"
    return opened if _LABEL.match(opened) else f"{HUMAN} {prompt.strip()}"


def prepend_context(prompt: str, system: str, history: list[Turn]) -> str:
    """Put a system prompt and earlier turns before a prompt, unless it has them already."""
    whole = as_transcript(prompt)
    if history and join_turns(history) not in whole:
        prompt = whole = join_turns(history) + whole
    if system and not (whole.startswith(SYSTEM) and system in whole):
        return f"{SYSTEM} {system}{whole}"
    return prompt


def split_turns(prompt: str) -> list[Turn]:
    """Split a prompt into (speaker label, text) turns. One with no labels is a single human turn."""
    _, *parts = _LABEL.split(as_transcript(prompt))
    return [(speaker, text.strip()) for speaker, text in zip(parts[::2], parts[1::2], strict=True)]


def to_chat_messages(prompt: str) -> list[Json]:
    """Convert a prompt or a transcript to chat messages, each with `role` and `content`."""
    return [{"role": _ROLES[speaker], "content": text} for speaker, text in split_turns(prompt)]


def to_plain_prompt(transcript: str) -> str:
    """Return a transcript without its last, empty Assistant label, and a single question with no labels.

    A single question then looks like a public prompt.
    """
    text = transcript.rstrip().removesuffix(ASSISTANT)
    if text.startswith(HUMAN) and text.count(HUMAN) == 1 and ASSISTANT not in text:
        text = text.removeprefix(HUMAN)
    return text.strip()


def extract_user_turns(prompt: str) -> list[str]:
    """Return what the person said in a prompt, turn by turn. One with no speaker labels is one turn."""
    opening, *turns = f"\n\n{prompt}".split(HUMAN)
    return [turn.partition(ASSISTANT)[0].strip() for turn in turns or [opening]]


def split_transcripts(chosen: str, rejected: str) -> tuple[str, str, str]:
    """Split two whole conversations into their shared prompt, the chosen reply and the rejected one.

    The cut is at the last assistant turn that both reach together, never inside a turn or a word.
    """
    cut = chosen.rfind(ASSISTANT)
    while cut >= 0 and not rejected.startswith(chosen[: cut + len(ASSISTANT)]):
        cut = chosen.rfind(ASSISTANT, 0, cut)
    if cut < 0:
        raise BadRow(
            "a row has no prompt, and its replies do not share a conversation. If a column holds the "
            "prompt, set data.columns: {prompt: COLUMN}"
        )
    start = cut + len(ASSISTANT)
    return chosen[:start], chosen[start:], rejected[start:]


def parse_label(value: Any, cause_if_lacking: str) -> str:
    """Return a class label as text. Raise `BadRow` with `cause_if_lacking` if the value is no label."""
    label = value.name if isinstance(value, ClassLabel) else value
    if isinstance(label, float) and label.is_integer():
        label = int(label)
    if not isinstance(label, str | int) or is_blank(label):
        raise BadRow(cause_if_lacking)
    return str(label).lower() if isinstance(label, bool) else require_text(str(label), "label").strip()
