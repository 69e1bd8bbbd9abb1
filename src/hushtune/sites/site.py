"""A site: the one place where its file is opened. It runs alike as a Ray actor and in process."""

import hashlib
import hmac
import json
import secrets
from collections.abc import Callable
from functools import cache, cached_property, partial
from typing import Any, Protocol

import numpy as np

from hushtune.base.arrays import Arrays
from hushtune.base.errors import BadInput, HushtuneError, Refused
from hushtune.base.files import FORMAT, Json, hash_json
from hushtune.base.records import contains_all, hash_record, hash_records
from hushtune.privacy.events import AllowanceEvent, GaussianEvent
from hushtune.privacy.mechanisms.allowance import Allowance
from hushtune.privacy.mechanisms.clipping import BoundedSum
from hushtune.privacy.mechanisms.gaussian import Gaussian, spending
from hushtune.privacy.mechanisms.sums import noisy_part
from hushtune.privacy.noise import Noise
from hushtune.sites import messages
from hushtune.sites.masking import Masker
from hushtune.sites.messages import Answer, Ask, Contribute, Fault, Masked, Reply, Terms, Train
from hushtune.sites.store import Store

_EXACT_STEP = 2.0**-30
_LOST = "A message that it has sent is lost or damaged, and is never drawn again. Put back its vault's copy."


class SiteAbsent(BadInput):
    """A site, or its file, is not there."""


class Worker(Protocol):
    """A pipeline's part of a site."""

    def total(self, query: Arrays) -> BoundedSum:
        """The site's exact part of a sum. The site adds the noise."""

    def answer(self, query: Arrays, allowance: Allowance, share: float) -> Arrays:
        """It is sent as it is, so it must come through `allowance`."""


class Trainer(Protocol):
    def train(self, query: Arrays, steps: int, mechanism: Gaussian | None) -> Arrays:
        """It is sent as it is. Under a charge, the rows may reach it only through `mechanism`."""


class Budget(Protocol):
    """A budget in the site's own ledger."""

    def check(self, cost: Json) -> None: ...

    def pay(self, charge: Json) -> None:
        """Once for each charge, however often it is called."""


Guard = Callable[[Callable[[], bytes]], bytes]


class Site:
    def __init__(
        self,
        read: Callable[[], list[Json]],
        make_worker: Callable[[list[Json]], Any] | None,
        store: Store,
        guard: Guard = lambda work: work(),
        noise: Noise | None = None,
        budget: Budget | None = None,
        screen: Callable[[list[Json]], list[list[str]]] | None = None,
        stamp: Callable[[], str | None] = lambda: None,
        may_copy: bool = True,
    ) -> None:
        """`guard` must turn every error into a `HushtuneError` that holds nothing of the data.

        While `stamp` gives the same text, `read` gives the same records. Without `may_copy`, the site works
        on its stored snapshots alone: whether the file still equals a lost one is for an operator to learn.
        """
        self._read, self._make_worker, self._store, self._guard = read, make_worker, store, guard
        self._noise, self._budget, self._screen, self._stamp = noise or Noise(), budget, screen, stamp
        self._may_copy = may_copy
        self._workers: dict[str, Any] = {}
        self._masker = cache(lambda run: Masker(self._secret, run))

    def handle(self, request: bytes) -> bytes:
        try:
            return self._guard(lambda: self._reply(request))
        except SiteAbsent as error:
            fault = Fault("absent", str(error))
        except BadInput as error:
            fault = Fault("input", str(error))
        except HushtuneError as error:
            fault = Fault("refused" if isinstance(error, Refused) else "failed", str(error))
        return messages.encode(fault)

    def _reply(self, content: bytes) -> bytes:
        match request := messages.decode(content):
            case messages.Identify():
                return messages.encode(self._identify(request.accepted))
            case messages.Screen():
                return messages.encode(messages.Findings(self._findings(request.snapshot)))
            case messages.Hold():
                return messages.encode(self._hold(request))
            case messages.RollCall():
                self._worker(request.terms.snapshot)
                return messages.encode(messages.Present(self._masker(request.terms.run).public_key))
            case Train() if not request.terms.noise_multiplier:
                trainer: Trainer = self._worker(request.terms.snapshot)
                return messages.encode(Answer(trainer.train(request.arrays, request.steps, None)))
            case Ask() | Contribute() | Train():
                return self._once(request)
        raise HushtuneError("A site was sent a reply, and takes only requests.")

    def _identify(self, accepted: list[str] | None) -> Reply:
        stamp = self._stamp()
        if stamp and (known := self._store.get(f"{stamp}.stamp")):
            return messages.Snapshot(known.decode())
        records = self._read()
        if accepted is not None and hash_records(records) not in accepted:
            raise Refused("The budget is a sample's, and the file is not the bundled sample. Set data.name.")
        snapshot = self._id_of(records)
        if stamp and stamp == self._stamp():
            self._store[f"{stamp}.stamp"] = snapshot.encode()
        return messages.Snapshot(snapshot)

    def _findings(self, snapshot: str | None) -> list[list[str]]:
        if snapshot is None:
            assert self._screen is not None
            return self._screen(self._read())
        before, present = parse_snapshot(self._store.get(f"{snapshot}.snapshot") or b""), self._read()
        is_whole = self._id_of(present) == snapshot or (before and contains_all(present, before))
        return [] if is_whole else [["outdated", "Records have left its file."]]

    def _hold(self, request: messages.Hold) -> Reply:
        if self._budget and request.cost:
            self._budget.check(request.cost)
        if self._make_worker:
            self._worker(request.snapshot)
        else:
            self._records(request.snapshot)
        return messages.Snapshot(request.snapshot)

    def _once(self, request: Ask | Contribute | Train) -> bytes:
        """A message is stored before it is sent. Whatever comes again under its label gets the same bytes."""
        run = request.terms.run
        name, journal = f"{run}-{hash_json(request.label)[:32]}.sent", self._journal(run)
        if (stored := self._store.get(name)) is None:
            if name in journal:
                raise Refused(_LOST)
            stored = self._store.setdefault(name, self._drawn(request))
        head, _, message = stored.partition(b"\n")
        if hashlib.sha256(message).hexdigest().encode() not in head:
            raise Refused(_LOST)
        if name not in journal:
            self._store[f"{run}.journal"] = json.dumps(journal | {name: _read_share(stored)}).encode()
        return message

    def _drawn(self, request: Ask | Contribute | Train) -> bytes:
        allowance = self._allowance(request.terms)
        before, worker = allowance.spent, self._worker(request.terms.snapshot)
        if isinstance(request, Ask):
            reply: Reply = Answer(worker.answer(request.arrays, allowance, request.share))
        elif isinstance(request, Train):
            reply = self._trained(request, worker, allowance)
        else:
            reply = self._part(request, worker, allowance)
        sha256 = hashlib.sha256(message := messages.encode(reply)).hexdigest()
        head = json.dumps({"format": FORMAT, "share": allowance.spent - before, "sha256": sha256})
        return f"{head}\n".encode() + message

    def _trained(self, request: Train, trainer: Trainer, allowance: Allowance) -> Answer:
        """Here the allowance only keeps count: a share is a part of the steps that were charged."""
        terms, train = request.terms, partial(trainer.train, request.arrays, request.steps)
        allowance.debit(request.steps / terms.steps)
        if self._budget:
            assert terms.charge is not None
            self._budget.pay(terms.charge)
        event = GaussianEvent("steps", terms.noise_multiplier, request.steps, terms.sampling_rate)
        return Answer(spending([event], self._noise, lambda mechanisms: train(mechanisms[event.name])))

    def _part(self, request: Contribute, worker: Worker, allowance: Allowance) -> Masked:
        terms, exact = request.terms, worker.total(request.arrays)
        if request.share:
            parts = max(1, len(request.roster) - terms.colluders)
            steps, step = noisy_part(exact, allowance, request.share, parts)
        elif terms.trusted:
            steps, step = np.rint(exact.total.ravel() / _EXACT_STEP).astype(np.int64), _EXACT_STEP
        else:
            raise Refused("A site was asked for a sum without noise.")
        hidden = self._masker(terms.run).masked(steps, request.purpose, request.roster)
        return Masked(request.purpose, step, {"steps": hidden})

    def _allowance(self, terms: Terms) -> Allowance:
        """What has left the site is in its store, so the store alone says what is spent."""
        allowance = Allowance(AllowanceEvent("site", terms.noise_multiplier), self._noise)
        journal = self._journal(terms.run)
        late = [name for name in self._store if name.startswith(f"{terms.run}-") and name not in journal]
        for share in (*journal.values(), *(_read_share(self._store.get(name) or b"") for name in late)):
            allowance.debit(share)
        return allowance

    def _journal(self, run: str) -> dict[str, float]:
        """The share of each message that was sent. It shows when one of them has been lost."""
        journal: dict[str, float] = json.loads(self._store.get(f"{run}.journal") or b"{}")
        return journal

    def _worker(self, snapshot: str) -> Any:
        if snapshot not in self._workers:
            assert self._make_worker is not None
            self._workers[snapshot] = self._make_worker(self._records(snapshot))
        return self._workers[snapshot]

    def _records(self, snapshot: str) -> list[Json]:
        """From the site's copy, which is made from the file if it is lacking and the file still agrees."""
        name = f"{snapshot}.snapshot"
        records = parse_snapshot(self._store.get(name) or b"")
        if self._id_of(records) != snapshot:
            if not self._may_copy:
                raise Refused(
                    "Its snapshot was deleted or is damaged. To copy it again from its file: hushtune approve"
                )
            if self._id_of(records := sorted(self._read(), key=hash_record)) != snapshot:
                raise Refused(
                    "Its snapshot was deleted or is damaged, and its file no longer equals it. To move to "
                    "the present content: hushtune approve --refresh"
                )
            self._store[name] = json.dumps({"format": FORMAT, "records": records}).encode()
        return records

    def _id_of(self, records: list[Json]) -> str:
        return compute_snapshot_id(self._secret, records)

    @cached_property
    def _secret(self) -> bytes:
        return self._store.setdefault("secret", secrets.token_bytes(32))


def compute_snapshot_id(secret: bytes, records: list[Json]) -> str:
    return hmac.digest(secret, hash_records(records).encode(), "sha256").hex()[:32]


def fault_to_error(site: str, fault: Fault) -> HushtuneError:
    kinds = {"absent": SiteAbsent, "input": BadInput, "refused": Refused, "failed": HushtuneError}
    return kinds[fault.kind](f"Site {site}: {fault.text}")


def parse_snapshot(snapshot: bytes) -> list[Json]:
    """Empty for one that is damaged."""
    try:
        return list(json.loads(snapshot)["records"])
    except (ValueError, KeyError, TypeError):
        return []


def _read_share(message: bytes) -> float:
    return float(json.loads(message.partition(b"\n")[0])["share"])
