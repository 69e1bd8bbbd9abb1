"""A prompt with replies to score. They become the texts that a pair of them would."""

from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

from hushtune.base.files import Json
from hushtune.readers.cells import column_among, is_blank, structured, value_in
from hushtune.readers.faults import BadRow, UnreadableFile
from hushtune.readers.flat_records import header_with
from hushtune.readers.layouts import roles
from hushtune.readers.layouts.messages import transcript_of
from hushtune.readers.layouts.records import faults_of
from hushtune.readers.layouts.votes import Vote, canonical
from hushtune.readers.rows import read_rows
from hushtune.readers.sources import Source

REPLIES = "replies"
_NAMES = (REPLIES, "completions", "responses", "candidates")


class Unranked(NamedTuple):
    others: Json
    """The row's other columns."""
    replies: list[Any]
    """As they were given."""
    exchanges: list[tuple[str, str]]


def exchanges_of(prompts: Sequence[Any], replies: Sequence[Any]) -> list[tuple[str, str]]:
    """Turns each prompt and reply, a text or chat messages, into text.

    A prompt that stands before several replies in a row is converted and stored once, since it may be long.
    """
    exchanges = []
    for prompt, given in groupby(zip(prompts, replies, strict=True), key=itemgetter(0)):
        text = _prompt_text(Vote.of({"prompt": prompt}, {"prompt": "prompt"}, [], []))
        exchanges += [(text, _reply_text(reply)) for _, reply in given]
    return exchanges


def read_replies(source: Source) -> list[Unranked]:
    found = []
    for place, row in read_rows(source, header_with(*_NAMES)):
        if not all(map(is_blank, row.values())):
            with faults_of(source, place, row):
                found.append(_unranked(row))
    if not found:
        raise UnreadableFile(source, "it holds no rows")
    return found


def _unranked(row: Json) -> Unranked:
    column = column_among(row, *_NAMES)
    if not (isinstance(replies := structured(value_in(row, column)), list) and replies):
        raise BadRow(f"a row has no list of replies in {column or REPLIES!r}")
    others = {name: value for name, value in row.items() if name not in (column, "scores")}
    prompt = _prompt_text(Vote.of(others, roles.context_roles(tuple(others), {}), [], []))
    return Unranked(others, replies, [(prompt, _reply_text(reply)) for reply in replies])


def _prompt_text(vote: Vote) -> str:
    if vote.prompt is None:
        raise BadRow("a row has no 'prompt' field")
    return canonical(vote.pair("", ""))["prompt"]


def _reply_text(reply: Any) -> str:
    # A model may well write something that looks like a message.
    text = transcript_of(
        [{"role": "assistant", "content": reply}] if isinstance(reply, str) else reply, "reply"
    )
    return canonical(Vote("", [], [], {}).pair(text, text))["chosen"]
