"""Tables as Parquet and arrays as safetensors, each with a format version. Nothing is pickled."""

import io
import json
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, BinaryIO

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError

from hushtune.base.arrays import Arrays
from hushtune.base.errors import BadInput
from hushtune.base.files import FORMAT, Json, check_format

TYPE_NOTE = " "
"""The key under which a table's row notes its file's column types. Digests ignore it, so that the row is the
same in a file without types."""

_VERSION_KEY = "hushtune_format"
_ROW_GROUP = 8192
_TYPES = {"BOOL": "?"} | {
    f"{kind}{bits}": f"<{kind.lower()}{bits // 8}" for kind in "FIU" for bits in (8, 16, 32, 64)
}


def encode_parquet(rows: Sequence[Json]) -> bytes:
    """Return rows as the bytes of a Parquet file."""
    sink = io.BytesIO()
    write_parquet(sink, rows)
    return sink.getvalue()


def write_parquet(file: BinaryIO, rows: Sequence[Json]) -> None:
    """Write rows to an open file as Parquet, with a column for every key that any row has."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    def iter_row_groups() -> Iterator[Sequence[Json]]:
        """Return the rows in slices of one Parquet row group."""
        return (rows[start : start + _ROW_GROUP] for start in range(0, len(rows), _ROW_GROUP))

    def infer_schema(group: Sequence[Json]) -> Any:
        """Return the Arrow schema of some rows, with a column for every key that any of them has."""
        # Arrow would take the columns from the first row alone.
        names = dict.fromkeys(name for row in group for name in row)
        return pa.schema({name: pa.infer_type([row.get(name) for row in group]) for name in names})

    empty = pa.schema({}, {_VERSION_KEY: str(FORMAT)})
    schema = pa.unify_schemas([empty, *map(infer_schema, iter_row_groups())], promote_options="permissive")
    with pq.ParquetWriter(file, schema) as writer:
        for group in iter_row_groups():
            writer.write_table(pa.Table.from_pylist(group, schema))
    # Arrow would keep several times a group's size, beside the model that is loaded next.
    pa.default_memory_pool().release_unused()


def read_parquet(path: Path) -> list[Json]:
    """Read all rows of a Parquet file that hushtune wrote."""
    return list(iter_parquet_rows(path))


def iter_parquet_rows(path: Path) -> Iterator[Json]:
    """Yield the rows of a Parquet file that hushtune wrote, holding only one batch in memory.

    Raises:
        BadInput: If the file is missing or damaged.
        Refused: If a newer hushtune wrote it.
    """
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path, pre_buffer=False) as file:
            check_format(int((file.schema_arrow.metadata or {}).get(_VERSION_KEY.encode(), FORMAT)), path)
            for batch in file.iter_batches(_ROW_GROUP):
                yield from batch.to_pylist()
    except (pa.ArrowException, OSError, ValueError):
        raise BadInput(f"{path} is missing or damaged.") from None
    pa.default_memory_pool().release_unused()


def encode_jsonl_lines(rows: Iterable[Json]) -> Iterable[str]:
    """Return each row as a line of JSON, in ASCII so that no tool splits it at a Unicode line separator."""
    return (f"{json.dumps(row)}\n" for row in rows)


def encode_arrays(arrays: Arrays) -> bytes:
    """Return named arrays as the bytes of a safetensors file."""
    # safetensors writes an array's buffer as it lies, whatever its strides.
    packed = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    return safetensors.numpy.save(packed, metadata={_VERSION_KEY: str(FORMAT)})


def write_arrays(file: BinaryIO, blocks: Iterable[Arrays], folder: Path) -> None:
    """Join blocks of named arrays by rows, and write them to an open file as safetensors.

    The blocks wait in temporary files in `folder`, so only one is ever in memory.
    """
    columns: dict[str, _SpilledArray] = {}
    with ExitStack() as stack:
        for block in blocks:
            for name, rows in block.items():
                if name not in columns:
                    columns[name] = _SpilledArray(stack.enter_context(TemporaryFile(dir=folder)), rows)
                columns[name].add(rows)
        # The widest types first, so that each array is aligned when it is mapped.
        ordered = dict(sorted(columns.items(), key=lambda item: -item[1].dtype.itemsize))
        file.write(_build_header(ordered))
        for column in ordered.values():
            column.file.seek(0)
            shutil.copyfileobj(column.file, file)


class _SpilledArray:
    """An array whose rows are collected in a temporary file."""

    def __init__(self, file: BinaryIO, like: NDArray[Any]) -> None:
        self.file, self.dtype, self.shape = file, like.dtype, [0, *like.shape[1:]]

    def add(self, rows: NDArray[Any]) -> None:
        """Append rows to the array's file."""
        self.file.write(np.asarray(rows, self.dtype).tobytes())
        self.shape[0] += len(rows)


def _build_header(columns: dict[str, _SpilledArray]) -> bytes:
    """Return the safetensors header for arrays that will be written in this order."""
    header: Json = {"__metadata__": {_VERSION_KEY: str(FORMAT)}}
    end = 0
    for name, column in columns.items():
        start, end, dtype = end, end + column.file.tell(), column.dtype
        kind = "BOOL" if dtype.kind == "b" else f"{dtype.kind.upper()}{8 * dtype.itemsize}"
        header[name] = {"dtype": kind, "shape": column.shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text


def json_to_array(value: Any) -> NDArray[np.uint8]:
    """Encode a JSON value as an array of bytes, so that it can be stored beside other arrays."""
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


def array_to_json(array: NDArray[np.uint8]) -> Any:
    """Decode the JSON value that `json_to_array` encoded."""
    return json.loads(array.tobytes())


def decode_arrays(content: bytes) -> Arrays:
    """Return the named arrays in the bytes of a safetensors file."""
    return safetensors.numpy.load(content)


def read_arrays(path: Path) -> Arrays:
    """Read the named arrays of a safetensors file into memory."""
    return {name: array.copy() for name, array in map_arrays(path).items()}


def map_arrays(path: Path) -> Arrays:
    """Memory-map the named arrays of a safetensors file, read-only. The library's own reader would copy.

    Raises:
        BadInput: If the file is missing or damaged.
        Refused: If a newer hushtune wrote it.
    """
    try:
        # This checks that the header and the sizes agree.
        with safetensors.safe_open(path, "numpy") as file:
            check_format(int((file.metadata() or {}).get(_VERSION_KEY, FORMAT)), path)
            names = file.keys()
        content = np.asarray(np.memmap(path, mode="r"))
        start = 8 + int.from_bytes(content[:8].tobytes(), "little")
        header = json.loads(content[8:start].tobytes())
        return {name: _view_array(content[start:], **header[name]) for name in names}
    except (SafetensorError, OSError, KeyError):
        raise BadInput(f"{path} is missing or damaged.") from None


def _view_array(
    content: NDArray[np.uint8], dtype: str, shape: list[int], data_offsets: list[int]
) -> NDArray[Any]:
    """Return the array that one entry of a safetensors header describes, without copying it."""
    return content[slice(*data_offsets)].view(_TYPES[dtype]).reshape(shape)
