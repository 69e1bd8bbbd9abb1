"""Opening a file as bytes, gzipped or not, and decoding those to lines of text."""

import codecs
import gzip
import io
import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, BinaryIO, TextIO, cast

from hushtune.readers import limits
from hushtune.readers.faults import BadFile, is_skipping_faulty_rows
from hushtune.readers.sources import File

_CHUNK = 2**20
UNDECODABLE = (
    "it is not text in UTF-8, or in the encoding that was named. Save it as UTF-8. For private data, you "
    "can name its encoding in data.encoding or --encoding, such as cp1252 or utf-16"
)
# Stands for bytes that do not decode. Text that does decode has no lone surrogates.
BAD_BYTES = "\udcff\udc00\udcfe"
_MARK_BAD_BYTES = "hushtune.mark_bad_bytes"


def _mark_bad_bytes(error: UnicodeError) -> tuple[str, int]:
    """Replace bytes that do not decode by `BAD_BYTES`, as a codec's error handler.

    Python's own `surrogateescape` gives up on UTF-16.
    """
    if not isinstance(error, UnicodeDecodeError):
        raise error
    return BAD_BYTES, error.end


codecs.register_error(_MARK_BAD_BYTES, _mark_bad_bytes)


@contextmanager
def open_binary(path: File) -> Iterator[tuple[BinaryIO, bool]]:
    """Open a file, and yield its uncompressed content as a seekable stream, and whether it was gzipped.

    A decompression bomb is refused before any row is parsed.
    """
    with path.open("rb") as file:
        # A pipe can be read only once, and a copy on disk would be a copy of private data.
        stream: BinaryIO = file if file.seekable() else io.BytesIO(file.read())
        if not peek_start(stream).startswith(b"\x1f\x8b"):
            yield stream, False
            return
        with gzip.GzipFile(fileobj=stream) as unpacked:
            try:
                while unpacked.read(_CHUNK):
                    limits.check_decompressed_size(unpacked.tell(), stream.tell())
            except (gzip.BadGzipFile, EOFError, zlib.error):
                raise BadFile("its gzip stream is damaged or cut short") from None
            unpacked.seek(0)
            yield cast(BinaryIO, unpacked), True


def peek_start(stream: BinaryIO) -> bytes:
    """Return a stream's first 64 bytes, and rewind it."""
    stream.seek(0)
    start = stream.read(64)
    stream.seek(0)
    return start


def measure_size(stream: BinaryIO) -> int:
    """Return a stream's size in bytes, and rewind it."""
    size = stream.seek(0, io.SEEK_END)
    stream.seek(0)
    return size


def decode_stream(stream: BinaryIO, encoding: str | None, marks_bad_bytes: bool = False) -> TextIO:
    """Wrap a binary stream as text, with every kind of line end as a newline.

    With `marks_bad_bytes`, bytes that do not decode become `BAD_BYTES` and raise no error.
    """
    return io.TextIOWrapper(stream, encoding or "utf-8-sig", _MARK_BAD_BYTES if marks_bad_bytes else None)


def iter_lines(text: TextIO) -> Iterator[str]:
    """Yield the lines of a text, and raise `BadFile` at one that is over the size limit.

    Where faulty rows are left out, even such a line comes whole, for the caller to `check_text`.
    """
    is_limited = not is_skipping_faulty_rows()
    longest = limits.RECORD_CHARACTERS + 1 if is_limited else -1
    for number, line in enumerate(iter(partial(text.readline, longest), ""), 1):
        if is_limited:
            limits.check_record_size(len(line), f"line {number}")
        # DOS ends a file with Ctrl-Z.
        if line != "\x1a":
            yield line


def check_text(text: str, place: str) -> None:
    """Raise `BadFile` if one row's text is too long, or if some of its bytes did not decode."""
    limits.check_record_size(len(text), place)
    if BAD_BYTES in text:
        raise BadFile(UNDECODABLE, place)


def has_bad_bytes(value: Any) -> bool:
    """Tell whether a parsed value has bytes that did not decode. One that is too deep to search may have."""
    with suppress(RecursionError):
        return BAD_BYTES in json.dumps(value, ensure_ascii=False, skipkeys=True, default=str)
    return True
