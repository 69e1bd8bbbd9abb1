"""Telling the bundled samples from real data, where no budget vouches for them."""

import hashlib
from functools import cache
from pathlib import Path

from hushtune.engine.templates import template_folder
from hushtune.readers.sources import Source, list_local_files

# By SHA-256, the samples of earlier releases, which workspaces made with those still hold.
_EARLIER = {
    "e40d39d9f1ab4117a281bee24806fca397abcefa75b9809c2d6579208dedd821": "sample_prompts.jsonl",
    "869c9a74ec07919e08b7753922d1016f53241e59498fa07e1a7f57ad3d28fe84": "sample_preferences.jsonl",
}


def is_sample(source: Source) -> bool:
    """Return whether every file of the source has the content of a bundled sample."""
    files = list_local_files(source)
    return bool(files) and all(map(_find_bundled_name, files))


def is_as_bundled(source: Source) -> bool:
    """Return whether every file of the source is a bundled sample, by its name as well as its content.

    A copy under another name is someone's trial of how real data is treated.
    """
    files = list_local_files(source)
    return bool(files) and all(_find_bundled_name(file) == file.name for file in files)


def _find_bundled_name(file: Path) -> str | None:
    """Return the name of the bundled sample that has this file's content, or None."""
    # The size comes first, so that no large file is read. A checkout may have changed the line ends.
    if not file.is_file() or file.stat().st_size > 2 * max(map(len, _read_bundled_samples())):
        return None
    content = _read_content(file)
    return _read_bundled_samples().get(content) or _EARLIER.get(hashlib.sha256(content).hexdigest())


@cache
def _read_bundled_samples() -> dict[bytes, str]:
    """Return the name of each bundled sample file, by its content."""
    data = template_folder() / "data"
    return {
        _read_content(file): file.name for file in (*data.glob("sample_*.*"), *data.glob("sample_sites/*"))
    }


def _read_content(file: Path) -> bytes:
    """Return a file's bytes, with Windows line ends turned into Unix ones."""
    return file.read_bytes().replace(b"\r\n", b"\n")
