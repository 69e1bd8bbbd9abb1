"""A flat file of the store. The catalogue says which spans of it are in use."""

import os
from collections.abc import Iterable
from pathlib import Path

from hushtune.base.errors import HushtuneError

_ZEROS = bytes(2**20)


def build_damage_error(path: Path) -> HushtuneError:
    """Return the error for a damaged file of a store, which says how to rebuild the store."""
    name = path.parent.name
    return HushtuneError(
        f"{path} is damaged. To build the store anew: hushtune vault purge {name}, then run, and add "
        "again what you had added."
    )


class FlatFile:
    """A binary file that is read and written at byte offsets. It is created if it does not exist."""

    def __init__(self, path: Path) -> None:
        """Create the file, readable by its owner alone, unless it exists."""
        self.path = path
        if not path.exists():
            path.touch(mode=0o600)

    @property
    def size(self) -> int:
        """The file's size in bytes."""
        return self.path.stat().st_size

    def read(self, start: int, length: int) -> bytes:
        """Read `length` bytes from offset `start`. Raise `HushtuneError` if the file ends sooner."""
        with self.path.open("rb") as file:
            file.seek(start)
            content = file.read(length)
        if len(content) < length:
            raise build_damage_error(self.path)
        return content

    def write(self, start: int, content: bytes) -> None:
        """Write bytes at offset `start`, without flushing them to disk."""
        with self.path.open("r+b") as file:
            file.seek(start)
            file.write(content)

    def sync(self) -> None:
        """Flush the file to disk."""
        with self.path.open("rb") as file:
            os.fsync(file.fileno())

    def keep_only(self, spans: Iterable[tuple[int, int]], unit: int = 1) -> None:
        """Overwrite all but the given spans with zeros, in place, and cut the file off after the last.

        Each span is a start and a length, counted in `unit` bytes. They must be in order.
        """
        end, size = 0, self.size
        with self.path.open("r+b") as file:

            def write_zeros(start: int, stop: int) -> None:
                """Overwrite the bytes from `start` to `stop` with zeros, as far as the file reaches."""
                stop = min(stop, size)
                for place in range(start, stop, len(_ZEROS)):
                    file.seek(place)
                    file.write(_ZEROS[: stop - place])

            for start, length in spans:
                write_zeros(end, start * unit)
                end = max(end, (start + length) * unit)
            file.truncate(min(end, size))
        self.sync()
