"""Filling an export's folder so that one export wins, and a killed one can be repeated.

The files are made in a hidden folder inside the target, and moved up when all are ready. The target itself is
never renamed, since it may be a mounted volume or the working directory.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hushtune.base.errors import BadInput
from hushtune.base.files import hold_lock, make_folder, remove, sync_tree, write_durably

STATEMENT, CARD = "privacy.json", "README.md"
_LOCK, _UNFINISHED = ".hushtune-export.lock", ".hushtune-export"
# The names that are being moved up. They tell an export's own files from any that a user has added.
_MOVING = f"{_UNFINISHED}/moving.json"


def check_empty(folder: Path) -> None:
    """Raise `BadInput` if the folder holds anything but what an unfinished export left."""
    if not folder.exists():
        return
    leftovers = {_LOCK, _UNFINISHED, *_read_names_being_moved(folder)}
    if not folder.is_dir() or any(path.name not in leftovers for path in folder.iterdir()):
        raise BadInput(
            f"{folder} is not empty. A card must describe all that lies beside it, so name a new folder."
        )


@contextmanager
def fill_atomically(folder: Path) -> Iterator[Path]:
    """Yield a hidden folder to write in, and move its files into `folder` only if the block succeeds."""
    make_folder(folder)
    with hold_lock(folder / _LOCK, str(folder)):
        try:
            # Another export may have finished while this one waited.
            check_empty(folder)
            _clear_unfinished(folder)
            draft = folder / _UNFINISHED / "files"
            make_folder(draft)
            try:
                yield draft
                _move_up(draft, folder)
            finally:
                _clear_unfinished(folder)
        finally:
            (folder / _LOCK).unlink(missing_ok=True)


def _move_up(draft: Path, folder: Path) -> None:
    """Move the draft's files into the export's folder, having noted their names in case of a crash."""
    sync_tree(draft)
    # Nothing is ever there without the statement, and the card appears only beside all that it describes.
    names = [STATEMENT, *(path.name for path in draft.iterdir() if path.name not in (STATEMENT, CARD)), CARD]
    write_durably(folder / _MOVING, json.dumps(names).encode())
    for name in names:
        (draft / name).rename(folder / name)
    (folder / _MOVING).unlink()


def _clear_unfinished(folder: Path) -> None:
    """Delete the draft and any half-moved files that an unfinished export left in the folder."""
    present = {path.name for path in folder.iterdir()}
    for name in reversed(_read_names_being_moved(folder)):
        if name in present:
            remove(folder / name)
    remove(folder / _UNFINISHED)


def _read_names_being_moved(folder: Path) -> list[str]:
    """Return the names of the files that an interrupted export was moving into the folder, if any."""
    try:
        return list(json.loads((folder / _MOVING).read_bytes()))
    except (OSError, ValueError):
        return []
