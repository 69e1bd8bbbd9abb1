"""Finding a column whose values stand for people, from its cells and not from its name.

It is exact, and for the operator. A ward or a postcode also recurs and also settles other columns, so what
tells people apart is that their rows are numbered, or that they settle columns which nothing else explains.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np

from hushtune.base.arrays import Integers
from hushtune.base.files import Json
from hushtune.pipelines.tables.cells import kinds
from hushtune.pipelines.tables.cells.coding import get_column_texts
from hushtune.pipelines.tables.cells.values import is_missing_marker

_EMAIL_ADDRESS = re.compile(r"[\w.+-]+@[\w-]+\.[\w.-]+")
_FULL_NAME = re.compile(r"[^\W\d][\w.'\u2019-]*(,? [^\W\d][\w.'\u2019-]*){1,3}")
_LONG_ID = re.compile(r"\D*\d{6,}|.*[\da-fA-F-]{16,}")
_SERIAL = re.compile(r"\D*(\d{1,15})\D*")
_EMPTY = -1
# With fewer values that recur, a column is taken for a category.
_FEWEST_PEOPLE = 15
# Up to so many values, one fixed column is no evidence: numbered wards each have a speciality too.
_MOST_CATEGORIES = 30
# Well below the count at which a value passes the estimate's threshold.
_COMMON = 10
# The share of the cases in which a pattern must hold.
_NEARLY_ALL = 0.9
# A sample keeps a wide table quick.
_MOST_VALUES, _PAIRS_A_VALUE = 400, 5


class Suspect(NamedTuple):
    """A column that seems to identify people, and why."""

    column: str
    evidence: str
    """What the cells show, with none of their values."""


def find_people(rows: Sequence[Json], names: Sequence[str]) -> Suspect | None:
    """Return the column that looks most like people who have several rows each, or None if none does."""
    table = _CodedTable(rows, names)
    for number, name in enumerate(names):
        if evidence := _find_regulars(table.counts[number]):
            return Suspect(name, evidence)
    found = list(filter(None, (_judge_column(table, number) for number in range(len(names)))))
    return max(found, key=lambda each: each[0])[1] if found else None


class _CodedTable:
    """The cells as numbers. A column's values are numbered in their sorted order."""

    def __init__(self, rows: Sequence[Json], names: Sequence[str]) -> None:
        """Number each named column's values, and count them. Missing ones are left out."""
        self.names, self.counts, self.values = names, list[Counter[str]](), list[list[str]]()
        self.codes = np.zeros((len(names), len(rows)), np.int32)
        for number, name in enumerate(names):
            texts = get_column_texts(rows, name)
            counts = Counter(
                {text: count for text, count in Counter(texts).items() if not is_missing_marker(text)}
            )
            values = sorted(counts, key=_build_natural_sort_key)
            numbers = {text: code for code, text in enumerate(values)}
            self.codes[number] = [numbers.get(text, _EMPTY) for text in texts]
            self.counts.append(counts)
            self.values.append(values)

    def group_rows(self, column: int) -> list[Integers]:
        """Return the row numbers of each value that recurs in a column, in the values' order."""
        codes = self.codes[column]
        order = np.argsort(codes, kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(codes[order])) + 1)
        return [group for group in groups if len(group) > 1 and codes[group[0]] != _EMPTY]


def _build_natural_sort_key(text: str) -> list[str]:
    """Return a sort key under which 9 comes before 10, within any text."""
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", text)]


def _find_regulars(counts: Counter[str]) -> str | None:
    """Describe the signs that a column has a few people who recur among many who do not, or return None."""
    recurring = {text: count for text, count in counts.items() if count > 1}
    if any(_EMAIL_ADDRESS.fullmatch(text) for text in recurring):
        return "an e-mail address recurs in it"
    is_mostly_unique = len(counts) - len(recurring) > counts.total() / 2
    common = [text for text, count in recurring.items() if count >= _COMMON]
    # An amount often has one common value, such as 0 or a cap. An id is as long as the other ids.
    if is_mostly_unique and any(_is_word(text) or _is_among_serials(text, counts) for text in common):
        return "most of its values occur once, and one occurs often"
    return None


def _is_word(text: str) -> bool:
    """Tell whether a cell is text, and not a number, a date, a code or a missing value."""
    return kinds.classify_text(text) == kinds.TEXT


def _is_among_serials(text: str, counts: Counter[str]) -> bool:
    """Tell whether the column holds serial numbers, of which most are as long as this one."""
    is_usual = sum(len(other) == len(text) for other in counts) > len(counts) / 2
    return is_usual and _are_whole(list(counts)) and _are_serials(list(counts))


def _judge_column(table: _CodedTable, column: int) -> tuple[int, Suspect] | None:
    """Weigh the signs that a column's recurring values are people. Return their strength and a suspect.

    The result is None if there are none, or unless most rows share their value with another.
    """
    counts, name = table.counts[column], table.names[column]
    recurring = [text for text in table.values[column] if counts[text] > 1]
    if len(recurring) < _FEWEST_PEOPLE or sum(map(counts.__getitem__, recurring)) < counts.total() / 2:
        return None
    if not _could_be_names(recurring[:_MOST_VALUES]):
        return None
    groups = table.group_rows(column)[:_MOST_VALUES]
    settled = _find_determined_columns(table, column, groups)
    if counter := _find_counter(table, groups):
        # In a full grid the visits also number the people, but they settle nothing and are fewer.
        evidence = f"the column {counter!r} numbers the rows of each of its values"
        return len(recurring) * (1 + len(settled)), Suspect(name, evidence)
    has_equal_groups = len(set(counts.values())) == 1
    if len(recurring) > _MOST_CATEGORIES and (has_equal_groups or _look_like_ids(table.values[column])):
        telling = list(settled)[:2]
    else:
        pairs = combinations(settled, 2)
        telling = next(
            ([one, other] for one, other in pairs if _vary_independently(settled[one], settled[other])), []
        )
    if not telling:
        return None
    evidence = f"many values recur in it, and each fixes {' and '.join(map(repr, telling))}"
    return len(recurring) * len(settled), Suspect(name, evidence)


def _could_be_names(values: list[str]) -> bool:
    """Tell whether nearly all the values are words or whole numbers, and not dates or measurements."""
    naming = (kinds.TEXT, kinds.CODE, kinds.WHOLE, kinds.HUNDREDS)
    return sum(kinds.classify_text(text) in naming for text in values) >= _NEARLY_ALL * len(values)


def _find_counter(table: _CodedTable, groups: list[Integers]) -> str | None:
    """Find a column that numbers the rows of nearly every group from 0 or 1, as a visit's number does."""
    for other, values in enumerate(table.values):
        if values[:1] not in (["0"], ["1"]) or not _are_whole(values):
            continue
        verdicts = []
        for group in groups:
            codes = np.sort(table.codes[other, group])
            codes = codes[codes != _EMPTY]
            if len(codes) > 2:
                skips_none = values[codes[-1]] == str(int(values[0]) + len(codes) - 1)
                verdicts.append(skips_none and np.array_equal(codes, np.arange(len(codes))))
        if len(verdicts) >= _FEWEST_PEOPLE and np.mean(verdicts) >= _NEARLY_ALL:
            return table.names[other]
    return None


def _find_determined_columns(table: _CodedTable, column: int, groups: list[Integers]) -> dict[str, Integers]:
    """Find the other columns that have one value within each group of rows, and return those values.

    It passes over what a lookup table would give: another name for the same thing, as a country's code is,
    and what follows the values' order, as a postcode's town does.
    """
    pairs = np.array(list(_pair_rows(groups)))
    ones, others = table.codes[:, pairs[:, 0]], table.codes[:, pairs[:, 1]]
    comparable = (ones != _EMPTY) & (others != _EMPTY)
    agreement = ((ones == others) & comparable).sum(axis=1) / np.maximum(comparable.sum(axis=1), 1)
    settled = {}
    agrees = (agreement >= _NEARLY_ALL) & (comparable.sum(axis=1) >= _FEWEST_PEOPLE)
    for other in np.flatnonzero(agrees).tolist():
        values = np.array([_find_first_filled(table.codes[other, group]) for group in groups])
        known = values[values != _EMPTY]
        shares = np.bincount(known) / len(known)
        # How often two values differ: of any two groups, within a group, and of neighbouring groups.
        by_chance, within, beside = 1 - shares @ shares, 1 - agreement[other], np.mean(np.diff(known) != 0)
        is_fixed = by_chance > 0.2 and within <= 0.05 * by_chance
        is_synonym = np.count_nonzero(shares) >= _NEARLY_ALL * len(known)
        follows_order = beside < 0.6 * by_chance
        if other != column and is_fixed and not is_synonym and not follows_order:
            settled[table.names[other]] = values
    return settled


def _find_first_filled(codes: Integers) -> int:
    """Return the first code that is not empty, or the empty one if all are."""
    return int(codes[np.argmax(codes != _EMPTY)])


def _pair_rows(groups: list[Integers]) -> Iterator[tuple[int, int]]:
    """Yield a few pairs of successive row numbers from each group, as a sample to compare."""
    for group in groups:
        yield from pairwise(group[: _PAIRS_A_VALUE + 1].tolist())


def _vary_independently(one: Integers, other: Integers) -> bool:
    """Tell whether two columns vary freely, as sex and diagnosis do, and are not nested as towns are."""
    combined = len(set(zip(one.tolist(), other.tolist(), strict=True)))
    finest = max(len(set(one.tolist())), len(set(other.tolist())))
    return combined >= min(1.5 * finest, (finest + len(one)) / 2)


def _look_like_ids(values: list[str]) -> bool:
    """Tell whether the values are full names, long ids or serial numbers."""
    for pattern in (_FULL_NAME, _LONG_ID):
        if sum(pattern.fullmatch(text[:100]) is not None for text in values) >= _NEARLY_ALL * len(values):
            return True
    return _are_serials(values)


def _are_whole(values: list[str]) -> bool:
    """Tell whether every value is made of digits alone."""
    return all(text.isdecimal() for text in values)


def _are_serials(values: list[str]) -> bool:
    """Tell whether the values differ by a number that skips little, as P017, P018 and P020 do."""
    numbers = {int(match[1]) for match in map(_SERIAL.fullmatch, values) if match}
    return len(numbers) >= _NEARLY_ALL * len(values) and max(numbers) - min(numbers) < 3 * len(numbers)
