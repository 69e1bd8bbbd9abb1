"""Checks on NVIDIA GPUs that work without importing torch."""

import os
import shutil
import subprocess
import sysconfig
from functools import cache
from pathlib import Path

from hushtune.base.errors import BadInput

ON_THE_CPU = "To run on the CPU all the same, set HUSHTUNE_DEVICE=cpu."
_DEVICES = Path("/dev")


def is_gpu_expected() -> bool:
    """Return whether the machine has an NVIDIA GPU that the environment does not hide or turn down.

    It goes by the device files, which a container has for its own GPUs only.
    """
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    is_wanted = (os.environ.get("HUSHTUNE_DEVICE") or "cuda").startswith("cuda")
    return is_wanted and not is_hidden and any(_DEVICES.glob("nvidia[0-9]*"))


@cache
def measure_memory() -> float:
    """Return the bytes of memory of the smallest NVIDIA GPU, or 0 if models would not run on one."""
    if not (is_gpu_expected() and shutil.which("nvidia-smi")):
        return 0.0
    query = ["nvidia-smi", "--query-gpu=memory.total", "--format=csv,noheader,nounits"]
    printed = subprocess.run(query, capture_output=True, text=True, check=False).stdout
    return 2.0**20 * min((int(word) for word in printed.split() if word.isdecimal()), default=0)


def check_compiler() -> None:
    """Raise `BadInput` if tuning would run on a GPU with no C compiler or no Python headers.

    On CUDA, TRL's losses run Triton kernels, whose launcher is compiled at first use.
    """
    has_compiler = any(shutil.which(name) for name in (os.environ.get("CC"), "gcc", "clang") if name)
    has_header = Path(sysconfig.get_path("include"), "Python.h").exists()
    if is_gpu_expected() and not (has_compiler and has_header):
        raise BadInput(
            "Tuning on a GPU needs a C compiler and Python.h, which Debian and Ubuntu have in gcc and "
            f"python3-dev. {ON_THE_CPU}"
        )


def single_gpu_environment(index: int) -> dict[str, str]:
    """Return the environment variables under which a child process sees only this one of our GPUs."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    return {
        "CUDA_VISIBLE_DEVICES": listed.split(",")[index] if listed else str(index),
        "HUSHTUNE_DEVICE": "cuda",
    }
