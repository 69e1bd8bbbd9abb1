"""Choosing the device and the precision in which models run.

The device is not a setting, so moving to a GPU reruns nothing and spends nothing.
"""

import ctypes
import gc
import os
import platform
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from importlib.metadata import version

import torch
import transformers
from transformers import logging

from hushtune.base import context
from hushtune.base.errors import BadInput
from hushtune.models import gpus

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
# Prefixes of the environment variables that choose other kernels, and so other rounding.
_KERNEL_SWITCHES = ("ONEDNN_", "DNNL_", "MKL_CBWR", "MKL_ENABLE", "ATEN_CPU", "NVIDIA_TF32", "CUBLAS_")

# Their bars would also be drawn into logs.
transformers.logging.disable_progress_bar()


def best_device() -> torch.device:
    """Return the device to run models on: `HUSHTUNE_DEVICE` if set, else CUDA, else MPS, else the CPU.

    Raises:
        BadInput: The machine has an NVIDIA GPU that torch cannot use, or `HUSHTUNE_DEVICE` names no device.
    """
    if gpus.is_gpu_expected() and not torch.cuda.is_available():
        cause = (
            f"its driver does not run CUDA {torch.version.cuda}. Update the driver, or install a build of "
            "torch for an older CUDA"
            if torch.version.cuda
            else "this build of torch has no CUDA. Install one that has"
        )
        raise BadInput(f"This machine has an NVIDIA GPU, and {cause}. {gpus.ON_THE_CPU}")
    if name := os.environ.get("HUSHTUNE_DEVICE"):
        try:
            return torch.empty(0, device=name).device
        except (RuntimeError, AssertionError):
            raise BadInput(f"HUSHTUNE_DEVICE is {name!r}, and torch has no such device here.") from None
    if torch.cuda.is_available():
        return torch.device("cuda")
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


def language_model_dtype(device: torch.device) -> torch.dtype:
    """Return bfloat16 if the device computes in it natively, and float32 otherwise."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.bfloat16 if native else torch.float32


def describe_hardware(device: torch.device) -> str:
    """Return the GPU's name, or the CPU's thread count and instruction sets, which all affect rounding."""
    if device.type == "cuda":
        return str(torch.cuda.get_device_name(device))
    features = sorted(name for name, value in torch.cpu.get_capabilities().items() if value is True)
    return f"{device.type} with {torch.get_num_threads()} threads and {' '.join(features)}"


def describe_numerics(device: torch.device) -> str:
    """Return the hardware, libraries and switches on which the last bits of a model's output depend."""
    versions = [version(name) for name in ("torch", "transformers", "sentence-transformers", "tokenizers")]
    switches = sorted(item for item in os.environ.items() if item[0].startswith(_KERNEL_SWITCHES))
    return str([torch.get_float32_matmul_precision(), describe_hardware(device), versions, switches])


@contextmanager
def single_threaded_workers(count: int) -> Iterator[ThreadPoolExecutor]:
    """Yield a pool of `count` workers, in each of which torch uses a single thread.

    With one for each core that is faster, since cores that share one small matrix wait for each other.
    """
    threads = torch.get_num_threads()
    pool = ThreadPoolExecutor(count, initializer=torch.set_num_threads, initargs=(1,))
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)


def prepare_memory() -> None:
    """Free the memory of earlier models and tune the C allocator, before a model is loaded.

    Earlier models may be held by the stage, by reference cycles, and by torch's own cache.
    """
    context.get_current().kept_models.clear()
    if glibc := _keep_freed_memory():
        # The gaps that earlier tensors left seldom fit the next model's, and would add up.
        glibc.malloc_trim(0)
    if torch.cuda.is_initialized():
        gc.collect()
        torch.cuda.empty_cache()


@cache
def _keep_freed_memory() -> ctypes.CDLL | None:
    """Tell glibc to reuse freed memory, and not to hand it back to the system. Return it if it was told.

    By default it hands back each large tensor, and the system has to clear those pages again for the next.
    """
    if platform.libc_ver()[0] != "glibc" or any(name.startswith("MALLOC_") for name in os.environ):
        return None
    glibc = ctypes.CDLL(None)
    glibc.mallopt(_M_MMAP_MAX, 0)
    glibc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
    return glibc


@contextmanager
def silence_transformers() -> Iterator[None]:
    """Hide the warnings and progress bars of Transformers inside the `with` block."""
    logging.disable_progress_bar()
    before = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(before)
