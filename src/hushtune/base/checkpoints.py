"""When long work should save its state."""

import time
from collections.abc import Callable

CHECKPOINT_SECONDS = 60.0


def checkpoint_timer() -> Callable[[], bool]:
    """Says whether a checkpoint is due, and if so starts again."""
    last = time.monotonic()

    def is_due() -> bool:
        nonlocal last
        if due := time.monotonic() - last >= CHECKPOINT_SECONDS:
            last = time.monotonic()
        return due

    return is_due
