"""LoRA adapters: the one kind that is trained here, and its folder as PEFT reads it."""

import json
from pathlib import Path

from peft import LoraConfig


def lora_config(rank: int) -> LoraConfig:
    return LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear", task_type="CAUSAL_LM")


def name_base_model(folder: Path, base_model: str, revision: str) -> None:
    """PEFT's card and config name this machine's cache folder, and list modules in a random order."""
    (folder / "README.md").unlink(missing_ok=True)
    config = json.loads((folder / "adapter_config.json").read_text())
    if isinstance(config["target_modules"], list):
        config["target_modules"].sort()
    config["base_model_name_or_path"] = base_model.partition("@")[0]
    config["revision"] = None if revision.startswith("sha256:") else revision
    (folder / "adapter_config.json").write_text(json.dumps(config, indent=2, sort_keys=True))
