"""Telling the bundled samples from real data, where no budget vouches for them."""

from functools import cache
from pathlib import Path

from hushtune.engine.templates import template_folder
from hushtune.readers.sources import Source, local_files


def is_sample(source: Source) -> bool:
    """By its content."""
    files = local_files(source)
    return bool(files) and all(map(_bundled_name, files))


def is_as_bundled(source: Source) -> bool:
    """By its name too. A copy under another name is someone's trial of how real data is treated."""
    files = local_files(source)
    return bool(files) and all(_bundled_name(file) == file.name for file in files)


def _bundled_name(file: Path) -> str | None:
    # The size comes first, so that no large file is read. A checkout may have changed the line ends.
    is_small = file.is_file() and file.stat().st_size <= 2 * max(map(len, _bundled()))
    return _bundled().get(_content(file)) if is_small else None


@cache
def _bundled() -> dict[bytes, str]:
    data = template_folder() / "data"
    return {_content(file): file.name for file in (*data.glob("sample_*.*"), *data.glob("sample_sites/*"))}


def _content(file: Path) -> bytes:
    return file.read_bytes().replace(b"\r\n", b"\n")
