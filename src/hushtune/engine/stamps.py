"""Telling that a private file is as it was, without parsing it. A stamp never leaves the vault."""

from functools import cache
from pathlib import Path

from hushtune.base.files import digest_of, digest_of_path
from hushtune.engine.stage import INGEST
from hushtune.engine.workspace import Workspace
from hushtune.readers.faults import BadFile
from hushtune.readers.sources import Source, digest_of_file, encoding_of, files_of


def reading_of(workspace: Workspace) -> str:
    ingest = workspace.stages[INGEST]
    return digest_of([workspace.pipeline.name, ingest.keyed_settings(workspace.settings)])


def stamp_of(source: Source, reading: str) -> str | None:
    """It follows the bytes, and not a file's time, which a copy can keep. None for a pipe."""
    try:
        files = files_of(source)
        if any(isinstance(file, Path) and not file.is_file() for file in files):
            return None
        return digest_of([reading, _code(), encoding_of(source), list(map(digest_of_file, files))])
    except (BadFile, OSError):
        return None


@cache
def _code() -> list[str]:
    """After an upgrade, the same bytes may give other records."""
    return [digest_of_path(file) for file in sorted(Path(__file__).parents[1].rglob("*.py"))]
