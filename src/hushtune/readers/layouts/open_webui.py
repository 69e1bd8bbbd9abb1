"""Open WebUI's exports of feedback and of chats. In a chat's tree, replies to one message are siblings."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from hushtune.base.files import Json
from hushtune.readers import limits
from hushtune.readers.cells import number_in, structured, value_in
from hushtune.readers.dialogue import joined
from hushtune.readers.faults import BadRow
from hushtune.readers.layouts.messages import system_in, turns_in
from hushtune.readers.layouts.votes import Vote


def votes_of_feedback(row: Json) -> list[Vote]:
    """As on its leaderboard, a thumb up beats the sibling replies, and a thumb down loses to them."""
    rated = str(value_in(row, "meta.message_id"))
    return _votes(value_in(row, "snapshot.chat.chat"), {rated: value_in(row, "data.rating")}, row)


def votes_of_chat(row: Json) -> list[Vote]:
    chat = structured(value_in(row, "chat"))
    thumbs = {name: value_in(m, "annotation.rating") for name, m in _messages_in(chat).items()}
    return _votes(chat, thumbs, row)


def _votes(chat: Any, thumbs: Mapping[str, Any], row: Json) -> list[Vote]:
    messages, votes, characters = _messages_in(chat), [], 0
    siblings = defaultdict(list)
    for name, message in messages.items():
        if message.get("role") == "assistant":
            siblings[str(message.get("parentId"))].append(name)
    for parent, names in siblings.items():
        scores = [number_in(thumbs.get(name), "rating") or 0.0 for name in names]
        if len(names) > 1 and any(scores):
            prompt = joined(turns_in(_thread(messages, parent), "chat") or [])
            limits.check_pairs(characters := characters + len(prompt))
            system = system_in(value_in(chat, "params.system") or chat.get("system"))
            votes.append(Vote(prompt, [messages[name] for name in names], scores, row, system))
    return votes


def _messages_in(chat: Any) -> dict[str, Json]:
    """Empty if the chat was not saved. In Parquet, a chat also has the other chats' ids, with no message."""
    messages = value_in(chat, "history.messages") if isinstance(chat, dict) else None
    return {n: m for n, m in messages.items() if isinstance(m, dict)} if isinstance(messages, dict) else {}


def _thread(messages: Mapping[str, Json], last: str | None) -> list[Json]:
    thread: list[Json] = []
    while last is not None:
        if last not in messages or len(thread) == len(messages):
            raise BadRow("a chat lacks a message that a rated reply follows")
        thread.append(messages[last])
        last = None if (parent := thread[-1].get("parentId")) is None else str(parent)
    return thread[::-1]
