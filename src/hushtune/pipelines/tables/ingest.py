"""Reading the private table, or a site's, into the rows of a snapshot."""

from collections.abc import Iterable

from hushtune.base.arrays import Arrays
from hushtune.base.files import Json
from hushtune.base.formats import TYPE_NOTE, array_to_json
from hushtune.engine.pipeline import PrivateFile
from hushtune.pipelines.tables.cells.reading import USER, get_column_names, read_table
from hushtune.pipelines.tables.inputs import check_named_columns, list_id_columns
from hushtune.pipelines.tables.settings import Settings
from hushtune.readers.faults import is_skipping_faulty_rows


def read_private_table(settings: Settings, file: PrivateFile) -> list[Json]:
    """Read the schema's columns of a private file, or all but the ids, with each row's unit under `USER`."""
    data, users = settings.data, settings.protected_column()
    names = data.schema and list(data.schema)
    rows = read_table(file.source, names, users, list_id_columns(settings), notes_types=data.schema is None)
    # The first row would speak for all. A batch is checked against its paid schema instead.
    if data.schema is None and not is_skipping_faulty_rows():
        check_named_columns(settings, get_column_names(rows), are_public=False)
    return rows


def keep_paid_columns(earlier: dict[str, Arrays], rows: Iterable[Json]) -> Iterable[Json]:
    """Drop from a batch's rows the columns that the estimated schema lacks. A given one did so on reading.

    A snapshot has a column for every key of every row, so one user's JSON rows could make it huge.
    """
    if "schema" not in earlier:
        return rows
    kept = {*array_to_json(earlier["schema"]["schema"]), USER, TYPE_NOTE}
    return ({name: cell for name, cell in row.items() if name in kept} for row in rows)
