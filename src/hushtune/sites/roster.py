"""The sites as the coordinator sees them before a run. Here every one of them must answer."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from hushtune.base.errors import Refused
from hushtune.base.files import Json
from hushtune.privacy.mechanisms.allowance import Allowance
from hushtune.privacy.mechanisms.gaussian import Gaussian
from hushtune.sites import messages
from hushtune.sites.coordinator import Federation
from hushtune.sites.links import Link
from hushtune.sites.messages import Fault, Request, Terms
from hushtune.sites.site import SiteAbsent, fault_to_error
from hushtune.sites.trainers import Trainers

R = TypeVar("R", messages.Snapshot, messages.Findings)


@dataclass(frozen=True)
class Sites:
    """A data set's sites, with the requests that prepare a run across them."""

    names: Sequence[str]
    link: Link
    run: str = ""
    """The id of the charged release."""
    charge: Json | None = None

    def identify(self, accepted: Collection[str] | None = None) -> list[Json]:
        """Ask each site for the id of its present content, and return a record of each site's name and id.

        These records stand for the sites' data in the coordinator's snapshot. For a sample's budget,
        `accepted` lists the digests of the only content that a site may have.
        """
        request = messages.Identify(None if accepted is None else sorted(accepted))
        replies = self._require_replies(dict.fromkeys(self.names, request), messages.Snapshot)
        return [{"site": name, "snapshot": snapshot.id} for name, snapshot in replies.items()]

    def screen(self, names: Sequence[str]) -> list[list[str]]:
        """Have these sites check their own files, and return each finding as a check's name and a text."""
        replies = self._require_replies(dict.fromkeys(names, messages.Screen()), messages.Findings)
        return [finding for reply in replies.values() for finding in reply.found]

    def still_hold_records(self, snapshots: Sequence[Json]) -> bool:
        """Tell whether every site's file still has all the records of its snapshot."""
        if {part["site"] for part in snapshots} != set(self.names):
            return False
        requests = {part["site"]: messages.Screen(part["snapshot"]) for part in snapshots}
        return not any(reply.found for reply in self._require_replies(requests, messages.Findings).values())

    def hold(self, snapshots: Sequence[Json], cost: Json | None = None) -> None:
        """Have each site keep a copy of its part of the snapshot, and check `cost` against its own budget."""
        if {part["site"] for part in snapshots} != set(self.names):
            raise Refused(
                "This workspace's snapshot is of other sites. To move to these: hushtune approve --refresh"
            )
        requests = {part["site"]: messages.Hold(part["snapshot"], cost) for part in snapshots}
        self._require_replies(requests, messages.Snapshot)

    def begin(
        self, snapshots: Sequence[Json], allowance: Allowance, colluders: int = 0, trusted: bool = False
    ) -> Federation:
        """Start a run of noisy answers and secure sums, and return the `Federation` that asks for them.

        The sites get the whole allowance, unless the coordinator is `trusted` to add the noise.
        """
        multiplier = (allowance.event if trusted else allowance.delegate()).noise_multiplier
        terms = {p["site"]: Terms(self.run, p["snapshot"], multiplier, colluders, trusted) for p in snapshots}
        return Federation(terms, self.link)

    def begin_training(self, snapshots: Sequence[Json], mechanism: Gaussian | None) -> Trainers:
        """Start a run of federated training, and return the `Trainers` that ask for its steps.

        Each site gets the whole mechanism. Without one, training has no noise.
        """
        terms = Terms(self.run, "", 0.0)
        if mechanism:
            event = mechanism.delegate()
            terms = terms._replace(
                noise_multiplier=event.noise_multiplier,
                steps=event.count,
                sampling_rate=event.sampling_rate,
                charge=self.charge,
            )
        return Trainers({p["site"]: terms._replace(snapshot=p["snapshot"]) for p in snapshots}, self.link)

    def _require_replies(self, requests: Mapping[str, Request], kind: type[R]) -> dict[str, R]:
        """Send each site its request and return the replies, raising an error if any fails or is silent."""
        received = self.link.exchange({name: messages.encode(request) for name, request in requests.items()})
        replies = {}
        for name in requests:
            reply = messages.decode(received[name]) if name in received else None
            if isinstance(reply, Fault):
                raise fault_to_error(name, reply)
            if not isinstance(reply, kind):
                raise SiteAbsent(
                    f"Site {name} does not answer. Its node must be in the Ray cluster, with the same "
                    "hushtune, and reply within federation.timeout."
                )
            replies[name] = reply
        return replies
