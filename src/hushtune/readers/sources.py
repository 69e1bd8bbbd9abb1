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
from hushtune.base.files import hash_json, hash_path
from hushtune.readers.faults import BadFile
from hushtune.readers.frames import Frame, copy_to_frame, is_frame
from hushtune.readers.hub_sets import HUB_PREFIX, download_data_files
from hushtune.readers.shards import filter_data_files, list_shards


@dataclass(frozen=True)
class HubSource:
    name: str
    private: bool = True
    """Its copy then lies in the vault, and the hub is asked for changes each time."""

    def __str__(self) -> str:
        return self.name


Location = Path | HubSource | Frame
File = Path | Frame


@dataclass(frozen=True)
class EncodedSource:
    """Its text files are not in UTF-8."""

    place: Location
    encoding: str

    def __str__(self) -> str:
        return str(self.place)


Source = Location | EncodedSource
FileOrFrame = Any
"""A file's name or path, a pandas DataFrame, an Arrow table or a `datasets.Dataset`."""


def resolve_source(
    name: FileOrFrame, root: Path = Path(), private: bool = False, encoding: str | None = None
) -> Source:
    if isinstance(name, Frame) or is_frame(name):
        return name if isinstance(name, Frame) else copy_to_frame(name)
    if not isinstance(name, str | os.PathLike):
        raise BadInput(f"A {type(name).__name__} is no file's name, DataFrame, Arrow table or Dataset.")
    text = os.fspath(name)
    place: Location = (
        HubSource(text, private) if text.startswith(HUB_PREFIX) else root / Path(text).expanduser()
    )
    return EncodedSource(place, encoding) if (encoding := validate_encoding(encoding)) else place


def validate_encoding(name: str | None) -> str | None:
    """None for UTF-8."""
    try:
        io.TextIOWrapper(io.BytesIO(), name or "utf-8")
    except (LookupError, ValueError):
        raise BadInput(
            f"{str(name)[:40]!r} names no encoding. For data.encoding and --encoding, usual ones are cp1252, "
            "cp1250 and utf-16."
        ) from None
    return None if codecs.lookup(name or "utf-8").name == "utf-8" else name


def get_location(source: Source) -> Location:
    return source.place if isinstance(source, EncodedSource) else source


def get_encoding(source: Source) -> str | None:
    return source.encoding if isinstance(source, EncodedSource) else None


def source_exists(source: Source) -> bool:
    """The hub is not asked."""
    return not isinstance(place := get_location(source), Path) or bool(_expand_glob(place))


def is_single_path(source: Source) -> bool:
    return isinstance(place := get_location(source), Path) and (
        place.exists() or not _has_wildcard(str(place))
    )


def resolve_files(source: Source) -> list[File]:
    """In the order of their names, each file once."""
    if isinstance(source := get_location(source), Frame):
        return [source]
    paths = (
        download_data_files(source.name, source.private)
        if isinstance(source, HubSource)
        else _expand_glob(source)
    )
    if not paths:
        raise BadFile("no such file or directory" if is_single_path(source) else "no file matches it")
    files = [file for path in paths for file in (list_shards(path) if path.is_dir() else [path])]
    if not files:
        raise BadFile("it holds no data files")
    _check_no_format_duplicates(files := list({os.path.realpath(file): file for file in files}.values()))
    return [*files]


def list_local_files(source: Source) -> list[Path]:
    """Empty for a source that is no path, is missing or cannot be listed. Reading it will say why."""
    try:
        files = resolve_files(source) if isinstance(get_location(source), Path) else []
        return [file for file in files if isinstance(file, Path) and file.exists()]
    except (BadFile, OSError):
        return []


def hash_file(file: File) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()  # type: ignore[call-overload]


def hash_source(source: Source) -> str | None:
    """For public sources only. None if there is nothing to read."""
    if isinstance(source, Path) and source.exists():
        return hash_path(source)
    try:
        return hash_json(list(map(hash_file, resolve_files(source))))
    except (BadFile, OSError):
        return None


def sources_overlap(one: Source, other: Source) -> bool:
    """Whether they share a file, or a repository on the hub: its parts have too many spellings to tell."""
    return not identify_files(one).isdisjoint(identify_files(other))


def could_include_folder(source: Source, folder: Path) -> bool:
    """Whether files that are later written in `folder` could become part of the source."""
    if not isinstance(source := get_location(source), Path):
        return False
    base, pattern = _split_glob(source)
    if not folder.resolve().is_relative_to(base.resolve()):
        return False
    steps = zip(folder.resolve().relative_to(base.resolve()).parts, pattern, strict=False)
    return "**" in pattern or all(Path(name).match(part) for name, part in steps)


def identify_files(source: Source) -> set[object]:
    """A file is the same through any link. Even those that reading skips count: DVC caches a whole folder."""
    if isinstance(source := get_location(source), Frame):
        return {hash(source.content)}
    if isinstance(source, HubSource):
        repository = (
            source.name.removeprefix(HUB_PREFIX).removeprefix("datasets/").partition("@")[0].split("/")[:2]
        )
        return {"--".join(["datasets", *repository]).lower()}
    marks: set[object] = set()
    inside = (file for path in _expand_glob(source) for file in path.rglob("*"))
    for file in (*_expand_glob(source), *inside, *list_local_files(source)):
        if os.path.isfile(file):  # noqa: PTH113 (pathlib's would raise an error that names the file)
            status = file.stat()
            # The hub's cache has a folder for each repository.
            cached = (
                part.lower() for part in (*file.parts, *file.resolve().parts) if part.startswith("datasets--")
            )
            marks |= {(status.st_dev, status.st_ino), *cached}
    return marks


def _expand_glob(path: Path) -> list[Path]:
    if is_single_path(path):
        return [path] if path.exists() else []
    base, pattern = _split_glob(path)
    try:
        return sorted(filter_data_files(base.glob("/".join(pattern)), base))
    except ValueError:
        return []


def _split_glob(path: Path) -> tuple[Path, tuple[str, ...]]:
    """The part that exists is no pattern, even if a folder's name has brackets."""
    base = next(place for place in (path, *path.parents) if place.exists())
    return base, path.relative_to(base).parts


def _has_wildcard(text: str) -> bool:
    return any(mark in text for mark in "*?[")


def _check_no_format_duplicates(files: list[Path]) -> None:
    """A record that is read twice has half the protection."""
    seen: dict[Path, Path] = {}
    for file in files:
        stem = re.sub(r"(?i)(\.(jsonl?|ndjson|csv|tsv|parquet|arrow|xlsx))?(\.gz)?$", "", file.name, count=1)
        if (twin := seen.setdefault(file.parent / stem, file)) != file:
            raise BadFile(
                "two of its files seem to be one, in two formats. Name one format with a glob, such as *.csv",
                f"{twin.name} and {file.name}",
            )
