"""Inner loops that numba compiles."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba

F = TypeVar("F", bound=Callable[..., Any])


def compiled(function: F) -> F:
    """Decorate a function so that numba compiles it to machine code, which is cached on disk if possible."""
    # Sums may be reordered, for vector instructions. NaN and infinity keep their meaning.
    options: Any = {"nogil": True, "fastmath": {"reassoc", "contract"}, "error_model": "numpy"}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:
        # There is no folder to keep the machine code in.
        return numba.njit(**options)(function)
