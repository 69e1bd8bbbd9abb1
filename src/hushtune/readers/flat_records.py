"""Reading sources in which each row is one record."""

from collections.abc import Callable
from contextlib import suppress

from hushtune.base.files import Json
from hushtune.readers.cells import Header, find_column
from hushtune.readers.faults import (
    BadRow,
    RowGuard,
    UnreadableFile,
    build_no_rows_error,
    is_skipping_faulty_rows,
)
from hushtune.readers.grids import HeaderFilter
from hushtune.readers.rows import CheckHeader, OnFile, read_rows
from hushtune.readers.sources import Source
from hushtune.readers.users import parse_user_id, require_user_column


def match_header(*names: str) -> HeaderFilter:
    """Return a filter that accepts a header with one of these columns. For a path, its first part will do."""

    def has_column(header: tuple[str, ...]) -> bool:
        """Tell whether a header has one of the columns."""
        with suppress(BadRow):
            return find_column(header, *names, *(name.partition(".")[0] for name in names)) is not None
        # It has the column twice, which reading a row then says.
        return True

    return has_column


def read_flat_records(
    source: Source,
    wanted: HeaderFilter,
    record_of: Callable[[Json], Json],
    user_column: str | None,
    on_file: OnFile,
    require_columns: CheckHeader,
    cause_if_empty: str,
) -> list[Json]:
    """Read one record from each row of a source.

    Args:
        source: The file, folder, glob, Hub data set or frame.
        wanted: Recognises the header.
        record_of: Builds a row's record, or raises `BadRow`.
        user_column: The column whose id goes into each record as `user`, if there is one.
        on_file: Is told each file and its format.
        require_columns: Raises `BadRow` for a header that lacks a column that is needed.
        cause_if_empty: What the error says if there is no record.

    Raises:
        UnreadableFile: If the source has a fault that is not left out, or holds no record.
    """

    def check_header(header: Header) -> None:
        """Raise `BadRow` if a header lacks a column that the records or their users need."""
        require_columns(header)
        require_user_column(header, user_column)

    records = []
    for place, row in read_rows(source, wanted, on_file, check_header=check_header):
        with RowGuard(source, place, row):
            record = record_of(row)
            if user_column:
                record = record | {"user": parse_user_id(row, user_column)}
            records.append(record)
    if records:
        return records
    if is_skipping_faulty_rows():
        raise build_no_rows_error(source, cause_if_empty)
    raise UnreadableFile(source, cause_if_empty)
