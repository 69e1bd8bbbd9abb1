"""A run across sites. A site that fails is left out, and a sum that it was part of is lost whole."""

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
    total: Floats
    sigma: float
    sites: tuple[str, ...]


@dataclass
class _Traffic:
    to_sites: int = 0
    from_sites: int = 0
    dropped: set[str] = field(default_factory=set)
    lost_sums: int = 0


class Federation:
    def __init__(self, terms: Mapping[str, Terms], link: Link) -> None:
        self.names = sorted(terms)
        self.noise_multiplier = terms[self.names[0]].noise_multiplier
        self._terms, self._link = terms, link
        self._keys: dict[str, str] = {}
        self._refusals: dict[str, str] = {}
        self._traffic = _Traffic()

    def schedule_cohorts(self, rounds: int, rate: float) -> list[list[str]]:
        """Who takes part in each round: sites take turns, in an order that is random and public.

        So a site's turns are known at the start, and it need not pay for the rounds that it sits out.
        """
        order = random.Random(self._terms[self.names[0]].run).sample(self.names, len(self.names))
        size = max(1, round(rate * len(order)))
        return [sorted(order[(t * size + n) % len(order)] for n in range(size)) for t in range(rounds)]

    def roll_call(self, names: Sequence[str], essential: bool = False) -> list[str]:
        """Those of `names` that answer now. If no site at all does, the run stops, and can be resumed.

        For an `essential` sum all must answer, so that a resumed run has the roster of the stored parts.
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
        replies = self._exchange(names, lambda terms: Ask(terms, label, share, query), Answer)
        return {name: reply.arrays for name, reply in replies.items()}

    def secure_sum(
        self, label: str, names: Sequence[str], share: float, query: Arrays, essential: bool = False
    ) -> SecureSum | None:
        """Over sites that were `present`. It costs each of them `share`, even when it is lost.

        It is not tried again without a site that failed: if that site's part arrived late after all, the
        others would have paid once for two sums. An `essential` sum stops the run instead.
        """
        if not (names := [name for name in names if name not in self._traffic.dropped]):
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
        return SecureSum(total, SIGMA * step * len(names) ** 0.5 if share else 0.0, tuple(names))

    def end_round(self) -> Json:
        """What was sent, and who failed. Those sites get another chance in the next round."""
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
        sent = {name: messages.encode(request(self._terms[name])) for name in names}
        received = self._link.exchange(sent)
        replies = {name: messages.decode(received[name]) for name in names if name in received}
        fitting = {name: reply for name, reply in replies.items() if isinstance(reply, kind)}
        self._refusals = {
            n: r.text for n, r in replies.items() if isinstance(r, Fault) and r.kind == "refused"
        }
        self._traffic.to_sites += sum(map(len, sent.values()))
        # A fault's length is not counted, since the counts are published.
        self._traffic.from_sites += sum(len(received[name]) for name in fitting)
        self._traffic.dropped |= set(names) - set(fitting)
        return fitting


def _build_resumable_error(why: str) -> HushtuneError:
    return HushtuneError(f"{why}. Run again to go on from this round, at no new charge.")
