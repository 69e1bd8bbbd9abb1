"""Telling that a private file is as it was, without parsing it. A stamp never leaves the vault."""

from functools import cache
from pathlib import Path

from hushtune.base.files import hash_json, hash_path
from hushtune.engine.stage import INGEST
from hushtune.engine.workspace import Workspace
from hushtune.readers.faults import BadFile
from hushtune.readers.sources import Source, get_encoding, hash_file, resolve_files


def digest_reading(workspace: Workspace) -> str:
    """Return a digest of the settings that say how the private file is read into records."""
    ingest = workspace.stages[INGEST]
    return hash_json([workspace.pipeline.name, ingest.keyed_settings(workspace.settings)])


def compute_stamp(source: Source, reading: str) -> str | None:
    """Return a digest of a source's bytes and of how they are read, or None for a pipe or a missing file.

    It does not go by a file's time, which a copy can keep.
    """
    try:
        files = resolve_files(source)
        if any(isinstance(file, Path) and not file.is_file() for file in files):
            return None
        return hash_json([reading, _digest_source_code(), get_encoding(source), list(map(hash_file, files))])
    except (BadFile, OSError):
        return None


@cache
def _digest_source_code() -> list[str]:
    """Return the digests of hushtune's source files.

    After an upgrade, the same bytes may give other records.
    """
    return [hash_path(file) for file in sorted(Path(__file__).parents[1].rglob("*.py"))]
