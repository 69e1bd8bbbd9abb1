"""Whether a public test file is about people who are in the private data, though its rows differ."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain

from hushtune.base.errors import BadInput
from hushtune.base.files import Json
from hushtune.engine.findings import PrivateData
from hushtune.engine.workspace import Workspace
from hushtune.privacy.boundary.newcomers import user_field
from hushtune.privacy.boundary.signatures import comparable_value
from hushtune.readers.faults import BadRow
from hushtune.readers.flat_records import header_with
from hushtune.readers.rows import read_rows
from hushtune.readers.sources import Source
from hushtune.readers.users import user_of


def shares_ids(
    workspace: Workspace, test: Source, files: Sequence[PrivateData], records: Iterable[Sequence[Json]]
) -> bool:
    """Whether the test file has a user or a record key that the private `files` or `records` have."""
    protected = workspace.settings.protected_column()
    for column in filter(None, dict.fromkeys([protected, workspace.settings.data.user_column])):
        if not (public_ids := set(ids_in(test, column))):
            continue
        if column == protected:
            named = (record.get(user_field(record), "") for record in chain.from_iterable(records))
            private_ids: Iterable[str] = map(comparable_value, named)
        else:
            private_ids = chain.from_iterable(ids_in(file.source, column) for file in files)
        if not public_ids.isdisjoint(private_ids):
            return True
    return False


def ids_in(source: Source, column: str) -> Iterator[str]:
    """Yield each row's id, by its parsed value. A file need not have the column, nor a row an id."""
    with suppress(BadInput):
        for _, row in read_rows(source, header_with(column)):
            with suppress(BadRow):
                if found := comparable_value(user_of(row, column)):
                    yield found
