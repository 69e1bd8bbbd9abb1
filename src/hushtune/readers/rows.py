"""The one reader: rows out of any source, in any container. The content tells the format, not the name."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from hushtune.base.files import Json
from hushtune.readers import streams
from hushtune.readers.delimited import delimited_rows, header_in
from hushtune.readers.faults import BadFile, reject_row
from hushtune.readers.faults import UnreadableFile as UnreadableFile
from hushtune.readers.grids import Wanted
from hushtune.readers.json_rows import json_rows
from hushtune.readers.sources import File, Source, encoding_of, files_of, place_of

Rows = Iterator[tuple[str, Any]]
"""What a container yields, by place: a row, or the `BadFile` that stands for a faulty one."""
OnFile = Callable[[File, str], None]

_ARROW = {b"PAR1": "Parquet", b"ARROW1": "Arrow", b"\xff\xff\xff\xff": "Arrow"}
_REFUSED = {
    b"\xd0\xcf\x11\xe0": "it is an old xls workbook, or one with a password. Save it as xlsx or CSV",
    b"\x28\xb5\x2f\xfd": "it is packed with zstd. Unpack it, or use gzip",
    b"\xfd7zXZ": "it is packed with xz. Unpack it, or use gzip",
    b"BZh91AY": "it is packed with bzip2. Unpack it, or use gzip",
    b"version https://git-lfs": "it is a Git LFS pointer. To get the data: git lfs pull",
}
_NO_OBJECT = "a row is not a JSON object"
_JSON_START = re.compile(r'[\s\ufeff]*(\{\s*["\'}]|\[\s*[\[{\]]|[\[{]?\s*$)')
# JSON whose first line is broken should be told so, and not that it lacks a header.
_SECOND_LINE_JSON = re.compile(r'.*\n(\{"[^\t\n]*\}|[\[{])\s*(\n|$)')


def read_rows(
    path: Source,
    wanted: Wanted | None = None,
    on_file: OnFile = lambda file, kind: None,
    lines_as: str | None = None,
) -> Iterator[tuple[str, Json]]:
    """Each row, with its place for error messages. `on_file` hears how each file is read.

    `wanted` finds the header under a title, and the sheet. Without it the first row is the header.
    With `lines_as`, each line of a .txt file that starts with no header is a row, with that one column.
    """
    shard = ""
    try:
        for file in files_of(path):
            shard = "" if file == place_of(path) else _short_name(file, place_of(path))
            with streams.opened(file) as (stream, gzipped):
                column = lines_as if is_txt(file) else None
                kind, rows = _container(stream, encoding_of(path), wanted or any, column)
                on_file(file, f"gzipped {kind}" if gzipped else kind)
                for place, row in rows:
                    if isinstance(row, dict):
                        yield f"{shard}, {place}" if shard else place, row
                    else:
                        fault = row if isinstance(row, BadFile) else BadFile(_NO_OBJECT, place)
                        reject_row(_named(fault, path, shard))
    except BadFile as error:
        raise _named(error, path, shard) from None
    except UnicodeError:
        raise UnreadableFile(path, streams.UNDECODABLE, shard) from None
    except OSError as error:
        raise UnreadableFile(path, str(error.strerror).lower(), shard) from None


def _named(fault: BadFile, source: Source, shard: str) -> UnreadableFile:
    return UnreadableFile(source, fault.cause, ", ".join(filter(None, (shard, fault.place))))


def is_txt(file: File) -> bool:
    return file.name.lower().endswith((".txt", ".txt.gz"))


def _short_name(file: File, source: Source) -> str:
    assert isinstance(file, Path)
    inside = isinstance(source, Path) and file.is_relative_to(source)
    return str(file.relative_to(str(source))) if inside else f"{file.parent.name}/{file.name}"


def _container(
    stream: BinaryIO, encoding: str | None, wanted: Wanted, lines_as: str | None
) -> tuple[str, Rows]:
    start = streams.start_of(stream)
    if cause := next((cause for magic, cause in _REFUSED.items() if start.startswith(magic)), None):
        raise BadFile(cause)
    if kind := next((kind for magic, kind in _ARROW.items() if start.startswith(magic)), None):
        from hushtune.readers.arrow_rows import arrow_rows

        return kind, arrow_rows(stream, kind)
    if start.startswith(b"PK\x03\x04"):
        from hushtune.readers.workbooks import workbook_rows

        return workbook_rows(stream, wanted)
    return _text_container(streams.text_in(stream, encoding), wanted, lines_as)


def _text_container(text: TextIO, wanted: Wanted, lines_as: str | None) -> tuple[str, Rows]:
    start = text.read(4096)
    text.seek(0)
    if "\0" in (first := start.partition("\n")[0]):
        raise BadFile(streams.UNDECODABLE)
    if _JSON_START.match(start) or _SECOND_LINE_JSON.match(start):
        return "JSON", json_rows(text, wanted)
    if lines_as and not wanted(header_in(first)):
        lines = enumerate(streams.lines_of(text), 1)
        return "lines of text", ((f"line {number}", {lines_as: line}) for number, line in lines)
    return delimited_rows(text, wanted)
