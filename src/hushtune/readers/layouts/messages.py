"""Parsing chat messages of any provider's format into turns of text. Nothing that they say is dropped."""

import json
import re
from typing import Any

from hushtune.base.files import Json
from hushtune.readers.cells import Cell, holds_nothing, is_blank, parse_if_cell, parse_structure
from hushtune.readers.dialogue import ASSISTANT, HUMAN, SPEAKERS, SYSTEM, Turn, join_turns, require_text
from hushtune.readers.faults import BadRow
from hushtune.readers.layouts.templates import remove_chat_template

_TEXTS = (
    "text",
    "input_text",
    "output_text",
    "summary_text",
    "reasoning_text",
    "reasoning.text",
    "reasoning.summary",
    "refusal",
)
_REASONING = ("reasoning_content", "reasoning", "thinking", "reasoning_details")
_CALLS = (
    "tool_calls",
    "tool_call",
    "function_call",
    "function_calls",
    "tool_use",
    "functionCall",
    "toolUse",
    "toolCalls",
)
_RESULTS = (
    *("tool", "function", "observation", "ipython", "tool_response", "tool_result"),
    *("function_call_output", "functionResponse", "function_response", "toolResult"),
)
_CONTENTS = ("content", "value", "text", "parts")
_MEDIA = {"image": "an image", "audio": "audio", "video": "a video", "file": "a file", "document": "a file"}
_ATTACHED = ("images", "image", "image_url", "audio", "files", "attachments")
_SPELLS_MESSAGES = re.compile(
    rf"""(?is)(?=\s*(\[\s*\{{\s*["']|\{{\s*["'](role|content|from|value|messages)["']))"""
    rf""".*?["'](role|from)["']\s*:\s*["']({"|".join(SPEAKERS)})["']"""
)


def parse_turns(value: Any, field: str) -> list[Turn] | None:
    """Parse a chat message, or a list of them, into (speaker label, text) turns.

    Return None if the value is neither. `field` names the value in errors.
    """
    if isinstance(value, str):
        value = _parse_if_messages(value, field)
    system: list[Turn] = []
    if isinstance(value, dict):
        system_prompt = parse_system_prompt(value.get("system")) if "messages" in value else ""
        if system_prompt:
            system = [(SYSTEM, system_prompt)]
        value = value.get("messages", [value])
    if not isinstance(value, list):
        return None
    turns: list[Turn] = []
    follows_partial = False
    for message in value:
        speaker, text = _parse_message(message, field)
        is_partial = _is_partial_turn(message)
        # Some formats give each call, thought or result a message of its own.
        if turns and turns[-1][0] == speaker and (is_partial or follows_partial):
            text = f"{turns.pop()[1]}\n{text}".strip()
        turns.append((speaker, text))
        follows_partial = is_partial
    return system + turns


def to_transcript(value: Any, field: str) -> str:
    """Return chat messages as a Human and Assistant transcript, and plain text as it is."""
    turns = parse_turns(value, field)
    return require_text(value, field) if turns is None else join_turns(turns)


def parse_system_prompt(value: Any) -> str:
    """Return the text of a system prompt that is given as text, messages or content parts.

    A number is taken for the id of some system, and gives "".
    """
    value = _parse_if_messages(value, "system prompt") if isinstance(value, str) else value
    items = [value] if isinstance(value, dict) else value
    if not isinstance(items, list):
        text = remove_chat_template(require_text(value, "system prompt")) if isinstance(value, str) else ""
        return text.removeprefix(SYSTEM).strip()
    contents = (_get_first(item, *_CONTENTS) if _get_role(item) in SPEAKERS else [item] for item in items)
    return "\n".join(_render_content(content, "system prompt") for content in contents).strip()


def build_media_error(kind: str, where: str) -> BadRow:
    """Return the error for a row that holds an image or another part that is not text.

    `kind` may come from the file, so it only picks among fixed words.
    """
    name = next((name for word, name in _MEDIA.items() if word in kind.lower()), "a part of an unknown kind")
    return BadRow(f"a row's {where} has {name}, and only text can be read. Leave such rows out of the file")


def _parse_if_messages(text: str, field: str) -> Any:
    """Parse text that spells chat messages, and return any other text as it is.

    A reply may be JSON, and speak of roles, without being a message.
    """
    if not _SPELLS_MESSAGES.match(text):
        return text
    value = parse_structure(text)
    if isinstance(value, str) and isinstance(text, Cell):
        raise BadRow(f"a row's {field} starts as a list of messages, but is not valid JSON")
    items = value if isinstance(value, list) else [value]
    has_words = any(
        isinstance(item, dict) and item.keys() & {"messages", *_CONTENTS, *_CALLS} for item in items
    )
    return value if has_words else text


def _get_role(message: Any) -> str:
    """Return a message's role in lower case, or "" if the value is no object."""
    return (
        str(_get_first(message, "role", "from", "type")).strip().lower() if isinstance(message, dict) else ""
    )


def _is_partial_turn(message: Json) -> bool:
    """Tell whether a message is only a tool call, a thought or a tool result, and no speaker's whole turn."""
    return _get_role(message) not in SPEAKERS


def _parse_message(message: Any, field: str) -> Turn:
    """Return one chat message's speaker label and text, with its reasoning and tool calls in tags."""
    if not isinstance(message, dict):
        raise BadRow(f"a row's {field} is a list, but not of messages")
    for key in _ATTACHED:
        if not holds_nothing(message.get(key)):
            raise build_media_error(key.replace("attachments", "file"), field)
    role = _get_role(message)
    # As in Qwen's chat template, a tool's result is a user's turn.
    if role in _RESULTS or role in _CALLS or role in _REASONING:
        return HUMAN if role in _RESULTS else ASSISTANT, _render_part(message | {"type": role}, field)
    if role not in SPEAKERS:
        raise BadRow(f"a row's {field} has a message whose role is not user, assistant, system or tool")
    # LangChain keeps a provider's own fields apart.
    extras = message.get("additional_kwargs")
    if not isinstance(extras, dict):
        extras = {}
    filled = {key: value for fields in (extras, message) for key, value in fields.items() if value}
    content, thought = _get_first(message, *_CONTENTS), _get_first(filled, *_REASONING)
    calls = parse_if_cell(_get_first(filled, *_CALLS)) or []
    pieces = [
        _wrap_in_tag("think", _render_content(thought, field)) if thought else "",
        "" if content is None else _render_content(content, field),
        require_text(message.get("refusal") or "", "message content"),
        *map(_render_tool_call, calls if isinstance(calls, list) else [calls]),
    ]
    if content is None and not any(pieces):
        raise BadRow("a row has no message content")
    return SPEAKERS[role], "\n".join(filter(None, pieces))


def _render_content(content: Any, field: str) -> str:
    """Return a message's content, which is text or a list of parts, as text."""
    if isinstance(content, list | dict):
        return "\n".join(
            _render_part(part, field) for part in (content if isinstance(content, list) else [content])
        )
    return require_text(content, "message content")


def _render_part(part: Any, field: str) -> str:
    """Return one part of a message's content as text. Raise `BadRow` for an image or other media."""
    if not isinstance(part, dict):
        return require_text(part, "message content")
    kind = str(part.get("type") or next((key for key, value in part.items() if value is not None), ""))
    # Gemini and Bedrock name a part by its key.
    inner = part[kind] if isinstance(part.get(kind), dict) else part
    if kind in _CALLS:
        return _render_tool_call(inner)
    if kind in _RESULTS:
        return _wrap_in_tag(
            "tool_response", _render_tool_result(_get_first(inner, *_CONTENTS, "output", "response"), field)
        )
    if kind in _REASONING or part.get("thought"):
        return _wrap_in_tag(
            "think", _render_content(_get_first(part, *_REASONING, *_CONTENTS, "summary") or "", field)
        )
    if kind not in _TEXTS:
        raise build_media_error(f"{kind} {_get_first(inner, 'mime_type', 'mimeType')}", field)
    return require_text(_get_first(part, "text", "value", "summary", "refusal"), "message content")


def _render_tool_call(call: Any) -> str:
    """Return a tool call as tagged JSON, in one spelling for all formats.

    A call's id is left out: it is random, and says nothing.
    """
    if isinstance(call, dict) and not call.get("name"):
        call = _get_first(call, "function", *_CONTENTS)
    call = parse_structure(call) if isinstance(call, str) else call
    if isinstance(call, list):
        return "\n".join(map(_render_tool_call, call))
    if not isinstance(call, dict):
        return _wrap_in_tag("tool_call", require_text(call, "tool call"))
    arguments = _get_first(call, "arguments", "input", "args", "parameters")
    arguments = parse_structure(arguments) if isinstance(arguments, str) else arguments
    name_json = _to_canonical_json(call.get("name"))
    arguments_json = _to_canonical_json(arguments or {})
    return _wrap_in_tag("tool_call", f'{{"name": {name_json}, "arguments": {arguments_json}}}')


def _render_tool_result(result: Any, field: str) -> str:
    """Return a tool's result as text: its content parts joined, or else as JSON."""
    is_parts = isinstance(result, list) and any(isinstance(p, dict) and _is_content_part(p) for p in result)
    return (
        _render_content(result, field) if is_parts or isinstance(result, str) else _to_canonical_json(result)
    )


def _is_content_part(part: Json) -> bool:
    """Tell whether an object has the `type` of a text or media part of a message."""
    kind = str(part.get("type")).removeprefix("input_").removesuffix("_url")
    return kind in _TEXTS or kind in _MEDIA


def _to_canonical_json(value: Any) -> str:
    """Return a value as JSON text that is the same whichever file format it was saved in."""
    return require_text(json.dumps(_drop_nulls(value), ensure_ascii=False, default=str), "tool call")


def _drop_nulls(value: Any) -> Any:
    """Return a JSON value without its null fields, with sorted keys, and with whole floats as integers.

    Parquet gives every row's object the keys of all rows, in the order that it met them.
    """
    if isinstance(value, dict):
        return {str(key): _drop_nulls(value[key]) for key in sorted(value, key=str) if value[key] is not None}
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return list(map(_drop_nulls, value)) if isinstance(value, list) else value


def _wrap_in_tag(tag: str, text: str) -> str:
    """Return text between an opening and a closing tag. An empty thought gives ""."""
    return "" if is_blank(text) and tag == "think" else f"<{tag}>{text.strip()}</{tag}>"


def _get_first(fields: Json, *keys: str) -> Any:
    """Return the value of the first of these keys that is not None, or else None."""
    return next((fields[key] for key in keys if fields.get(key) is not None), None)
