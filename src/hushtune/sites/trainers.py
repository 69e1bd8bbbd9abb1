"""Federated training. Each site gets its own request, and its reply is read alone, with no secure sum."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from hushtune.base.arrays import Arrays
from hushtune.sites import messages
from hushtune.sites.links import Link
from hushtune.sites.messages import Answer, Fault, Terms, Train
from hushtune.sites.site import fault_to_error


@dataclass(frozen=True)
class Replies:
    """What the sites returned in one round of training, and the bytes that it took."""

    answers: dict[str, Arrays]
    faults: dict[str, str]
    """By site, for each that gave no answer."""
    bytes_to_sites: int
    bytes_from_sites: int


class Trainers:
    """The sites of one run of federated training, as the coordinator sees them."""

    def __init__(self, terms: Mapping[str, Terms], link: Link) -> None:
        self.names = sorted(terms)
        self.run = terms[self.names[0]].run
        self._terms, self._link = terms, link

    def train(self, label: str, steps: int, queries: Mapping[str, Arrays]) -> Replies:
        """Have each site in `queries` train for `steps` from its own query, and collect the replies.

        A refusal or bad input stops the run, since it would come again in every round. Any other failure only
        leaves its site out.
        """
        sent = {
            n: messages.encode(Train(self._terms[n], label, steps, query)) for n, query in queries.items()
        }
        received = self._link.exchange(sent)
        answers, faults = {}, {}
        for name in queries:
            reply = _try_decode(received.get(name))
            match reply:
                case Answer():
                    answers[name] = reply.arrays
                case Fault(kind="failed"):
                    faults[name] = reply.text
                case Fault():
                    raise fault_to_error(name, reply)
                case _:
                    faults[name] = "Its reply cannot be read." if name in received else "It did not answer."
        # A fault's length is not counted, since the counts are published.
        return Replies(answers, faults, sum(map(len, sent.values())), sum(len(received[n]) for n in answers))


def _try_decode(content: bytes | None) -> object:
    """Return the message in a site's reply, or None if it is missing or garbled."""
    # One site's garbled bytes must not stop the others, whatever the parser makes of them.
    with suppress(Exception):
        return messages.decode(content) if content else None
    return None
