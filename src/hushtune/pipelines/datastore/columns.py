"""A flat file of the store. The catalogue says which spans of it are in use."""

import os
from collections.abc import Iterable
from pathlib import Path

from hushtune.base.errors import HushtuneError

_ZEROS = bytes(2**20)


def damaged(path: Path) -> HushtuneError:
    name = path.parent.name
    return HushtuneError(
        f"{path} is damaged. To build the store anew: hushtune vault purge {name}, then run, and add "
        "again what you had added."
    )


class Column:
    def __init__(self, path: Path) -> None:
        self.path = path
        if not path.exists():
            path.touch(mode=0o600)

    @property
    def size(self) -> int:
        return self.path.stat().st_size

    def read(self, start: int, length: int) -> bytes:
        with self.path.open("rb") as file:
            file.seek(start)
            if len(content := file.read(length)) < length:
                raise damaged(self.path)
        return content

    def write(self, start: int, content: bytes) -> None:
        with self.path.open("r+b") as file:
            file.seek(start)
            file.write(content)

    def sync(self) -> None:
        with self.path.open("rb") as file:
            os.fsync(file.fileno())

    def keep_only(self, spans: Iterable[tuple[int, int]], unit: int = 1) -> None:
        """Overwrites the rest with zeros, in place. Spans are a start and a length, in order."""
        end, size = 0, self.size
        with self.path.open("r+b") as file:

            def clear(start: int, stop: int) -> None:
                for place in range(start, stop := min(stop, size), len(_ZEROS)):
                    file.seek(place)
                    file.write(_ZEROS[: stop - place])

            for start, length in spans:
                clear(end, start * unit)
                end = max(end, (start + length) * unit)
            file.truncate(min(end, size))
        self.sync()
