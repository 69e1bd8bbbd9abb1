"""The store's SQLite file: where each document lies, and which ones were removed. It holds no text."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from hushtune.base.errors import HushtuneError
from hushtune.base.files import FORMAT, check_format, hash_json
from hushtune.pipelines.datastore.columns import damaged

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


class Damaged(HushtuneError):
    pass


class Entry(NamedTuple):
    id: str
    source: str
    licence: str
    digest: str
    text_at: int
    text_bytes: int
    is_added: bool
    """By `add`, and not from data.private."""
    is_seen: bool
    """In the file that is being read."""
    is_trained: bool
    """It is in the model's weights, and has no keys."""
    row: int
    """Where its keys, values and codes start. NULL until it is encoded."""
    rows: int
    is_coded: bool
    is_sampled: bool
    """The quantiser was trained on its keys."""


@contextmanager
def opened(path: Path) -> Iterator["Catalogue"]:
    try:
        with closing(sqlite3.connect(path)) as db:
            for pragma in ("secure_delete = ON", "temp_store = MEMORY", "synchronous = EXTRA"):
                db.execute(f"PRAGMA {pragma}")
            check_format(version := db.execute("PRAGMA user_version").fetchone()[0], path)
            if not version:
                db.executescript(_TABLES)
            yield Catalogue(db)
    except sqlite3.DatabaseError as error:
        if getattr(error, "sqlite_errorcode", 0) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            raise Damaged(str(damaged(path))) from None
        raise HushtuneError(f"{path} cannot be used: {error}.") from None


class Catalogue:
    def __init__(self, db: sqlite3.Connection) -> None:
        self.db = db

    def entries(self, where: str = "1", *values: Any) -> Iterator[Entry]:
        """By digest: an order that does not tell how the store came to be. The caller may write meanwhile."""
        query = f"SELECT * FROM documents WHERE ({where}) AND (digest, id) > (?, ?) ORDER BY digest, id"
        after = ("", "")
        while page := self.db.execute(f"{query} LIMIT {_PAGE}", (*values, *after)).fetchall():
            yield from (entries := [Entry(*row) for row in page])
            after = entries[-1].digest, entries[-1].id

    def entry(self, name: str) -> Entry | None:
        row = self.db.execute("SELECT * FROM documents WHERE id = ?", (name,)).fetchone()
        return Entry(*row) if row else None

    def total(self, what: str = "1", where: str = "1") -> int:
        return int(self.db.execute(f"SELECT TOTAL({what}) FROM documents WHERE {where}").fetchone()[0])

    def spans(self, start: str, length: str) -> Iterator[tuple[int, int]]:
        return self.db.execute(f"SELECT {start}, {length} FROM documents WHERE {length} ORDER BY {start}")

    def update(self, name: str | None, **changes: Any) -> None:
        """Of one document, or with None of all."""
        columns = ", ".join(f"{column} = :{column}" for column in changes)
        where = "" if name is None else " WHERE id = :name"
        self.db.execute(f"UPDATE documents SET {columns}{where}", {"name": name, **changes})

    def fact(self, name: str) -> Any:
        row = self.db.execute("SELECT value FROM facts WHERE name = ?", (name,)).fetchone()
        return json.loads(row[0]) if row else None

    def note(self, **facts: Any) -> None:
        rows = [(name, json.dumps(value)) for name, value in facts.items()]
        self.db.executemany("INSERT OR REPLACE INTO facts VALUES (?, ?)", rows)

    def bar(self, kind: str, name: str) -> None:
        """Keeps a digest of an id, a source or a text, so that data.private cannot bring it back."""
        self.db.execute("INSERT OR IGNORE INTO removed VALUES (?)", (hash_json([kind, name]),))

    def is_barred(self, kind: str, name: str) -> bool:
        found = self.db.execute("SELECT 1 FROM removed WHERE mark = ?", (hash_json([kind, name]),))
        return found.fetchone() is not None

    def removals(self) -> set[str]:
        return {mark for (mark,) in self.db.execute("SELECT mark FROM removed")}
