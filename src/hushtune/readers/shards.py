"""Which of a folder's files hold its rows."""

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
    return [path for path in paths if not any(map(_BESIDE.match, path.relative_to(base).parts))]


def list_shards(folder: Path) -> list[Path]:
    """`save_to_disk` leaves an index beside its shards, and caches that must not be read as more rows."""
    try:
        if (folder / "dataset_dict.json").exists():
            return list_shards(
                folder
                / choose_training_split(json.loads((folder / "dataset_dict.json").read_bytes())["splits"])
            )
        if (folder / "state.json").exists() and (folder / "dataset_info.json").exists():
            listed = json.loads((folder / "state.json").read_bytes())["_data_files"]
            return [folder / shard["filename"] for shard in listed]
    except (ValueError, KeyError, TypeError):
        raise BadFile("the index of the saved data set is damaged") from None
    entries = sorted(filter_data_files(folder.iterdir(), folder))
    return [file for entry in entries for file in (list_shards(entry) if entry.is_dir() else [entry])]


def choose_training_split(splits: list[str]) -> str:
    """Test rows are read only when they are asked for."""
    if "train" in splits or (len(splits) == 1 and not HELD_OUT.search(splits[0])):
        return "train" if "train" in splits else splits[0]
    raise BadFile("it has no train split. Add /SPLIT to its name", f"it has {', '.join(splits)}")
