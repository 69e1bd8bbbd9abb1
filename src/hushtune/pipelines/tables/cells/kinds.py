"""Classifying cells by the kind of value that they hold, and inferring a column's type from those counts."""

import re
from collections.abc import Sequence
from decimal import Decimal

import numpy as np

from hushtune.base.arrays import Floats, Integers
from hushtune.base.files import Json
from hushtune.pipelines.tables.cells import amounts, dates
from hushtune.pipelines.tables.cells.amounts import COMMA, POINT, Amount
from hushtune.pipelines.tables.cells.schema import MOST_PLACES
from hushtune.pipelines.tables.cells.values import disambiguate_decimal, is_missing_marker

EMPTY, MARKER, TEXT, CODE, DATE, DAY_FIRST, MONTH_FIRST, EITHER_FIRST = range(8)
WHOLE, HUNDREDS, EITHER_POINT, EITHER_COMMA = range(8, 12)
# A number that shows its decimal mark is of that mark's kind, plus its places.
_WITH = {POINT: 12, COMMA: 13 + MOST_PLACES}
KINDS = 14 + 2 * MOST_PLACES
DATES, NUMBERS = slice(DATE, WHOLE), slice(WHOLE, None)

# An estimate names the locale that spells as the column does.
_LOCALES = {POINT: "en", COMMA: "de", dates.DAY_FIRST: "en_GB", dates.MONTH_FIRST: "en_US"}
_PADDED = re.compile(r"0\d")


def classify_cells(cells: Sequence[tuple[str, bool]], locale: str | None) -> Integers:
    """Return the number of each cell's kind, such as `TEXT`, `DATE` or `WHOLE`.

    Each cell comes with whether its type in the file tells more than its spelling.
    """
    kinds = {}
    for text, is_typed in set(cells):
        kind = classify_text(disambiguate_decimal(text) if is_typed else text, locale)
        kinds[text, is_typed] = CODE if is_typed and kind in (WHOLE, HUNDREDS) else kind
    return np.array([kinds[cell] for cell in cells], np.int64)


def count_kinds(cells: Sequence[tuple[str, bool]], locale: str | None) -> Floats:
    """Count a column's cells by their kind. The counts are exact, and so for the operator alone."""
    return np.bincount(classify_cells(cells, locale), minlength=KINDS).astype(np.float64)


def classify_text(text: str, locale: str | None = None) -> int:
    """Return the number of the kind of value that one cell holds, such as `EMPTY`, `TEXT` or `DATE`."""
    if is_missing_marker(text):
        return MARKER if text else EMPTY
    if parsed := dates.parse_date(text, locale):
        return _classify_date(parsed)
    amount = amounts.parse_amount(text)
    if amount is None or abs(amount.value(POINT)) > 2**53:
        return TEXT
    # A code such as 00501 is no amount.
    return CODE if _PADDED.match(text) else _classify_amount(amount)


def _classify_date(written: dates.ParsedDate) -> int:
    """Return a date's kind: unambiguous, with the day first, with the month first, or open to either."""
    if written.is_sure or written.by_order.keys() == {dates.YEAR_FIRST}:
        return DATE
    if not written.only_day:
        return EITHER_FIRST
    return DAY_FIRST if dates.DAY_FIRST in written.by_order else MONTH_FIRST


def _classify_amount(amount: Amount) -> int:
    """Return a number's kind: whole, ambiguous as 1.986 is, or a decimal mark with so many places."""
    if amount.is_ambiguous:
        return EITHER_POINT if amount.written_mark == POINT else EITHER_COMMA
    if amount.certain_mark is None:
        return HUNDREDS if 100 <= abs(amount.value(POINT)) < 1000 else WHOLE
    places = -int(Decimal(repr(amount.value(POINT))).normalize().as_tuple().exponent)
    return _WITH[amount.certain_mark] + min(max(places, 0), MOST_PLACES)


def draft_column(counts: Floats, sigma: float, locale: str | None) -> Json:
    """Infer a column's type and spelling from the counts of its cells' kinds, with no values or bounds yet.

    `sigma` is the noise on those counts. What does not stand out from it is taken to be absent.
    """
    seen = np.where(counts > 3.5 * sigma, counts, 0)
    is_dated = seen[DATES].sum() > seen[NUMBERS].sum()
    if seen[TEXT] + seen[CODE] >= 0.05 * seen[TEXT:].sum() or (seen[CODE] and not is_dated):
        return {"type": "category"}
    draft: Json
    if is_dated:
        draft = {"type": "date"}
        if not locale and seen[DAY_FIRST:WHOLE].any():
            locale = _LOCALES[infer_date_order(counts, 0) or dates.DAY_FIRST]
    else:
        mark = (
            amounts.find_decimal_mark(locale) if locale else infer_decimal_mark(counts, 3.5 * sigma) or POINT
        )
        # Any of these many counts could give whole numbers made-up decimals, so each must stand out further.
        places = _infer_places(counts, mark, floor=max(0.02 * seen[NUMBERS].sum(), 5 * sigma))
        draft = {"type": "decimal", "places": places} if places else {"type": "integer"}
        if not locale and (mark == COMMA or seen[EITHER_COMMA] or seen[EITHER_POINT]):
            locale = _LOCALES[mark]
    draft["missing"] = bool(seen[:DATE].any())
    if locale:
        draft["locale"] = locale
    return draft


def _infer_places(counts: Floats, mark: str, floor: float) -> int:
    """Return the most decimal places that more than `floor` cells have, with `mark` as the decimal mark."""
    by_places = np.maximum(*(counts[start : start + MOST_PLACES + 1] for start in _WITH.values()))
    by_places[3] = max(by_places[3], counts[EITHER_POINT if mark == POINT else EITHER_COMMA])
    return int(np.flatnonzero(by_places > floor).max(initial=0))


def infer_date_order(counts: Floats, margin: float) -> str | None:
    """Infer whether day or month comes first, or return None unless one leads by over `margin` cells."""
    lead = counts[DAY_FIRST] - counts[MONTH_FIRST]
    if abs(lead) <= margin:
        return None
    return dates.DAY_FIRST if lead > 0 else dates.MONTH_FIRST


def infer_decimal_mark(counts: Floats, floor: float) -> str | None:
    """Infer a column's decimal mark, or return None unless more than `floor` cells of one kind show it."""
    proofs = {mark: counts[start : start + MOST_PLACES + 1].max() for mark, start in _WITH.items()}
    if max(proofs.values()) > floor:
        return max(proofs, key=proofs.__getitem__)
    # Beside 950, the mark in 1.986 groups digits.
    if min(counts[HUNDREDS], max(counts[EITHER_POINT], counts[EITHER_COMMA])) > floor:
        return COMMA if counts[EITHER_POINT] > counts[EITHER_COMMA] else POINT
    return None
