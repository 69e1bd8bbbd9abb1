"""The execution context: where models compute, and who is told of their progress.

None of it is in any cache key, and no stage reads it. The runner sets it for the length of a stage, and
decides what private work gets. Without a runner it is empty, so `score` and `benchmark` store and send
nothing.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, TypeVar

from hushtune.base.cache import Cache

T = TypeVar("T")
OnProgress = Callable[[str, int, int], None]
"""A callback that takes a label, how much is done, and the total."""


class Cluster(Protocol):
    """A pool of workers that can run a function on shards of its input."""

    @property
    def workers(self) -> int:
        """The number of shards that can run at once."""

    def map_unordered(
        self, function: Callable[..., T], shards: Sequence[tuple[Any, ...]]
    ) -> Iterator[tuple[int, T]]:
        """Call `function(*shard)` for each shard, and yield its index and result once, in any order."""


@dataclass(frozen=True)
class Context:
    """The resources that models may use during one stage."""

    vectors: Cache | None = None
    """The cache of embeddings."""
    cluster: Cluster | None = None
    on_progress: OnProgress | None = None
    devices: int = 1
    """The number of devices that tuning is spread over."""
    requests: int = 1
    """The number of requests that may be open to an API at once."""
    embeds_on_cluster: bool = False
    kept_models: dict[Path, Any] = field(default_factory=dict)
    """By its folder, the language model that stays loaded until the stage ends or loads another."""


_CURRENT: ContextVar[Context | None] = ContextVar("context", default=None)


def get_current() -> Context:
    """Return the active execution context, or an empty one outside a stage."""
    return _CURRENT.get() or Context()


@contextmanager
def activate(context: Context) -> Iterator[None]:
    """Make `context` the active execution context for the length of a `with` block."""
    token = _CURRENT.set(context)
    try:
        yield
    finally:
        _CURRENT.reset(token)
