"""Progress bars and checkpoint timers for long work.

Progress shows exact counts, so it appears on a terminal, and elsewhere only for public stages.
"""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from hushtune.base import context
from hushtune.base.terminal import warn

CHECKPOINT_SECONDS = 60.0
LOG_SECONDS = 30.0


@contextmanager
def progress_bar(label: str, total: int) -> Iterator[Callable[[int], None]]:
    """Show a progress bar during a `with` block, and yield a function that advances it by some steps."""
    listener = context.get_current().on_progress
    done = 0
    with _draw_on_terminal(label, total) as draw:

        def advance(more: int) -> None:
            """Move the bar on by some steps, and tell the context's listener."""
            nonlocal done
            done += more
            draw(done)
            if listener and total:
                listener(label, done, total)

        advance(0)
        yield advance


@contextmanager
def _draw_on_terminal(label: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yield a function that redraws a progress bar, or does nothing if standard error is no terminal."""
    if not sys.stderr.isatty():
        yield lambda done: None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as bars:
        task = bars.add_task(label, total=total)
        yield lambda done: bars.update(task, completed=done)


def log_progress(stage: str, listener: context.OnProgress | None) -> context.OnProgress:
    """Return a listener that tells `listener`, and off a terminal writes a line every `LOG_SECONDS`.

    It is for public stages alone, since logs are kept and shared.
    """
    last = time.monotonic()

    def log(label: str, done: int, total: int) -> None:
        """Pass the progress on, and write it to standard error if a line is due."""
        nonlocal last
        if listener:
            listener(label, done, total)
        if time.monotonic() - last >= LOG_SECONDS and not sys.stderr.isatty():
            last = time.monotonic()
            warn(f"{stage}: {label}, {done} of {total}")

    return log


def start_checkpoint_timer() -> Callable[[], bool]:
    """Return a function that tells whether a checkpoint is due, and restarts the timer when one is."""
    last = time.monotonic()

    def is_due() -> bool:
        """Tell whether a checkpoint is due, and restart the timer if it is."""
        nonlocal last
        if time.monotonic() - last < CHECKPOINT_SECONDS:
            return False
        last = time.monotonic()
        return True

    return is_due
