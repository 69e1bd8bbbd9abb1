"""How messages reach the sites: by a call in this process, or through a Ray actor for each."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

from hushtune.base.errors import BadInput, HushtuneError
from hushtune.base.ray_cluster import RayCluster
from hushtune.sites.site import Site, SiteAbsent


class Link(Protocol):
    def exchange(self, requests: Mapping[str, bytes]) -> dict[str, bytes]:
        """The replies, by site. One that did not answer is left out."""


class InProcessLink:
    def __init__(self, sites: Mapping[str, Site]) -> None:
        self._sites = sites

    def exchange(self, requests: Mapping[str, bytes]) -> dict[str, bytes]:
        return {name: self._sites[name].handle(request) for name, request in requests.items()}


class RayActorLink:
    def __init__(
        self,
        cluster: RayCluster,
        makers: Mapping[str, Callable[[], Site]],
        nodes: Mapping[str, str | None],
        timeout: float,
    ) -> None:
        """A node is a Ray resource that only the site's machine has. None is this machine."""
        self._cluster, self._makers, self._nodes, self._timeout = cluster, makers, nodes, timeout
        self._actors: dict[str, Any] = {}

    def exchange(self, requests: Mapping[str, bytes]) -> dict[str, bytes]:
        ray = self._connected()
        resources = ray.cluster_resources()
        calls = {
            self._actor(name).handle.remote(request): name
            for name, request in requests.items()
            if self._nodes[name] is None or self._nodes[name] in resources
        }
        if calls:
            ray.wait(list(calls), num_returns=len(calls), timeout=self._timeout)
        replies = {}
        for call, name in calls.items():
            try:
                replies[name] = ray.get(call, timeout=0)
            except ray.exceptions.RayError:
                # A new actor finds all that the old one sent in the site's store.
                ray.kill(self._actors.pop(name))
        return replies

    def close(self) -> None:
        while self._actors:
            self._cluster.ray.kill(self._actors.popitem()[1])

    def _connected(self) -> Any:
        try:
            return self._cluster.ray
        except BadInput:
            raise
        except HushtuneError as error:
            raise SiteAbsent(str(error)) from None

    def _actor(self, name: str) -> Any:
        if name not in self._actors:
            node = self._nodes[name]
            place = {"resources": {node: 0.001}} if node else {"scheduling_strategy": self._here()}
            # Sites mostly wait, so they reserve no core. Sending a request again is safe.
            options = {"num_cpus": 0, "max_restarts": 1, "max_task_retries": 1, **place}
            self._actors[name] = self._cluster.ray.remote(**options)(SiteActor).remote(self._makers[name])
        return self._actors[name]

    def _here(self) -> Any:
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        return NodeAffinitySchedulingStrategy(
            self._cluster.ray.get_runtime_context().get_node_id(), soft=False
        )


class SiteActor:
    def __init__(self, make: Callable[[], Site]) -> None:
        self._site = make()

    def handle(self, request: bytes) -> bytes:
        return self._site.handle(request)
