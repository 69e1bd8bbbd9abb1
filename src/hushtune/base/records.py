"""Sequences of records that may be too large for memory, and the digests that tell records apart."""

import copy
import hashlib
import json
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import overload

import numpy as np

from hushtune.base.arrays import Flags, Integers
from hushtune.base.files import Json
from hushtune.base.formats import TYPE_NOTE

HELD_BYTES = 2**25
_DIGEST = np.dtype("V32")


class _Scratch(SpooledTemporaryFile[bytes]):
    """A temporary file that closes itself, with no warning, when nothing refers to it any more."""

    def __del__(self) -> None:
        self.close()


def open_scratch_file(folder: Path) -> SpooledTemporaryFile[bytes]:
    """Open a temporary file that stays in memory while it is small, and then moves to `folder`.

    It has no name there, so a killed run leaves nothing of it.
    """
    return _Scratch(HELD_BYTES, dir=str(folder))


class Spool(Sequence[Json]):
    """A read-only list of records that is kept in a temporary file, with about 50 bytes a record in memory.

    The file lies in `folder`, which must be as private as the records.
    """

    def __init__(self, records: Iterable[Json], folder: Path) -> None:
        self._file = open_scratch_file(folder)
        ends = array("q", [0])
        digests = bytearray()
        for record in records:
            ends.append(ends[-1] + self._file.write(json.dumps(record).encode()))
            digests += hash_record(record)
        self._spans = np.column_stack([ends[:-1], np.diff(ends)]).astype(np.int64)
        self.digests = np.frombuffer(digests, _DIGEST)

    def __len__(self) -> int:
        return len(self._spans)

    @overload
    def __getitem__(self, index: int) -> Json: ...
    @overload
    def __getitem__(self, index: slice) -> list[Json]: ...
    def __getitem__(self, index: int | slice) -> Json | list[Json]:
        if isinstance(index, slice):
            return [self._read(*span) for span in self._spans[index].tolist()]
        return self._read(*self._spans[index])

    def __iter__(self) -> Iterator[Json]:
        for start in range(0, len(self), 1024):
            yield from (self._read(*span) for span in self._spans[start : start + 1024].tolist())

    def _read(self, start: int, size: int) -> Json:
        """Read the record at a byte offset of the file."""
        self._file.seek(start)
        return json.loads(self._file.read(size))

    def select(self, index: Integers | Flags) -> "Spool":
        """Return the records at these positions, or under this mask, as a spool that shares the file."""
        part = copy.copy(self)
        part._spans, part.digests = self._spans[index], self.digests[index]
        return part

    def sort_by_digest(self) -> "Spool":
        """Return the records sorted by their digests, an order that owes nothing to their file's."""
        return self.select(np.argsort(self.digests.view("S32"), kind="stable"))


def filter_records(records: Sequence[Json], flags: Iterable[bool]) -> Sequence[Json]:
    """Return the records whose flag is true. A spool stays on disk."""
    if isinstance(records, Spool):
        return records.select(np.fromiter(flags, bool, len(records)))
    return list(compress(records, flags))


def iter_record_digests(records: Iterable[Json]) -> Iterator[bytes]:
    """Yield the SHA-256 of each record, which a spool knows without reading them."""
    return map(bytes, records.digests) if isinstance(records, Spool) else map(hash_record, records)


def hash_records(records: Iterable[Json]) -> str:
    """Return one digest of all the records, which is the same in any row order.

    It is not keyed, so for real data it must never leave the process.
    """
    return hashlib.sha256(b"".join(sorted(iter_record_digests(records)))).hexdigest()


def hash_record(record: Json) -> bytes:
    """Return the SHA-256 of one record, whatever the order of its keys, and without its `TYPE_NOTE`."""
    if TYPE_NOTE in record:
        record = {name: value for name, value in record.items() if name != TYPE_NOTE}
    return hashlib.sha256(json.dumps(record, sort_keys=True).encode()).digest()


def contains_all(records: Iterable[Json], earlier: Iterable[Json]) -> bool:
    """Tell whether `records` holds every record of `earlier`, each at least as often."""
    return Counter(iter_record_digests(earlier)) <= Counter(iter_record_digests(records))
