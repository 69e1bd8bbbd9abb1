"""Rows with a chosen and a rejected side."""

import re
from dataclasses import replace

from hushtune.base.files import Json
from hushtune.readers.cells import find_column, get_value, normalize_name, parse_if_cell
from hushtune.readers.dialogue import ASSISTANT, join_turns
from hushtune.readers.faults import BadRow
from hushtune.readers.layouts import roles, side_by_side
from hushtune.readers.layouts.messages import parse_turns
from hushtune.readers.layouts.roles import STEMS, Layout, detect_layout
from hushtune.readers.layouts.votes import Vote, has_question, split_side_replies

_LONGEST_LABEL = 60
_LABEL = re.compile(rf"(model|{'|'.join(STEMS)})?([a-j\d]|left|right|first|second)")


def read_vote(row: Json, layout: Layout) -> Vote:
    """Return the vote of a row that has a chosen and a rejected column."""
    sides = [get_value(row, layout.roles[side]) for side in ("chosen", "rejected")]
    are_short = all(isinstance(side, str) and len(side) < _LONGEST_LABEL for side in sides)
    if are_short and _are_labels(sides, row):
        other = detect_layout(tuple(row), {"winner": layout.roles["chosen"]})
        if other is None or not other.replies or any(side.strip().isdigit() for side in sides):
            raise BadRow(
                "a row's chosen and rejected are labels of replies, not their text. Set "
                "data.columns: {first: COLUMN, second: COLUMN, winner: COLUMN}"
            )
        return side_by_side.read_vote(row, other)
    chosen, rejected = split_side_replies(sides)
    vote = Vote.from_row(row, layout.roles, [*chosen, *rejected], [1.0] * len(chosen) + [0.0] * len(rejected))
    # In ms-swift the conversation ends with the chosen reply, and the rejected one stands alone.
    # Beside a prompt, text that spells a conversation may be the reply that was asked for.
    may_ask = len(chosen) == 1 and ("prompt" not in layout.roles or isinstance(chosen[0], list))
    if may_ask and has_question(chosen[0]) and not any(map(has_question, rejected)):
        *asked, (speaker, reply) = parse_turns(chosen[0], "conversation") or []
        if speaker != ASSISTANT:
            raise BadRow("a row's conversation does not end with the chosen reply")
        return replace(vote, prompt=join_turns(asked), replies=[reply, *rejected])
    return vote


def _are_labels(sides: list[str], row: Json) -> bool:
    """Tell whether chosen and rejected only name replies that stand in other columns, as in chosen: A."""
    columns = roles.find_reply_columns(tuple(row))
    if not columns:
        return False
    values = [parse_if_cell(row[column]) for column in columns]
    texts = [text for value in values for text in (value if isinstance(value, list) else [value])]
    models = [get_value(row, f"model_{label}") for label in "ab"]
    if all(side in models for side in sides):
        return not all(find_column([column], "model_a") for column in columns)
    return not all(side in texts for side in sides) and all(
        _LABEL.fullmatch(normalize_name(side)) for side in sides
    )
