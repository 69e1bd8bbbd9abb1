"""Finding a row of totals. It depends on every record, so it can be no record of its own."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from hushtune.base.files import Json
from hushtune.pipelines.tables.cells.amounts import COMMA, POINT, parse_amount

_WORD = (
    r"(sub-?|grand )?totals?|totale|totaal|totalt|totaux|totais|sum|(zwischen|gesamt)?summe|(ins)?gesamt|"
    r"(gesamt)?ergebnis|summa|suma|somme|razem|celkem|toplam|average|mean|mittelwert|moyenne|"
    r"\u0438\u0442\u043e\u0433\u043e|\u0432\u0441\u0435\u0433\u043e|\u5408\u8ba1|\u5408\u8a08|\u603b\u8ba1"
)
_LABEL = re.compile(rf"(?i)(?<!\w)({_WORD})(?!\w)")
_LONGEST_LABEL, _LAST_ROWS, _SAMPLE = 60, 3, 50
# How many numbers must add up to a cell for that to be no chance: with a label, and without.
_FEW, _MANY = 3, 12


def has_totals_label(cell: str) -> bool:
    """Tell whether a short cell holds a word such as Total, Sum or Average, in any common language."""
    return len(cell) < _LONGEST_LABEL and _LABEL.search(cell) is not None


def is_totals_by_itself(cells: Iterable[object], unit_id: str | None) -> bool:
    """Tell from one row alone whether it holds totals: it starts with a label, and goes on with amounts.

    Where rows have ids, a row with an id of its own is a record whatever else it says.
    """
    texts = (str(cell).strip() for cell in cells if cell is not None)
    filled = filter(None, texts)
    label = next(filled, "")
    if unit_id is None:
        is_label = _LABEL.fullmatch(label.strip(" :*")) is not None
    else:
        is_label = label == unit_id and has_totals_label(label)
    if not is_label:
        return False
    others = list(filled)
    return bool(others) and all(map(parse_amount, others))


def find_totals_row(rows: Sequence[Json], labels: Mapping[int, str], names: Sequence[str]) -> int | None:
    """Return the index of a row that holds totals of other rows, or None.

    `labels` has, by row, a cell with a word such as Total, whether or not its column is read. That word may
    be an answer, as for a knee replacement, so the row's place or its numbers must show it too.
    """
    ends = sorted({0, *range(max(0, len(rows) - _LAST_ROWS), len(rows))})
    bare = [number for number, label in labels.items() if _LABEL.fullmatch(label.strip(" :*"))]
    if bare and set(bare) <= set(ends) and any(parse_amount(rows[bare[0]][name]) for name in names):
        return bare[0]
    sections = zip([-1, *labels], labels, strict=False)
    subtotals = [end for start, end in sections if _is_sum(rows[end], rows[start + 1 : end], names, _FEW)]
    if subtotals and 2 * len(subtotals) >= len(labels):
        return subtotals[0]
    return next((n for n in ends if _is_sum(rows[n], rows[:n] or rows[1:], names, _MANY)), None)


def _is_sum(row: Json, others: Sequence[Json], names: Sequence[str], fewest: int) -> bool:
    """Tell whether a cell of `row` is the sum of its column in `others`, with `fewest` terms or more."""
    if len(others) < fewest:
        return False
    for name in names:
        total = parse_amount(row[name])
        if not total or not total.value(POINT):
            continue
        for mark in (POINT, COMMA):
            # Nearly any record fails on the first rows, which spares adding up the rest.
            some = _count_terms((other[name] for other in others[:_SAMPLE]), mark)
            if min(some, default=0) >= 0 and _add_terms(some) > abs(total.value(mark)) * 1.001:
                continue
            terms = _count_terms((other[name] for other in others), mark)
            if terms.total() >= fewest and math.isclose(total.value(mark), _add_terms(terms), rel_tol=1e-6):
                return True
    return False


def _count_terms(cells: Iterable[str], mark: str) -> Counter[float]:
    """Count how often each number but zero occurs in the cells, with `mark` as the decimal mark."""
    terms = Counter[float]()
    for cell, count in Counter(cells).items():
        amount = parse_amount(cell)
        if amount and amount.value(mark):
            terms[amount.value(mark)] += count
    return terms


def _add_terms(terms: Counter[float]) -> float:
    """Add up numbers, each as often as it is counted."""
    return sum(term * count for term, count in terms.items())
