"""An SQLite cache of slow or paid results. Each is stored as it arrives, so a killed run loses none."""

import errno
import json
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from hushtune.base.files import FORMAT, hash_json

T = TypeVar("T")


class Cache:
    """A key-value cache in one SQLite file.

    It is as private as its folder: the workspace has one for public results, and the vault another.
    """

    def __init__(self, folder: Path) -> None:
        self._path = folder / f"memo-{FORMAT}.sqlite"

    def get_or_compute(self, question: Any, answer: Callable[[], T]) -> T:
        """Return the cached answer to a question, or compute and cache it.

        Args:
            question: A JSON value that names everything on which the answer depends.
            answer: Computes the answer, which must be a JSON value. None is not cached.
        """
        key = hash_json(question)
        for _, stored in self.get_many([key]):
            return json.loads(stored)
        computed = answer()
        if computed is not None:
            self.put_many([(key, json.dumps(computed))])
        return computed

    def get_or_compute_many(
        self, question: Any, items: Sequence[str], answers: Callable[[list[str]], Iterable[dict[str, T]]]
    ) -> dict[str, T]:
        """Return an answer for each item, computing and caching only those that are not cached yet.

        Args:
            question: A JSON value that names everything but the item on which the answers depend.
            items: The items to answer, such as prompts.
            answers: Takes the items that are not cached, and yields their answers by item, some at a time.

        Returns:
            The answers by item. An item that `answers` never yields is left out.
        """
        keys = {item: hash_json([question, item]) for item in items}
        known = {key: json.loads(stored) for key, stored in self.get_many(keys.values())}
        missing = [item for item, key in keys.items() if key not in known]
        if missing:
            for computed in answers(missing):
                self.put_many((keys[item], json.dumps(answer)) for item, answer in computed.items())
                known |= {keys[item]: answer for item, answer in computed.items()}
        return {item: known[key] for item, key in keys.items() if key in known}

    def get_many(self, keys: Iterable[str]) -> Iterator[tuple[str, Any]]:
        """Yield each of the keys that is in the cache, with its stored text or bytes."""
        with suppress(_DamagedCache), self._connect() as db:
            for key in keys:
                yield from db.execute("SELECT question, answer FROM memo WHERE question = ?", (key,))

    def put_many(self, entries: Iterable[tuple[str, str | bytes]]) -> None:
        """Store (key, value) entries in one transaction, replacing any earlier values."""
        with suppress(_DamagedCache), self._connect() as db, db:
            db.executemany("INSERT OR REPLACE INTO memo VALUES (?, ?)", entries)

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        """Open the cache's database, creating it if it is missing and deleting it if it is corrupt."""
        if not self._path.exists():
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._path.touch(mode=0o600)
        try:
            with closing(sqlite3.connect(self._path, timeout=60)) as db:
                db.execute(
                    "CREATE TABLE IF NOT EXISTS memo (question TEXT PRIMARY KEY, answer TEXT NOT NULL)"
                )
                yield db
        except sqlite3.DatabaseError as error:
            code = error.sqlite_errorcode & 0xFF
            if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                # It is only a cache: go on without what it held.
                self._path.unlink(missing_ok=True)
                raise _DamagedCache from None
            raise OSError(errno.ENOSPC if code == sqlite3.SQLITE_FULL else errno.EIO, str(error)) from None


class _DamagedCache(Exception):
    """The cache's file was corrupt, and has been deleted."""
