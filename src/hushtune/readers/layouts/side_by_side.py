"""Replies in columns of their own, with a winner, a flag each, or scores, as in Arena and PKU."""

from collections.abc import Sequence
from typing import Any

from hushtune.base.files import Json
from hushtune.readers.cells import find_column, get_value, is_blank, parse_flag, parse_number, parse_structure
from hushtune.readers.dialogue import ASSISTANT, HUMAN, join_turns, require_text
from hushtune.readers.faults import BadRow
from hushtune.readers.layouts.roles import Layout, ReplyColumns
from hushtune.readers.layouts.verdicts import parse_rating, score_by_winner
from hushtune.readers.layouts.votes import Vote


def read_vote(row: Json, layout: Layout) -> Vote:
    """Return the vote of a row that has each reply in a column of its own."""
    replies = [get_value(row, reply.column) for reply in layout.replies]
    scores = _compute_scores(row, layout, replies)
    # Beyond the second, a row may have fewer replies than the table has columns.
    scores = [None if n > 1 and is_blank(replies[n]) else score for n, score in enumerate(scores)]
    if turns := read_arena_transcripts(row, layout):
        return Vote(None, turns, scores, row)
    return Vote.from_row(row, layout.roles, replies, scores)


def read_arena_transcripts(row: Json, layout: Layout) -> list[str] | None:
    """Return a whole transcript for each reply of an Arena row, or None for any other row.

    Arena writes the prompt and each reply as a JSON list of turns.
    """
    values = [
        get_value(row, name) for name in (layout.roles.get("prompt"), *(r.column for r in layout.replies))
    ]
    asked, *answered = lists = [
        parse_structure(value) if isinstance(value, str) else value for value in values
    ]
    if not all(isinstance(turns, list) and turns and isinstance(turns[0], str | None) for turns in lists):
        return None
    if any(len(answers) != len(asked) for answers in answered):
        raise BadRow("a row's prompt and replies have different numbers of turns")
    return [_interleave_turns(asked, answers) for answers in answered]


def _interleave_turns(asked: Sequence[Any], answers: Sequence[Any]) -> str:
    """Join the user's turns and one model's answers, in alternation, into a transcript."""
    turns = zip(asked, answers, strict=True)
    spoken = [(who, text) for turn in turns for who, text in zip((HUMAN, ASSISTANT), turn, strict=True)]
    return join_turns([(who, "" if text is None else require_text(text, "turn")) for who, text in spoken])


def _compute_scores(row: Json, layout: Layout, texts: Sequence[Any]) -> list[float | None]:
    """Return a score for each reply, higher for better, from the row's winner, flags, ratings or ranks."""
    replies = layout.replies
    if "winner" in layout.roles:
        return score_by_winner(row, layout, texts)
    if all(reply.wins for reply in replies):
        return _score_by_flags(row, replies)
    if all(reply.score for reply in replies):
        return [parse_rating(get_value(row, reply.score)) for reply in replies]
    ranks = (parse_number(get_value(row, reply.rank), "rank") for reply in replies)
    return [None if rank is None else -rank for rank in ranks]


def _score_by_flags(row: Json, replies: Sequence[ReplyColumns]) -> list[float | None]:
    """Score the reply whose winner flag is set 1 and the others 0, or all None if no flag is filled in."""
    flags = [get_value(row, reply.wins) for reply in replies]
    wins = [float(parse_flag(flag, "winner flag")) for flag in flags]
    tied = parse_flag(get_value(row, find_column(row, "winner_tie", "tie")), "tie flag")
    if sum(wins) + tied > 1:
        raise BadRow("a row has more than one of its winner and tie flags set")
    return [None] * len(wins) if all(map(is_blank, flags)) and not tied else list(wins)
