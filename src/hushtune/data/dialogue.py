"""Prompts and replies as plain text, whether they came as strings, messages or transcripts."""

import re
from typing import Any

from hushtune.data.cells import Cell, Label, is_blank, parsed
from hushtune.data.faults import BadRow as BadRow
from hushtune.files import Json

HUMAN, ASSISTANT, SYSTEM = "\n\nHuman:", "\n\nAssistant:", "\n\nSystem:"
_ROLES = {HUMAN: "user", ASSISTANT: "assistant", SYSTEM: "system"}
_SPEAKERS = {
    **dict.fromkeys(("user", "human", "prompter"), HUMAN),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "bot", "chatbot", "model", "ai"), ASSISTANT),
    **dict.fromkeys(("system", "developer"), SYSTEM),
}
_LABEL = re.compile(f"({'|'.join(_ROLES)})")
_SPELLS_MESSAGES = re.compile(
    rf"""(?is)(?=\s*(\[\s*\{{\s*["']|\{{\s*["'](role|content|from|value|messages)["']))"""
    rf""".*?["'](role|from)["']\s*:\s*["']({"|".join(_SPEAKERS)})["']"""
)


def text_of(value: Any, field: str) -> str:
    if value is None:
        raise BadRow(f"a row has no {field}")
    if not isinstance(value, str):
        raise BadRow(f"a row's {field} is not text")
    # JSON can spell half of a surrogate pair, which no tokenizer or Parquet file accepts.
    return re.sub("[\ud800-\udfff]", "\ufffd", value)


def turns_in(value: Any, field: str) -> list[tuple[str, str]] | None:
    """Each message's speaker label and text. None if the value is no message, nor a list of them."""
    if isinstance(value, Cell) and _SPELLS_MESSAGES.match(value):
        value = parsed(value)
        if isinstance(value, str):
            raise BadRow(f"a row's {field} starts as a list of messages, but is not valid JSON")
    if isinstance(value, dict):
        value = value.get("messages", [value])
    return [_turn(message, field) for message in value] if isinstance(value, list) else None


def transcript_of(value: Any, field: str) -> str:
    """Text stays as it is. Messages become a Human and Assistant transcript."""
    turns = turns_in(value, field)
    return text_of(value, field) if turns is None else joined(turns)


def joined(turns: list[tuple[str, str]]) -> str:
    return "".join(f"{speaker} {text}" for speaker, text in turns)


def labelled(prompt: str) -> str:
    """As a transcript. A spreadsheet trims the blank lines that one starts with."""
    opened = f"\n\n{prompt.lstrip()}"
    return opened if _LABEL.match(opened) else f"{HUMAN} {prompt.strip()}"


def with_context(prompt: str, system: Any, history: list[tuple[str, str]]) -> str:
    """Puts a system prompt and earlier turns before the prompt, unless it has them already."""
    whole = labelled(prompt)
    if history and joined(history) not in whole:
        prompt = whole = joined(history) + whole
    if isinstance(system, str) and not is_blank(system) and not whole.startswith(SYSTEM):
        return f"{SYSTEM} {text_of(system, 'system prompt').strip()}{whole}"
    return prompt


def turns_of(prompt: str) -> list[tuple[str, str]]:
    """The speaker label and text of each turn that a plain prompt stands for."""
    _, *parts = _LABEL.split(labelled(prompt))
    return [(speaker, text.strip()) for speaker, text in zip(parts[::2], parts[1::2], strict=True)]


def messages_of(prompt: str) -> list[Json]:
    return [{"role": _ROLES[speaker], "content": text} for speaker, text in turns_of(prompt)]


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
        raise BadRow(
            "a row has no prompt, and its replies do not share a conversation. If a column holds the "
            "prompt, set data.columns: {prompt: COLUMN}"
        )
    start = cut + len(ASSISTANT)
    return chosen[:start], chosen[start:], rejected[start:]


def _turn(message: Any, field: str) -> tuple[str, str]:
    role = message.get("role") or message.get("from") if isinstance(message, dict) else None
    if (speaker := _SPEAKERS.get(str(role).lower())) is None:
        raise BadRow(f"a row's {field} has a message whose role is not user, assistant or system")
    content = next(
        (message[key] for key in ("content", "value", "text") if message.get(key) is not None), None
    )
    if isinstance(content, list):
        if not all(isinstance(part, dict) and part.get("type") == "text" for part in content):
            raise BadRow(f"a row's {field} has a message with an image, or another part that is not text")
        content = "\n".join(text_of(part.get("text"), "message content") for part in content)
    return speaker, text_of(content, "message content")


def label_in(value: Any, cause_if_lacking: str) -> str:
    label = value.name if isinstance(value, Label) else value
    if isinstance(label, float) and label.is_integer():
        label = int(label)
    if not isinstance(label, str | int) or is_blank(label):
        raise BadRow(cause_if_lacking)
    return str(label).lower() if isinstance(label, bool) else text_of(str(label), "label").strip()
