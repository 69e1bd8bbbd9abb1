"""Long work: when to save its state, and its progress. Progress shows exact counts, so it appears on a
terminal, and elsewhere only for public stages."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from hushtune.base import context

CHECKPOINT_SECONDS = 60.0


@contextmanager
def progress_bar(label: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yields a function that advances the bar."""
    listener, done = context.get_current().on_progress, 0
    with _draw_on_terminal(label, total) as draw:

        def advance(more: int) -> None:
            nonlocal done
            draw(done := done + more)
            if listener and total:
                listener(label, done, total)

        advance(0)
        yield advance


@contextmanager
def _draw_on_terminal(label: str, total: int) -> Iterator[Callable[[int], None]]:
    if not sys.stderr.isatty():
        yield lambda done: None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as bars:
        task = bars.add_task(label, total=total)
        yield lambda done: bars.update(task, completed=done)


def start_checkpoint_timer() -> Callable[[], bool]:
    """Says whether a checkpoint is due, and if so starts again."""
    last = time.monotonic()

    def is_due() -> bool:
        nonlocal last
        if due := time.monotonic() - last >= CHECKPOINT_SECONDS:
            last = time.monotonic()
        return due

    return is_due
