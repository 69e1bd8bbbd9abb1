"""Whether a public test file is about people who are in the private data, though its rows differ."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain

from hushtune.base.errors import BadInput
from hushtune.base.files import Json
from hushtune.engine.findings import PrivateData
from hushtune.engine.workspace import Workspace
from hushtune.privacy.boundary.newcomers import get_id_field
from hushtune.privacy.boundary.signatures import normalize_value
from hushtune.readers.faults import BadRow
from hushtune.readers.flat_records import match_header
from hushtune.readers.rows import read_rows
from hushtune.readers.sources import Source
from hushtune.readers.users import parse_user_id


def shares_ids(
    workspace: Workspace, test: Source, files: Sequence[PrivateData], records: Iterable[Sequence[Json]]
) -> bool:
    """Return whether the test file has a user or a record key that the private `files` or `records` have."""
    protected = workspace.settings.protected_column()
    for column in filter(None, dict.fromkeys([protected, workspace.settings.data.user_column])):
        if not (public_ids := set(read_ids(test, column))):
            continue
        if column == protected:
            named = (record.get(get_id_field(record), "") for record in chain.from_iterable(records))
            private_ids: Iterable[str] = map(normalize_value, named)
        else:
            private_ids = chain.from_iterable(read_ids(file.source, column) for file in files)
        if not public_ids.isdisjoint(private_ids):
            return True
    return False


def read_ids(source: Source, column: str) -> Iterator[str]:
    """Yield each row's id, by its parsed value. A file need not have the column, nor a row an id."""
    with suppress(BadInput):
        for _, row in read_rows(source, match_header(column)):
            with suppress(BadRow):
                if found := normalize_value(parse_user_id(row, column)):
                    yield found
