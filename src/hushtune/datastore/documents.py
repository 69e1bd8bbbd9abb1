"""Reading documents, one at a time: the rows of any table, or text files that are one document each."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hushtune.data import streams
from hushtune.data.cells import Label, is_blank, structured, value_in
from hushtune.data.dialogue import text_of
from hushtune.data.faults import BadFile, BadRow, UnreadableFile
from hushtune.data.flat_records import header_with
from hushtune.data.rows import read_rows
from hushtune.data.sources import Source, files_of
from hushtune.datastore.licences import joined
from hushtune.datastore.settings import Data
from hushtune.files import Json, digest_of
from hushtune.stages import unprotected

OnFile = Callable[[Path, str], None]


@dataclass(frozen=True)
class Document:
    id: str
    text: str
    source: str = ""
    licence: str = ""

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.text.encode()).hexdigest()


def unbudgeted(source: Source, data: Data, on_screen: bool = False) -> Iterator[Document]:
    """Refuses a file or a text that belongs to a data set with a privacy budget."""
    check = unprotected.text_guard(source, on_screen)
    for document in read_documents(source, data):
        check(document.text)
        yield document


def read_documents(
    source: Source, data: Data, on_file: OnFile = lambda file, kind: None
) -> Iterator[Document]:
    shard, is_empty = "", True
    try:
        for file in files_of(source):
            name = _name_of(file, source)
            shard = "" if file == source else name
            is_text = name.lower().endswith((".txt", ".txt.gz"))
            for document in _whole(file, name, on_file) if is_text else _rows(file, name, data, on_file):
                is_empty = False
                yield document
    except (BadFile, UnreadableFile) as error:
        raise UnreadableFile(source, error.cause, ", ".join(filter(None, (shard, error.place)))) from None
    except OSError as error:
        raise UnreadableFile(source, str(error.strerror).lower(), shard) from None
    if is_empty:
        raise UnreadableFile(source, "it holds no documents")


def _name_of(file: Path, source: Source) -> str:
    """A file's path below the folder, or below the fixed part of the glob."""
    base = (
        next(p for p in (source, *source.parents) if p.is_dir()) if isinstance(source, Path) else file.parent
    )
    return text_of(str(file.relative_to(base)) if file.is_relative_to(base) else file.name, "name")


def _whole(file: Path, name: str, on_file: OnFile) -> Iterator[Document]:
    with streams.opened(file) as (stream, _):
        reader, encoding = streams.text_in(stream)
        text = reader.read().replace("\r\n", "\n").strip()
    on_file(file, f"text in {encoding}")
    if not text:
        raise BadFile("a text file is empty")
    yield Document(name, text, name)


def _rows(file: Path, name: str, data: Data, on_file: OnFile) -> Iterator[Document]:
    for place, row in read_rows(file, header_with(data.text_column), on_file):
        try:
            yield _document(row, name, data)
        except BadRow as error:
            raise BadFile(str(error), place) from None


def _document(row: Json, file: str, data: Data) -> Document:
    if is_blank(text := value_in(row, data.text_column)):
        raise BadRow(f"a row has no text in {data.text_column!r} (data.text_column)")
    text, source = text_of(text, "text").strip(), _word(value_in(row, data.source_column), "source")
    licence = value_in(row, data.licence_column)
    if licence is None and data.licence_column == "licence":
        licence = value_in(row, "license")
    names = held if isinstance(held := structured(licence), list) else [licence]
    return Document(
        _word(value_in(row, data.id_column), "id") or digest_of([text, source])[:16],
        text,
        source or file,
        joined([_word(name, "licence") for name in names]),
    )


def _word(value: Any, field: str) -> str:
    if isinstance(value, Label):
        value = value.name
    if isinstance(value, float):
        value = None if value != value else int(value) if value.is_integer() else str(value)
    if isinstance(value, int) and not isinstance(value, bool):
        return str(value)
    return "" if is_blank(value) else text_of(value, field).strip()
