"""What a stage may work with: a cache, a cluster, a listener. None of it is in any key.

The runner sets it for the length of a stage, and decides what private work gets. Without a runner it is
empty, so `score` and `benchmark` store and send nothing.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

if TYPE_CHECKING:
    from hushtune.base.arrays import Arrays
    from hushtune.base.cache import Cache
    from hushtune.sites.roster import Sites

T = TypeVar("T")
OnProgress = Callable[[str, int, int], None]
"""Hears a label, how much is done, and the total."""

CHECKPOINT_SECONDS = 60.0


class Cluster(Protocol):
    @property
    def workers(self) -> int: ...

    def each(self, function: Callable[..., T], shards: Sequence[tuple[Any, ...]]) -> Iterator[tuple[int, T]]:
        """Each shard's number and result, once, in any order."""


class Rounds(Protocol):
    def next(self, draw: Callable[[], "Arrays"]) -> "Arrays":
        """The next round as it was stored, or else as `draw` gives it, once that is stored."""


class UnstoredRounds:
    def next(self, draw: Callable[[], "Arrays"]) -> "Arrays":
        return draw()


@dataclass(frozen=True)
class Context:
    vectors: "Cache | None" = None
    checkpoints: Path | None = None
    """A folder for this very work alone."""
    cluster: Cluster | None = None
    on_progress: OnProgress | None = None
    devices: int = 1
    requests: int = 1
    embeds_on_cluster: bool = False
    rounds: Rounds = field(default_factory=UnstoredRounds)
    sites: "Sites | None" = None


_CURRENT: ContextVar[Context | None] = ContextVar("means", default=None)


def current() -> Context:
    return _CURRENT.get() or Context()


@contextmanager
def using(means: Context) -> Iterator[None]:
    token = _CURRENT.set(means)
    try:
        yield
    finally:
        _CURRENT.reset(token)


def checkpoint_timer() -> Callable[[], bool]:
    """Says whether a checkpoint is due, and if so starts again."""
    last = time.monotonic()

    def is_due() -> bool:
        nonlocal last
        if due := time.monotonic() - last >= CHECKPOINT_SECONDS:
            last = time.monotonic()
        return due

    return is_due
