"""Reading prompts with replies to score, as the same texts that a pair of those replies would have."""

from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

from hushtune.base.files import Json
from hushtune.readers.cells import find_column, get_value, is_blank, parse_if_cell
from hushtune.readers.faults import BadRow, UnreadableFile
from hushtune.readers.flat_records import match_header
from hushtune.readers.layouts import roles
from hushtune.readers.layouts.messages import to_transcript
from hushtune.readers.layouts.records import guard_row
from hushtune.readers.layouts.votes import Vote, normalize_line_ends
from hushtune.readers.rows import read_rows
from hushtune.readers.sources import Source

REPLIES = "replies"
_NAMES = (REPLIES, "completions", "responses", "candidates")


class Unranked(NamedTuple):
    """A row with a prompt and replies that are still to be scored."""

    others: Json
    """The row's other columns."""
    replies: list[Any]
    """The replies as they were given."""
    exchanges: list[tuple[str, str]]
    """The prompt and each reply, as text."""


def build_exchanges(prompts: Sequence[Any], replies: Sequence[Any]) -> list[tuple[str, str]]:
    """Return (prompt, reply) texts from parallel prompts and replies, each a text or chat messages.

    A prompt that stands before several replies in a row is converted and stored once, since it may be long.
    """
    exchanges = []
    for prompt, given in groupby(zip(prompts, replies, strict=True), key=itemgetter(0)):
        text = _render_prompt(Vote.from_row({"prompt": prompt}, {"prompt": "prompt"}, [], []))
        exchanges += [(text, _render_reply(reply)) for _, reply in given]
    return exchanges


def read_replies(source: Source) -> list[Unranked]:
    """Read the rows of a source that each have a prompt and a list of replies to score."""
    found = []
    for place, row in read_rows(source, match_header(*_NAMES)):
        if not all(map(is_blank, row.values())):
            with guard_row(source, place, row):
                found.append(_parse_unranked(row))
    if not found:
        raise UnreadableFile(source, "it holds no rows")
    return found


def _parse_unranked(row: Json) -> Unranked:
    """Split a row into its replies, their texts with the prompt, and its other columns."""
    column = find_column(row, *_NAMES)
    replies = parse_if_cell(get_value(row, column))
    if not (isinstance(replies, list) and replies):
        raise BadRow(f"a row has no list of replies in {column or REPLIES!r}")
    others = {name: value for name, value in row.items() if name not in (column, "scores")}
    prompt = _render_prompt(Vote.from_row(others, roles.find_prompt_columns(tuple(others), {}), [], []))
    return Unranked(others, replies, [(prompt, _render_reply(reply)) for reply in replies])


def _render_prompt(vote: Vote) -> str:
    """Return a vote's prompt as the text that its pairs would have."""
    if vote.prompt is None:
        raise BadRow("a row has no 'prompt' field")
    return normalize_line_ends(vote.build_pair("", ""))["prompt"]


def _render_reply(reply: Any) -> str:
    """Return a reply, which is text or chat messages, as the text that a pair would have."""
    # A model may well write something that looks like a message.
    text = to_transcript(
        [{"role": "assistant", "content": reply}] if isinstance(reply, str) else reply, "reply"
    )
    return normalize_line_ends(Vote("", [], [], {}).build_pair(text, text))["chosen"]
