"""The one reader of rows, for any source in any format. The content tells the format, not the name."""

import re
from collections.abc import Callable, Iterator
from itertools import islice, takewhile
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from hushtune.base.files import Json
from hushtune.readers import streams
from hushtune.readers.cells import Header
from hushtune.readers.delimited import parse_header_line, read_delimited_rows
from hushtune.readers.faults import BadFile, BadRow, SpoiledRow, is_skipping_faulty_rows, reject_row
from hushtune.readers.faults import UnreadableFile as UnreadableFile
from hushtune.readers.grids import HEADER_SEARCH_ROWS, HeaderFilter
from hushtune.readers.json_rows import read_json_rows
from hushtune.readers.sources import File, Source, get_encoding, get_location, resolve_files

Rows = Iterator[tuple[str, Any]]
"""What a container yields, by place: its `Header` if it has one, and each row or the row's `BadFile`."""
OnFile = Callable[[File, str], None]
CheckHeader = Callable[[Header], None]
"""Raises `BadRow` if no row under this header could be read."""
HasParts = Callable[[Json], bool]
"""Whether the caller splits this row among its raters, and checks each part by itself."""

_ARROW = {b"PAR1": "Parquet", b"ARROW1": "Arrow", b"\xff\xff\xff\xff": "Arrow"}
_REFUSED = {
    b"\xd0\xcf\x11\xe0": "it is an old xls workbook, or one with a password. Save it as xlsx or CSV",
    b"\x28\xb5\x2f\xfd": "it is packed with zstd. Unpack it, or use gzip",
    b"\xfd7zXZ": "it is packed with xz. Unpack it, or use gzip",
    b"BZh91AY": "it is packed with bzip2. Unpack it, or use gzip",
    b"version https://git-lfs": "it is a Git LFS pointer. To get the data: git lfs pull",
}
_JSON = "JSON"
_JSONL_SUFFIXES = (".jsonl", ".ndjson")
_OBJECT_START = re.compile(r'\{\s*"')
_NO_OBJECT = "a row is not a JSON object"
_JSON_START = re.compile(r'[\s\ufeff]*(\{\s*["\'}]|\[\s*[\[{\]]|[\[{]?\s*$)')
# JSON whose first line is broken should be told so, and not that it lacks a header.
_SECOND_LINE_JSON = re.compile(r'.*\n(\{"[^\t\n]*\}|[\[{])\s*(\n|$)')


class HeaderCollector:
    """The headers of a source's files, for checks across them. Give `on_file` and `check` to `read_rows`."""

    def __init__(self, on_file: OnFile, check_header: CheckHeader) -> None:
        self._on_file, self._check_header = on_file, check_header
        self._has_json = False
        self.seen: set[tuple[str, ...]] = set()

    def on_file(self, file: File, kind: str) -> None:
        """Note whether a file is JSON, which has no header, and tell the caller's own callback of it."""
        self._has_json = self._has_json or kind.endswith(_JSON)
        self._on_file(file, kind)

    def check(self, header: Header) -> None:
        """Run the caller's check on a header, and remember its columns."""
        self._check_header(header)
        self.seen.add(tuple(header))

    def complete(self) -> set[tuple[str, ...]]:
        """Return the headers seen if they tell all of the source's columns, and none if a file was JSON."""
        return set() if self._has_json else self.seen


def read_rows(
    path: Source,
    wanted: HeaderFilter | None = None,
    on_file: OnFile = lambda file, kind: None,
    lines_as: str | None = None,
    check_header: CheckHeader = lambda header: None,
    has_parts: HasParts = lambda row: False,
) -> Iterator[tuple[str, Json]]:
    """Yield each row of a source, with its place in the file for error messages.

    Args:
        path: The file, folder, glob, Hub data set or frame.
        wanted: Recognises the header under a title, and the sheet. Without it the first row is the header.
        on_file: Is told each file and its format.
        lines_as: If given, each line of a .txt file that starts with no header is a row with this one column.
        check_header: Is called only where faulty rows are left out. Elsewhere the first row shows the fault.
        has_parts: A row that it accepts is yielded even if, as a whole, it is over a limit or has bad bytes.

    Raises:
        UnreadableFile: For a fault of a whole file, and for a faulty row unless those are left out.
    """
    shard = ""
    try:
        for file in resolve_files(path):
            shard = "" if file == get_location(path) else _format_shard_name(file, get_location(path))
            with streams.open_binary(file) as (stream, gzipped):
                column = lines_as if is_txt(file) else None
                kind, rows = _open_container(stream, get_encoding(path), wanted or any, column, file.name)
                on_file(file, f"gzipped {kind}" if gzipped else kind)
                for place, found in rows:
                    row = found.row if isinstance(found, SpoiledRow) and has_parts(found.row) else found
                    if isinstance(row, Header):
                        _check_header_if_skipping(row, check_header)
                    elif isinstance(row, dict):
                        yield f"{shard}, {place}" if shard else place, row
                    else:
                        fault = row if isinstance(row, BadFile) else BadFile(_NO_OBJECT, place)
                        reject_row(_add_source_name(fault, path, shard))
    except BadFile as error:
        raise _add_source_name(error, path, shard) from None
    except UnicodeError:
        raise UnreadableFile(path, streams.UNDECODABLE, shard) from None
    except OSError as error:
        raise UnreadableFile(path, str(error.strerror).lower(), shard) from None


def _check_header_if_skipping(header: Header, check_header: CheckHeader) -> None:
    """Where faulty rows are left out, check a header and raise its fault as one of the whole file."""
    if is_skipping_faulty_rows():
        try:
            check_header(header)
        except BadRow as error:
            raise BadFile(str(error), "the header") from None


def _add_source_name(fault: BadFile, source: Source, shard: str) -> UnreadableFile:
    """Turn a `BadFile` into the error that also names its source and its shard."""
    return UnreadableFile(source, fault.cause, ", ".join(filter(None, (shard, fault.place))))


def is_txt(file: File) -> bool:
    """Tell whether a file's name ends in .txt or .txt.gz."""
    return file.name.lower().endswith((".txt", ".txt.gz"))


def _format_shard_name(file: File, source: Source) -> str:
    """Return a short name for one file of a source: its path inside the folder, or its last two parts."""
    assert isinstance(file, Path)
    inside = isinstance(source, Path) and file.is_relative_to(source)
    return str(file.relative_to(str(source))) if inside else f"{file.parent.name}/{file.name}"


def _open_container(
    stream: BinaryIO, encoding: str | None, wanted: HeaderFilter, lines_as: str | None, name: str
) -> tuple[str, Rows]:
    """Detect a file's format from its first bytes, and return the format's name and the rows."""
    start = streams.peek_start(stream)
    for magic, cause in _REFUSED.items():
        if start.startswith(magic):
            raise BadFile(cause)
    for magic, kind in _ARROW.items():
        if start.startswith(magic):
            from hushtune.readers.arrow_rows import read_arrow_rows

            return kind, read_arrow_rows(stream, kind)
    if start.startswith(b"PK\x03\x04"):
        from hushtune.readers.workbooks import read_workbook_rows

        return read_workbook_rows(stream, wanted)
    text = streams.decode_stream(stream, encoding, marks_bad_bytes=is_skipping_faulty_rows())
    return _open_text_container(text, wanted, lines_as, name)


def _open_text_container(
    text: TextIO, wanted: HeaderFilter, lines_as: str | None, name: str
) -> tuple[str, Rows]:
    """Detect whether text is JSON, CSV or plain lines, and return the format's name and the rows."""
    start = text.read(4096)
    text.seek(0)
    first, name = start.partition("\n")[0], name.lower().removesuffix(".gz")
    if is_skipping_faulty_rows():
        is_json = _is_json_despite_faults(text, start, wanted, name)
    else:
        is_json = "\0" not in first and bool(_JSON_START.match(start) or _SECOND_LINE_JSON.match(start))
    if is_json:
        return _JSON, read_json_rows(text, wanted, name.endswith(_JSONL_SUFFIXES))
    if "\0" in first:
        raise BadFile(streams.UNDECODABLE)
    if lines_as and not wanted(parse_header_line(first)):
        return "lines of text", _read_plain_lines(text, lines_as)
    return read_delimited_rows(text, wanted)


def _is_json_despite_faults(text: TextIO, start: str, wanted: HeaderFilter, name: str) -> bool:
    """Tell whether text is JSON and not CSV, in a way that no one row sways.

    JSONL's first line may hold anything, and so may the line under a CSV header. No row has a say in the
    file's name, so the name settles what the content leaves open.
    """
    if _JSON_START.match(start.removesuffix(streams.BAD_BYTES)):
        return True
    head = list(islice(streams.iter_lines(text), HEADER_SEARCH_ROWS))
    text.seek(0)
    has_objects = any(map(_OBJECT_START.match, head))
    if name.endswith(_JSONL_SUFFIXES) and not has_objects:
        # It may be misnamed CSV. Or it may be UTF-16, which read as UTF-8 has a NUL in each line.
        return len(head) == 1 or not any("\0" in line or wanted(parse_header_line(line)) for line in head)
    if not has_objects or name.endswith((".csv", ".tsv", ".txt")):
        return False
    if name.endswith((".json", *_JSONL_SUFFIXES)):
        return True
    above_objects = takewhile(lambda line: not _OBJECT_START.match(line), head)
    return not any(wanted(parse_header_line(line)) for line in above_objects)


def _read_plain_lines(text: TextIO, column: str) -> Rows:
    """Yield each line of a text file as a row with one column, or the line's fault."""
    for number, line in enumerate(streams.iter_lines(text), 1):
        try:
            place = f"line {number}"
            streams.check_text(line, place)
            yield place, {column: line}
        except BadFile as fault:
            yield fault.place, fault
