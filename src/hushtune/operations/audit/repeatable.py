"""Making the ids and secrets of a command repeatable, so that two histories can be compared byte for byte.

Only the replay audit does this, by replacing functions in its own process. The noise is left as it is.
"""

import hashlib
import secrets
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import numpy as np
import torch


@contextmanager
def repeatable_ids(command_number: int) -> Iterator[None]:
    """Make random ids and secrets the same in every run of the block.

    An id follows from the command's number, the code that asks for it, and how often that has asked.

    With a single count, an id that never leaves the vault could shift all later ones in just one history.
    """
    asked: Counter[tuple[str, ...]] = Counter()
    new_generator = np.random.default_rng

    def token_bytes(size: int = 32) -> bytes:
        caller = _find_caller()
        asked[caller] += 1
        return hashlib.shake_128(repr((command_number, caller, asked[caller])).encode()).digest(size)

    def default_rng(seed: Any = None) -> np.random.Generator:
        # A site masks each unit's texts by a generator of that unit's own, which has no seed.
        return new_generator(0 if seed is None else seed)

    # A new adapter starts from random weights.
    torch.manual_seed(command_number)
    with (
        patch.object(secrets, "token_bytes", token_bytes),
        patch.object(np.random, "default_rng", default_rng),
    ):
        yield


def _find_caller() -> tuple[str, ...]:
    """Returns the module and the name of the function that wants the id."""
    frame = sys._getframe(2)
    while frame.f_code.co_name in ("token_hex", "random_id") and frame.f_back:
        frame = frame.f_back
    return frame.f_globals["__name__"], frame.f_code.co_qualname
