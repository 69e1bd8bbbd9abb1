"""In-memory tables that a Python caller passes in place of a file: pandas, Arrow or `datasets`."""

import io
from typing import Any, BinaryIO, Self

from hushtune.base.errors import BadInput


class Frame(str):
    """A copy of an in-memory table that stands where a setting has a file's name.

    As text it is only a name, so that settings stay safe to log, hash and send.
    """

    name = "<data frame>"
    content: bytes
    """An Arrow stream."""

    def open(self, mode: str) -> BinaryIO:
        """Open the table's Arrow stream for reading, as `Path.open` opens a file."""
        return io.BytesIO(self.content)

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the frame as its name alone, so that its rows are never sent along with the settings."""
        return str, (self.name,)


def is_frame(value: Any) -> bool:
    """Tell whether a value is a data frame, an Arrow table or a Hugging Face data set."""
    return any(hasattr(type(value), name) for name in ("__arrow_c_stream__", "with_format"))


def copy_to_frame(value: Any) -> Frame:
    """Copy an in-memory table into a `Frame`, which later changes to the table do not reach."""
    import pyarrow as pa

    try:
        table = _to_arrow_table(value)
    except (pa.ArrowException, TypeError, ValueError, OverflowError):
        table = None
    # Raised out here, since Arrow's own error quotes a cell.
    if table is None:
        raise BadInput(
            f"The {type(value).__name__} cannot be read as a table. Pass one split, with distinct column "
            'names and one type in each column, as .astype("string") gives.'
        )
    sink = io.BytesIO()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    frame = Frame(Frame.name)
    frame.content = sink.getvalue()
    return frame


def _to_arrow_table(value: Any) -> Any:
    """Convert a data frame, or a data set's train split, to an Arrow table. Return None if there is none."""
    import pyarrow as pa

    if hasattr(type(value), "with_format"):
        split: Any = value.get("train") if isinstance(value, dict) else value
        # Through a slice, since a data set that was filtered still holds all its rows.
        return split.with_format("arrow")[:] if hasattr(split, "__len__") else None
    if hasattr(type(value), "set_index"):
        # Arrow would give a period's ordinal, and a range's two ends.
        kinds = (
            (name, str(getattr(getattr(kind, "categories", None), "dtype", kind)))
            for name, kind in value.dtypes.items()
        )
        value = value.astype(
            {name: "string" for name, kind in kinds if kind.startswith(("period", "interval"))}
        )
        # An index with no name only numbers the rows.
        return pa.Table.from_pandas(value, preserve_index=any(value.index.names))
    return pa.table(value)
