"""PreflightFinding cells that violate a schema, or that an estimate could misread. It is exact, and for the
operator.
"""

import datetime
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from hushtune.base.arrays import Floats
from hushtune.pipelines.tables.cells import amounts, dates, kinds
from hushtune.pipelines.tables.cells.amounts import POINT, Amount
from hushtune.pipelines.tables.cells.coding import (
    NO_BIN,
    assign_bins,
    choose_decimal_mark,
    is_missing,
    parse_ticks,
)
from hushtune.pipelines.tables.cells.schema import Column

_MANY = 0.05
# With no more values than this, 10 mg and 10 ml will be categories.
_MOST_LABELS = 30
_WHICH_MARK = "has numbers such as 1.986 or 1,986. To say which mark is decimal"
_UNITS = "has amounts in several units or currencies. Convert them to one"


@dataclass(frozen=True)
class Violations:
    """Exact counts of a column's cells that are not among its schema's values."""

    cells: int
    """The number of all its cells."""
    empty: int
    """Those that are empty, or mark a missing value."""
    unknown: Counter[str]
    """By text, those that are not a listed category, or not of the column's type."""
    beyond: int
    """Those that lie outside `min` and `max`."""


def count_violations(texts: Sequence[str], column: Column) -> Violations:
    """Count a column's cells that are empty, unknown to its schema, or beyond its bounds."""
    strict = column.model_copy(update={"other": None})
    unfit = Counter(
        text for text, code in zip(texts, assign_bins(texts, strict), strict=True) if code == NO_BIN
    )
    takes_marks = column.missing or not column.other
    unknown = Counter({t: n for t, n in unfit.items() if t and not (takes_marks and is_missing(t, column))})
    beyond = 0
    if column.type != "category":
        ticks = parse_ticks(texts, column)
        beyond = int(np.sum((ticks < column.cuts[0]) | (ticks >= column.cuts[-1])))
    return Violations(len(texts), unfit.total() - unknown.total(), unknown, beyond)


def find_column_fault(texts: Sequence[str], column: Column, fit: Violations) -> str | None:
    """Describe a mismatch with the schema that would spoil much of a column, and its cure, or return None."""
    filled, unknown = fit.cells - fit.empty, fit.unknown.total()
    if column.type == "category" and column.other:
        if column.values and unknown == filled > 0:
            return "has none of the values that the schema lists"
    elif unknown > _MANY * filled:
        advice = {
            "category": "List them in values, or set other",
            "date": "Give it a format, or a locale such as en_GB. For days as numbers, the format is excel",
        }
        way_out = advice.get(column.type, "If they mark a missing value, list them in missing")
        return f"has many cells that do not fit its type, {column.type}. {way_out}"
    if fit.empty > _MANY * fit.cells and not column.missing:
        return "has many empty cells, which would get values at random. Set missing: true"
    if fit.beyond > filled / 2:
        return "lies mostly beyond its min and max. A percentage is the number before its sign"
    return (
        _find_amount_ambiguity(_parse_amounts(texts), column)
        if column.type in ("integer", "decimal")
        else None
    )


def has_stray_cells(column: Column, fit: Violations) -> bool:
    """Tell whether some cells would lose their values to the schema, though too few for a refusal."""
    return bool(
        (fit.unknown and not column.other)
        or (fit.empty and not column.missing)
        or fit.beyond > _MANY * fit.cells
    )


def find_ambiguity_without_schema(
    cells: Sequence[tuple[str, bool]], locale: str | None, sigma: float
) -> str | None:
    """Describe how an estimated schema could misread a column's numbers or dates, or return None.

    `sigma` is the noise on the estimate's counts.
    """
    counts, texts = kinds.count_kinds(cells, locale), [text for text, _ in cells]
    filled = counts[kinds.TEXT :].sum()
    if counts[kinds.DATES].sum() > filled / 2:
        return _find_date_ambiguity(texts, counts, locale, sigma)
    if counts[kinds.NUMBERS].sum() <= 0.9 * filled:
        return None
    if len(set(texts)) > _MOST_LABELS and _has_several_units(_parse_amounts(texts)):
        return _UNITS
    mark = kinds.infer_decimal_mark(counts, 0)
    if locale:
        is_against = mark not in (None, amounts.find_decimal_mark(locale)) and any(
            a.is_ambiguous for a in _parse_amounts(texts)
        )
        return "has another decimal mark than estimate.locale" if is_against else None
    is_open = mark != (kinds.infer_decimal_mark(counts, 7 * sigma) or POINT)
    if is_open and counts[kinds.EITHER_POINT] + counts[kinds.EITHER_COMMA] > _MANY * filled:
        return f"{_WHICH_MARK}, set estimate.locale, such as en_US, en_GB or de"
    return None


def _find_date_ambiguity(
    texts: Sequence[str], counts: Floats, locale: str | None, sigma: float
) -> str | None:
    """Describe what leaves a column's order of day and month, or its century, open. Return None if not."""
    many, either = _MANY * counts[kinds.DATES].sum(), counts[kinds.EITHER_FIRST]
    if not locale and either > many and not kinds.infer_date_order(counts, min(6 * sigma, either)):
        return "has dates such as 03/04/2024. To tell the day, set estimate.locale: en_GB or en_US"
    order = dates.find_date_order(locale) if locale else kinds.infer_date_order(counts, 0) or dates.DAY_FIRST
    parsed = []
    for text, count in Counter(texts).items():
        if date := dates.parse_date(text, locale):
            parsed.append((date, count))
    if sum(count for date, count in parsed if order not in date.by_order) > many:
        other = "estimate.locale. The day comes first in en_GB, and the month in en_US"
        return f"has dates in another order than {other if locale else 'the rest. Spell them in one way'}"
    # A year such as 52 may be that of a birth, or of the end of a loan.
    unclear = range((datetime.date.today().year + 2) % 100, 69)
    short = ((date.by_order.get(order), count) for date, count in parsed if date.lacks_century)
    if sum(count for day, count in short if day and day.year % 100 in unclear) > many:
        return "has years of two digits. Give data.schema, whose bounds settle the century"
    return None


def _find_amount_ambiguity(found: list[Amount], column: Column) -> str | None:
    """Describe mixed units, or a decimal mark that the schema gets wrong or leaves open, or return None."""
    if _has_several_units(found):
        return _UNITS
    proven = {amount.certain_mark for amount in found} - {None}
    chosen = {choose_decimal_mark(amount, column) for amount in found if amount.is_ambiguous}
    marks = {mark for mark, _ in chosen}
    if column.locale:
        is_against = marks and proven and marks.isdisjoint(proven)
        return "has another decimal mark than its locale" if is_against else None
    if marks and (len(marks | proven) > 1 or not (proven or all(is_sure for _, is_sure in chosen))):
        return f"{_WHICH_MARK}, give it a locale, such as en or de"
    return None


def _parse_amounts(texts: Iterable[str]) -> list[Amount]:
    """Parse each distinct cell as a number, and leave out those that are none."""
    return list(filter(None, map(amounts.parse_amount, set(texts))))


def _has_several_units(found: list[Amount]) -> bool:
    """Tell whether the numbers have more than one unit or currency among them, plurals aside."""
    return len({amount.unit.rstrip("s.") or amount.unit for amount in found} - {""}) > 1
