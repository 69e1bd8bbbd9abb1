"""Reading the rows of Parquet and Arrow files, a few at a time."""

import json
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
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
_TEXT_AS_BYTES = {
    pa.string(): pa.binary(),
    pa.large_string(): pa.large_binary(),
    pa.string_view(): pa.binary_view(),
}
_LIST_TYPES = {
    pa.ListType: pa.list_,
    pa.LargeListType: pa.large_list,
    pa.ListViewType: pa.list_view,
    pa.LargeListViewType: pa.large_list_view,
}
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
            unpacked += (size := _measure_batch(batch))
            # Repeated texts are stored once, so the ratio to the file's size says nothing here.
            limits.check_decompressed_size(unpacked, packed=unpacked)
            for row in _convert_batch(batch, size, number + 1):
                number += 1
                place = f"row {number}"
                if isinstance(row, BadFile):
                    yield place, row
                    continue
                labels = {name: _attach_class_name(row[name], names) for name, names in classes.items()}
                yield place, limits.screen_row(row | periods | labels, place)
    except _DAMAGE:
        raise BadFile(f"its {kind} data is damaged or cut short") from None


def _list_nested_names(kind: Any) -> Iterator[str]:
    """Yield the names of the fields inside an Arrow type, at any depth."""
    for number in range(kind.num_fields):
        yield kind.field(number).name
        yield from _list_nested_names(kind.field(number).type)


def _convert_batch(batch: Any, size: int, first_number: int) -> list[Any]:
    """Convert an Arrow batch of `size` bytes to Python rows.

    Where faulty rows are left out, a batch that fails is converted a row at a time, and each faulty row
    becomes its `BadFile`.
    """
    is_last_try = len(batch) == 1 and is_skipping_faulty_rows()
    try:
        # A single row may have several raters, whose parts are measured once it is converted.
        if not is_last_try:
            # A character takes four bytes at most.
            limits.check_record_size(size // (4 * max(1, len(batch))), f"near row {first_number}")
        return _widen_float32(batch).to_pylist()
    except (BadFile, *_DAMAGE):
        if not is_skipping_faulty_rows():
            raise
        if is_last_try:
            return [BadFile(_BAD_VALUE, f"row {first_number}")]
    singles = enumerate((batch.slice(n, 1) for n in range(len(batch))), first_number)
    return [row for number, one in singles for row in _convert_batch(one, _measure_batch(one), number)]


def _measure_batch(batch: Any) -> int:
    """Return about how many bytes a batch's own values take."""
    return sum(map(_measure_array, batch.columns))


def _measure_array(array: Any) -> int:
    """Return about how many bytes an array's own values take.

    For a slice of a dictionary or of views, `nbytes` would count the values of every other row too.
    """
    if isinstance(array, pa.ExtensionArray):
        return _measure_array(array.storage)
    if isinstance(array, pa.DictionaryArray):
        used = array.indices.drop_null().unique()
        if array.dictionary.type in (pa.string_view(), pa.binary_view()):
            return int(array.indices.nbytes + _read_view_lengths(array.dictionary)[used.to_numpy()].sum())
        return int(array.indices.nbytes + array.dictionary.take(used).nbytes)
    if array.type in (pa.string_view(), pa.binary_view()):
        return int(_read_view_lengths(array).sum())
    if isinstance(array, pa.StructArray):
        return sum(_measure_array(array.field(number)) for number in range(array.type.num_fields))
    if type(array.type) in (*_LIST_TYPES, pa.FixedSizeListType):
        return _measure_array(array.flatten())
    return int(array.nbytes)


def _read_view_lengths(array: Any) -> Any:
    """Return the length in bytes of each value in an array of views, for which Arrow has no function."""
    if not len(array):
        return np.zeros(0, np.uint32)
    # A view is four 32-bit numbers, and the first is its length.
    return np.frombuffer(array.buffers()[1], np.uint32, 4 * len(array), 16 * array.offset)[::4]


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
        _validate_batch(batch)
        yield from (batch.slice(start, _BATCH_ROWS) for start in range(0, len(batch), _BATCH_ROWS))


def _validate_batch(batch: Any) -> None:
    """Raise Arrow's error if a batch is damaged, or has a bad value and faulty rows are not left out."""
    try:
        batch.validate(full=True)
    except pa.ArrowInvalid:
        if not is_skipping_faulty_rows():
            raise
        # Validation stops at the first fault, so one row's bad value could hide damage that mixes up rows.
        # Seen as bytes no value is bad, and converting each row finds those that are.
        batch.validate()
        for column in batch.columns:
            column.view(_build_raw_type(column.type)).validate(full=True)


def _build_raw_type(kind: Any) -> Any:
    """Return the Arrow type with the same layout, which has plain bytes for texts, times and decimals."""
    if isinstance(kind, pa.BaseExtensionType):
        return _build_raw_type(kind.storage_type)
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, _build_raw_type(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _build_raw_type(field.type)) for field in kind])
    if pa.types.is_map(kind):
        return pa.map_(_build_raw_type(kind.key_type), _build_raw_type(kind.item_type))
    if pa.types.is_fixed_size_list(kind):
        return pa.list_(_build_raw_type(kind.value_type), kind.list_size)
    if make_list := _LIST_TYPES.get(type(kind)):
        return make_list(_build_raw_type(kind.value_type))
    if pa.types.is_temporal(kind) or pa.types.is_decimal(kind):
        return pa.binary(kind.byte_width)
    return kind if kind.num_fields else _TEXT_AS_BYTES.get(kind, kind)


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
