"""Interpreting a rater's answer: which reply it names, or how high it rates one."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from hushtune.base.files import Json
from hushtune.readers.cells import (
    ClassLabel,
    get_value,
    is_blank,
    normalize_name,
    normalize_word,
    parse_if_cell,
    parse_number,
)
from hushtune.readers.faults import BadRow
from hushtune.readers.layouts.roles import STEMS, Layout

Scores = list[float | None]

_TIE = re.compile(r"tie.*|draw|equal(ly.+)?|(about)?(the)?same|both(are)?(bad|good)?|neither|0\.5")
_UNJUDGED = {"none", "null", "na", "nan", "skip", "skipped"}
_PLACES = {"first": 0, "a": 0, "left": 0, "second": 1, "b": 1, "right": 1}
_DEGREE = "(?:much|slightly|somewhat|significantly|strongly|clearly|marginally|negligibly)?"
_WORDING = re.compile(
    f"{_DEGREE}(?:prefer)?(?:model|assistant|{'|'.join(map(normalize_name, STEMS))})*(.+?)"
    f"(?:(?:is)?{_DEGREE}(?:better|preferred)|wins)?"
)
_COMPARISON = re.compile(r"\[*\s*([^\s<>=\[\]]+)\s*(>+|<+|=)\s*([^\s<>=\[\]]+)\s*\]*")
_RANGE = re.compile(r"([<>])\s*(-?\d+(?:\.\d+)?)")
_NUMBER = re.compile(r"-?[\d.]+")
_WHICH = (
    "Say which is which, as in data.columns: {winner: COLUMN, first_wins: 0, second_wins: 1, tie: 2}, or "
    'for a scale {winner: COLUMN, first_wins: "<3", second_wins: ">3", tie: 3}'
)
_ANSWER_KEYS = ("selected", "choices", "rating", "number")
_RATINGS = {
    **dict.fromkeys(
        ("true", "yes", "up", "upvote", "thumbsup", "thumbup", "like", "liked", "\U0001f44d"), 1.0
    ),
    **dict.fromkeys(("good", "positive", "helpful", "desirable", "accept", "accepted"), 1.0),
    **dict.fromkeys(
        ("false", "no", "down", "downvote", "thumbsdown", "thumbdown", "dislike", "\U0001f44e"), 0.0
    ),
    **dict.fromkeys(("disliked", "bad", "negative", "unhelpful", "nothelpful", "undesirable"), 0.0),
    **dict.fromkeys(("reject", "rejected"), 0.0),
    "neutral": 0.5,
}


def unwrap_answer(answer: Any) -> Any:
    """Return the answer inside the lists and objects that Label Studio wraps it in, or None for no answer."""
    value = parse_if_cell(answer)
    while (isinstance(value, list) and len(value) == 1) or isinstance(value, dict):
        if isinstance(value, list):
            value = value[0]
            continue
        if isinstance(value.get("ranker"), dict):
            return _read_ranker_order(value["ranker"])
        key = next((key for key in _ANSWER_KEYS if value.get(key) is not None), None)
        if key is None:
            break
        value = value[key]
    return None if value == [] or (isinstance(value, dict) and not any(value.values())) else value


def _read_ranker_order(ranker: Json) -> Any:
    """Return the ids that a Label Studio Ranker lists, best first. Raise `BadRow` if it has buckets."""
    lists = [ids for name, ids in ranker.items() if name != "_"]
    if len(lists) != 1:
        raise BadRow("a Label Studio Ranker has buckets, and the export does not say which is the better")
    return lists[0]


def parse_rating(answer: Any) -> float | None:
    """Parse a rating, such as a number, stars, 4/5 or a thumb, into a score. Return None if there is none."""
    value = unwrap_answer(answer)
    if isinstance(value, ClassLabel):
        known = _RATINGS.get(normalize_name(value.name))
        if known is not None:
            return known
    if isinstance(value, str):
        value = value.strip()
    if isinstance(value, str) and len(value) < 30:
        known = _RATINGS.get(normalize_name(value), _RATINGS.get(value[:1]))
        if known is not None:
            return known
        if stars := value.count("\u2605") + value.count("\u2b50"):
            return stars
        if share := re.fullmatch(r"(?i)([\d.,]+) ?(?:/|out of) ?([1-9]\d*)", value):
            return (parse_number(share[1], "score") or 0) / int(share[2])
        value = re.sub(r"(?i)\s*stars?$", "", value)
    return parse_number(value, "score")


def score_by_winner(row: Json, layout: Layout, texts: Sequence[Any]) -> Scores:
    """Return a score for each of a row's replies from its winner column, higher for better.

    A tie gives all the same score, and no verdict gives all None. Raise `BadRow` if the verdict is unclear.
    """
    winner = unwrap_answer(get_value(row, layout.roles["winner"]))
    count = len(layout.replies)
    if is_blank(winner):
        return [None] * count
    if isinstance(winner, list | dict):
        return _score_by_ranking(winner, row, layout, texts)
    is_mapped = "first_wins" in layout.roles
    if is_mapped:
        place = _find_mapped_reply(winner, layout.roles)
    else:
        place = _find_named_reply(winner, row, layout, texts)
    if place is not None:
        return [float(number == place) for number in range(count)]
    word = _normalize_verdict(winner)
    if _TIE.fullmatch(word) or _matches_any_value(winner, layout.roles.get("tie", "")):
        return [0.0] * count
    if word in _UNJUDGED:
        return [None] * count
    scores = None if is_mapped else _score_graded_verdict(winner, row, layout, texts)
    if not scores:
        raise BadRow(f"a row's winner does not clearly name one of its replies. {_WHICH}")
    return scores


def _score_graded_verdict(winner: Any, row: Json, layout: Layout, texts: Sequence[Any]) -> Scores | None:
    """Return the scores for a verdict such as A>>B, or AlpacaEval's from 1 to 2, or None for any other."""
    if [reply.label for reply in layout.replies] == ["1", "2"] and re.fullmatch(r"1[.,]\d+", str(winner)):
        return [1.5, parse_number(winner, "winner")]
    match = _COMPARISON.fullmatch(str(winner).strip()[:100])
    if match is None:
        return None
    left, right = (_find_named_reply(name, row, layout, texts) for name in (match[1], match[3]))
    scores = {left: float(">" in match[2]), right: float("<" in match[2])}
    return None if None in scores or left == right else [scores.get(place) for place in range(len(texts))]


def _score_by_ranking(ranking: Any, row: Json, layout: Layout, texts: Sequence[Any]) -> Scores:
    """Return the scores for a ranking that names the replies, best first.

    Argilla 1 gives each name a rank, so that some may be level.
    """
    if isinstance(ranking, dict):
        names, ranks = ranking.get("value"), ranking.get("rank")
    else:
        items = [item if isinstance(item, dict) else {"value": item} for item in ranking]
        names, ranks = [item.get("value") for item in items], [item.get("rank") for item in items]
    if not (isinstance(names, list) and isinstance(ranks, list) and len(names) == len(ranks)):
        raise BadRow(f"a row's winner does not clearly name one of its replies. {_WHICH}")
    # Bare numbers could as well be each reply's rank.
    places = [
        _find_named_reply(name, row, layout, texts) if isinstance(name, str) else None for name in names
    ]
    if None in places or len(set(places)) < len(places):
        raise BadRow("a row's ranking does not list its reply columns by name or letter, each once")
    ranks = [parse_number(order if rank is None else rank, "rank") or 0 for order, rank in enumerate(ranks)]
    scores = {place: -rank for place, rank in zip(places, ranks, strict=True)}
    return [scores.get(place) for place in range(len(texts))]


def _find_mapped_reply(winner: Any, roles: Mapping[str, str]) -> int | None:
    """Return 0 if the verdict is a value of `first_wins`, 1 if of `second_wins`, and else None."""
    sides = enumerate(("first_wins", "second_wins"))
    return next((place for place, role in sides if _matches_any_value(winner, roles[role])), None)


def _matches_any_value(winner: Any, values: str) -> bool:
    """Tell whether a verdict is among some values or ranges, one a line. Here A>B differs from A<B."""
    words = set(map(normalize_word, [winner, winner.name] if isinstance(winner, ClassLabel) else [winner]))
    return any(normalize_word(value) in words or _is_in_range(winner, value) for value in values.splitlines())


def _is_in_range(winner: Any, value: str) -> bool:
    """Tell whether `value` is a range, such as <3, and the verdict is a number in it."""
    match = _RANGE.fullmatch(value)
    if match is None or not re.fullmatch(r"\s*[+\u2212-]?\d+([.,]\d+)?\s*", str(winner)):
        return False
    number = parse_number(winner, "winner") or 0
    return number < float(match[2]) if match[1] == "<" else number > float(match[2])


def _find_named_reply(winner: Any, row: Json, layout: Layout, texts: Sequence[Any]) -> int | None:
    """Return the index of the reply that a verdict names by column, label, side, model or text, or None.

    A number counts only as a column's own label: beside a and b, 1 may be the first or the second.
    """
    winner = winner.name if isinstance(winner, ClassLabel) else winner
    word, replies = _normalize_verdict(winner), layout.replies
    match = _WORDING.fullmatch(word[:100])
    short = match[1] if match else word
    for names in ([normalize_name(r.column) for r in replies], [r.label for r in replies]):
        if found := [place for place, name in enumerate(names) if name in (word, short)]:
            return found[0]
    if short in _PLACES and len(replies) == 2:
        return _PLACES[short]
    # Numbers as text would pass for a reply that is a number.
    if isinstance(winner, str) and not _NUMBER.fullmatch(word):
        for values in ([get_value(row, reply.model) for reply in replies], texts):
            found = [place for place, value in enumerate(values) if str(value).strip() == winner.strip()]
            if len(found) == 1 or (found and values is texts):
                return found[0]
    return None


def _normalize_verdict(value: Any) -> str:
    """Return a verdict as a word to compare, in which 'Model A' equals 'model_a'. A number keeps its sign."""
    word = normalize_word(value)
    return word if _NUMBER.fullmatch(word) else normalize_name(word)
