"""Telling that units which look new are used ones under other ids.

Each unit gets three short keyed digests that survive a change of its id. One is of the id without its leading
zeros or case. The others are of its one and its three lowest record digests, which mostly stay the same when
it gains a record. If ids have changed, the same signatures turn up equally often among the used units and the
new ones. Among unrelated units that is rarer than a difference of two or more, however common a signature is.

A record's digest gives it away to whoever has the key and can guess at it. So only the id's is stored.
"""

import hashlib
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Set
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from hushtune.base.arrays import Integers
from hushtune.base.files import Json
from hushtune.base.formats import TYPE_NOTE
from hushtune.privacy.ledger.marks import ID_DIGEST_BYTES

Signatures = dict[bytes, bytes]
"""Each unit's three digests of 8 bytes, by its mark."""

_NUMBER = re.compile(r"\+?(-?)0*(\d+?)(?:[.,](\d*?)0*)?")
_MISSING = ("", "na", "n/a", "nan", "null", "none")
_LONGEST_CELL = 40
# So many units may share their records with others by chance, in a file where no others do.
_CHANCE_MATCHES = 4
_DEVIATIONS = 4


class Comparison(NamedTuple):
    """How alike the used and the new units are, by one kind of signature."""

    equal: int
    """How many signatures the used and the new units hold equally often."""
    unequal: int
    """How many they hold with a difference of two or more."""
    chance_matches: int


def normalize_record_text(record: Json, id_field: str | None = None) -> str:
    """Return a record's values as they would be after any tool had saved them again, without its id."""
    names = sorted(name for name in record if name not in (id_field, TYPE_NOTE))
    return "\x1f".join(normalize_value(str(record[name])) for name in names)


def normalize_value(text: str) -> str:
    """Return one spelling for 00865, 865 and 865.0, for TRUE and true, and for NA and an empty cell."""
    return _normalize_cell(text) if len(text) <= _LONGEST_CELL else " ".join(text.casefold().split())


@lru_cache(maxsize=2**16)
def _normalize_cell(text: str) -> str:
    """Return one spelling of a short value, from a cache."""
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().split()).removesuffix(" 00:00:00")
    if number := _NUMBER.fullmatch(text):
        sign, whole, fraction = number.groups()
        return f"{sign}{whole}.{fraction or ''}"
    return "" if text in _MISSING else text


def sign_units(secret: bytes, marks: Iterable[bytes], records: Iterable[Json], id_field: str) -> Signatures:
    """Compute each unit's signatures, from its own records alone. `marks` has one for each record."""
    ids: dict[bytes, bytes] = {}
    lowest: dict[bytes, list[bytes]] = {}
    for mark, record in zip(marks, records, strict=True):
        if mark not in ids:
            ids[mark] = digest_id(secret, record[id_field])
        digest = _digest(secret, normalize_record_text(record, id_field))
        lowest[mark] = sorted([*lowest.get(mark, ()), digest])[:3]
    return {mark: ids[mark] + low[0] + _digest(secret, b"".join(low).hex()) for mark, low in lowest.items()}


def digest_id(secret: bytes, name: str) -> bytes:
    """Return a keyed digest of an id that is the same in any spelling."""
    return _digest(secret, normalize_value(name))


def from_id_digests(digests: Mapping[bytes, bytes]) -> Signatures:
    """Sign units whose records are gone. A mark stands in for those digests, and matches nothing."""
    return {mark: digest + mark for mark, digest in digests.items()}


def compare(used: Signatures, new: Signatures, in_file: Set[bytes]) -> list[Comparison]:
    """Compare the new units with all used ones, and with those that have left the file, by each signature."""
    gone = [signature for mark, signature in used.items() if mark not in in_file]
    return [
        comparison
        for earlier in (used.values(), gone)
        for comparison in _compare_columns(_as_rows(earlier), _as_rows(new.values()))
    ]


def estimate_changed_ids(comparisons: Iterable[Comparison]) -> int:
    """Return about how many units have changed their ids. For unrelated units its mean is 0 or less.

    The sensitivity is 1. A unit changes one signature's count on one side by 1, and that signature adds
    max(1 - |used - new|, -1) to a comparison, or 0 while nobody holds it.
    """
    return max(each.equal - each.unequal for each in comparisons)


def is_beyond_chance(comparisons: Iterable[Comparison]) -> bool:
    """Return whether more units look alike than chance explains. It is exact, so only for an operator."""
    return any(
        each.equal - each.unequal > each.chance_matches + _DEVIATIONS * math.sqrt(2 * each.unequal)
        for each in comparisons
    )


def _digest(secret: bytes, text: str) -> bytes:
    """Return a short keyed digest of a text."""
    return hashlib.blake2b(text.encode(errors="replace"), digest_size=ID_DIGEST_BYTES, key=secret).digest()


def _as_rows(signatures: Iterable[bytes]) -> Integers:
    """Return the signatures as an array with a row for each unit and a column for each digest."""
    return np.frombuffer(b"".join(signatures), np.int64).reshape(-1, 3)


def _compare_columns(used: Integers, new: Integers) -> Iterator[Comparison]:
    """Yield a comparison of the used and the new units for each of the three digests."""
    sides = np.repeat([1, -1], [len(used), len(new)])
    for column, chance_matches in enumerate((0, _CHANCE_MATCHES, _CHANCE_MATCHES)):
        _, signature = np.unique(np.concatenate([used[:, column], new[:, column]]), return_inverse=True)
        differences = np.abs(np.bincount(signature, sides))
        yield Comparison(int((differences == 0).sum()), int((differences > 1).sum()), chance_matches)
