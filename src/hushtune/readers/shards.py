"""Choosing the files of a folder that hold its rows."""

import json
import re
from collections.abc import Iterable
from pathlib import Path

from hushtune.readers.faults import BadFile

HELD_OUT = re.compile(r"(?i)(?<![a-z])(test(?:ing)?|val(?:id(?:ation)?)?|dev|eval(?:uation)?)(?![a-z])")
# What lies beside shards and is no data: hidden files, Spark's markers, Excel's locks, and notes.
_BESIDE = re.compile(
    r"[._]|~\$|(?i:readme|licen[cs]e)(\.\w+)?$|.*\.(md|dvc)$|dataset_infos?\.json$|Thumbs\.db$|desktop\.ini$"
)


def filter_data_files(paths: Iterable[Path], base: Path) -> list[Path]:
    """Return the paths under `base` that are not hidden files, markers, locks or notes."""
    return [path for path in paths if not any(map(_BESIDE.match, path.relative_to(base).parts))]


def list_shards(folder: Path) -> list[Path]:
    """Return the data files under a folder.

    For a folder that `save_to_disk` wrote they come from its index, since the caches beside them must not be
    read as more rows.
    """
    try:
        if (folder / "dataset_dict.json").exists():
            splits = json.loads((folder / "dataset_dict.json").read_bytes())["splits"]
            return list_shards(folder / choose_training_split(splits))
        if (folder / "state.json").exists() and (folder / "dataset_info.json").exists():
            listed = json.loads((folder / "state.json").read_bytes())["_data_files"]
            return [folder / shard["filename"] for shard in listed]
    except (ValueError, KeyError, TypeError):
        raise BadFile("the index of the saved data set is damaged") from None
    return expand_folders(sorted(filter_data_files(folder.iterdir(), folder)))


def expand_folders(paths: Iterable[Path]) -> list[Path]:
    """Return the paths, with each folder replaced by the data files under it."""
    files = []
    for path in paths:
        files += list_shards(path) if path.is_dir() else [path]
    return files


def choose_training_split(splits: list[str]) -> str:
    """Return the split to read when none is named: `train`, or the only one if it is not held out.

    Else raise `BadFile`, since test rows are read only when they are asked for.
    """
    if "train" in splits:
        return "train"
    if len(splits) == 1 and not HELD_OUT.search(splits[0]):
        return splits[0]
    raise BadFile("it has no train split. Add /SPLIT to its name", f"it has {', '.join(splits)}")
