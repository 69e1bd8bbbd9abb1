"""Data sets on the Hugging Face Hub. Only their data files are fetched: no loading script is ever run."""

import logging
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from hushtune.base.errors import BadInput
from hushtune.base.files import Json
from hushtune.base.settings import parse_yaml
from hushtune.privacy.boundary.vault import create_vault, hub_cache_folder
from hushtune.readers.faults import HUB_DOWNLOAD_FAILED, BadFile
from hushtune.readers.shards import HELD_OUT, choose_training_split, list_shards

HUB_PREFIX = "hf://"

_SUFFIXES = tuple(
    f".{kind}{packing}"
    for kind in ("jsonl", "json", "csv", "tsv", "parquet", "arrow", "xlsx")
    for packing in ("", ".gz")
)

# It warns of each pattern that matches nothing, and here that is how files are looked for.
logging.getLogger("huggingface_hub._snapshot_download").setLevel(logging.ERROR)

Fetch = Callable[[list[str]], Path]


def download_data_files(name: str, private: bool) -> list[Path]:
    """`name` is hf://[datasets/]OWNER/NAME[@REVISION][/CONFIG or FOLDER][/SPLIT], or ends in a glob."""
    from huggingface_hub import parse_hf_uri

    try:
        uri = parse_hf_uri(f"{HUB_PREFIX}datasets/{name.removeprefix(HUB_PREFIX).removeprefix('datasets/')}")
    except ValueError:
        raise BadFile(f"a data set on the hub is named {HUB_PREFIX}OWNER/NAME[@REVISION][/PATH]") from None
    fetch, part = partial(_fetch, uri.id, uri.revision, private), uri.path_in_repo.strip("/")
    if not (paths := _by_the_card(fetch, part) or _by_their_names(fetch, part)):
        raise BadFile(
            "the hub has no data files under that name. For a data set with only a loading script, try "
            f"{HUB_PREFIX}OWNER/NAME@refs/convert/parquet/CONFIG/train"
        )
    return paths


def _by_the_card(fetch: Fetch, part: str) -> list[Path]:
    """A split of the named config, or else of the default one."""
    configs = {
        str(config.get("config_name")): config for config in _configs(fetch(["README.md"]) / "README.md")
    }
    name, _, split = (part, "", "") if part in configs else part.rpartition("/")
    defaults = [n for n, c in configs.items() if c.get("default") or n == "default" or len(configs) == 1]
    if configs and not (part or defaults):
        raise BadFile("it has no default config. Add /CONFIG to its name", f"it has {', '.join(configs)}")
    if (config := configs.get(name or "".join(defaults[:1]))) is None:
        return []
    files, folder = _listed(config.get("data_files")), config.get("data_dir")
    splits = {str(entry.get("split")): entry.get("path") for entry in files if isinstance(entry, dict)}
    if not files:
        return _by_their_names(fetch, f"{folder}/{split}".strip("/")) if folder else []
    if split and split not in (splits or ["train"]):
        return []
    files = _listed(splits[split or choose_training_split(list(splits))]) if splits else files
    return list(_matching(fetch, [f"{folder}/{file}" if folder else str(file) for file in files]).values())


def _configs(card: Path) -> list[Json]:
    header = (
        re.match(r"(?s)\s*---\n(.*?)\n---", card.read_text("utf-8", "replace")) if card.exists() else None
    )
    try:
        return (
            [dict(config) for config in parse_yaml(header[1], card.name).get("configs") or []]
            if header
            else []
        )
    except (BadInput, AttributeError, TypeError, ValueError):
        raise BadFile("the list of configs in its README.md is damaged") from None


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []


def _by_their_names(fetch: Fetch, part: str) -> list[Path]:
    """A file, a glob or a folder's train split. Failing those, the last step of `part` names a split."""
    if "*" in part or part.endswith(_SUFFIXES):
        return _asked_for(_matching(fetch, [part]), part)
    above, _, last = part.rpartition("/")
    return (
        _of_split(fetch, part, "train(ing)?", "*train*", part)
        or _asked_for(_data_files(fetch, part, "*"), part)
        or (_of_split(fetch, above, re.escape(last), f"*{last}*", part) if last else [])
    )


def _of_split(fetch: Fetch, folder: str, split: str, pattern: str, part: str) -> list[Path]:
    files = _data_files(fetch, folder, pattern)
    named = re.compile(rf"(^|[-._ /\d]){split}[-._ /\d]")
    return _asked_for({name: file for name, file in files.items() if named.search(name[len(folder) :])}, part)


def _asked_for(files: dict[str, Path], part: str) -> list[Path]:
    """A file whose path says test or validation is read only if the source's name says so too."""
    asked = set(HELD_OUT.findall(part))
    kept = [file for name, file in files.items() if asked.issuperset(HELD_OUT.findall(name))]
    if files and not kept:
        raise BadFile("it has no train split. Add /SPLIT to its name", ", ".join(list(files)[:5]))
    return kept


def _data_files(fetch: Fetch, folder: str, pattern: str) -> dict[str, Path]:
    root = fetch([f"{folder}/{pattern}{suffix}".lstrip("/") for suffix in _SUFFIXES])
    files = _inside(root, [f"{folder}/*".lstrip("/")])
    return {n: file for n, file in files.items() if n.endswith(_SUFFIXES) and "dataset_info" not in file.name}


def _matching(fetch: Fetch, patterns: list[str]) -> dict[str, Path]:
    # The hub's * crosses folders, so it fetches all that the glob matches, and perhaps more.
    root = fetch(
        [pattern.replace("**/", "*").rstrip("/") + end for pattern in patterns for end in ("", "/*")]
    )
    return _inside(root, [re.sub(r"(?<=[^/*])\*\*|\*\*(?=[^/])", "*", pattern) for pattern in patterns])


def _inside(root: Path, patterns: list[str]) -> dict[str, Path]:
    """The files, by their paths in the repository."""
    if any(pattern.startswith("/") or ".." in pattern.split("/") for pattern in patterns):
        raise BadFile("it names a file outside the data set")
    found = (path for pattern in patterns for path in root.glob(pattern))
    files = (file for path in found for file in (list_shards(path) if path.is_dir() else [path]))
    return {file.relative_to(root).as_posix(): file for file in sorted(files)}


def _fetch(repository: str, revision: str | None, private: bool, patterns: list[str]) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import tqdm

    class NoBar(tqdm):
        """The sizes of private files must not reach a log."""

        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options | {"disable": True})

    if private:
        create_vault()

    def download(offline: bool) -> Path:
        options: Json = {"revision": revision, "allow_patterns": patterns, "tqdm_class": NoBar}
        options["cache_dir"] = hub_cache_folder() if private else None
        return Path(snapshot_download(repository, repo_type="dataset", local_files_only=offline, **options))

    for offline in (False,) if private else (True, False):
        try:
            return download(offline)
        except (OSError, ValueError) as error:
            reason = str(error).strip().partition("\n")[0]
    raise BadFile(HUB_DOWNLOAD_FAILED, reason)
