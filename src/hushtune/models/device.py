"""Where models run. The device is no setting, so moving to a GPU reruns nothing and spends nothing."""

import os

import torch
import transformers

from hushtune.errors import BadInput

# Their bars would also be drawn into logs.
transformers.logging.disable_progress_bar()


def best_device() -> torch.device:
    if name := os.environ.get("HUSHTUNE_DEVICE"):
        try:
            return torch.empty(0, device=name).device
        except (RuntimeError, AssertionError):
            raise BadInput(f"HUSHTUNE_DEVICE is {name!r}, and torch has no such device here.") from None
    if torch.cuda.is_available():
        return torch.device("cuda")
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


def language_model_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware does it natively."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.bfloat16 if native else torch.float32
