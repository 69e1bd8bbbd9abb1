"""The sites as the coordinator sees them before a run. Here every one of them must answer."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from hushtune.errors import Refused
from hushtune.federation import messages
from hushtune.federation.coordinator import Federation
from hushtune.federation.links import Link
from hushtune.federation.messages import Fault, Request, Terms
from hushtune.federation.site import Absent, error_of
from hushtune.federation.trainers import Trainers
from hushtune.files import Json
from hushtune.privacy.allowance import Allowance
from hushtune.privacy.gaussian import Gaussian


@dataclass(frozen=True)
class Sites:
    names: Sequence[str]
    link: Link
    run: str = ""
    """The id of the charged release."""
    charge: Json | None = None

    def identify(self, accepted: Collection[str] | None = None) -> list[Json]:
        """What stands for their data in the coordinator's snapshot."""
        request = messages.Identify(None if accepted is None else sorted(accepted))
        ids = self._snapshots(dict.fromkeys(self.names, request))
        return [{"site": name, "snapshot": snapshot} for name, snapshot in ids.items()]

    def hold(self, snapshots: Sequence[Json], cost: Json | None = None) -> None:
        """Has each keep a copy of its part of the snapshot."""
        if {part["site"] for part in snapshots} != set(self.names):
            raise Refused(
                "This workspace's snapshot is of other sites. To move to these: hushtune approve --refresh"
            )
        self._snapshots({part["site"]: messages.Hold(part["snapshot"], cost) for part in snapshots})

    def begin(
        self, snapshots: Sequence[Json], allowance: Allowance, colluders: int = 0, trusted: bool = False
    ) -> Federation:
        """The sites get the whole allowance, unless the coordinator is `trusted` to add the noise."""
        multiplier = (allowance.event if trusted else allowance.delegate()).noise_multiplier
        terms = {p["site"]: Terms(self.run, p["snapshot"], multiplier, colluders, trusted) for p in snapshots}
        return Federation(terms, self.link)

    def begin_training(self, snapshots: Sequence[Json], mechanism: Gaussian | None) -> Trainers:
        """Each site gets the whole mechanism. Without one, training has no noise."""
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

    def _snapshots(self, requests: Mapping[str, Request]) -> dict[str, str]:
        replies = self.link.exchange({name: messages.encode(request) for name, request in requests.items()})
        ids = {}
        for name in requests:
            reply = messages.decode(replies[name]) if name in replies else None
            if isinstance(reply, Fault):
                raise error_of(name, reply)
            if not isinstance(reply, messages.Snapshot):
                raise Absent(
                    f"Site {name} does not answer. Its node must be in the Ray cluster, with the same "
                    "hushtune, and reply within federation.timeout."
                )
            ids[name] = reply.id
        return ids
