"""What every synthetic row must keep to. Rules act on the rows alone, so they cost no budget."""

import difflib
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np

from hushtune.base.arrays import Flags
from hushtune.base.errors import BadInput
from hushtune.base.settings import shown
from hushtune.pipelines.tables.schema import Column, Schema
from hushtune.pipelines.tables.settings import Condition, Rule
from hushtune.pipelines.tables.values import loose_key, text_of

Columns = dict[str, list[Any]]


def check(rules: Sequence[Rule], given: Condition, schema: Schema) -> None:
    named = [("rows.given", name) for name in given]
    for key, name in named + [("A rule", name) for rule in rules for name in rule.columns]:
        if name not in schema:
            (nearest,) = difflib.get_close_matches(name, schema, n=1, cutoff=0)
            raise BadInput(f"{key} names {name!r}, and there is no such column. Did you mean {nearest!r}?")
    for condition in (given, *(rule.never for rule in rules if rule.never)):
        for name, wanted in condition.items():
            _check_kind(name, schema[name], wanted)
    for rule in rules:
        if rule.sum_of and any(_number_kind(schema[name]) is not float for name in rule.columns):
            raise BadInput(f"The rule for {rule.column!r} adds up columns, so all of them must hold numbers.")
        for value in (rule.by or {}).values():
            _as_value(str(rule.column), schema[str(rule.column)], value)


def _check_kind(name: str, column: Column, wanted: Any) -> None:
    if column.type == "category" and not isinstance(wanted, dict):
        return
    values = wanted.values() if isinstance(wanted, dict) else _listed(wanted)
    if any(type(_key(value)) is not _number_kind(column) for value in values if value is not None):
        raise BadInput(f"{name!r} is of type {column.type}, and cannot be compared with {shown(wanted)}.")


def _number_kind(column: Column) -> type | None:
    """Dates compare as their ISO texts."""
    if column.type == "category":
        return float if column.values and all(isinstance(_key(v), float) for v in column.values) else None
    return str if column.type == "date" else float


def unknown_values(rules: Sequence[Rule], schema: Schema) -> Iterator[str]:
    """Such a rule forbids nothing. The value may be misspelt, or too rare for an estimated schema."""
    for name, wanted in (item for rule in rules for item in (rule.never or {}).items()):
        if schema[name].type == "category" and not isinstance(wanted, dict):
            known = {None, *map(_key, schema[name].labels)}
            lacking = (value for value in _listed(wanted) if _key(value) not in known)
            yield from (f"A rule names {shown(value)}, which is no value of {name!r}." for value in lacking)


def allowed_bins(column: Column, wanted: Any) -> Flags:
    """Those that hold a value which meets the condition."""
    meets = _test_for(wanted)
    if column.type == "category":
        filled = list(map(meets, column.labels))
    else:
        points = [_key(v) for v in (wanted.values() if isinstance(wanted, dict) else _listed(wanted))]
        ends = zip(*(map(column.value_at, c) for c in (column.cuts[:-1], column.cuts[1:] - 1)), strict=True)
        filled = [
            meets(low) or meets(high) or any(p is not None and _key(low) <= p <= _key(high) for p in points)
            for low, high in ends
        ]
    return np.array(filled + [meets(None)] * bool(column.missing))


def with_given_values(columns: Columns, given: Condition, schema: Schema) -> Columns:
    """A bin may be wide, and few rows would land on the one number that was asked for."""
    exact = {
        n: v for n, v in given.items() if schema[n].type != "category" and not isinstance(v, dict | list)
    }
    return columns | {n: [_as_value(n, schema[n], v)] * len(columns[n]) for n, v in exact.items()}


def meeting(columns: Columns, condition: Condition) -> Flags:
    """The rows that meet all of it."""
    flags = np.ones(len(next(iter(columns.values()))), bool)
    for name, wanted in condition.items():
        flags &= np.fromiter(map(cache(_test_for(wanted)), columns[name]), bool)
    return flags


class Follower:
    """Fills in the columns that follow from others, in the rules' order. Equal rows get equal values."""

    def __init__(self, rules: Sequence[Rule], schema: Schema) -> None:
        self._rules, self._schema = [rule for rule in rules if rule.column], schema
        self._known: dict[str, dict[tuple[Any, ...], Any]] = defaultdict(dict)

    def filled(self, columns: Columns) -> Columns:
        columns = dict(columns)
        for rule in self._rules:
            name, sources = str(rule.column), list(zip(*(columns[n] for n in rule.columns[1:]), strict=True))
            if rule.sum_of:
                columns[name] = [_sum(parts, self._schema[name]) for parts in sources]
            else:
                columns[name] = list(map(self._learnt(rule, sources, columns[name]).get, sources))
        return columns

    def _learnt(self, rule: Rule, sources: list[tuple[Any, ...]], values: list[Any]) -> dict[Any, Any]:
        """What the rule states, or else the commonest value among the first rows with those sources."""
        name = str(rule.column)
        stated = {_key(key): _as_value(name, self._schema[name], v) for key, v in (rule.by or {}).items()}
        for (source, value), _ in Counter(zip(sources, values, strict=True)).most_common():
            self._known[name].setdefault(source, stated.get(_key(source[0]), value))
        return self._known[name]


def _sum(parts: tuple[Any, ...], column: Column) -> Any:
    numbers = list(map(_key, parts))
    if not all(isinstance(number, float) for number in numbers):
        return None
    is_whole = column.type == "integer" or all(type(value) is int for value in column.values or [0.0])
    return round(sum(numbers), None if is_whole else column.places)


def _as_value(name: str, column: Column, given: Any) -> Any:
    """As the column holds it."""
    if given is None:
        return None
    if column.type == "category":
        return next((label for label in column.labels if _key(label) == _key(given)), given)
    try:
        return column.value_at(column.tick_of(given))
    except ValueError as error:
        raise BadInput(f"Column {name!r}: {error}") from None


def _test_for(wanted: Any) -> Callable[[Any], bool]:
    if not isinstance(wanted, dict):
        keys = set(map(_key, _listed(wanted)))
        return lambda value: _key(value) in keys
    low, high = (_key(wanted.get(end)) for end in ("min", "max"))
    kind = type(high if low is None else low)
    return lambda value: (
        type(key := _key(value)) is kind and (low is None or low <= key) and (high is None or key <= high)
    )


def _listed(wanted: Any) -> Collection[Any]:
    return wanted if isinstance(wanted, list) else [wanted]


def _key(value: Any) -> Any:
    return None if value is None else loose_key(text_of(value))
