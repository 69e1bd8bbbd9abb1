"""Replies in one list: ranked lists, Stack Exchange answers and TL;DR comparisons."""

import re
from typing import Any

from hushtune.base.files import Json
from hushtune.readers.cells import find_column, get_value, is_blank, parse_if_cell, parse_number
from hushtune.readers.faults import BadRow
from hushtune.readers.layouts.roles import Layout
from hushtune.readers.layouts.verdicts import unwrap_answer
from hushtune.readers.layouts.votes import Vote, build_summary_prompt

_TEXTS = ("text", "answer", "response", "reply", "completion", "output", "content", "value", "body", "html")
_SCORES = ("score", "pm_score", "overall_score", "rating", "reward")


def read_vote(row: Json, layout: Layout) -> Vote:
    """Return the vote of a row that has its replies in one list, with their scores, ranks or order."""
    roles = ("replies", "ranked", "scores", "ranks", "order", "ranking")
    lists = {role: _read_list(row, layout.roles[role]) for role in roles if role in layout.roles}
    if not all(lists.values()):
        return Vote.from_row(row, layout.roles, [], [])
    for role in ("ranking", "order", "ranked"):
        if any(isinstance(item, str | dict) for item in lists.get(role, [])) or _are_ids(lists, role):
            lists = _resolve_named_ranking(row, lists, role)
            break
    items = lists.get("ranked", lists.get("replies"))
    if items is None:
        raise BadRow(
            "a row has a ranking, but its replies are not recognised. Set data.columns: {replies: COLUMN}"
        )
    texts = list(map(_extract_reply, items))
    return Vote.from_row(row, layout.roles, texts, _compute_scores(items, lists))


def read_tldr_vote(row: Json) -> Vote:
    """Return the vote of a TL;DR comparison, whose `choice` counts its summaries from 0."""
    summaries, choice = _read_list(row, "summaries"), parse_number(get_value(row, "choice"), "choice")
    if not all(isinstance(summary, dict) for summary in summaries) or choice not in range(len(summaries)):
        raise BadRow("a row's choice is not the number of one of its summaries")
    scores = [float(place == choice) for place in range(len(summaries))]
    return Vote(read_tldr_prompt(row), [summary.get("text") for summary in summaries], scores, row)


def read_tldr_prompt(row: Json) -> str:
    """Return the prompt that asks to summarise the post or article of a TL;DR comparison."""
    return build_summary_prompt(*(get_value(row, f"info.{part}") for part in ("title", "post", "article")))


def _extract_reply(item: Any) -> Any:
    """Return the reply in one item of a list. A whole message stays one, with its calls and its reasoning."""
    is_plain = not isinstance(item, dict) or item.get("role") == "assistant"
    return item if is_plain else get_value(item, find_column(item, *_TEXTS))


def _read_list(row: Json, column: str) -> list[Any]:
    """Return the list in a row's column, which is empty if the cell is blank. Else raise `BadRow`."""
    value = parse_if_cell(get_value(row, column))
    items = value if isinstance(value, list) else [value]
    if any(isinstance(item, dict) and "ranker" in item for item in items):
        value = unwrap_answer(value)
    if not (isinstance(value, list) or is_blank(value)):
        raise BadRow("a row's replies, scores or ranks are not a list. Name other columns in data.columns")
    return value if isinstance(value, list) else []


def _are_ids(lists: dict[str, list[Any]], role: str) -> bool:
    """Tell whether a ranking lists the ids of the replies, as in Label Studio's Ranker.

    Only an order is sure to mean ids by numbers.
    """
    ids = [item.get("id") for item in lists.get("replies", ()) if isinstance(item, dict)]
    return role in lists and all(
        name in ids and (role == "order" or isinstance(name, str)) for name in lists[role]
    )


def _resolve_named_ranking(row: Json, lists: dict[str, list[Any]], role: str) -> dict[str, list[Any]]:
    """Rewrite a row's lists so that a ranking by text, id, letter or column gives the replies' order."""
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


def _compute_scores(items: list[Any], lists: dict[str, list[Any]]) -> list[float | None]:
    """Return a score for each reply, higher for better, from the row's lists or the replies' own fields."""
    role = next((role for role in ("scores", "ranks", "order", "ranking") if role in lists), None)
    if all(isinstance(item, dict) for item in items) and role is None:
        if all(find_column(item, "rank") for item in items):
            return _ranks_to_scores([get_value(item, "rank") for item in items])
        if any(find_column(item, *_SCORES) for item in items):
            return [parse_number(get_value(item, find_column(item, *_SCORES)), "score") for item in items]
    if "ranked" in lists:
        return _ranks_to_scores(list(range(len(items))))
    if role is None:
        raise BadRow(
            "a row's list of replies has no scores or ranks. If the best comes first, set "
            "data.columns: {ranked: COLUMN}; else {replies: COLUMN, scores: COLUMN}"
        )
    values = lists[role]
    if len(values) != len(items):
        raise BadRow("a row has more or fewer scores or ranks than replies")
    if role == "scores":
        return [parse_number(value, "score") for value in values]
    return _ranks_to_scores(values if role == "ranks" else _convert_to_ranks(role, values))


def _convert_to_ranks(role: str, values: list[Any]) -> list[Any]:
    """Return each reply's rank, from an order that lists the replies' numbers, best first.

    A 'ranking' may be such an order, or each reply's rank. Raise `BadRow` if the two readings differ.
    """
    numbers = [parse_number(value, "rank") for value in values]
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


def _ranks_to_scores(ranks: list[Any]) -> list[float | None]:
    """Negate ranks, so that a higher score is better. A missing rank stays None."""
    numbers = (parse_number(value, "rank") for value in ranks)
    return [None if rank is None else -rank for rank in numbers]
