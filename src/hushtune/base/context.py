"""Where models compute, and who hears of their progress. None of it is in any key, and no stage reads it.

The runner sets it for the length of a stage, and decides what private work gets. Without a runner it is
empty, so `score` and `benchmark` store and send nothing.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from hushtune.base.cache import Cache

T = TypeVar("T")
OnProgress = Callable[[str, int, int], None]
"""Hears a label, how much is done, and the total."""


class Cluster(Protocol):
    @property
    def workers(self) -> int: ...

    def map_unordered(
        self, function: Callable[..., T], shards: Sequence[tuple[Any, ...]]
    ) -> Iterator[tuple[int, T]]:
        """Each shard's number and result, once, in any order."""


@dataclass(frozen=True)
class Context:
    vectors: Cache | None = None
    cluster: Cluster | None = None
    on_progress: OnProgress | None = None
    devices: int = 1
    requests: int = 1
    embeds_on_cluster: bool = False


_CURRENT: ContextVar[Context | None] = ContextVar("context", default=None)


def get_current() -> Context:
    return _CURRENT.get() or Context()


@contextmanager
def activate(context: Context) -> Iterator[None]:
    token = _CURRENT.set(context)
    try:
        yield
    finally:
        _CURRENT.reset(token)
