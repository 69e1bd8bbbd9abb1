"""Open WebUI's exports of feedback and of chats. In a chat's tree, replies to one message are siblings."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from hushtune.base.files import Json
from hushtune.readers import limits
from hushtune.readers.cells import get_value, parse_if_cell, parse_number
from hushtune.readers.dialogue import join_turns
from hushtune.readers.faults import BadRow
from hushtune.readers.layouts.messages import parse_system_prompt, parse_turns
from hushtune.readers.layouts.votes import Vote


def read_feedback_votes(row: Json) -> list[Vote]:
    """Return the votes in one row of Open WebUI's feedback export.

    As on its leaderboard, a thumb up beats the sibling replies, and a thumb down loses to them.
    """
    rated = str(get_value(row, "meta.message_id"))
    return _build_votes(get_value(row, "snapshot.chat.chat"), {rated: get_value(row, "data.rating")}, row)


def read_chat_votes(row: Json) -> list[Vote]:
    """Return the votes that the thumbs in one exported Open WebUI chat give."""
    chat = parse_if_cell(get_value(row, "chat"))
    thumbs = {name: get_value(m, "annotation.rating") for name, m in _get_messages(chat).items()}
    return _build_votes(chat, thumbs, row)


def _build_votes(chat: Any, thumbs: Mapping[str, Any], row: Json) -> list[Vote]:
    """Return a vote for each group of sibling replies in a chat of which at least one has a thumb."""
    messages, votes, characters = _get_messages(chat), [], 0
    siblings = defaultdict(list)
    for name, message in messages.items():
        if message.get("role") == "assistant":
            siblings[str(message.get("parentId"))].append(name)
    for parent, names in siblings.items():
        scores = [parse_number(thumbs.get(name), "rating") or 0.0 for name in names]
        if len(names) > 1 and any(scores):
            prompt = join_turns(parse_turns(_trace_thread(messages, parent), "chat") or [])
            characters += len(prompt)
            limits.check_pairs_size(characters)
            system = parse_system_prompt(get_value(chat, "params.system") or chat.get("system"))
            votes.append(Vote(prompt, [messages[name] for name in names], scores, row, system))
    return votes


def _get_messages(chat: Any) -> dict[str, Json]:
    """Return a chat's messages by id, or none if the chat was not saved.

    In Parquet, a chat also has the other chats' ids, with no message.
    """
    messages = get_value(chat, "history.messages") if isinstance(chat, dict) else None
    return {n: m for n, m in messages.items() if isinstance(m, dict)} if isinstance(messages, dict) else {}


def _trace_thread(messages: Mapping[str, Json], last: str | None) -> list[Json]:
    """Return the messages from a chat's root down to the one with the id `last`."""
    thread: list[Json] = []
    while last is not None:
        if last not in messages or len(thread) == len(messages):
            raise BadRow("a chat lacks a message that a rated reply follows")
        thread.append(messages[last])
        parent = thread[-1].get("parentId")
        last = None if parent is None else str(parent)
    return thread[::-1]
