"""Whether two sets of records share more than chance explains.

Unrelated files share greetings, and unrelated tables share common rows. To refuse those would make the
operator prune a public file by what the private one holds.
"""

import math
from array import array
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from hushtune.base.arrays import Integers
from hushtune.base.files import Json
from hushtune.base.formats import TYPE_NOTE
from hushtune.engine.same_text import hash_text, unpack_lengths
from hushtune.readers.cells import normalize_name
from hushtune.readers.record_texts import iter_texts

PROBE_LENGTH = 200
"""A long text's first so many characters are compared too, since a probe is cut to this length."""
# In characters: a greeting, a phrase that many people type, and a text that only one would.
_GREETING, _STOCK_PHRASE, _TELLING = 12, 40, 75
_DEVIATIONS = 5


class TextHashes(NamedTuple):
    """The hashes of the distinct texts in a set of records."""

    own: Integers
    """What people wrote."""
    others: Integers
    """Replies and targets, and the starts of long texts."""


def hash_texts(records: Iterable[Json]) -> TextHashes:
    """Return the hashes of all the records' texts, but for empty ones."""
    own, others = array("q"), array("q")
    for record in records:
        for is_own, text in iter_texts(record):
            (own if is_own else others).append(hash_text(text))
            if len(text) > PROBE_LENGTH:
                others.append(hash_text(text[:PROBE_LENGTH]))
    empty = [hash_text("")]
    return TextHashes(*(np.setdiff1d(np.frombuffer(hashes, np.int64), empty) for hashes in (own, others)))


def shares_texts(ours: Integers, theirs: TextHashes, one_is_enough: bool) -> bool:
    """Return whether our texts, given as hashes, are among theirs more often than chance explains.

    With `one_is_enough`, a single long text in common is too much.
    """
    shared = ours[np.isin(ours, theirs.own) | np.isin(ours, theirs.others)]
    return is_beyond_chance(unpack_lengths(shared), len(ours), len(theirs.own), one_is_enough)


def is_beyond_chance(lengths: Sequence[int], our_count: int, their_count: int, one_is_enough: bool) -> bool:
    """Return whether two sets of texts, of these sizes, share too much to be unrelated.

    `lengths` has the number of characters in each text that they share.
    """
    if not lengths:
        return False
    fewest = min(our_count, their_count)
    return (
        (one_is_enough and max(lengths) >= _TELLING)
        or len(lengths) == our_count
        or len(lengths) > max(2, fewest / 2)
        or sum(length > _GREETING for length in lengths) >= max(5, fewest / 10)
        or sum(length > _STOCK_PHRASE for length in lengths) >= max(3, fewest / 100)
    )


def shares_table(ours: Sequence[Json], theirs: Sequence[Json]) -> bool:
    """Return whether two tables share more rows than chance explains.

    Rows are compared on the columns that both have, under one name or with the very same values.
    """
    columns = _match_columns(ours, theirs) if ours and theirs else {}
    if not columns:
        return False
    return shares_rows(
        Counter(tuple(row.get(name) for name in columns) for row in ours),
        Counter(tuple(row.get(name) for name in columns.values()) for row in theirs),
    )


def shares_rows(one: Counter[Hashable], other: Counter[Hashable]) -> bool:
    """Return whether two collections of rows, given as counts, share more of them than chance explains."""
    fewer, more = sorted((one, other), key=Counter.total)
    if not (shared := (fewer & more).total()):
        return False
    if fewer == more and (len(fewer) >= 4 or len(fewer) == fewer.total() > 1):
        return True
    # Good and Turing: a new row is among known ones about as often as a known one is among the rest.
    by_chance = sum(count for count in more.values() if count > 1) / more.total()
    if shared >= (8 if by_chance else 4) and shared / fewer.total() > by_chance + 0.5:
        return True
    return _has_excess_of_pairs(fewer, more)


def _has_excess_of_pairs(one: Counter[Hashable], other: Counter[Hashable]) -> bool:
    """Return whether equal rows fall on opposite sides more often than in two samples of one population.

    In samples, the t copies of a row fall to the sides binomially, which gives the mean and the variance.
    """
    pq = one.total() * other.total() / (one.total() + other.total()) ** 2
    excess = variance = 0.0
    for row, t in (one + other).items():
        if t > 1:
            excess += one[row] * other[row] / (t - 1) - t * pq
            variance += t * pq * (1 - 2 * pq + (t - 2) * (1 - 4 * pq)) / (t - 1)
    # With a few pairs the normal law is no guide.
    return excess > max(8, _DEVIATIONS * math.sqrt(variance))


def _match_columns(ours: Sequence[Json], theirs: Sequence[Json]) -> dict[str, str]:
    """Return their column for each of ours that has the same name, or the very same values."""
    names = {normalize_name(name): name for name in theirs[0] if name.strip()}
    common = {
        name: names.pop(normalize_name(name))
        for name in ours[0]
        if name.strip() and normalize_name(name) in names
    }
    if len(ours) == len(theirs):
        renamed = {_count_values(theirs, name): name for name in names.values()}
        for name in ours[0].keys() - common.keys() - {"", TYPE_NOTE}:
            if other := renamed.pop(_count_values(ours, name), None):
                common[name] = other
    return common


def _count_values(rows: Sequence[Json], name: str) -> frozenset[tuple[object, int]]:
    """Return each distinct value of a column with its count."""
    return frozenset(Counter(row.get(name) for row in rows).items())
