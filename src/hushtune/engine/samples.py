"""Telling the bundled samples from real data, where no budget vouches for them."""

from functools import cache
from pathlib import Path

from hushtune.engine.templates import template_folder
from hushtune.readers.sources import Source, list_local_files


def is_sample(source: Source) -> bool:
    """By its content."""
    files = list_local_files(source)
    return bool(files) and all(map(_find_bundled_name, files))


def is_as_bundled(source: Source) -> bool:
    """By its name too. A copy under another name is someone's trial of how real data is treated."""
    files = list_local_files(source)
    return bool(files) and all(_find_bundled_name(file) == file.name for file in files)


def _find_bundled_name(file: Path) -> str | None:
    # The size comes first, so that no large file is read. A checkout may have changed the line ends.
    is_small = file.is_file() and file.stat().st_size <= 2 * max(map(len, _read_bundled_samples()))
    return _read_bundled_samples().get(_read_content(file)) if is_small else None


@cache
def _read_bundled_samples() -> dict[bytes, str]:
    data = template_folder() / "data"
    return {
        _read_content(file): file.name for file in (*data.glob("sample_*.*"), *data.glob("sample_sites/*"))
    }


def _read_content(file: Path) -> bytes:
    return file.read_bytes().replace(b"\r\n", b"\n")
