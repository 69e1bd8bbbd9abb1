"""Reading documents, one at a time: the rows of any table, or text files that are one document each."""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hushtune.base.files import Json, hash_json
from hushtune.engine import budgeted_data
from hushtune.pipelines.datastore.licences import join_licences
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
    """A text with its id, its source and its licence."""

    id: str
    text: str
    source: str = ""
    licence: str = ""

    @property
    def digest(self) -> str:
        """The SHA-256 of the text, in hexadecimal."""
        return hashlib.sha256(self.text.encode()).hexdigest()


def read_cleared_documents(source: Source, data: Data) -> Iterator[Document]:
    """Read a file's documents, if an operator has found no text in it that has a privacy budget.

    Otherwise it raises `Refused`. It compares no texts itself, so an unattended run may call it.
    """
    budgeted_data.require_cleared(source)
    return read_documents(source, data)


def read_and_clear_documents(source: Source, data: Data) -> list[Document]:
    """Read a file's documents for an operator, and record that it may be used without privacy.

    It raises `Refused` if the file holds a text of a data set with a privacy budget.
    """
    documents = list(read_documents(source, data))
    budgeted_data.clear_for_unprotected_use(source, (document.text for document in documents))
    return documents


def read_texts_by_file(settings: Settings, root: Path) -> Iterator[tuple[Source, Iterator[str]]]:
    """Yield data.private and each held-out file, with an iterator over its documents' texts."""
    data = settings.data
    held_out = [resolve_source(name, root) for name in (data.validation, data.public_test) if name]
    for source in (data.private_source(root), *held_out):
        yield source, (document.text for document in read_documents(source, data))


def read_documents(
    source: Source, data: Data, on_file: OnFile = lambda file, kind: None
) -> Iterator[Document]:
    """Yield the documents of a file, a folder or a glob: one for each row, or for each `.txt` file.

    Args:
        source: Where the documents are.
        data: The settings that name the columns.
        on_file: Is called with each file and the format in which it is read.

    Raises:
        UnreadableFile: A file cannot be read, a row has no text, or there are no documents.
    """
    shard, is_empty, encoding = "", True, get_encoding(source)
    try:
        for file in resolve_files(source):
            name = _find_relative_name(file, get_location(source)) if isinstance(file, Path) else file.name
            shard = "" if file == get_location(source) else name
            documents = (
                _read_text_file(file, encoding, name, on_file)
                if is_txt(file)
                else _read_table(resolve_source(file, encoding=encoding), name, data, on_file)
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


def _find_relative_name(file: Path, source: Source) -> str:
    """Return a file's path below the source's folder, or below the fixed part of its glob."""
    if isinstance(source, Path):
        base = next(path for path in (source, *source.parents) if path.is_dir())
    else:
        base = file.parent
    return require_text(str(file.relative_to(base)) if file.is_relative_to(base) else file.name, "name")


def _read_text_file(file: File, encoding: str | None, name: str, on_file: OnFile) -> Iterator[Document]:
    """Yield a whole text file as one document, whose id and source are the file's name."""
    with streams.open_binary(file) as (stream, _):
        text = streams.decode_stream(stream, encoding).read().strip()
    on_file(file, "text")
    if "\0" in text[:2]:
        raise BadFile(streams.UNDECODABLE)
    if not text:
        raise BadFile("a text file is empty")
    yield Document(name, text, name)


def _read_table(file: Source, name: str, data: Data, on_file: OnFile) -> Iterator[Document]:
    """Yield a document for each row of a table, such as a CSV or JSON Lines file."""
    for place, row in read_rows(file, match_header(data.text_column), on_file):
        try:
            yield _parse_row(row, name, data)
        except BadRow as error:
            raise BadFile(str(error), place) from None


def _parse_row(row: Json, file: str, data: Data) -> Document:
    """Convert a row to a document. A missing id becomes a digest, and a missing source the file's name."""
    text = get_value(row, data.text_column)
    if is_blank(text):
        raise BadRow(f"a row has no text in {data.text_column!r} (data.text_column)")
    text, source = (
        require_text(text, "text").strip(),
        _cell_to_text(get_value(row, data.source_column), "source"),
    )
    licence = get_value(row, data.licence_column)
    if licence is None and data.licence_column == "licence":
        licence = get_value(row, "license")
    parsed = parse_if_cell(licence)
    names = parsed if isinstance(parsed, list) else [licence]
    return Document(
        _cell_to_text(get_value(row, data.id_column), "id") or hash_json([text, source])[:16],
        text,
        source or file,
        join_licences([_cell_to_text(name, "licence") for name in names]),
    )


def _cell_to_text(value: Any, field: str) -> str:
    """Return an id, a source or a licence as text. A blank is empty, and a whole number has no point."""
    if isinstance(value, ClassLabel):
        value = value.name
    if isinstance(value, float):
        if math.isnan(value):
            return ""
        value = int(value) if value.is_integer() else str(value)
    if isinstance(value, int) and not isinstance(value, bool):
        return str(value)
    return "" if is_blank(value) else require_text(value, field).strip()
