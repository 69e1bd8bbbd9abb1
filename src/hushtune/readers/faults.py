"""The errors of reading, and the mode in which faulty rows are left out.

An error's cause is fixed text. Only its place may quote the file.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import islice

from hushtune.base.errors import BadInput
from hushtune.base.files import Json

# A file with faulty rows of so many units, and no sound row, is a broken export, which must not pass for an
# empty batch. Fewer may well be all that a quiet week has.
FAULTY_UNITS_OF_A_BROKEN_FILE = 20
_FAULTS_SHOWN = 5
_BROKEN = "it has many faulty rows, and no sound one. To see why, on your own screen: hushtune check FILE"

HUB_DOWNLOAD_FAILED = (
    "it could not be downloaded from the Hugging Face Hub. Check the name, and HF_TOKEN if it is private"
)
STRAY_QUOTE = (
    "a quote may be text, or may join several lines into one row. If it is text, put quotes around its cell "
    'and write it as "". If the cell does span lines, save the file as JSONL or xlsx'
)


class BadRow(Exception):
    """One row cannot be read. The message is fixed text, with nothing from the row."""


class BadFile(Exception):
    """A fault at a place in a file whose name is not known here. `read_rows` makes it an `UnreadableFile`."""

    def __init__(self, cause: str, place: str = "") -> None:
        self.cause, self.place = cause, place


class SpoiledRow(BadFile):
    """A row was parsed, and is over a limit or has bad bytes. If it has several raters, some may be sound."""

    def __init__(self, fault: BadFile, row: Json) -> None:
        super().__init__(fault.cause, fault.place)
        self.row = row


class UnreadableFile(BadInput):
    """A named file, or a row of it, cannot be read.

    `cause` is fixed text. `place` comes from the file, so for a private file it is not shown.
    """

    def __init__(self, path: object, cause: str, place: str = "") -> None:
        problem, stop, advice = cause.partition(". ")
        where = f" ({place})" if place else ""
        super().__init__(f"{path} cannot be read: {problem}{where}{stop}{advice}.")
        self.path, self.cause, self.place = path, cause, place

    def for_logs(self) -> BadInput:
        """Return a copy of the error without its place, which may quote a private file."""
        hint = " To see where, and the file's columns, on your own screen: hushtune check FILE"
        return BadInput(f"{self.path} cannot be read: {self.cause}.{hint if self.place else ''}")


class NoRecords(UnreadableFile):
    """The file is sound, and holds nothing. Only a batch may be empty."""


@dataclass
class _LeftOut:
    """The options of one `skipping_faulty_rows` block, and its tally of the rows that were left out."""

    lines_must_end: bool
    read_id: Callable[[Json], str] | None
    rows: int = 0
    units: set[str | int] = field(default_factory=set)
    """The ids of the faulty rows. A row that shows no id is a unit by itself, and stands as its number."""
    first: list[UnreadableFile] = field(default_factory=list)


_left_out: ContextVar[_LeftOut | None] = ContextVar("left_out", default=None)


@contextmanager
def skipping_faulty_rows(
    lines_must_end: bool = False, read_id: Callable[[Json], str] | None = None
) -> Iterator[None]:
    """Make the readers leave out each faulty row, so that no one person's row can stop a run.

    A fault of the whole file still raises. Readers are lazy, so consume them inside the block. At its end,
    one warning counts the rows and says where the first were. That warning is private.

    `lines_must_end` is for an export that is known to end each line. A last CSV row with no newline is then
    still being written, and is left out if it ends in its id. `read_id` tells whose a row is, also so that
    one unit's faults do not pass for a broken file.
    """
    left_out = _LeftOut(lines_must_end, read_id)
    token = _left_out.set(left_out)
    try:
        yield
    finally:
        _left_out.reset(token)
        if left_out.rows:
            summary = f"Faulty rows that were left out: {left_out.rows:,}. The first of them:"
            warnings.warn("\n".join([summary, *map(str, left_out.first)]), stacklevel=3)


def is_skipping_faulty_rows() -> bool:
    """Tell whether faulty rows are being left out."""
    return _left_out.get() is not None


def may_be_cut_in_id(line: str, last_column: str) -> bool:
    """Tell whether a line ends in its id, and lacks the newline that its export is known to write.

    A cut id would make one person two units. A cut in another cell changes only that unit's own value, and
    to leave the row out for it would let the next row decide whether this one is read.
    """
    left_out = _left_out.get()
    if not (left_out and left_out.lines_must_end and left_out.read_id) or line.endswith(("\n", '"')):
        return False
    with suppress(BadRow):
        return bool(left_out.read_id({last_column: "id"}))
    return False


def reject_row(fault: UnreadableFile, row: Json | None = None) -> None:
    """Raise one row's fault, or only count it if faulty rows are being left out."""
    if (left_out := _left_out.get()) is None:
        raise fault from None
    left_out.rows += 1
    if len(left_out.first) < _FAULTS_SHOWN:
        left_out.first.append(fault)
    unit: str | int = left_out.rows
    if row is not None and left_out.read_id is not None:
        # The row is faulty, so reading its id may fail in any way.
        with suppress(Exception):
            unit = left_out.read_id(row)
    if len(left_out.units) < FAULTY_UNITS_OF_A_BROKEN_FILE:
        left_out.units.add(unit)


class RowGuard:
    """A context manager that passes a row to `reject_row` if the block that reads it fails.

    Where the row is left out, the block just ends. This is a class because it is entered for every row, and
    `contextmanager` is several times slower.
    """

    def __init__(self, source: object, place: str, row: Json, lists_columns: bool = False) -> None:
        self._source, self._place, self._row, self._lists_columns = source, place, row, lists_columns

    def for_part(self, part: Json) -> "RowGuard":
        """Return the guard of one rater's part of a row that several share. `part` has that rater's id."""
        return RowGuard(self._source, self._place, part, self._lists_columns)

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        """Reject the row if its block raised `BadRow`, or any error where faulty rows are left out."""
        if isinstance(error, BadRow):
            cause = str(error)
        elif isinstance(error, Exception) and is_skipping_faulty_rows():
            # The error's own text may quote the row.
            cause = f"a row has an unexpected form, which caused a {type(error).__name__}"
        else:
            return False
        place = self._place
        if self._lists_columns:
            names = ", ".join(repr(str(name)[:60]) for name in islice(self._row, 50))
            place = f"{place}, with the columns {names}"
        reject_row(UnreadableFile(self._source, cause, place), self._row)
        return True


def build_no_rows_error(source: object, cause: str) -> UnreadableFile:
    """Return the error for a file in which no row could be read.

    It is `NoRecords`, unless so many units had faulty rows that the file must be a broken export.
    """
    left_out = _left_out.get()
    if left_out is not None and len(left_out.units) >= FAULTY_UNITS_OF_A_BROKEN_FILE:
        # Any one row's fault would tell of its unit.
        return UnreadableFile(source, _BROKEN)
    return NoRecords(source, cause)
