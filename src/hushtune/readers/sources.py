"""Resolving a setting to the files that it names: a file, a folder, a glob, a Hub data set or a frame."""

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
from hushtune.readers.shards import expand_folders, filter_data_files


@dataclass(frozen=True)
class HubSource:
    """A data set on the Hugging Face Hub, by its `hf://` name."""

    name: str
    private: bool = True
    """Its copy then lies in the vault, and the hub is asked for changes each time."""

    def __str__(self) -> str:
        return self.name


Location = Path | HubSource | Frame
File = Path | Frame


@dataclass(frozen=True)
class EncodedSource:
    """A source whose text files are in another encoding than UTF-8."""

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
    """Turn a setting or an argument that names data into a `Source`, without opening any file.

    Args:
        name: A path, a glob, an `hf://` name or an in-memory table.
        root: The folder that a relative path starts from.
        private: Whether a Hub data set is private, so that its copy must go to the vault.
        encoding: The encoding of its text files. None is UTF-8.

    Raises:
        BadInput: If `name` is none of those, or the encoding is unknown.
    """
    if isinstance(name, Frame):
        return name
    if is_frame(name):
        return copy_to_frame(name)
    if not isinstance(name, str | os.PathLike):
        raise BadInput(f"Give a path, a DataFrame, an Arrow table or a Dataset, not a {type(name).__name__}.")
    text = os.fspath(name)
    location: Location = (
        HubSource(text, private) if text.startswith(HUB_PREFIX) else root / Path(text).expanduser()
    )
    encoding = validate_encoding(encoding)
    return EncodedSource(location, encoding) if encoding else location


def validate_encoding(name: str | None) -> str | None:
    """Return the name of a text encoding, or None for UTF-8. Raise `BadInput` if it is unknown."""
    try:
        io.TextIOWrapper(io.BytesIO(), name or "utf-8")
    except (LookupError, ValueError):
        raise BadInput(
            f"{str(name)[:40]!r} names no encoding. For data.encoding and --encoding, usual ones are cp1252, "
            "cp1250 and utf-16."
        ) from None
    return None if codecs.lookup(name or "utf-8").name == "utf-8" else name


def get_location(source: Source) -> Location:
    """Return a source's path, Hub data set or frame, without its encoding."""
    return source.place if isinstance(source, EncodedSource) else source


def get_encoding(source: Source) -> str | None:
    """Return the encoding of a source's text files, or None for UTF-8."""
    return source.encoding if isinstance(source, EncodedSource) else None


def source_exists(source: Source) -> bool:
    """Tell whether a path or a glob matches anything. A Hub data set is taken to exist, without asking."""
    location = get_location(source)
    return not isinstance(location, Path) or bool(_expand_glob(location))


def is_single_path(source: Source) -> bool:
    """Tell whether a source is one file or folder, and not a glob, a Hub data set or a frame."""
    location = get_location(source)
    return isinstance(location, Path) and (location.exists() or not _has_wildcard(str(location)))


def resolve_files(source: Source) -> list[File]:
    """Return a source's data files in the order of their names, downloading them if they are on the Hub.

    Raise `BadFile` if there are none, or if one is there in two formats.
    """
    location = get_location(source)
    if isinstance(location, Frame):
        return [location]
    if isinstance(location, HubSource):
        paths = download_data_files(location.name, location.private)
    else:
        paths = _expand_glob(location)
    if not paths:
        raise BadFile("no such file or directory" if is_single_path(location) else "no file matches it")
    # Several links may lead to one file.
    files = list({os.path.realpath(file): file for file in expand_folders(paths)}.values())
    if not files:
        raise BadFile("it holds no data files")
    _check_no_format_duplicates(files)
    return [*files]


def list_local_files(source: Source) -> list[Path]:
    """Return the data files of a path or a glob.

    There are none for a source that is no path, is missing or cannot be listed. Reading it will say why.
    """
    try:
        files = resolve_files(source) if isinstance(get_location(source), Path) else []
        return [file for file in files if isinstance(file, Path) and file.exists()]
    except (BadFile, OSError):
        return []


def hash_file(file: File) -> str:
    """Return the SHA-256 of a file's or a frame's content."""
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()  # type: ignore[call-overload]


def hash_source(source: Source) -> str | None:
    """Return a digest of a source's content, or None if there is nothing to read.

    It is not keyed, so it is for public sources only.
    """
    if isinstance(source, Path) and source.exists():
        return hash_path(source)
    try:
        return hash_json(list(map(hash_file, resolve_files(source))))
    except (BadFile, OSError):
        return None


def sources_overlap(one: Source, other: Source) -> bool:
    """Tell whether two sources share a file, or a Hub repository, whose parts have too many spellings."""
    return not identify_files(one).isdisjoint(identify_files(other))


def could_include_folder(source: Source, folder: Path) -> bool:
    """Tell whether files that are later written in `folder` could become part of a source."""
    location = get_location(source)
    if not isinstance(location, Path):
        return False
    base, pattern = _split_glob(location)
    if not folder.resolve().is_relative_to(base.resolve()):
        return False
    steps = zip(folder.resolve().relative_to(base.resolve()).parts, pattern, strict=False)
    return "**" in pattern or all(Path(name).match(part) for name, part in steps)


def identify_files(source: Source) -> set[object]:
    """Return identities of a source's files and Hub repositories, which are the same through any link.

    Even files that reading skips count, since DVC caches a whole folder.
    """
    location = get_location(source)
    if isinstance(location, Frame):
        return {hash(location.content)}
    if isinstance(location, HubSource):
        name = location.name.removeprefix(HUB_PREFIX).removeprefix("datasets/")
        repository = name.partition("@")[0].split("/")[:2]
        return {"--".join(["datasets", *repository]).lower()}
    identities: set[object] = set()
    matches = _expand_glob(location)
    inside = (file for path in matches for file in path.rglob("*"))
    for file in (*matches, *inside, *list_local_files(location)):
        if os.path.isfile(file):  # noqa: PTH113 (pathlib's would raise an error that names the file)
            status = file.stat()
            identities.add((status.st_dev, status.st_ino))
            # The hub's cache has a folder for each repository.
            parts = (*file.parts, *file.resolve().parts)
            identities.update(part.lower() for part in parts if part.startswith("datasets--"))
    return identities


def _expand_glob(path: Path) -> list[Path]:
    """Return the existing paths that a path or a glob names, in sorted order."""
    if is_single_path(path):
        return [path] if path.exists() else []
    base, pattern = _split_glob(path)
    try:
        return sorted(filter_data_files(base.glob("/".join(pattern)), base))
    except ValueError:
        return []


def _split_glob(path: Path) -> tuple[Path, tuple[str, ...]]:
    """Split a glob into the folder that exists and the pattern below it.

    The part that exists is no pattern, even if a folder's name has brackets.
    """
    base = next(place for place in (path, *path.parents) if place.exists())
    return base, path.relative_to(base).parts


def _has_wildcard(text: str) -> bool:
    """Tell whether a path has a character that is special in a glob."""
    return any(mark in text for mark in "*?[")


def _check_no_format_duplicates(files: list[Path]) -> None:
    """Raise `BadFile` if two files differ only by extension: a record read twice has half the protection."""
    seen: dict[Path, Path] = {}
    for file in files:
        stem = re.sub(r"(?i)(\.(jsonl?|ndjson|csv|tsv|parquet|arrow|xlsx))?(\.gz)?$", "", file.name, count=1)
        twin = seen.setdefault(file.parent / stem, file)
        if twin != file:
            raise BadFile(
                "two of its files seem to be one, in two formats. Name one format with a glob, such as *.csv",
                f"{twin.name} and {file.name}",
            )
