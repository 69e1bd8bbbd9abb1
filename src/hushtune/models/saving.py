"""Saving models and tokenizers in files that Transformers 4 and Ollama read as Transformers 5 does.

Transformers 5 renames some keys, and the others then take a default in silence: a model whose RoPE base is
100,000 runs with 10,000. So the files get both spellings.
"""

import json
import shutil
from pathlib import Path
from typing import Any

from hushtune.base.files import Json

_CONFIG, _TOKENIZER_CONFIG = "config.json", "tokenizer_config.json"


def save_model(model: Any, base: Path, folder: Path) -> None:
    """Save a model that was loaded from `base`, keeping the keys with which that was published."""
    model.save_pretrained(folder)
    saved, published = _read(folder / _CONFIG), _read(base / _CONFIG)
    # A text model that was cut out of a multimodal one has none of its keys.
    config = published | saved if published.get("model_type") == saved["model_type"] else saved
    rope = dict(saved.get("rope_parameters") or {})
    if "rope_theta" in rope:
        config |= {key: rope.pop(key) for key in ("rope_theta", "partial_rotary_factor") if key in rope}
        config["rope_scaling"] = None if rope["rope_type"] == "default" else rope
    _write(folder / _CONFIG, config | {"torch_dtype": saved["dtype"]})


def save_tokenizer(tokenizer: Any, folder: Path) -> None:
    """Save a tokenizer, with its chat template both in a file of its own and in its configuration."""
    tokenizer.save_pretrained(folder)
    config = _read(folder / _TOKENIZER_CONFIG)
    if isinstance(tokenizer.chat_template, str):
        config["chat_template"] = tokenizer.chat_template
    if isinstance(config.get("extra_special_tokens"), list):
        config["additional_special_tokens"] = config.pop("extra_special_tokens")
    if config.get("tokenizer_class") == "TokenizersBackend":
        config["tokenizer_class"] = "PreTrainedTokenizerFast"
    _write(folder / _TOKENIZER_CONFIG, config)


def copy_vocabulary(base: Path, folder: Path) -> None:
    """Put the base model's own vocabulary files in place of the saved ones.

    Transformers 5 rebuilds one and drops the other, and converters recognise a tokenizer by them.
    """
    for name in ("tokenizer.json", "tokenizer.model"):
        if (base / name).exists():
            shutil.copyfile(base / name, folder / name)


def _read(path: Path) -> Json:
    """Return the settings in a JSON file."""
    return dict(json.loads(path.read_bytes()))


def _write(path: Path, config: Json) -> None:
    """Write settings as Transformers lays them out."""
    path.write_text(json.dumps(config, indent=2, sort_keys=True) + "\n")
