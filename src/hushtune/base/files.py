"""Durable writes, locks, digests, and JSON documents that carry a format version."""

import hashlib
import json
import os
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from filelock import FileLock, Timeout

from hushtune.base.errors import BadInput, Refused

FORMAT = 1

Json = dict[str, Any]


def random_id() -> str:
    """Return 32 random hexadecimal digits."""
    return secrets.token_hex(16)


@contextmanager
def open_atomically(path: Path, mode: int = 0o666) -> Iterator[BinaryIO]:
    """Open a file for writing that replaces `path` only when the `with` block ends without an error.

    After a crash, `path` holds all of its old content or all of the new. The caller holds a lock.
    """
    make_folder(path.parent)
    # A fixed name, so that the next write clears away what a killed one left.
    partial = path.with_name(f"{path.name}.partial")
    try:
        partial.unlink(missing_ok=True)
        with os.fdopen(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    _fsync(path.parent)


def write_durably(path: Path, content: bytes, mode: int = 0o666) -> None:
    """Replace a file's content atomically, and flush it to disk."""
    with open_atomically(path, mode) as file:
        file.write(content)


def make_folder(folder: Path) -> None:
    """Create a folder and its parents, and flush each to disk so that a power cut loses none."""
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        _fsync(folder.parent)


def remove(path: Path) -> None:
    """Delete a file, a link or a whole folder, if it exists."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def sync_tree(folder: Path) -> None:
    """Flush a folder and everything in it to disk, for files that a library wrote."""
    for path in (*folder.rglob("*"), folder, folder.parent):
        _fsync(path)


def _fsync(path: Path) -> None:
    """Flush one file or folder to disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_if_changed(path: Path, content: bytes) -> None:
    """Write a file durably, unless it has this content already."""
    if not (path.is_file() and path.read_bytes() == content):
        write_durably(path, content)


def write_document(path: Path, document: Json) -> None:
    """Write a JSON object to a file, with the current format version added."""
    text = json.dumps({"format": FORMAT, **document}, indent=2, ensure_ascii=False, allow_nan=False)
    write_if_changed(path, f"{text}\n".encode())


def read_document(path: Path) -> Json:
    """Read a JSON object that `write_document` wrote, without its format version.

    Raises:
        BadInput: If the file is not such an object.
        Refused: If a newer hushtune wrote it.
    """
    try:
        document = json.loads(path.read_bytes())
    except ValueError:
        document = None
    if not isinstance(document, dict) or not isinstance(document.get("format"), int):
        raise BadInput(f"{path} is damaged: it is not a JSON document with a format version.")
    check_format(document.pop("format"), path)
    return document


def check_format(version: int, path: Path, newest: int = FORMAT) -> None:
    """Raise `Refused` if a file's format version is newer than this hushtune can read."""
    if version > newest:
        raise Refused(
            f"{path} has format {version}, and this hushtune reads up to {newest}. Upgrade hushtune."
        )


def hash_json(value: Any) -> str:
    """Return the SHA-256 of a JSON value, which does not depend on the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def hash_path(path: Path) -> str:
    """Return the SHA-256 of a file's content, or of the names and contents of a folder's visible files."""
    if path.is_dir():
        names = (file.relative_to(path) for file in path.rglob("*") if file.is_file())
        visible = [name for name in names if not any(part.startswith(".") for part in name.parts)]
        return hash_json({name.as_posix(): hash_path(path / name) for name in visible})
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def replace_path(new: Path, path: Path) -> None:
    """Move the finished file or folder `new` to `path`, on the same file system, replacing what is there."""
    if new.is_dir() or path.is_dir():
        old = path.with_name(f".{path.name}.old")
        remove(old)
        if path.exists():
            path.rename(old)
        new.rename(path)
        remove(old)
    else:
        new.replace(path)


@contextmanager
def hold_lock(lock_file: Path, what: str) -> Iterator[None]:
    """Hold a file lock for the length of a `with` block, waiting for any other process that has it.

    `what` names the locked thing in the notice about waiting. The system drops the lock when its holder dies,
    so a killed run never blocks the next.
    """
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
