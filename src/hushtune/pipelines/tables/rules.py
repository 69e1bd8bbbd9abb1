"""Rules and conditions that every synthetic row must keep. They act on the rows alone, and cost no budget."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np

from hushtune.base.arrays import Flags, Floats, Integers
from hushtune.base.errors import BadInput
from hushtune.base.settings import redacted_repr
from hushtune.pipelines.tables.cells.dates import parse_iso_date
from hushtune.pipelines.tables.cells.schema import Column, Schema, check_column
from hushtune.pipelines.tables.cells.values import build_loose_key, cell_to_text
from hushtune.pipelines.tables.settings import Condition, Rule

Columns = dict[str, list[Any]]


def check_rules(rules: Sequence[Rule], given: Condition, schema: Schema) -> None:
    """Raise `BadInput` unless the rules and the condition `given` fit the schema's columns and types."""
    named = [("rows.given", name) for name in given]
    for key, name in named + [("A rule", name) for rule in rules for name in rule.columns]:
        check_column(key, name, schema)
    for condition in (given, *(rule.never for rule in rules if rule.never)):
        for name, wanted in condition.items():
            _check_kind(name, schema[name], wanted)
    for rule in _sort_by_dependency(rules):
        if rule.sum_of and any(_find_comparison_type(schema[name]) is not float for name in rule.columns):
            raise BadInput(f"The rule for {rule.column!r} adds up columns, so all of them must hold numbers.")
        for value in (rule.by or {}).values():
            _convert_to_value(str(rule.column), schema[str(rule.column)], value)


def _sort_by_dependency(rules: Sequence[Rule]) -> list[Rule]:
    """Return the rules that fill in a column, each after those that fill in what it reads.

    Raise `BadInput` if two fill in the same column, or they form a cycle.
    """
    by_column = {str(rule.column): rule for rule in rules if rule.column}
    if len(by_column) < sum(bool(rule.column) for rule in rules):
        raise BadInput("Two rules fill in the same column. Keep one.")
    try:
        order = TopologicalSorter({name: rule.columns[1:] for name, rule in by_column.items()}).static_order()
        return [by_column[name] for name in order if name in by_column]
    except CycleError as error:
        raise BadInput(f"The rules make {error.args[1][0]!r} follow from itself.") from None


def _check_kind(name: str, column: Column, wanted: Any) -> None:
    """Raise `BadInput` unless a condition's values can be compared with those of the column."""
    if column.type == "category" and not isinstance(wanted, dict):
        return
    values = wanted.values() if isinstance(wanted, dict) else _wrap_in_list(wanted)
    if not all(_is_comparable(column, value) for value in values if value is not None):
        raise BadInput(
            f"{name!r} is of type {column.type}, and cannot be compared with {redacted_repr(wanted)}."
        )


def _is_comparable(column: Column, value: Any) -> bool:
    """Tell whether a condition's value is of the column's kind: an ISO date, or a number."""
    if column.type == "date":
        return isinstance(value, str) and str(parse_iso_date(value)) == value
    return type(_build_comparison_key(value)) is _find_comparison_type(column)


def _find_comparison_type(column: Column) -> type | None:
    """Return the type by which a column's values are ordered: float, str for dates, or None if unordered."""
    if column.type == "category":
        return (
            float
            if column.values and all(isinstance(_build_comparison_key(v), float) for v in column.values)
            else None
        )
    return str if column.type == "date" else float


def list_unknown_values(rules: Sequence[Rule], schema: Schema) -> Iterator[str]:
    """Yield a message for each category that a `never` rule names and the schema lacks.

    Such a rule forbids nothing. The value may be misspelt, or too rare for an estimated schema.
    """
    for name, wanted in (item for rule in rules for item in (rule.never or {}).items()):
        if schema[name].type == "category" and not isinstance(wanted, dict):
            known = {None, *map(_build_comparison_key, schema[name].labels)}
            lacking = (value for value in _wrap_in_list(wanted) if _build_comparison_key(value) not in known)
            yield from (
                f"A rule names {redacted_repr(value)}, which is no value of {name!r}." for value in lacking
            )


def compute_matching_shares(column: Column, wanted: Any) -> Floats:
    """Return, for each of a column's bins, the share of its values that meet the condition `wanted`."""
    meets = _build_predicate(column, wanted)
    if column.type == "category":
        shares = np.array(list(map(meets, column.labels)), float)
    else:
        shares = _compute_overlaps(column, wanted)[1].sum(axis=1) / np.diff(column.cuts)
    if column.missing:
        shares = np.append(shares, meets(None))
    return shares


def decode_within_condition(
    codes: Integers, column: Column, wanted: Any, rng: np.random.Generator
) -> list[Any]:
    """Draw a number or date for each bin number, uniformly from the part of the bin that meets `wanted`."""
    lows, widths = (
        each[np.minimum(codes, column.value_bins - 1)] for each in _compute_overlaps(column, wanted)
    )
    ends, rows = widths.cumsum(axis=1), np.arange(len(codes))
    places = np.floor(rng.random(len(codes)) * ends[:, -1])
    parts = (ends > places[:, None]).argmax(axis=1)
    ticks = lows[rows, parts] + places - (ends - widths)[rows, parts]
    return [column.from_tick(t) if c < column.value_bins else None for c, t in zip(codes, ticks, strict=True)]


def _compute_overlaps(column: Column, wanted: Any) -> tuple[Floats, Floats]:
    """Return where each bin meets each value or the range of a condition: the first tick, and how many."""
    if isinstance(wanted, dict):
        ends = {"min": -np.inf, "max": np.inf} | {
            end: _convert_to_tick(column, v) for end, v in wanted.items()
        }
        firsts, lasts = np.ceil([ends["min"]]), np.floor([ends["max"]])
    else:
        ticks = np.unique(
            [_convert_to_tick(column, v) for v in _wrap_in_list(wanted) if v is not None] or [0.5]
        )
        firsts, lasts = np.ceil(ticks), np.floor(ticks)
    lows = np.maximum(column.cuts[:-1, None], firsts)
    return lows, np.maximum(np.minimum(column.cuts[1:, None], lasts + 1) - lows, 0)


def _convert_to_tick(column: Column, value: Any) -> float:
    """Convert a condition's number or date to the column's ticks. It may lie between two whole ones."""
    return (
        column.to_tick(value)
        if column.type == "date"
        else round(_build_comparison_key(value) * column.ticks_in_one, 6)
    )


def find_matching_rows(columns: Columns, condition: Condition, schema: Schema) -> Flags:
    """Flag the rows that meet the condition in every column that it names."""
    flags = np.ones(len(next(iter(columns.values()))), bool)
    for name, wanted in condition.items():
        flags &= np.fromiter(map(cache(_build_predicate(schema[name], wanted)), columns[name]), bool)
    return flags


class DerivedColumnFiller:
    """Fills in the columns that follow from others. Equal rows get equal values."""

    def __init__(self, rules: Sequence[Rule], schema: Schema) -> None:
        """Keep the rules that fill in a column, in the order in which they must be applied."""
        self._rules, self._schema = _sort_by_dependency(rules), schema
        self._known: dict[str, dict[tuple[Any, ...], Any]] = defaultdict(dict)

    def fill(self, columns: Columns) -> Columns:
        """Return the rows' columns, with each derived column replaced by what its rule gives."""
        columns = dict(columns)
        for rule in self._rules:
            name, sources = str(rule.column), list(zip(*(columns[n] for n in rule.columns[1:]), strict=True))
            if rule.sum_of:
                columns[name] = [_add_up(parts, self._schema[name]) for parts in sources]
            else:
                columns[name] = list(map(self._learn_mapping(rule, sources, columns[name]).get, sources))
        return columns

    def _learn_mapping(self, rule: Rule, sources: list[tuple[Any, ...]], values: list[Any]) -> dict[Any, Any]:
        """Extend and return the lookup of a `follows` rule, from its source values to the column's value.

        That is the value which the rule states, or else the commonest among the first rows with those
        sources.
        """
        name = str(rule.column)
        stated = {
            _build_comparison_key(key): _convert_to_value(name, self._schema[name], v)
            for key, v in (rule.by or {}).items()
        }
        for (source, value), _ in Counter(zip(sources, values, strict=True)).most_common():
            self._known[name].setdefault(source, stated.get(_build_comparison_key(source[0]), value))
        return self._known[name]


def _add_up(parts: tuple[Any, ...], column: Column) -> Any:
    """Return the sum of a row's cells, rounded as the column holds it, or None if one is not a number."""
    numbers = list(map(_build_comparison_key, parts))
    if not all(isinstance(number, float) for number in numbers):
        return None
    is_whole = column.type == "integer" or all(type(value) is int for value in column.values or [0.0])
    return round(sum(numbers), None if is_whole else column.places)


def _convert_to_value(name: str, column: Column, given: Any) -> Any:
    """Convert a value that a rule states to the column's own type. Raise `BadInput` if it cannot be."""
    if given is None:
        return None
    if column.type == "category":
        return next(iter(_find_matching_labels(column, given)), given)
    try:
        return column.from_tick(column.to_tick(given))
    except ValueError as error:
        raise BadInput(f"Column {name!r}: {error}") from None


def _find_matching_labels(column: Column, given: Any) -> list[Any]:
    """Return the category that is spelt as `given`, or else those that differ in case or number format."""
    exact = [label for label in column.labels if cell_to_text(label) == cell_to_text(given)]
    return exact or [
        label for label in column.labels if _build_comparison_key(label) == _build_comparison_key(given)
    ]


def _build_predicate(column: Column, wanted: Any) -> Callable[[Any], bool]:
    """Return a test of whether one of the column's values meets `wanted`: a value, a list or a range."""
    if column.type == "category" and not isinstance(wanted, dict):
        texts = {
            cell_to_text(label)
            for given in _wrap_in_list(wanted)
            for label in _find_matching_labels(column, given) or [given]
        }
        return lambda value: cell_to_text(value) in texts
    if not isinstance(wanted, dict):
        keys = set(map(_build_comparison_key, _wrap_in_list(wanted)))
        return lambda value: _build_comparison_key(value) in keys
    low, high = (_build_comparison_key(wanted.get(end)) for end in ("min", "max"))
    kind = type(high if low is None else low)

    def is_in_range(value: Any) -> bool:
        """Tell whether the value is of the range's type, and lies between its ends."""
        key = _build_comparison_key(value)
        return type(key) is kind and (low is None or low <= key) and (high is None or key <= high)

    return is_in_range


def _wrap_in_list(wanted: Any) -> Collection[Any]:
    """Return a list as it is, and any other value as a list of one."""
    return wanted if isinstance(wanted, list) else [wanted]


def _build_comparison_key(value: Any) -> Any:
    """Return a value as rules compare it: a float for a number, else text without case, or None."""
    return None if value is None else build_loose_key(cell_to_text(value))
