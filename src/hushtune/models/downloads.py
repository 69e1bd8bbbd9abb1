"""Filling the Hugging Face cache with one commit of a model, through the libraries' own loaders.

Stages then load from the cache's folder. By name, the loaders ask the hub even for a model that is cached.
"""

from contextlib import suppress
from pathlib import Path

_COMPLETE = ".hushtune-complete"


def download(repository: str, folder: Path) -> None:
    """Download a model into `folder`, its commit's folder in the cache, unless it is all there already."""
    if (folder / _COMPLETE).exists():
        return
    if not _is_fully_cached(folder):
        _load_once(repository, folder)
    with suppress(OSError):  # A shared cache may be read-only.
        (folder / _COMPLETE).touch()


def _is_fully_cached(folder: Path) -> bool:
    """Return whether the folder already holds all that the model needs to load.

    Another program may have cached it, and then perhaps without its pooling or its generation config.
    """
    if (folder / "modules.json").exists() or (folder / "generation_config.json").exists():
        with suppress(OSError, ValueError, TypeError):
            _load_once(str(folder), folder)
            return True
    return False


def _load_once(name: str, folder: Path) -> None:
    """Load a model and its tokenizer and discard them, so that the loaders fetch any file that is missing.

    `name` is a repository on the hub, or the folder itself for a trial that downloads nothing.
    """
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.util import is_sentence_transformer_model
    from transformers import AutoModel, AutoTokenizer, GenerationConfig

    from hushtune.models.device import silence_transformers

    commit = folder.name
    # Safetensors only: loading a pickle would run its code.
    with silence_transformers():
        if is_sentence_transformer_model(name, revision=commit):
            SentenceTransformer(name, revision=commit, device="cpu", model_kwargs={"use_safetensors": True})
        else:
            AutoModel.from_pretrained(name, revision=commit, use_safetensors=True)
        with suppress(OSError):  # An encoder has none.
            GenerationConfig.from_pretrained(name, revision=commit)
        tokenizer = AutoTokenizer.from_pretrained(name, revision=commit)
    # Without its files, the loader makes an empty tokenizer and says nothing.
    files = tokenizer.vocab_files_names.values()
    if files and not any((folder / file).exists() for file in (*files, "tokenizer.json")):
        raise FileNotFoundError("it has no tokenizer")
