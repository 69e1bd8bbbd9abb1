"""Where a site keeps its secret, its snapshots and every message that it has sent."""

import fcntl
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

from hushtune.base.files import write_durably


class Store(Protocol):
    """A site's storage of bytes by name. A dict will do, for work on public data."""

    def get(self, name: str, /) -> bytes | None:
        """Return the bytes under a name, or None if there are none."""

    def __setitem__(self, name: str, content: bytes, /) -> None: ...

    def setdefault(self, name: str, content: bytes, /) -> bytes:
        """Store `content` unless the name is taken, and return what is stored under it."""

    def __iter__(self) -> Iterator[str]: ...


class FolderStore:
    """A `Store` that keeps each entry as a file that only its owner can read."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def get(self, name: str) -> bytes | None:
        """Return the content of the file with this name, or None if there is none."""
        try:
            return (self._path / name).read_bytes()
        except FileNotFoundError:
            return None

    def __setitem__(self, name: str, content: bytes) -> None:
        write_durably(self._path / name, content, mode=0o600)

    def setdefault(self, name: str, content: bytes) -> bytes:
        """Store `content` unless the name is taken, and return what is stored under it.

        It takes a lock, since an actor that was given up on may still be at work. Both must send the same
        bytes.
        """
        self._path.mkdir(parents=True, exist_ok=True)
        with (self._path / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if (stored := self.get(name)) is not None:
                return stored
            self[name] = content
            return content

    def __iter__(self) -> Iterator[str]:
        return (file.name for file in self._path.glob("*") if file.suffix != ".partial")
