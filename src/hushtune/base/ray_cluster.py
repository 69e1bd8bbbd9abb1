"""Shards of a stage's work on a Ray cluster. Ray runs a shard again when its worker dies.

Inside a Prefect flow, public shards go through prefect-ray, and show in the UI. Private ones never do: their
number tells the size of the data.
"""

import logging
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from itertools import islice
from typing import Any, TypeVar
from urllib.parse import urlsplit

from hushtune.base import extras
from hushtune.base.errors import BadInput, HushtuneError
from hushtune.base.processes import is_listening, is_loopback

T = TypeVar("T")

_RETRIES = 5


@contextmanager
def open_cluster(address: str | None, public: bool) -> Iterator["RayCluster | None"]:
    """Yield the Ray cluster at an address, or None without one, and disconnect when the block ends.

    It connects only once there is work for it. `public` says that the work holds no private data.
    """
    with ExitStack() as connections:
        yield RayCluster(address, public, connections) if address else None


class RayCluster:
    """A connection to a Ray cluster, which is made at first use."""

    def __init__(self, address: str, public: bool, connections: ExitStack) -> None:
        self._address, self._public, self._connections = address, public, connections

    @property
    def workers(self) -> int:
        """The number of the cluster's GPUs, or of its CPUs if it has none."""
        resources = self.ray.cluster_resources()
        return max(1, int(resources.get("GPU") or resources.get("CPU", 1)))

    def map_unordered(
        self, function: Callable[..., T], shards: Sequence[tuple[Any, ...]]
    ) -> Iterator[tuple[int, T]]:
        """Run `function(*shard)` on the cluster for each shard, and yield its index and result when done."""
        waiting = enumerate(shards)
        running: dict[Any, tuple[int, Callable[[], T]]] = {}
        while True:
            # A few ahead of the workers, so that the whole input is never in the cluster at once.
            for number, shard in islice(waiting, max(0, 2 * self.workers - len(running))):
                reference, result = self._submit(partial(function, *shard))
                running[reference] = number, result
            if not running:
                return
            (reference,), _ = self.ray.wait(list(running))
            number, result = running.pop(reference)
            yield number, self._get_result(result)

    def _submit(self, work: Callable[[], Any]) -> tuple[Any, Callable[[], Any]]:
        """Start one task on the cluster, and return its Ray reference and a function that gets its result."""
        # Without max_calls, Ray starts a new worker for each GPU task, which would load the model again.
        options = {
            "max_calls": 0,
            "max_retries": _RETRIES,
            "num_gpus": int("GPU" in self.ray.cluster_resources()),
        }
        if self._prefect_runner is None:
            reference = self.ray.remote(**options)(_call).remote(work)
            return reference, lambda: self.ray.get(reference)
        from prefect import task
        from prefect.cache_policies import NO_CACHE
        from prefect_ray.context import remote_options

        shard_task = task(name="shard", cache_policy=NO_CACHE, persist_result=False)(_call)
        with remote_options(**options):
            future = self._prefect_runner.submit(shard_task, {"work": work})
        return future.wrapped_future, future.result

    def _get_result(self, result: Callable[[], T]) -> T:
        """Return a task's result, turning a Ray error into one that tells nothing of a private shard."""
        try:
            return result()
        except self.ray.exceptions.RayError as error:
            cause = getattr(error, "cause", None)
            if isinstance(cause, HushtuneError):
                raise cause from None
            # Even the kind of error may tell something of a private shard.
            kind = f" ({type(cause or error).__name__})" if self._public else ""
            raise HushtuneError(
                f"A shard failed on the Ray cluster{kind}. Every worker needs the same hushtune, and the "
                "model. Finished shards are kept."
            ) from error

    @cached_property
    def ray(self) -> Any:
        """The `ray` module, connected to this cluster."""
        extras.require("ray", "compute.ray")
        import ray

        if ray.is_initialized():
            if not self._public and self._address not in ("auto", ray.get_runtime_context().gcs_address):
                raise BadInput(
                    "This program is already connected to a Ray cluster other than the one in compute.ray."
                )
            return ray
        unreachable = HushtuneError(f"No Ray cluster answers at {self._address} (compute.ray).")
        place = urlsplit(self._address if "://" in self._address else f"//{self._address}")
        # Ray itself would go on trying for many minutes.
        if place.port and not is_listening(str(place.hostname), place.port):
            raise unreachable
        try:
            ray.init(self._address, log_to_driver=False, logging_level=logging.ERROR)
        except ConnectionError:
            raise unreachable from None
        self._connections.callback(ray.shutdown)
        return ray

    @cached_property
    def _prefect_runner(self) -> Any:
        """The prefect-ray runner that shows tasks in Prefect's UI, or None if they go straight to Ray."""
        context = sys.modules.get("prefect.context")
        if not (self._public and context and context.FlowRunContext.get()):
            return None
        from prefect_ray import RayTaskRunner

        # prefect-ray would hand every worker Prefect's password, and each has to reach Prefect's server.
        api = sys.modules["prefect.settings"].get_current_settings().api
        has_other_machines = (
            self._address.startswith("ray://") or sum(node["Alive"] for node in self.ray.nodes()) > 1
        )
        if (
            api.auth_string
            or api.key
            or not api.url
            or (has_other_machines and is_loopback(str(urlsplit(api.url).hostname)))
        ):
            return None
        return self._connections.enter_context(RayTaskRunner(self._address))


def _call(work: Callable[[], T]) -> T:
    """Call `work` with no arguments. Ray and Prefect need a plain function to make a task of."""
    return work()
