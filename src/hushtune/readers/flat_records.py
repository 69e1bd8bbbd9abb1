"""For readers in which one row is one record."""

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
    """Finds a header by one of `names`. For a path into a nested value, its first part will do."""

    def wanted(header: tuple[str, ...]) -> bool:
        with suppress(BadRow):
            return find_column(header, *names, *(name.partition(".")[0] for name in names)) is not None
        # It has the column twice, which reading a row then says.
        return True

    return wanted


def read_flat_records(
    source: Source,
    wanted: HeaderFilter,
    record_of: Callable[[Json], Json],
    user_column: str | None,
    on_file: OnFile,
    require_columns: CheckHeader,
    cause_if_empty: str,
) -> list[Json]:
    """Reads a record out of each row, with its `user` if there is a column for that."""

    def check_header(header: Header) -> None:
        require_columns(header)
        require_user_column(header, user_column)

    records = []
    for place, row in read_rows(source, wanted, on_file, check_header=check_header):
        with RowGuard(source, place, row):
            records.append(
                record_of(row) | ({"user": parse_user_id(row, user_column)} if user_column else {})
            )
    if not records:
        raise (
            build_no_rows_error(source, cause_if_empty)
            if is_skipping_faulty_rows()
            else UnreadableFile(source, cause_if_empty)
        )
    return records
