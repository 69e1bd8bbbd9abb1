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

_NAMES = ("replies", "completions", "responses", "candidates")
_ADDED = ("scores", "indices")


class Unranked(NamedTuple):
    """A row with a prompt and replies that are still to be scored."""

    others: Json
    """The row's other columns."""
    replies: list[Any]
    """The replies as they were given."""
    exchanges: list[tuple[str, str]]
    """The prompt and each reply, as text."""
    parallel: dict[str, list[Any]]
    """Those of the other columns that list a value for each reply, such as the model that wrote it."""

    def sort_by(self, scores: Sequence[float]) -> Json:
        """Return the row with its replies and their parallel columns in falling order of `scores`.

        `indices` gives each reply's earlier place, for columns that name a reply by its number.
        """
        order = sorted(range(len(scores)), key=lambda index: -scores[index])
        lists = self.parallel | {"replies": self.replies, "scores": list(scores)}
        ordered = {name: [values[index] for index in order] for name, values in lists.items()}
        return self.others | ordered | {"indices": order}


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
    """Read the rows of a source that each have a prompt, and replies in a list or side by side."""
    found = []
    for place, row in read_rows(source, _has_replies):
        if not all(map(is_blank, row.values())):
            with guard_row(source, place, row):
                found.append(_parse_unranked(row))
    if not found:
        raise UnreadableFile(source, "it holds no rows")
    # A list that has the replies' length in only some rows, as tags may, has it by chance.
    unrelated = {
        name
        for row in found
        for name, value in row.others.items()
        if name not in row.parallel and isinstance(values := parse_if_cell(value), list) and values
    }
    for unranked in found:
        for name in unrelated:
            unranked.parallel.pop(name, None)
    return found


def _has_replies(header: tuple[str, ...]) -> bool:
    """Tell whether a header has a column for a list of replies, or a column for each reply."""
    return match_header(*_NAMES)(header) or bool(roles.find_side_by_side_columns(header))


def _parse_unranked(row: Json) -> Unranked:
    """Split a row into its replies, their texts with the prompt, and its other columns."""
    column = find_column(row, *_NAMES)
    replies = parse_if_cell(get_value(row, column)) if column else _read_side_by_side(row)
    if not (isinstance(replies, list) and replies):
        instead = "" if column else ", and no columns such as 'response_a' and 'response_b'"
        raise BadRow(f"a row has no list of replies in {column or _NAMES[0]!r}{instead}")
    others = {name: value for name, value in row.items() if name not in (column, *_ADDED)}
    prompt_columns = roles.find_prompt_columns(tuple(others), {})
    prompt = _render_prompt(Vote.from_row(others, prompt_columns, [], []))
    parallel = {
        name: values
        for name, value in others.items()
        if name not in prompt_columns.values()
        and isinstance(values := parse_if_cell(value), list)
        and len(values) == len(replies)
    }
    return Unranked(others, replies, [(prompt, _render_reply(reply)) for reply in replies], parallel)


def _read_side_by_side(row: Json) -> list[Any]:
    """Return the replies that stand in columns of their own. Blank ones at the end are no replies."""
    replies = [get_value(row, name) for name in roles.find_side_by_side_columns(tuple(row))]
    while replies and is_blank(replies[-1]):
        replies.pop()
    return ["" if is_blank(reply) else reply for reply in replies]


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
