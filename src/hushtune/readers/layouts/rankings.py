"""Replies in one list: ranked lists, Stack Exchange answers and TL;DR comparisons."""

import re
from typing import Any

from hushtune.base.files import Json
from hushtune.readers.cells import column_among, is_blank, number_in, structured, value_in
from hushtune.readers.faults import BadRow
from hushtune.readers.layouts.roles import Layout
from hushtune.readers.layouts.verdicts import unwrapped
from hushtune.readers.layouts.votes import Vote, to_summarise

_TEXTS = ("text", "answer", "response", "reply", "completion", "output", "content", "value", "body", "html")
_SCORES = ("score", "pm_score", "overall_score", "rating", "reward")


def vote_of(row: Json, layout: Layout) -> Vote:
    roles = ("replies", "ranked", "scores", "ranks", "order", "ranking")
    lists = {role: _list_in(row, layout.roles[role]) for role in roles if role in layout.roles}
    if not all(lists.values()):
        return Vote.of(row, layout.roles, [], [])
    for role in ("ranking", "order", "ranked"):
        if any(isinstance(item, str | dict) for item in lists.get(role, [])) or _are_ids(lists, role):
            lists = _with_named_ranking(row, lists, role)
            break
    items = lists.get("ranked", lists.get("replies"))
    if items is None:
        raise BadRow(
            "a row has a ranking, but its replies are not recognised. Set data.columns: {replies: COLUMN}"
        )
    texts = list(map(_reply_in, items))
    return Vote.of(row, layout.roles, texts, _scores(items, lists))


def vote_of_comparison(row: Json) -> Vote:
    """TL;DR's `choice` counts from 0."""
    summaries, choice = _list_in(row, "summaries"), number_in(value_in(row, "choice"), "choice")
    if not all(isinstance(summary, dict) for summary in summaries) or choice not in range(len(summaries)):
        raise BadRow("a row's choice is not the number of one of its summaries")
    scores = [float(place == choice) for place in range(len(summaries))]
    return Vote(prompt_of_comparison(row), [summary.get("text") for summary in summaries], scores, row)


def prompt_of_comparison(row: Json) -> str:
    return to_summarise(*(value_in(row, f"info.{part}") for part in ("title", "post", "article")))


def _reply_in(item: Any) -> Any:
    """A whole message stays one, with its calls and its reasoning."""
    is_plain = not isinstance(item, dict) or item.get("role") == "assistant"
    return item if is_plain else value_in(item, column_among(item, *_TEXTS))


def _list_in(row: Json, column: str) -> list[Any]:
    value = structured(value_in(row, column))
    if any(
        isinstance(item, dict) and "ranker" in item
        for item in (value if isinstance(value, list) else [value])
    ):
        value = unwrapped(value)
    if not (isinstance(value, list) or is_blank(value)):
        raise BadRow("a row's replies, scores or ranks are not a list. Name other columns in data.columns")
    return value if isinstance(value, list) else []


def _are_ids(lists: dict[str, list[Any]], role: str) -> bool:
    """As in Label Studio's Ranker. Only an order is sure to mean ids by numbers."""
    ids = [item.get("id") for item in lists.get("replies", ()) if isinstance(item, dict)]
    return role in lists and all(
        name in ids and (role == "order" or isinstance(name, str)) for name in lists[role]
    )


def _with_named_ranking(row: Json, lists: dict[str, list[Any]], role: str) -> dict[str, list[Any]]:
    """A ranking may hold the replies themselves, or their ids, letters, numbers or columns."""
    names, replies = lists[role], lists.get("replies")
    if replies and _are_ids(lists, role):
        by_id = [(reply.get("id"), reply) for reply in replies if isinstance(reply, dict)]
        return {"ranked": [next(reply for known, reply in by_id if known == name) for name in names]}
    if replies is None and all(isinstance(name, str) and isinstance(row.get(name), str) for name in names):
        return {"ranked": [row[name] for name in names]}
    if replies is None or all(name in replies for name in names):
        return lists if role == "ranked" else {"ranked": names}
    if all(re.fullmatch("[A-Za-z]", str(name)) for name in names):
        return {"replies": replies, "order": [ord(name.lower()) - ord("a") for name in names]}
    if role == "ranked" and all(str(name).isdigit() for name in names):
        return {"replies": replies, "order": names}
    return lists


def _scores(items: list[Any], lists: dict[str, list[Any]]) -> list[float | None]:
    role = next((role for role in ("scores", "ranks", "order", "ranking") if role in lists), None)
    if all(isinstance(item, dict) for item in items) and role is None:
        if all(column_among(item, "rank") for item in items):
            return _from_ranks([value_in(item, "rank") for item in items])
        if any(column_among(item, *_SCORES) for item in items):
            return [number_in(value_in(item, column_among(item, *_SCORES)), "score") for item in items]
    if "ranked" in lists:
        return _from_ranks(list(range(len(items))))
    if role is None:
        raise BadRow(
            "a row's list of replies has no scores or ranks. If the best comes first, set "
            "data.columns: {ranked: COLUMN}; else {replies: COLUMN, scores: COLUMN}"
        )
    if len(values := lists[role]) != len(items):
        raise BadRow("a row has more or fewer scores or ranks than replies")
    if role == "scores":
        return [number_in(value, "score") for value in values]
    return _from_ranks(values if role == "ranks" else _ranks_by(role, values))


def _ranks_by(role: str, values: list[Any]) -> list[Any]:
    """An order lists the replies' numbers, best first. A 'ranking' may be that, or each reply's rank."""
    numbers = [number_in(value, "rank") for value in values]
    start = 0 if 0 in numbers else 1
    if set(numbers) != set(range(start, start + len(numbers))):
        if role == "order":
            raise BadRow("a row's order does not list each of its replies once")
        return numbers
    ranks = [place for _, place in sorted((number, place) for place, number in enumerate(numbers, start))]
    if role == "ranking" and ranks != numbers:
        raise BadRow(
            "a row's ranking may be each reply's rank, or the replies' numbers from best to worst. Set "
            "data.columns: {ranks: COLUMN} for the first, or {order: COLUMN} for the second"
        )
    return ranks


def _from_ranks(ranks: list[Any]) -> list[float | None]:
    return [None if (rank := number_in(value, "rank")) is None else -rank for value in ranks]
