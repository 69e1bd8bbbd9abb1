"""Reading documents, one at a time: the rows of any table, or text files that are one document each."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hushtune.base.files import Json, digest_of
from hushtune.engine import overlap
from hushtune.pipelines.datastore.licences import joined
from hushtune.pipelines.datastore.settings import Data, Settings
from hushtune.readers import streams
from hushtune.readers.cells import Label, is_blank, structured, value_in
from hushtune.readers.dialogue import text_of
from hushtune.readers.faults import BadFile, BadRow, UnreadableFile
from hushtune.readers.flat_records import header_with
from hushtune.readers.rows import OnFile, is_txt, read_rows
from hushtune.readers.sources import File, Source, encoding_of, files_of, located, place_of


@dataclass(frozen=True)
class Document:
    id: str
    text: str
    source: str = ""
    licence: str = ""

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.text.encode()).hexdigest()


def unbudgeted(source: Source, data: Data) -> Iterator[Document]:
    """Read a file that an operator has found to hold no text of a data set with a privacy budget."""
    overlap.require_cleared(source)
    return read_documents(source, data)


def clear_documents(source: Source, data: Data) -> list[Document]:
    """Read a file for an operator, and refuse it if it holds a text of a data set with a privacy budget."""
    documents = list(read_documents(source, data))
    overlap.clear_texts(source, (document.text for document in documents))
    return documents


def texts_by_file(settings: Settings, root: Path) -> Iterator[tuple[Source, Iterator[str]]]:
    data = settings.data
    held_out = [located(name, root) for name in (data.validation, data.public_test) if name]
    for source in (data.private_source(root), *held_out):
        yield source, (document.text for document in read_documents(source, data))


def read_documents(
    source: Source, data: Data, on_file: OnFile = lambda file, kind: None
) -> Iterator[Document]:
    shard, is_empty, encoding = "", True, encoding_of(source)
    try:
        for file in files_of(source):
            name = _name_of(file, place_of(source)) if isinstance(file, Path) else file.name
            shard = "" if file == place_of(source) else name
            documents = (
                _whole(file, encoding, name, on_file)
                if is_txt(file)
                else _rows(located(file, encoding=encoding), name, data, on_file)
            )
            for document in documents:
                is_empty = False
                yield document
    except (BadFile, UnreadableFile) as error:
        raise UnreadableFile(source, error.cause, ", ".join(filter(None, (shard, error.place)))) from None
    except UnicodeError:
        raise UnreadableFile(source, streams.UNDECODABLE, shard) from None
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


def _whole(file: File, encoding: str | None, name: str, on_file: OnFile) -> Iterator[Document]:
    with streams.opened(file) as (stream, _):
        text = streams.text_in(stream, encoding).read().strip()
    on_file(file, "text")
    if "\0" in text[:2]:
        raise BadFile(streams.UNDECODABLE)
    if not text:
        raise BadFile("a text file is empty")
    yield Document(name, text, name)


def _rows(file: Source, name: str, data: Data, on_file: OnFile) -> Iterator[Document]:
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
