"""From a setting to the files that it names: a file, a folder, a glob, a data set on the hub, or a frame."""

import codecs
import hashlib
import io
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hushtune.base.errors import BadInput
from hushtune.base.files import digest_of, digest_of_path
from hushtune.readers.faults import BadFile
from hushtune.readers.frames import Frame, frame_of, is_frame
from hushtune.readers.hub_sets import HUB, downloaded
from hushtune.readers.shards import data_among, shards_in


@dataclass(frozen=True)
class OnHub:
    name: str
    private: bool = True
    """Its copy then lies in the vault, and the hub is asked for changes each time."""

    def __str__(self) -> str:
        return self.name


Place = Path | OnHub | Frame
File = Path | Frame


@dataclass(frozen=True)
class Encoded:
    """Its text files are not in UTF-8."""

    place: Place
    encoding: str

    def __str__(self) -> str:
        return str(self.place)


Source = Place | Encoded
FileOrFrame = Any
"""A file's name or path, a pandas DataFrame, an Arrow table or a `datasets.Dataset`."""


def located(
    name: FileOrFrame, root: Path = Path(), private: bool = False, encoding: str | None = None
) -> Source:
    if isinstance(name, Frame) or is_frame(name):
        return name if isinstance(name, Frame) else frame_of(name)
    if not isinstance(name, str | os.PathLike):
        raise BadInput(f"A {type(name).__name__} is no file's name, DataFrame, Arrow table or Dataset.")
    text = os.fspath(name)
    place: Place = OnHub(text, private) if text.startswith(HUB) else root / Path(text).expanduser()
    return Encoded(place, encoding) if (encoding := checked_encoding(encoding)) else place


def checked_encoding(name: str | None) -> str | None:
    """None for UTF-8."""
    try:
        io.TextIOWrapper(io.BytesIO(), name or "utf-8")
    except (LookupError, ValueError):
        raise BadInput(
            f"{str(name)[:40]!r} names no encoding. For data.encoding and --encoding, usual ones are cp1252, "
            "cp1250 and utf-16."
        ) from None
    return None if codecs.lookup(name or "utf-8").name == "utf-8" else name


def place_of(source: Source) -> Place:
    return source.place if isinstance(source, Encoded) else source


def encoding_of(source: Source) -> str | None:
    return source.encoding if isinstance(source, Encoded) else None


def is_there(source: Source) -> bool:
    """The hub is not asked."""
    return not isinstance(place := place_of(source), Path) or bool(_matches(place))


def is_one_path(source: Source) -> bool:
    return isinstance(place := place_of(source), Path) and (place.exists() or not _has_wildcard(str(place)))


def files_of(source: Source) -> list[File]:
    """In the order of their names, each file once."""
    if isinstance(source := place_of(source), Frame):
        return [source]
    paths = downloaded(source.name, source.private) if isinstance(source, OnHub) else _matches(source)
    if not paths:
        raise BadFile("no such file or directory" if is_one_path(source) else "no file matches it")
    files = [file for path in paths for file in (shards_in(path) if path.is_dir() else [path])]
    if not files:
        raise BadFile("it holds no data files")
    _refuse_twins(files := list({os.path.realpath(file): file for file in files}.values()))
    return [*files]


def local_files(source: Source) -> list[Path]:
    """Empty for a source that is no path, is missing or cannot be listed. Reading it will say why."""
    try:
        files = files_of(source) if isinstance(place_of(source), Path) else []
        return [file for file in files if isinstance(file, Path) and file.exists()]
    except (BadFile, OSError):
        return []


def digest_of_file(file: File) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()  # type: ignore[call-overload]


def digest_of_source(source: Source) -> str | None:
    """For public sources only. None if there is nothing to read."""
    if isinstance(source, Path) and source.exists():
        return digest_of_path(source)
    try:
        return digest_of(list(map(digest_of_file, files_of(source))))
    except (BadFile, OSError):
        return None


def overlap(one: Source, other: Source) -> bool:
    """Whether they share a file, or a repository on the hub: its parts have too many spellings to tell."""
    return not marks_of(one).isdisjoint(marks_of(other))


def covers(source: Source, folder: Path) -> bool:
    """Whether files that are later written in `folder` could become part of the source."""
    if not isinstance(source := place_of(source), Path):
        return False
    base, pattern = _split(source)
    if not folder.resolve().is_relative_to(base.resolve()):
        return False
    steps = zip(folder.resolve().relative_to(base.resolve()).parts, pattern, strict=False)
    return "**" in pattern or all(Path(name).match(part) for name, part in steps)


def marks_of(source: Source) -> set[object]:
    """A file is the same through any link. Even those that reading skips count: DVC caches a whole folder."""
    if isinstance(source := place_of(source), Frame):
        return {hash(source.content)}
    if isinstance(source, OnHub):
        repository = source.name.removeprefix(HUB).removeprefix("datasets/").partition("@")[0].split("/")[:2]
        return {"--".join(["datasets", *repository]).lower()}
    marks: set[object] = set()
    inside = (file for path in _matches(source) for file in path.rglob("*"))
    for file in (*_matches(source), *inside, *local_files(source)):
        if os.path.isfile(file):  # noqa: PTH113 (pathlib's would raise an error that names the file)
            status = file.stat()
            # The hub's cache has a folder for each repository.
            cached = (
                part.lower() for part in (*file.parts, *file.resolve().parts) if part.startswith("datasets--")
            )
            marks |= {(status.st_dev, status.st_ino), *cached}
    return marks


def _matches(path: Path) -> list[Path]:
    if is_one_path(path):
        return [path] if path.exists() else []
    base, pattern = _split(path)
    try:
        return sorted(data_among(base.glob("/".join(pattern)), base))
    except ValueError:
        return []


def _split(path: Path) -> tuple[Path, tuple[str, ...]]:
    """The part that exists is no pattern, even if a folder's name has brackets."""
    base = next(place for place in (path, *path.parents) if place.exists())
    return base, path.relative_to(base).parts


def _has_wildcard(text: str) -> bool:
    return any(mark in text for mark in "*?[")


def _refuse_twins(files: list[Path]) -> None:
    """A record that is read twice has half the protection."""
    seen: dict[Path, Path] = {}
    for file in files:
        stem = re.sub(r"(?i)(\.(jsonl?|ndjson|csv|tsv|parquet|arrow|xlsx))?(\.gz)?$", "", file.name, count=1)
        if (twin := seen.setdefault(file.parent / stem, file)) != file:
            raise BadFile(
                "two of its files seem to be one, in two formats. Name one format with a glob, such as *.csv",
                f"{twin.name} and {file.name}",
            )
