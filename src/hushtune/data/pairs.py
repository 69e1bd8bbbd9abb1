"""Preference pairs: a prompt, the reply that was chosen and the one that was rejected."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hushtune.data.dialogue import ASSISTANT, BadRow, plain_prompt, split_transcripts, text_of, transcript_of
from hushtune.data.rows import UnreadableFile, read_rows
from hushtune.files import Json

FIELDS = ("prompt", "chosen", "rejected")


def read_pairs(path: Path, user_column: str | None = None) -> list[Json]:
    """Rows of `FIELDS`. With `user_column` each also has `user`, and a row without one is an error.

    Each row is read by itself, so that what one row becomes never depends on another.
    """
    pairs = []
    for place, row in read_rows(path):
        try:
            pair = dict(zip(FIELDS, _texts(row), strict=True))
            pairs.append(pair if user_column is None else {**pair, "user": user_of(row, user_column)})
        except BadRow as error:
            raise UnreadableFile(path, str(error), f"{place}, with the fields {list(row)}") from None
    if not pairs:
        raise UnreadableFile(path, "it holds no pairs")
    return pairs


def both_sides(pairs: Sequence[Json]) -> tuple[list[str], list[str]]:
    """Prompts and replies: every chosen reply, and then every rejected one."""
    replies = [pair[side] for side in ("chosen", "rejected") for pair in pairs]
    return [pair["prompt"] for pair in pairs] * 2, replies


def user_of(row: Json, column: str) -> str:
    """7, 7.0 and "7" are one user: splitting a person in two would weaken their protection."""
    user = row.get(column)
    if isinstance(user, float) and user.is_integer():
        user = int(user)
    if isinstance(user, bool) or not isinstance(user, str | int) or not str(user).strip():
        raise BadRow(f"a row has no user id, as text or a whole number, in {column!r} (data.user_column)")
    return text_of(str(user), column).strip()


def _texts(row: Json) -> tuple[str, str, str]:
    chosen, rejected = (transcript_of(row.get(side), f"{side!r} field") for side in ("chosen", "rejected"))
    if row.get("prompt") is None or (_has_question(row["chosen"]) and _has_question(row["rejected"])):
        prompt, chosen, rejected = split_transcripts(chosen, rejected)
    else:
        prompt = transcript_of(row["prompt"], "'prompt' field")
    return plain_prompt(prompt), _plain_reply(chosen), _plain_reply(rejected)


def _has_question(side: Any) -> bool:
    """Messages that start before the reply hold the whole conversation, whatever `prompt` says."""
    return isinstance(side, list) and bool(side) and side[0]["role"] != "assistant"


def _plain_reply(text: str) -> str:
    return text.removeprefix(ASSISTANT).strip()
