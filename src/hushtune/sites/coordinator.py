"""The coordinator's side of a run across sites. A site that fails is left out, and so is its whole sum."""

import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from hushtune.base.arrays import Arrays, Floats
from hushtune.base.errors import HushtuneError, Refused
from hushtune.base.files import Json
from hushtune.privacy.noise import SIGMA
from hushtune.sites import masking, messages
from hushtune.sites.links import Link
from hushtune.sites.messages import Answer, Ask, Contribute, Fault, Masked, Present, Request, RollCall, Terms

R = TypeVar("R", Present, Answer, Masked)


@dataclass(frozen=True)
class SecureSum:
    """The sum of several sites' parts."""

    total: Floats
    sigma: float
    """The standard deviation of the noise in each coordinate."""
    sites: tuple[str, ...]


@dataclass
class _Traffic:
    """The bytes sent in one round, and what failed in it."""

    to_sites: int = 0
    from_sites: int = 0
    dropped: set[str] = field(default_factory=set)
    lost_sums: int = 0


class Federation:
    """The sites of one charged run, which the coordinator asks for noisy answers and secure sums."""

    def __init__(self, terms: Mapping[str, Terms], link: Link) -> None:
        self.names = sorted(terms)
        self.noise_multiplier = terms[self.names[0]].noise_multiplier
        self._terms, self._link = terms, link
        self._keys: dict[str, str] = {}
        self._refusals: dict[str, str] = {}
        self._traffic = _Traffic()

    def schedule_cohorts(self, rounds: int, rate: float) -> list[list[str]]:
        """Return the sites that take part in each round, which are a share `rate` of all.

        Sites take turns, in an order that is random and public. So a site's turns are known at the start, and
        it need not pay for the rounds that it sits out.
        """
        order = random.Random(self._terms[self.names[0]].run).sample(self.names, len(self.names))
        size = max(1, round(rate * len(order)))
        return [sorted(order[(t * size + n) % len(order)] for n in range(size)) for t in range(rounds)]

    def roll_call(self, names: Sequence[str], essential: bool = False) -> list[str]:
        """Ask these sites for their public keys, and return the names of those that answer.

        Args:
            names: The sites to ask.
            essential: Whether all must answer, so that a resumed run has the roster of the stored parts.

        Raises:
            HushtuneError: If no site at all answers, or an essential one does not. The run can be resumed.
        """
        replies = self._exchange(names, RollCall, Present)
        if not (replies or self._exchange([n for n in self.names if n not in names], RollCall, Present)):
            raise _build_resumable_error("No site answers")
        if essential and len(replies) < len(names):
            raise _build_resumable_error(
                f"Site {min(set(names) - set(replies))} is needed for the first sum, and is down"
            )
        self._keys |= {name: reply.public_key for name, reply in replies.items()}
        return list(replies)

    def ask(self, label: str, names: Sequence[str], share: float, query: Arrays) -> dict[str, Arrays]:
        """Send a query to each site, and return by site the answers that they made private on their own.

        It costs each site `share` of its allowance. A site that fails is left out.
        """
        replies = self._exchange(names, lambda terms: Ask(terms, label, share, query), Answer)
        return {name: reply.arrays for name, reply in replies.items()}

    def secure_sum(
        self, label: str, names: Sequence[str], share: float, query: Arrays, essential: bool = False
    ) -> SecureSum | None:
        """Compute the noisy sum of the sites' answers to a query, without seeing any one site's part.

        A sum is not tried again without a site that failed: if that site's part arrived late after all, the
        others would have paid once for two sums.

        Args:
            label: Names the sum within the run. A site resends its stored part when a label comes again.
            names: Sites that answered `roll_call`.
            share: What it costs each site of its allowance, even when the sum is lost. 0 asks for no noise.
            query: What each site's worker computes its part from.
            essential: Whether a site's failure stops the run.

        Returns:
            The sum, or None if a site failed and it is lost.

        Raises:
            HushtuneError: If a site drops out of an essential sum. It is `Refused` if the site refused.
        """
        names = [name for name in names if name not in self._traffic.dropped]
        if not names:
            return None
        roster = sorted(self._keys[name] for name in names)
        parts = self._exchange(names, lambda terms: Contribute(terms, label, share, roster, query), Masked)
        # After a resume, a part may be one that was stored for another roster or query.
        purpose = Contribute(self._terms[names[0]], label, share, roster, query).purpose
        is_stale = any(part.purpose != purpose for part in parts.values())
        if essential and len(parts) < len(names):
            name = min(set(names) - set(parts))
            if refusal := self._refusals.get(name):
                raise Refused(f"Site {name}: {refusal}")
            raise _build_resumable_error(f"Site {name} dropped out of the first sum")
        if is_stale or len(parts) < len(names):
            self._traffic.lost_sums += 1
            return None
        step = parts[names[0]].step
        total: Floats = (
            masking.sum_masked(part.arrays["steps"] for part in parts.values()).astype(float) * step
        )
        sigma = SIGMA * step * len(names) ** 0.5 if share else 0.0
        return SecureSum(total, sigma, tuple(names))

    def end_round(self) -> Json:
        """Return the round's traffic and failures, and reset them. Failed sites get another chance."""
        traffic, self._traffic = self._traffic, _Traffic()
        return {
            "bytes_to_sites": traffic.to_sites,
            "bytes_from_sites": traffic.from_sites,
            "dropped": sorted(traffic.dropped),
            "lost_sums": traffic.lost_sums,
        }

    def _exchange(
        self, names: Sequence[str], request: Callable[[Terms], Request], kind: type[R]
    ) -> dict[str, R]:
        """Send each site a request and return the replies of this kind. Other sites count as dropped."""
        sent = {name: messages.encode(request(self._terms[name])) for name in names}
        received = self._link.exchange(sent)
        replies = {name: messages.decode(received[name]) for name in names if name in received}
        expected = {name: reply for name, reply in replies.items() if isinstance(reply, kind)}
        self._refusals = {
            n: r.text for n, r in replies.items() if isinstance(r, Fault) and r.kind == "refused"
        }
        self._traffic.to_sites += sum(map(len, sent.values()))
        # A fault's length is not counted, since the counts are published.
        self._traffic.from_sites += sum(len(received[name]) for name in expected)
        self._traffic.dropped |= set(names) - set(expected)
        return expected


def _build_resumable_error(why: str) -> HushtuneError:
    """Return the error for a run that stopped, and can go on at no new charge."""
    return HushtuneError(f"{why}. Run again to go on from this round, at no new charge.")
