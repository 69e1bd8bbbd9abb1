"""LoRA adapters: their configuration, and their folders as PEFT reads them."""

import json
import shutil
from pathlib import Path

import torch
from peft import LoraConfig
from safetensors.torch import load_file, save_file

from hushtune.models import chat, ollama, saving, template

WEIGHTS = "adapter_model.safetensors"


def lora_config(rank: int) -> LoraConfig:
    """Return the LoRA configuration of every adapter that is trained here, which covers all linear layers."""
    return LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear", task_type="CAUSAL_LM")


def record_base_model(folder: Path, base_model: str, revision: str) -> None:
    """Rewrite a saved adapter's config to name its base model and revision, and delete its model card.

    PEFT's own card and config name this machine's cache folder, and list the modules in a random order.
    """
    (folder / "README.md").unlink(missing_ok=True)
    config = json.loads((folder / "adapter_config.json").read_text())
    if isinstance(config["target_modules"], list):
        config["target_modules"].sort()
    config["base_model_name_or_path"] = base_model.partition("@")[0]
    config["revision"] = None if revision.startswith("sha256:") else revision
    (folder / "adapter_config.json").write_text(json.dumps(config, indent=2, sort_keys=True))


def scale_update(before: Path | None, after: Path, factor: float, folder: Path) -> None:
    """Save to `folder` the adapter that lies `factor` times as far from `before` as `after` does.

    A `before` of None stands for the base model with no adapter.
    """
    weights = load_file(after / WEIGHTS)
    if before:
        start = load_file(before / WEIGHTS)
    else:
        # A new adapter's B is zero, and then its A makes no difference.
        start = {name: weight * 0 if "lora_B" in name else weight for name, weight in weights.items()}
    shutil.copytree(after, folder, dirs_exist_ok=True)
    scaled = {name: start[name].lerp(weight, factor) for name, weight in weights.items()}
    save_file(scaled, folder / WEIGHTS, {"format": "pt"})


def save_merged(base: Path, adapter: Path, folder: Path) -> None:
    """Merge an adapter into its base model, and save the result with its tokenizer and a Modelfile.

    The weights are float32, since bfloat16 would round away much of so small an update.
    """
    saving.save_model(chat.load_model(base, adapter, torch.float32), base, folder)
    tokenizer = template.load_tokenizer(base)
    saving.save_tokenizer(tokenizer, folder)
    saving.copy_vocabulary(base, folder)
    (folder / "Modelfile").write_text(ollama.format_modelfile(tokenizer), "utf-8")
