"""Downloading data sets from the Hugging Face Hub. Only data files are fetched: no loading script is run.

`datasets` parses the configs and splits of a data set's card. Its `load_dataset_builder` is not used, since
it puts a private repository's card in the shared Hugging Face cache whatever `cache_dir` says, reports the
repository's name to a download counter, and cannot list the files again without the network.
"""

import logging
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from hushtune.privacy.boundary.vault import create_vault, hub_cache_folder
from hushtune.readers.faults import HUB_DOWNLOAD_FAILED, BadFile
from hushtune.readers.shards import HELD_OUT, choose_training_split, expand_folders

HUB_PREFIX = "hf://"

_SUFFIXES = tuple(
    f".{kind}{packing}"
    for kind in ("jsonl", "json", "csv", "tsv", "parquet", "arrow", "xlsx")
    for packing in ("", ".gz")
)

# It warns of each pattern that matches nothing, and here that is how files are looked for.
logging.getLogger("huggingface_hub._snapshot_download").setLevel(logging.ERROR)

Fetch = Callable[[list[str]], Path]
"""Downloads a repository's files that match some patterns, and returns the folder of its local copy."""


class _Config(NamedTuple):
    """One config of a data set's card."""

    folder: str | None
    splits: dict[str, Any]
    """The patterns of each split's files, inside `folder`. It is empty if the card lists none."""


def download_data_files(name: str, private: bool) -> list[Path]:
    """Download the data files that an `hf://` name stands for, and return their local paths.

    Args:
        name: hf://[datasets/]OWNER/NAME[@REVISION][/CONFIG or FOLDER][/SPLIT]. It may end in a glob.
        private: Whether the files go to the vault, and the Hub is asked for changes each time.

    Raises:
        BadFile: If the name is malformed or names no data files, or the download fails.
    """
    from huggingface_hub import parse_hf_uri

    try:
        uri = parse_hf_uri(f"{HUB_PREFIX}datasets/{name.removeprefix(HUB_PREFIX).removeprefix('datasets/')}")
    except ValueError:
        raise BadFile(f"its name must have the form {HUB_PREFIX}OWNER/NAME[@REVISION][/PATH]") from None
    fetch = partial(_fetch, uri.id, uri.revision, private)
    part = uri.path_in_repo.strip("/")
    paths = _download_by_card(fetch, part) or _download_by_file_names(fetch, part)
    if not paths:
        raise BadFile(
            "the hub has no data files under that name. For a data set with only a loading script, try "
            f"{HUB_PREFIX}OWNER/NAME@refs/convert/parquet/CONFIG/train"
        )
    return paths


def _download_by_card(fetch: Fetch, part: str) -> list[Path]:
    """Download the files that the card lists for `part`: a config, a split, both or neither.

    Return none if the card does not have that config or split.
    """
    configs, default_name = _read_card(fetch(["README.md"]) / "README.md")
    if configs and not (part or default_name):
        raise BadFile("it has no default config. Add /CONFIG to its name", f"it has {', '.join(configs)}")
    if part in configs:
        name, split = part, ""
    else:
        name, _, split = part.rpartition("/")
    config = configs.get(name or default_name)
    if config is None:
        return []
    if not config.splits:
        return _download_by_file_names(fetch, f"{config.folder}/{split}".strip("/")) if config.folder else []
    if split and split not in config.splits:
        return []
    patterns = config.splits[split or choose_training_split(list(config.splits))]
    prefix = f"{config.folder}/" if config.folder else ""
    return list(_download_matches(fetch, [f"{prefix}{pattern}" for pattern in patterns]).values())


def _read_card(card: Path) -> tuple[dict[str, _Config], str]:
    """Return the configs of a data set's README.md by name, and the default one's name or ""."""
    from huggingface_hub.repocard import REGEX_YAML_BLOCK, DatasetCard

    text = card.read_text("utf-8-sig", "replace") if card.exists() else ""
    # `datasets` is slow to import, and a card without a header makes its parser log a warning.
    if "configs" not in text or not REGEX_YAML_BLOCK.search(text):
        return {}, ""
    from datasets.data_files import sanitize_patterns
    from datasets.utils.metadata import MetadataConfigs

    try:
        listed = MetadataConfigs.from_dataset_card_data(DatasetCard(text).data)
        configs = {}
        for name, config in listed.items():
            splits = sanitize_patterns(config["data_files"]) if config.get("data_files") else {}
            configs[str(name)] = _Config(config.get("data_dir"), splits)
        default_name = listed.get_default_config_name()
    except Exception:
        # The libraries raise errors of many kinds, which quote a card that may be private.
        raise BadFile("the list of configs in its README.md is damaged") from None
    return configs, "" if default_name is None else str(default_name)


def _download_by_file_names(fetch: Fetch, part: str) -> list[Path]:
    """Download what `part` names without a card: a file, a glob, a folder's training files, or a split."""
    if "*" in part or part.endswith(_SUFFIXES):
        return _drop_unnamed_held_out(_download_matches(fetch, [part]), part)
    files = _drop_unnamed_held_out(_download_split(fetch, part, "train(ing)?", "*train*"), part)
    if not files:
        files = _drop_unnamed_held_out(_download_folder(fetch, part, "*"), part)
    folder, _, split = part.rpartition("/")
    if not files and split:
        files = _drop_unnamed_held_out(_download_split(fetch, folder, re.escape(split), f"*{split}*"), part)
    return files


def _download_split(fetch: Fetch, folder: str, split_regex: str, pattern: str) -> dict[str, Path]:
    """Download a folder's files that match `pattern`, and return those whose path has the split as a word."""
    files = _download_folder(fetch, folder, pattern)
    has_split = re.compile(rf"(^|[-._ /\d]){split_regex}[-._ /\d]")
    return {name: file for name, file in files.items() if has_split.search(name[len(folder) :])}


def _drop_unnamed_held_out(files: dict[str, Path], part: str) -> list[Path]:
    """Leave out each file whose path says test or validation, unless `part` of the source's name does too."""
    asked = set(HELD_OUT.findall(part))
    kept = [file for name, file in files.items() if asked.issuperset(HELD_OUT.findall(name))]
    if files and not kept:
        raise BadFile("it has no train split. Add /SPLIT to its name", ", ".join(list(files)[:5]))
    return kept


def _download_folder(fetch: Fetch, folder: str, pattern: str) -> dict[str, Path]:
    """Download a folder's data files that match `pattern`, and return all that its local copy has by then."""
    root = fetch([f"{folder}/{pattern}{suffix}".lstrip("/") for suffix in _SUFFIXES])
    files = _find_local_files(root, [f"{folder}/*".lstrip("/")])
    return {
        name: file
        for name, file in files.items()
        if name.endswith(_SUFFIXES) and "dataset_info" not in file.name
    }


def _download_matches(fetch: Fetch, patterns: list[str]) -> dict[str, Path]:
    """Download the files and folders that match some globs, and return the files by their repository path."""
    # The hub's * crosses folders, so it fetches all that the glob matches, and perhaps more.
    hub_patterns = [pattern.replace("**/", "*").rstrip("/") for pattern in patterns]
    root = fetch([pattern + end for pattern in hub_patterns for end in ("", "/*")])
    # pathlib takes ** only as a whole step of a path.
    local_patterns = [re.sub(r"(?<=[^/*])\*\*|\*\*(?=[^/])", "*", pattern) for pattern in patterns]
    return _find_local_files(root, local_patterns)


def _find_local_files(root: Path, patterns: list[str]) -> dict[str, Path]:
    """Return the files of a repository's local copy that match some globs, by their repository path."""
    if any(pattern.startswith("/") or ".." in pattern.split("/") for pattern in patterns):
        raise BadFile("it names a file outside the data set")
    files = expand_folders(path for pattern in patterns for path in root.glob(pattern))
    return {file.relative_to(root).as_posix(): file for file in sorted(files)}


def _fetch(repository: str, revision: str | None, private: bool, patterns: list[str]) -> Path:
    """Download a repository's files that match some patterns, and return the folder of its local copy.

    Private files go to the vault. Public ones go to the Hugging Face cache, which is asked before the Hub.
    """
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import tqdm

    class NoBar(tqdm):
        """A progress bar that shows nothing, since the sizes of private files must not reach a log."""

        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options | {"disable": True})

    if private:
        create_vault()
    attempts_offline = (False,) if private else (True, False)
    for is_offline in attempts_offline:
        try:
            folder = snapshot_download(
                repository,
                repo_type="dataset",
                revision=revision,
                cache_dir=hub_cache_folder() if private else None,
                local_files_only=is_offline,
                allow_patterns=patterns,
                tqdm_class=NoBar,
            )
            return Path(folder)
        except (OSError, ValueError) as error:
            reason = str(error).strip().partition("\n")[0]
    raise BadFile(HUB_DOWNLOAD_FAILED, reason)
