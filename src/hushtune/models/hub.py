"""From a model setting to files on disk. A setting is a folder, a hub name, or `name@revision`.

The local cache is asked first, so that a run with cached models opens no connection.
"""

import json
from pathlib import Path

from hushtune.base.errors import BadInput
from hushtune.base.files import Json, hash_path
from hushtune.models.downloads import download


def find_local_folder(name: str | None, root: Path) -> Path | None:
    """Return the folder that a model setting names, relative to `root`, or None if there is none."""
    if not name:
        return None
    folder = root / Path(name).expanduser()
    return folder if folder.is_dir() else None


def resolve_revision(name: str, root: Path) -> str:
    """Return a model's commit on the hub, or a local folder's digest, without downloading weights."""
    folder = find_local_folder(name, root)
    return f"sha256:{hash_path(folder)}" if folder else _fetch_small_file(name, root).parent.name


def read_config(name: str, root: Path) -> Json:
    """Return a model's `config.json`, without downloading weights. Raise `BadInput` if it has none."""
    try:
        config: Json = json.loads(_fetch_small_file(name, root).read_bytes())
    except (OSError, ValueError):
        raise BadInput(f"{name} is not a model: it has no readable config.json.") from None
    return config


def is_classifier(folder: Path) -> bool:
    """Return whether the model has a sequence classification head that can be used.

    An encoder-decoder does not count, since its head fails on a batch in which one text spells the end token.
    """
    config = read_config(str(folder), Path())
    has_head = any(name.endswith("ForSequenceClassification") for name in config.get("architectures") or ())
    return has_head and not config.get("is_encoder_decoder")


def is_reader(name: str, root: Path) -> bool:
    """Return whether a model reads a reply as a chat model or a classifier does, and is no sentence encoder.

    It downloads no weights. Some sentence encoders are built on a chat model, and list their pooling in a
    file of their own.
    """
    folder = fetch_config_folder(name, root)
    if is_classifier(folder):
        return True
    architectures = read_config(name, root).get("architectures") or ()
    if not any(each.endswith(("ForCausalLM", "LMHeadModel")) for each in architectures):
        return False
    if find_local_folder(name, root) or any(folder.glob("*.safetensors")):
        return not (folder / "modules.json").exists()
    from huggingface_hub import list_repo_files

    try:
        return "modules.json" not in list_repo_files(name.partition("@")[0], revision=folder.name)
    except (OSError, ValueError) as error:
        raise _build_unavailable_error(name, error) from None


def fetch(name: str, root: Path, revision: str | None = None) -> Path:
    """Return the folder of a model's files, and download them first if they are not cached.

    Args:
        name: A folder, a name on the Hugging Face Hub, or `name@revision`.
        root: Where a relative folder starts.
        revision: The revision that the model must have, as `resolve_revision` gave it.

    Returns:
        The local folder itself, or the commit's folder in the Hugging Face cache.

    Raises:
        BadInput: The model cannot be had, or a local folder does not have that revision.
    """
    if folder := find_local_folder(name, root):
        if revision not in (None, resolve_revision(name, root)):
            raise BadInput(f"The model in {name} is not the one that the releases were made with.")
        return folder
    repository = name.partition("@")[0]
    folder = _fetch_small_file(f"{repository}@{revision}" if revision else name, root).parent
    try:
        download(repository, folder)
    except (OSError, ValueError) as error:
        raise _build_unavailable_error(name, error) from None
    return folder


def read_folder_revision(folder: Path) -> str:
    """Return the revision of a folder that `fetch` gave: its commit, or else a digest of its files."""
    return folder.name if _is_in_cache(folder) else f"sha256:{hash_path(folder)}"


def get_portable_name(folder: Path) -> str:
    """Return a name under which another machine fetches the same model. A local folder must be there too."""
    if not _is_in_cache(folder):
        return str(folder.resolve())
    return f"{folder.parents[1].name.removeprefix('models--').replace('--', '/')}@{folder.name}"


def _is_in_cache(folder: Path) -> bool:
    """Return whether the folder is a commit's folder in the Hugging Face cache."""
    return folder.parent.name == "snapshots" and folder.parents[1].name.startswith("models--")


def fetch_config_folder(name: str, root: Path) -> Path:
    """Return the folder that holds a model's `config.json`, and download only that file if need be."""
    return _fetch_small_file(name, root).parent


def fetch_tokenizer_file(name: str, root: Path) -> Path:
    """Return the path of a model's `tokenizer.json`, and download only that file if need be."""
    return _fetch_small_file(name, root, "tokenizer.json")


def _fetch_small_file(name: str, root: Path, file: str = "config.json") -> Path:
    """Return the path of one file of a model: in its folder, in the cache, or else newly downloaded."""
    if folder := find_local_folder(name, root):
        return folder / file
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    repository, _, revision = name.partition("@")
    try:
        cached = try_to_load_from_cache(repository, file, revision=revision or None)
        if isinstance(cached, str):
            return Path(cached)
        return Path(hf_hub_download(repository, file, revision=revision or None))
    except (OSError, ValueError) as error:
        raise _build_unavailable_error(name, error) from None


def _build_unavailable_error(name: str, error: Exception) -> BadInput:
    """Return the error for a model that is neither a folder nor available from the hub."""
    reason = str(error).strip().splitlines()[0]
    return BadInput(f"The model {name} is not a folder, and the Hugging Face Hub did not give it: {reason}")


def check_model_limit(name: str, root: Path, limit_name: str, key: str, value: int) -> None:
    """Raise `BadInput` if `value`, of the setting `key`, exceeds `limit_name` in the model's config."""
    limit = read_config(name, root).get(limit_name)
    if limit and value > limit:
        raise BadInput(f"{key} is {value}, and {name} allows {limit} at most.")


def check_room_for_reply(model: str, root: Path, key: str, max_tokens: int) -> None:
    """Raise `BadInput` if a reply of `max_tokens` leaves under 64 tokens of the context for a prompt."""
    config = read_config(model, root)
    context = config.get("max_position_embeddings") or config.get("n_positions")
    if context and max_tokens > context - 64:
        raise BadInput(
            f"{key} is {max_tokens}, which leaves no room for a prompt in {model}'s {context} tokens."
        )


def estimate_work_per_token(name: str, root: Path) -> float:
    """Estimate a model's cost per token, as the millions of weights in its layers, from its config."""
    config = read_config(name, root)
    config = config.get("text_config") or config
    layers = config.get("num_hidden_layers") or config.get("n_layer") or config.get("num_layers") or 12
    width = config.get("hidden_size") or config.get("n_embd") or config.get("d_model") or 768
    return float(12 * layers * width**2 / 1e6)
