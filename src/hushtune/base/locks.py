"""Locks between processes."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout


@contextmanager
def exclusive(lock_file: Path, what: str) -> Iterator[None]:
    """The system drops the lock when its holder dies, so a killed run never blocks the next."""
    lock = FileLock(lock_file)
    try:
        lock.acquire(timeout=2)
    except Timeout:
        print(f"Waiting for another run that is using {what}.", file=sys.stderr, flush=True)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
