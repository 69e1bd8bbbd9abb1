"""How messages reach the sites: by a call in this process, or through a Ray actor for each."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

from hushtune.base.errors import BadInput, HushtuneError
from hushtune.base.ray_cluster import RayCluster
from hushtune.sites.site import Site, SiteAbsent


class Link(Protocol):
    """A transport that carries encoded requests to sites, and their replies back."""

    def exchange(self, requests: Mapping[str, bytes]) -> dict[str, bytes]:
        """Send each site its request, and return the replies by site. One that did not answer is left out."""


class InProcessLink:
    """A transport to sites that are objects in this process."""

    def __init__(self, sites: Mapping[str, Site]) -> None:
        self._sites = sites

    def exchange(self, requests: Mapping[str, bytes]) -> dict[str, bytes]:
        """Hand each site its request in turn, and return the replies by site."""
        return {name: self._sites[name].handle(request) for name, request in requests.items()}


class RayActorLink:
    """A transport to sites that each run as a Ray actor."""

    def __init__(
        self,
        cluster: RayCluster,
        makers: Mapping[str, Callable[[], Site]],
        nodes: Mapping[str, str | None],
        timeout: float,
    ) -> None:
        """Prepare the link. A site's actor is started by its first request.

        Args:
            cluster: The Ray cluster.
            makers: By site, a function that builds it on its own machine.
            nodes: By site, a Ray resource that only its machine has. None is this machine.
            timeout: The seconds to wait for the replies of one exchange.
        """
        self._cluster, self._makers, self._nodes, self._timeout = cluster, makers, nodes, timeout
        self._actors: dict[str, Any] = {}

    def exchange(self, requests: Mapping[str, bytes]) -> dict[str, bytes]:
        """Send all sites their requests at once, and return by site the replies that arrive in time."""
        ray = self._connect()
        resources = ray.cluster_resources()
        calls = {
            self._get_or_start_actor(name).handle.remote(request): name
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
        """Kill every site's actor."""
        while self._actors:
            self._cluster.ray.kill(self._actors.popitem()[1])

    def _connect(self) -> Any:
        """Return the connected `ray` module. Raise `SiteAbsent` if the cluster does not answer."""
        try:
            return self._cluster.ray
        except BadInput:
            raise
        except HushtuneError as error:
            raise SiteAbsent(str(error)) from None

    def _get_or_start_actor(self, name: str) -> Any:
        """Return a site's Ray actor, starting it on the site's machine if it is not running."""
        if name not in self._actors:
            node = self._nodes[name]
            place = (
                {"resources": {node: 0.001}} if node else {"scheduling_strategy": self._pin_to_this_node()}
            )
            # Sites mostly wait, so they reserve no core. Sending a request again is safe.
            options = {"num_cpus": 0, "max_restarts": 1, "max_task_retries": 1, **place}
            self._actors[name] = self._cluster.ray.remote(**options)(SiteActor).remote(self._makers[name])
        return self._actors[name]

    def _pin_to_this_node(self) -> Any:
        """Return a Ray scheduling strategy that places an actor on this machine."""
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        return NodeAffinitySchedulingStrategy(
            self._cluster.ray.get_runtime_context().get_node_id(), soft=False
        )


class SiteActor:
    """The Ray actor that builds one site on its own machine, and passes requests to it."""

    def __init__(self, make: Callable[[], Site]) -> None:
        self._site = make()

    def handle(self, request: bytes) -> bytes:
        """Return the site's encoded reply to an encoded request."""
        return self._site.handle(request)
