"""Reading documents, one at a time: the rows of any table, or text files that are one document each."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hushtune.base.files import Json, hash_json
from hushtune.engine import budgeted_data
from hushtune.pipelines.datastore.licences import joined
from hushtune.pipelines.datastore.settings import Data, Settings
from hushtune.readers import streams
from hushtune.readers.cells import ClassLabel, get_value, is_blank, parse_if_cell
from hushtune.readers.dialogue import require_text
from hushtune.readers.faults import BadFile, BadRow, UnreadableFile
from hushtune.readers.flat_records import match_header
from hushtune.readers.rows import OnFile, is_txt, read_rows
from hushtune.readers.sources import File, Source, get_encoding, get_location, resolve_files, resolve_source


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
    budgeted_data.require_cleared(source)
    return read_documents(source, data)


def clear_documents(source: Source, data: Data) -> list[Document]:
    """Read a file for an operator, and refuse it if it holds a text of a data set with a privacy budget."""
    documents = list(read_documents(source, data))
    budgeted_data.clear_for_unprotected_use(source, (document.text for document in documents))
    return documents


def texts_by_file(settings: Settings, root: Path) -> Iterator[tuple[Source, Iterator[str]]]:
    data = settings.data
    held_out = [resolve_source(name, root) for name in (data.validation, data.public_test) if name]
    for source in (data.private_source(root), *held_out):
        yield source, (document.text for document in read_documents(source, data))


def read_documents(
    source: Source, data: Data, on_file: OnFile = lambda file, kind: None
) -> Iterator[Document]:
    shard, is_empty, encoding = "", True, get_encoding(source)
    try:
        for file in resolve_files(source):
            name = _name_of(file, get_location(source)) if isinstance(file, Path) else file.name
            shard = "" if file == get_location(source) else name
            documents = (
                _whole(file, encoding, name, on_file)
                if is_txt(file)
                else _rows(resolve_source(file, encoding=encoding), name, data, on_file)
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
    return require_text(str(file.relative_to(base)) if file.is_relative_to(base) else file.name, "name")


def _whole(file: File, encoding: str | None, name: str, on_file: OnFile) -> Iterator[Document]:
    with streams.open_binary(file) as (stream, _):
        text = streams.decode_stream(stream, encoding).read().strip()
    on_file(file, "text")
    if "\0" in text[:2]:
        raise BadFile(streams.UNDECODABLE)
    if not text:
        raise BadFile("a text file is empty")
    yield Document(name, text, name)


def _rows(file: Source, name: str, data: Data, on_file: OnFile) -> Iterator[Document]:
    for place, row in read_rows(file, match_header(data.text_column), on_file):
        try:
            yield _document(row, name, data)
        except BadRow as error:
            raise BadFile(str(error), place) from None


def _document(row: Json, file: str, data: Data) -> Document:
    if is_blank(text := get_value(row, data.text_column)):
        raise BadRow(f"a row has no text in {data.text_column!r} (data.text_column)")
    text, source = require_text(text, "text").strip(), _word(get_value(row, data.source_column), "source")
    licence = get_value(row, data.licence_column)
    if licence is None and data.licence_column == "licence":
        licence = get_value(row, "license")
    names = held if isinstance(held := parse_if_cell(licence), list) else [licence]
    return Document(
        _word(get_value(row, data.id_column), "id") or hash_json([text, source])[:16],
        text,
        source or file,
        joined([_word(name, "licence") for name in names]),
    )


def _word(value: Any, field: str) -> str:
    if isinstance(value, ClassLabel):
        value = value.name
    if isinstance(value, float):
        value = None if value != value else int(value) if value.is_integer() else str(value)
    if isinstance(value, int) and not isinstance(value, bool):
        return str(value)
    return "" if is_blank(value) else require_text(value, field).strip()
