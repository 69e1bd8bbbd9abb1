"""The one reader: rows out of any source, in any container. The content tells the format, not the name."""

import re
from collections.abc import Callable, Iterator
from itertools import islice, takewhile
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from hushtune.base.files import Json
from hushtune.readers import streams
from hushtune.readers.cells import Header
from hushtune.readers.delimited import parse_header_line, read_delimited_rows
from hushtune.readers.faults import BadFile, BadRow, is_skipping_faulty_rows, reject_row
from hushtune.readers.faults import UnreadableFile as UnreadableFile
from hushtune.readers.grids import HEADER_SEARCH_ROWS, HeaderFilter
from hushtune.readers.json_rows import read_json_rows
from hushtune.readers.sources import File, Source, get_encoding, get_location, resolve_files

Rows = Iterator[tuple[str, Any]]
"""What a container yields, by place: its `Header` if it has one, and each row or the row's `BadFile`."""
OnFile = Callable[[File, str], None]
CheckHeader = Callable[[Header], None]
"""Raises `BadRow` if no row under this header could be read."""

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
    """Collects a source's headers, for checks across its files. Give `on_file` and `check` to `read_rows`."""

    def __init__(self, on_file: OnFile, check_header: CheckHeader) -> None:
        self._on_file, self._check_header = on_file, check_header
        self._has_json = False
        self.seen: set[tuple[str, ...]] = set()

    def on_file(self, file: File, kind: str) -> None:
        self._has_json = self._has_json or kind.endswith(_JSON)
        self._on_file(file, kind)

    def check(self, header: Header) -> None:
        self._check_header(header)
        self.seen.add(tuple(header))

    def complete(self) -> set[tuple[str, ...]]:
        """Returns the headers if they tell all of the source's columns, and else none. JSON has no header."""
        return set() if self._has_json else self.seen


def read_rows(
    path: Source,
    wanted: HeaderFilter | None = None,
    on_file: OnFile = lambda file, kind: None,
    lines_as: str | None = None,
    check_header: CheckHeader = lambda header: None,
) -> Iterator[tuple[str, Json]]:
    """Each row, with its place for error messages. `on_file` hears how each file is read.

    `wanted` finds the header under a title, and the sheet. Without it the first row is the header.
    With `lines_as`, each line of a .txt file that starts with no header is a row, with that one column.
    `check_header` is called only where faulty rows are left out. Elsewhere the first row shows the fault.
    """
    shard = ""
    try:
        for file in resolve_files(path):
            shard = "" if file == get_location(path) else _format_shard_name(file, get_location(path))
            with streams.open_binary(file) as (stream, gzipped):
                column = lines_as if is_txt(file) else None
                kind, rows = _open_container(stream, get_encoding(path), wanted or any, column, file.name)
                on_file(file, f"gzipped {kind}" if gzipped else kind)
                for place, row in rows:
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
    if is_skipping_faulty_rows():
        try:
            check_header(header)
        except BadRow as error:
            raise BadFile(str(error), "the header") from None


def _add_source_name(fault: BadFile, source: Source, shard: str) -> UnreadableFile:
    return UnreadableFile(source, fault.cause, ", ".join(filter(None, (shard, fault.place))))


def is_txt(file: File) -> bool:
    return file.name.lower().endswith((".txt", ".txt.gz"))


def _format_shard_name(file: File, source: Source) -> str:
    assert isinstance(file, Path)
    inside = isinstance(source, Path) and file.is_relative_to(source)
    return str(file.relative_to(str(source))) if inside else f"{file.parent.name}/{file.name}"


def _open_container(
    stream: BinaryIO, encoding: str | None, wanted: HeaderFilter, lines_as: str | None, name: str
) -> tuple[str, Rows]:
    start = streams.peek_start(stream)
    if cause := next((cause for magic, cause in _REFUSED.items() if start.startswith(magic)), None):
        raise BadFile(cause)
    if kind := next((kind for magic, kind in _ARROW.items() if start.startswith(magic)), None):
        from hushtune.readers.arrow_rows import read_arrow_rows

        return kind, read_arrow_rows(stream, kind)
    if start.startswith(b"PK\x03\x04"):
        from hushtune.readers.workbooks import read_workbook_rows

        return read_workbook_rows(stream, wanted)
    return _open_text_container(
        streams.decode_stream(stream, encoding, marks_bad_bytes=is_skipping_faulty_rows()),
        wanted,
        lines_as,
        name,
    )


def _open_text_container(
    text: TextIO, wanted: HeaderFilter, lines_as: str | None, name: str
) -> tuple[str, Rows]:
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
    """Tells JSON from CSV in a way that no one row sways.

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
    for number, line in enumerate(streams.iter_lines(text), 1):
        try:
            streams.check_text(line, place := f"line {number}")
            yield place, {column: line}
        except BadFile as fault:
            yield fault.place, fault
