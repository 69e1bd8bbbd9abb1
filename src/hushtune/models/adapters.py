"""LoRA adapters: the one kind that is trained here, and its folder as PEFT reads it."""

import json
import shutil
from pathlib import Path

import torch
from peft import LoraConfig
from safetensors.torch import load_file, save_file

from hushtune.models import chat, template

WEIGHTS = "adapter_model.safetensors"


def lora_config(rank: int) -> LoraConfig:
    return LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear", task_type="CAUSAL_LM")


def record_base_model(folder: Path, base_model: str, revision: str) -> None:
    """PEFT's card and config name this machine's cache folder, and list modules in a random order."""
    (folder / "README.md").unlink(missing_ok=True)
    config = json.loads((folder / "adapter_config.json").read_text())
    if isinstance(config["target_modules"], list):
        config["target_modules"].sort()
    config["base_model_name_or_path"] = base_model.partition("@")[0]
    config["revision"] = None if revision.startswith("sha256:") else revision
    (folder / "adapter_config.json").write_text(json.dumps(config, indent=2, sort_keys=True))


def scale_update(before: Path | None, after: Path, factor: float, folder: Path) -> None:
    """Saves the adapter that lies `factor` times as far from `before` as `after` does. None is no adapter."""
    weights = load_file(after / WEIGHTS)
    # A new adapter's B is zero, and then its A makes no difference.
    start = (
        load_file(before / WEIGHTS) if before else {n: w * ("lora_B" not in n) for n, w in weights.items()}
    )
    shutil.copytree(after, folder, dirs_exist_ok=True)
    stretched = {name: start[name].lerp(weight, factor) for name, weight in weights.items()}
    save_file(stretched, folder / WEIGHTS, {"format": "pt"})


def save_merged(base: Path, adapter: Path, folder: Path) -> None:
    """In float32, since bfloat16 would round away much of so small an update."""
    chat.load_model(base, adapter, torch.float32).save_pretrained(folder)
    template.load_tokenizer(base).save_pretrained(folder)
