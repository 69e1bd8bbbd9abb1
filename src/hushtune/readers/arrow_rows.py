"""Reading the rows of Parquet and Arrow files, a few at a time."""

import json
import re
from collections.abc import Iterator
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from hushtune.base.files import Json
from hushtune.readers import limits
from hushtune.readers.cells import ClassLabel, Header, UnreadableValue
from hushtune.readers.faults import BadFile, is_skipping_faulty_rows
from hushtune.readers.streams import measure_size, peek_start

_BATCH_ROWS, _BATCH_BYTES = 64, 2**28
_DAMAGE = (pa.ArrowException, OSError, ValueError, TypeError, OverflowError)
_BAD_VALUE = "a row holds text that is not UTF-8, or a date or a number that is out of range"
# All that Arrow's validation says of a single value. It checks a whole column even for a slice of one row, so
# such a value is left to the conversion of its own row.
_VALUE_FAULT = re.compile("UTF8|acceptable range|whole number of days|does not fit in precision")
_PERIOD = UnreadableValue("a column holds pandas periods, which are stored as bare numbers. Save it as text")


def read_arrow_rows(stream: BinaryIO, kind: str) -> Iterator[tuple[str, Json | BadFile]]:
    """Yield a Parquet or Arrow file's `Header`, and then each row or its fault, each with its place."""
    number, unpacked = 0, 0
    try:
        schema, batches = _open_parquet(stream) if kind == "Parquet" else _open_arrow(stream)
        classes = _read_class_names(schema)
        periods = {
            field.name: _PERIOD for field in schema if "pandas.period" in f"{field.type}{field.metadata}"
        }
        header = Header(dict.fromkeys(schema.names) | periods)
        header.inner_names = frozenset(name for field in schema for name in _list_nested_names(field.type))
        yield "the header", header
        for batch in batches:
            unpacked += batch.nbytes
            # Repeated texts are stored once, so the ratio to the file's size says nothing here.
            limits.check_decompressed_size(unpacked, packed=unpacked)
            for row in _convert_batch(batch, number + 1):
                number += 1
                place = f"row {number}"
                checked = limits.screen_row(row, place)
                if isinstance(checked, dict):
                    labels = {name: _attach_class_name(row[name], names) for name, names in classes.items()}
                    checked = row | periods | labels
                yield place, checked
    except _DAMAGE:
        raise BadFile(f"its {kind} data is damaged or cut short") from None


def _list_nested_names(kind: Any) -> Iterator[str]:
    """Yield the names of the fields inside an Arrow type, at any depth."""
    for number in range(kind.num_fields):
        yield kind.field(number).name
        yield from _list_nested_names(kind.field(number).type)


def _convert_batch(batch: Any, first_number: int) -> list[Any]:
    """Convert an Arrow batch to Python rows.

    Where faulty rows are left out, a batch that fails is converted a row at a time, and each faulty row
    becomes its `BadFile`.
    """
    try:
        # A character takes four bytes at most.
        limits.check_record_size(batch.nbytes // (4 * max(1, len(batch))), f"near row {first_number}")
        return _widen_float32(batch).to_pylist()
    except (BadFile, *_DAMAGE) as error:
        if not is_skipping_faulty_rows():
            raise
        if len(batch) == 1:
            return [error if isinstance(error, BadFile) else BadFile(_BAD_VALUE, f"row {first_number}")]
    return [row for n in range(len(batch)) for row in _convert_batch(batch.slice(n, 1), first_number + n)]


def _open_parquet(stream: BinaryIO) -> tuple[Any, Iterator[Any]]:
    """Return a Parquet file's schema, and an iterator over small batches of its rows."""
    packed = measure_size(stream)
    file = pq.ParquetFile(stream, buffer_size=2**20, pre_buffer=False)
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    sizes = [group.total_byte_size for group in groups]
    limits.check_decompressed_size(sum(sizes), packed)
    # A text is stored once however often it recurs, so each row may be as large as its whole group.
    rows = min(max(_BATCH_BYTES // max(1, *sizes, 0), 1), _BATCH_ROWS)
    return file.schema_arrow, iter(file.iter_batches(rows, use_threads=False))


def _open_arrow(stream: BinaryIO) -> tuple[Any, Iterator[Any]]:
    """Return the schema of an Arrow file or stream, and an iterator over small batches of its rows."""
    packed = measure_size(stream)
    if peek_start(stream).startswith(b"ARROW1"):
        file = pa.ipc.open_file(stream)
        batches = map(file.get_batch, range(file.num_record_batches))
    else:
        file = batches = pa.ipc.open_stream(stream)
    return file.schema, _slice_batches(batches, packed)


def _slice_batches(batches: Iterator[Any], packed: int) -> Iterator[Any]:
    """Check the structure and total size of Arrow batches, and yield them in slices of a few rows."""
    unpacked = 0
    for batch in batches:
        unpacked += batch.nbytes
        limits.check_decompressed_size(unpacked, packed)
        try:
            batch.validate(full=True)
        except pa.ArrowInvalid as error:
            if not (is_skipping_faulty_rows() and _VALUE_FAULT.search(str(error))):
                raise
        yield from (batch.slice(start, _BATCH_ROWS) for start in range(0, len(batch), _BATCH_ROWS))


def _widen_float32(batch: Any) -> Any:
    """Convert a batch's float32 columns to float64 by way of text, so that 40.7 stays exactly 40.7."""
    for number, field in enumerate(batch.schema):
        if field.type == pa.float32():
            batch = batch.set_column(number, field.name, batch[number].cast(pa.string()).cast(pa.float64()))
    return batch


def _read_class_names(schema: Any) -> dict[str, list[str]]:
    """Return the class names of each `ClassLabel` column, which `datasets` keeps in an Arrow schema."""
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        labelled = {name: kind for name, kind in features.items() if "names" in kind and name in schema.names}
        return {name: kind["names"] for name, kind in labelled.items() if kind.get("_type") == "ClassLabel"}
    except (TypeError, KeyError, ValueError, AttributeError):
        return {}


def _attach_class_name(number: Any, names: list[str]) -> Any:
    """Return a class number as a `ClassLabel` that knows its name, and any other value as it is."""
    if not (isinstance(number, int) and 0 <= number < len(names)):
        return number
    label = ClassLabel(number)
    label.name = str(names[number])
    return label
