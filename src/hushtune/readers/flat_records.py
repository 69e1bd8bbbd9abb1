"""For readers in which one row is one record."""

from collections.abc import Callable
from contextlib import suppress

from hushtune.base.files import Json
from hushtune.readers.cells import column_among
from hushtune.readers.faults import BadRow, RowGuard
from hushtune.readers.grids import Wanted
from hushtune.readers.rows import OnFile, read_rows
from hushtune.readers.sources import Source
from hushtune.readers.users import user_of


def header_with(*names: str) -> Wanted:
    """Finds a header by one of `names`. For a path into a nested value, its first part will do."""

    def wanted(header: tuple[str, ...]) -> bool:
        with suppress(BadRow):
            return column_among(header, *names, *(name.partition(".")[0] for name in names)) is not None
        # It has the column twice, which reading a row then says.
        return True

    return wanted


def flat_records(
    source: Source,
    wanted: Wanted,
    record_of: Callable[[Json], Json],
    user_column: str | None,
    on_file: OnFile,
) -> list[Json]:
    records = []
    for place, row in read_rows(source, wanted, on_file):
        with RowGuard(source, place):
            records.append(record_of(row) | ({"user": user_of(row, user_column)} if user_column else {}))
    return records
