"""Texts as a snapshot holds them: the fields, a label and a user, each as text."""

import math
from collections.abc import Sequence
from typing import Any

from hushtune.base.files import Json
from hushtune.pipelines.text.settings import UNLABELLED, Data
from hushtune.readers.cells import Header, find_column, get_value, is_blank, parse_if_cell, require_column
from hushtune.readers.dialogue import parse_label, require_text
from hushtune.readers.faults import BadRow
from hushtune.readers.flat_records import match_header, read_flat_records
from hushtune.readers.rows import OnFile
from hushtune.readers.sources import Source


def read_texts(
    source: Source,
    data: Data,
    user_column: str | None = None,
    on_file: OnFile = lambda file, kind: None,
) -> list[Json]:
    """Read a source's rows as records.

    Rows of every label are kept, listed or not: a refusal here would tell a stage whether a label occurs.

    Args:
        source: The file, folder or data set to read.
        data: The settings that name the columns.
        user_column: The column of the users, if each record is to have its `user`.
        on_file: Is called with each file and the name of its format.

    Returns:
        A record for each row, with `data.fields` and `label`.

    Raises:
        BadInput: If the source cannot be read, lacks a column or holds no texts.
    """
    return read_flat_records(
        source,
        match_header(data.fields[0]),
        lambda row: _parse_row(row, data),
        user_column,
        on_file,
        require_columns=lambda header: _require_columns(header, data),
        cause_if_empty="it holds no texts",
    )


def join_fields(record: Json, fields: Sequence[str]) -> str:
    """Join a record's fields, one to a line, into the text that is embedded and classified."""
    return "\n".join(record[field] for field in fields)


def _require_columns(header: Header, data: Data) -> None:
    """Raise an error if a file's header lacks one of `data.fields`, or the label's column."""
    for field in data.fields:
        require_column(header, [field], "data.fields")
    if data.labels:
        require_column(header, [data.label_column], "data.label_column")


def _parse_row(row: Json, data: Data) -> Json:
    """Turn a row into a record. Raise `BadRow` if it lacks a column, the first field's text or its label."""
    for field in data.fields:
        if get_value(row, field) is None and find_column(row, field) is None:
            raise BadRow(f"a row has no column {field!r}. Name your columns in data.fields")
    first, *others = data.fields
    record = {first: _parse_text(get_value(row, first), first)}
    if not record[first]:
        raise BadRow(f"a row has no text in {first!r}")
    for field in others:
        record[field] = _parse_text(_take_first_answer(get_value(row, field)), field)
    if not data.labels:
        return record | {"label": UNLABELLED}
    fault = f"a row has no label, as text or a whole number, in {data.label_column!r} (data.label_column)"
    return record | {"label": parse_label(get_value(row, data.label_column), fault)}


def _take_first_answer(value: Any) -> Any:
    """Return the first of the answers that a cell lists, as SQuAD's do, or else the cell as it is."""
    held = parse_if_cell(value)
    while isinstance(held, list) or (isinstance(held, dict) and "text" in held):
        held = held["text"] if isinstance(held, dict) else next(iter(held), None)
        value = held
    return value


def _parse_text(value: Any, field: str) -> str:
    """Return a cell as trimmed text. A number is spelt out, and a blank or NaN gives an empty text."""
    if isinstance(value, float) and math.isnan(value):
        return ""
    if isinstance(value, int | float) and not isinstance(value, bool):
        return str(value)
    return "" if is_blank(value) else require_text(value, repr(field)).strip()
