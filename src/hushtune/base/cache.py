"""Results that are slow or paid for, kept one by one as they come, so that a killed run loses none."""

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
    """It is as private as its folder: the workspace has one for public results, and the vault another."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / f"memo-{FORMAT}.sqlite"

    def get_or_compute(self, question: Any, answer: Callable[[], T]) -> T:
        """The kept answer, or a new one. Both are JSON values; an answer of None is not kept."""
        for _, kept in self.get_many([key := hash_json(question)]):
            return json.loads(kept)
        if (new := answer()) is not None:
            self.put_many([(key, json.dumps(new))])
        return new

    def get_or_compute_many(
        self, question: Any, items: Sequence[str], answers: Callable[[list[str]], Iterable[dict[str, T]]]
    ) -> dict[str, T]:
        """The answers by item. `answers` gets the items that lack one, and yields some at a time."""
        keys = {item: hash_json([question, item]) for item in items}
        known = {key: json.loads(kept) for key, kept in self.get_many(keys.values())}
        if lacking := [item for item, key in keys.items() if key not in known]:
            for some in answers(lacking):
                self.put_many((keys[item], json.dumps(answer)) for item, answer in some.items())
                known |= {keys[item]: answer for item, answer in some.items()}
        return {item: known[key] for item, key in keys.items() if key in known}

    def get_many(self, keys: Iterable[str]) -> Iterator[tuple[str, Any]]:
        """Each key that has a value, with the text or bytes that were kept."""
        with suppress(_Damaged), self._opened() as db:
            for key in keys:
                yield from db.execute("SELECT question, answer FROM memo WHERE question = ?", (key,))

    def put_many(self, entries: Iterable[tuple[str, str | bytes]]) -> None:
        with suppress(_Damaged), self._opened() as db, db:
            db.executemany("INSERT OR REPLACE INTO memo VALUES (?, ?)", entries)

    @contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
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
                raise _Damaged from None
            raise OSError(errno.ENOSPC if code == sqlite3.SQLITE_FULL else errno.EIO, str(error)) from None


class _Damaged(Exception):
    pass
