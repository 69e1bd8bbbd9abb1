"""Rows out of Parquet and Arrow files, a few at a time."""

import json
from collections.abc import Iterator
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from hushtune.base.files import Json
from hushtune.readers import limits
from hushtune.readers.cells import Label, Unusable
from hushtune.readers.faults import BadFile
from hushtune.readers.streams import size_of, start_of

_BATCH_ROWS, _BATCH_BYTES = 64, 2**28
_PERIOD = Unusable("a column holds pandas periods, which are stored as bare numbers. Save it as text")


def arrow_rows(stream: BinaryIO, kind: str) -> Iterator[tuple[str, Json]]:
    number, unpacked = 0, 0
    try:
        for batch in _parquet_batches(stream) if kind == "Parquet" else _arrow_batches(stream):
            # Repeated texts are stored once, so the ratio to the file's size says nothing here.
            limits.check_unpacked(unpacked := unpacked + batch.nbytes, packed=unpacked)
            # A character takes four bytes at most.
            limits.check_record(batch.nbytes // (4 * max(1, len(batch))), f"near row {number + 1}")
            classes = _classes(batch.schema)
            periods = {
                field.name: _PERIOD
                for field in batch.schema
                if "pandas.period" in f"{field.type}{field.metadata}"
            }
            for row in _widened(batch).to_pylist():
                number += 1
                limits.check_value(row, place := f"row {number}")
                yield (
                    place,
                    row | periods | {name: _label(row[name], names) for name, names in classes.items()},
                )
    except (pa.ArrowException, OSError, ValueError, TypeError, OverflowError):
        raise BadFile(f"its {kind} data is damaged or cut short") from None


def _parquet_batches(stream: BinaryIO) -> Iterator[Any]:
    packed = size_of(stream)
    file = pq.ParquetFile(stream, buffer_size=2**20, pre_buffer=False)
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    sizes = [group.total_byte_size for group in groups]
    limits.check_unpacked(sum(sizes), packed)
    # A text is stored once however often it recurs, so each row may be as large as its whole group.
    rows = min(max(_BATCH_BYTES // max(1, *sizes, 0), 1), _BATCH_ROWS)
    return iter(file.iter_batches(rows, use_threads=False))


def _arrow_batches(stream: BinaryIO) -> Iterator[Any]:
    packed, unpacked = size_of(stream), 0
    if start_of(stream).startswith(b"ARROW1"):
        file = pa.ipc.open_file(stream)
        batches = map(file.get_batch, range(file.num_record_batches))
    else:
        batches = pa.ipc.open_stream(stream)
    for batch in batches:
        limits.check_unpacked(unpacked := unpacked + batch.nbytes, packed)
        batch.validate(full=True)
        yield from (batch.slice(start, _BATCH_ROWS) for start in range(0, len(batch), _BATCH_ROWS))


def _widened(batch: Any) -> Any:
    """Through its shortest spelling, so that the float32 40.7 does not become 40.70000076293945."""
    for number, field in enumerate(batch.schema):
        if field.type == pa.float32():
            batch = batch.set_column(number, field.name, batch[number].cast(pa.string()).cast(pa.float64()))
    return batch


def _classes(schema: Any) -> dict[str, list[str]]:
    """The names behind each column of class numbers, which `datasets` keeps in the schema."""
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        labelled = {name: kind for name, kind in features.items() if "names" in kind and name in schema.names}
        return {name: kind["names"] for name, kind in labelled.items() if kind.get("_type") == "ClassLabel"}
    except (TypeError, KeyError, ValueError, AttributeError):
        return {}


def _label(number: Any, names: list[str]) -> Any:
    if not (isinstance(number, int) and 0 <= number < len(names)):
        return number
    label = Label(number)
    label.name = str(names[number])
    return label
