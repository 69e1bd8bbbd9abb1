"""Texts as a snapshot holds them: the fields, a label and a user, each as text."""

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
    """Rows of every label, listed or not: a refusal here would tell a stage whether a label occurs."""
    wanted = match_header(data.fields[0])
    return read_flat_records(
        source,
        wanted,
        lambda row: _record(row, data),
        user_column,
        on_file,
        require_columns=lambda header: _require_columns(header, data),
        cause_if_empty="it holds no texts",
    )


def joined(record: Json, fields: Sequence[str]) -> str:
    """What is embedded and classified."""
    return "\n".join(record[field] for field in fields)


def _require_columns(header: Header, data: Data) -> None:
    for field in data.fields:
        require_column(header, [field], "data.fields")
    if data.labels:
        require_column(header, [data.label_column], "data.label_column")


def _record(row: Json, data: Data) -> Json:
    if absent := [f for f in data.fields if get_value(row, f) is None and not _has(row, f)]:
        raise BadRow(f"a row has no column {absent[0]!r}. Name your columns in data.fields")
    first, *others = data.fields
    record = {first: _text(get_value(row, first), first)}
    if not record[first]:
        raise BadRow(f"a row has no text in {first!r}")
    record |= {field: _text(_first_of(get_value(row, field)), field) for field in others}
    lacking = f"a row has no label, as text or a whole number, in {data.label_column!r} (data.label_column)"
    return record | {
        "label": parse_label(get_value(row, data.label_column), lacking) if data.labels else UNLABELLED
    }


def _has(row: Json, field: str) -> bool:
    return find_column(row, field) is not None


def _first_of(value: Any) -> Any:
    """SQuAD and its like list the answers that are accepted."""
    held = parse_if_cell(value)
    while isinstance(held, list) or (isinstance(held, dict) and "text" in held):
        held = value = held["text"] if isinstance(held, dict) else next(iter(held), None)
    return value


def _text(value: Any, field: str) -> str:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return "" if value != value else str(value)
    return "" if is_blank(value) else require_text(value, repr(field)).strip()
