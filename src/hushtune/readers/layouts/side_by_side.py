"""Replies in columns of their own, with a winner, a flag each, or scores, as in Arena and PKU."""

from collections.abc import Sequence
from typing import Any

from hushtune.base.files import Json
from hushtune.readers.cells import column_among, is_blank, is_set, number_in, parsed, value_in
from hushtune.readers.dialogue import ASSISTANT, HUMAN, joined, text_of
from hushtune.readers.faults import BadRow
from hushtune.readers.layouts.roles import Layout, Reply
from hushtune.readers.layouts.verdicts import rating_in, scores_by_winner
from hushtune.readers.layouts.votes import Vote


def vote_of(row: Json, layout: Layout) -> Vote:
    replies = [value_in(row, reply.column) for reply in layout.replies]
    scores = _scores(row, layout, replies)
    # Beyond the second, a row may have fewer replies than the table has columns.
    scores = [None if n > 1 and is_blank(replies[n]) else score for n, score in enumerate(scores)]
    if turns := arena_turns(row, layout):
        return Vote(None, turns, scores, row)
    return Vote.of(row, layout.roles, replies, scores)


def arena_turns(row: Json, layout: Layout) -> list[str] | None:
    """Arena writes the prompt and each reply as a JSON list of turns. Gives a transcript for each reply."""
    values = [
        value_in(row, name) for name in (layout.roles.get("prompt"), *(r.column for r in layout.replies))
    ]
    asked, *answered = lists = [parsed(value) if isinstance(value, str) else value for value in values]
    if not all(isinstance(turns, list) and turns and isinstance(turns[0], str | None) for turns in lists):
        return None
    if any(len(answers) != len(asked) for answers in answered):
        raise BadRow("a row's prompt and replies have different numbers of turns")
    return [_transcript(asked, answers) for answers in answered]


def _transcript(asked: Sequence[Any], answers: Sequence[Any]) -> str:
    turns = zip(asked, answers, strict=True)
    spoken = [(who, text) for turn in turns for who, text in zip((HUMAN, ASSISTANT), turn, strict=True)]
    return joined([(who, "" if text is None else text_of(text, "turn")) for who, text in spoken])


def _scores(row: Json, layout: Layout, texts: Sequence[Any]) -> list[float | None]:
    replies = layout.replies
    if "winner" in layout.roles:
        return scores_by_winner(row, layout, texts)
    if all(reply.wins for reply in replies):
        return _by_flags(row, replies)
    if all(reply.score for reply in replies):
        return [rating_in(value_in(row, reply.score)) for reply in replies]
    ranks = (number_in(value_in(row, reply.rank), "rank") for reply in replies)
    return [None if rank is None else -rank for rank in ranks]


def _by_flags(row: Json, replies: Sequence[Reply]) -> list[float | None]:
    flags = [value_in(row, reply.wins) for reply in replies]
    wins = [float(is_set(flag, "winner flag")) for flag in flags]
    tied = is_set(value_in(row, column_among(row, "winner_tie", "tie")), "tie flag")
    if sum(wins) + tied > 1:
        raise BadRow("a row has more than one of its winner and tie flags set")
    return [None] * len(wins) if all(map(is_blank, flags)) and not tied else list(wins)
