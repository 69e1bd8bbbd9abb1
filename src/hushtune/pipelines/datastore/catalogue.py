"""The store's SQLite file: where each document lies, and which ones were removed. It holds no text."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from hushtune.base.errors import HushtuneError
from hushtune.base.files import FORMAT, check_format, hash_json
from hushtune.pipelines.datastore.flat_file import build_damage_error

_TABLES = f"""
BEGIN;
CREATE TABLE documents (
    id TEXT PRIMARY KEY, source TEXT NOT NULL, licence TEXT NOT NULL, digest TEXT NOT NULL,
    text_at INTEGER NOT NULL, text_bytes INTEGER NOT NULL, is_added INTEGER NOT NULL,
    is_seen INTEGER NOT NULL DEFAULT 1, is_trained INTEGER NOT NULL DEFAULT 0,
    row INTEGER, rows INTEGER NOT NULL DEFAULT 0, is_coded INTEGER NOT NULL DEFAULT 0,
    is_sampled INTEGER NOT NULL DEFAULT 0);
CREATE INDEX in_order ON documents (digest, id);
CREATE INDEX by_text ON documents (text_at);
CREATE INDEX by_row ON documents (row);
CREATE TABLE removed (mark TEXT PRIMARY KEY);
CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL);
PRAGMA user_version = {FORMAT};
COMMIT;
"""
_PAGE = 256


class CatalogueDamaged(HushtuneError):
    """The catalogue is not a readable SQLite file."""


class Entry(NamedTuple):
    """A document's row in the catalogue."""

    id: str
    source: str
    licence: str
    digest: str
    """The SHA-256 of its text."""
    text_at: int
    """Where its text starts in the file of texts, in bytes."""
    text_bytes: int
    is_added: bool
    """It came by `hushtune datastore add`, and not from data.private."""
    is_seen: bool
    """The present or last ingest has met it in data.private."""
    is_trained: bool
    """It is in the model's weights, and has no keys."""
    row: int
    """Where its keys, values and codes start. NULL until it is encoded."""
    rows: int
    """How many keys it has, which is one for each token."""
    is_coded: bool
    """Its keys have IVF-PQ codes."""
    is_sampled: bool
    """The quantiser was trained on its keys."""


@contextmanager
def open_catalogue(path: Path) -> Iterator["Catalogue"]:
    """Open a store's catalogue for the `with` block, and create its tables if it is new.

    Raises:
        CatalogueDamaged: The file is corrupt.
        HushtuneError: SQLite fails for another reason, or the file is of a later format.
    """
    try:
        with closing(sqlite3.connect(path)) as db:
            for pragma in ("secure_delete = ON", "temp_store = MEMORY", "synchronous = EXTRA"):
                db.execute(f"PRAGMA {pragma}")
            version = db.execute("PRAGMA user_version").fetchone()[0]
            check_format(version, path)
            if not version:
                db.executescript(_TABLES)
            yield Catalogue(db)
    except sqlite3.DatabaseError as error:
        if getattr(error, "sqlite_errorcode", 0) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            raise CatalogueDamaged(str(build_damage_error(path))) from None
        raise HushtuneError(f"{path} cannot be used: {error}.") from None


class Catalogue:
    """Queries on a store's documents, its record of removals, and its facts. None of them commits.

    A fact is a named JSON value, such as the revision of the model that made the keys.
    """

    def __init__(self, db: sqlite3.Connection) -> None:
        """Wrap an open connection to the catalogue's database."""
        self.db = db

    def iter_entries(self, where: str = "1", *values: Any) -> Iterator[Entry]:
        """Yield the documents that match an SQL condition, in the order of their texts' digests.

        That order does not tell how the store came to be. The caller may write meanwhile.
        """
        query = f"SELECT * FROM documents WHERE ({where}) AND (digest, id) > (?, ?) ORDER BY digest, id"
        after = ("", "")
        while page := self.db.execute(f"{query} LIMIT {_PAGE}", (*values, *after)).fetchall():
            entries = [Entry(*row) for row in page]
            yield from entries
            after = entries[-1].digest, entries[-1].id

    def find_entry(self, name: str) -> Entry | None:
        """Return the document with this id, or None."""
        row = self.db.execute("SELECT * FROM documents WHERE id = ?", (name,)).fetchone()
        return Entry(*row) if row else None

    def compute_total(self, what: str = "1", where: str = "1") -> int:
        """Return the sum of an SQL expression over the documents that match. By default it counts them."""
        return int(self.db.execute(f"SELECT TOTAL({what}) FROM documents WHERE {where}").fetchone()[0])

    def iter_spans(self, start: str, length: str) -> Iterator[tuple[int, int]]:
        """Yield each document's (start, length) in a flat file, in order, from two SQL expressions."""
        return self.db.execute(f"SELECT {start}, {length} FROM documents WHERE {length} ORDER BY {start}")

    def update(self, name: str | None, **changes: Any) -> None:
        """Set columns of the document with this id, or of every document if the id is None."""
        columns = ", ".join(f"{column} = :{column}" for column in changes)
        where = "" if name is None else " WHERE id = :name"
        self.db.execute(f"UPDATE documents SET {columns}{where}", {"name": name, **changes})

    def get_fact(self, name: str) -> Any:
        """Return the JSON value that is stored under this name, or None."""
        row = self.db.execute("SELECT value FROM facts WHERE name = ?", (name,)).fetchone()
        return json.loads(row[0]) if row else None

    def set_facts(self, **facts: Any) -> None:
        """Store each keyword's value as JSON under its name, in place of any earlier value."""
        rows = [(name, json.dumps(value)) for name, value in facts.items()]
        self.db.executemany("INSERT OR REPLACE INTO facts VALUES (?, ?)", rows)

    def record_removal(self, kind: str, name: str) -> None:
        """Record the digest of a removed id, source or text, so that data.private cannot bring it back."""
        self.db.execute("INSERT OR IGNORE INTO removed VALUES (?)", (hash_json([kind, name]),))

    def was_removed(self, kind: str, name: str) -> bool:
        """Return whether this id, source or text digest is in the record of removals."""
        found = self.db.execute("SELECT 1 FROM removed WHERE mark = ?", (hash_json([kind, name]),))
        return found.fetchone() is not None

    def list_removals(self) -> set[str]:
        """Return the digests of every id, source and text that was removed."""
        return {mark for (mark,) in self.db.execute("SELECT mark FROM removed")}
