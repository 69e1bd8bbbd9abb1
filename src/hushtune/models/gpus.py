"""What an NVIDIA GPU needs, found without importing torch."""

import os
import shutil
import sysconfig
from pathlib import Path

from hushtune.base.errors import BadInput

ON_THE_CPU = "To run on the CPU all the same, set HUSHTUNE_DEVICE=cpu."
_DEVICES = Path("/dev")


def is_gpu_expected() -> bool:
    """Whether this process is meant to use one. A container has device files for its own GPUs only."""
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    is_wanted = (os.environ.get("HUSHTUNE_DEVICE") or "cuda").startswith("cuda")
    return is_wanted and not is_hidden and any(_DEVICES.glob("nvidia[0-9]*"))


def check_compiler() -> None:
    """On CUDA, TRL's losses run Triton kernels, whose launcher is compiled at first use."""
    has_compiler = any(map(shutil.which, filter(None, (os.environ.get("CC"), "gcc", "clang"))))
    if is_gpu_expected() and not (has_compiler and Path(sysconfig.get_path("include"), "Python.h").exists()):
        raise BadInput(
            "Tuning on a GPU needs a C compiler and Python.h, which Debian and Ubuntu have in gcc and "
            f"python3-dev. {ON_THE_CPU}"
        )


def single_gpu_environment(index: int) -> dict[str, str]:
    """The variables under which a child process sees just this one of the GPUs that we see."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    return {
        "CUDA_VISIBLE_DEVICES": listed.split(",")[index] if listed else str(index),
        "HUSHTUNE_DEVICE": "cuda",
    }
