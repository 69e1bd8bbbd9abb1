"""A site of a federation: the one place where its file is opened. It runs as a Ray actor or in process."""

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
_LOST = (
    "A message that it has sent is lost or damaged, and is never drawn again. Put the message's file back "
    "in the site's vault, if you have a copy."
)


class SiteAbsent(BadInput):
    """A site, or its file, is not there."""


class Worker(Protocol):
    """What a pipeline computes on one site's records, for sums and private answers."""

    def total(self, query: Arrays) -> BoundedSum:
        """Return the site's exact part of a sum, with its sensitivity. The site adds the noise."""

    def answer(self, query: Arrays, allowance: Allowance, share: float) -> Arrays:
        """Return a private answer to a query. It is sent as it is, so it must come through `allowance`."""


class Trainer(Protocol):
    """What a pipeline trains on one site's records."""

    def train(self, query: Arrays, steps: int, mechanism: Gaussian | None) -> Arrays:
        """Run `steps` of training from the state in `query`, and return the result.

        It is sent as it is. Under a charge, the rows may reach it only through `mechanism`.
        """


class Budget(Protocol):
    """A budget in the site's own ledger."""

    def record_site_folder(self) -> None:
        """Note in the budget's vault that the site holds copies of its records."""

    def check(self, cost: Json) -> None:
        """Raise `Refused` unless the site's own budget can bear this cost."""

    def pay(self, charge: Json) -> None:
        """Enter a charge in the site's own ledger, only once however often this is called."""


Guard = Callable[[Callable[[], bytes]], bytes]


class Site:
    """One holder of data, which answers the coordinator's requests and never spends beyond a run's terms."""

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
        """Set up a site. It reads nothing until a request needs it.

        Args:
            read: Reads the records of the site's file.
            make_worker: Builds the pipeline's `Worker` or `Trainer` from a snapshot's records.
            store: Keeps the site's secret, its snapshots and the messages that it has sent.
            guard: Runs each request. It must turn every error into a `HushtuneError` that holds nothing of
                the data.
            noise: The source of noise. None is the operating system's entropy.
            budget: The site's own budget, if it has one.
            screen: Returns the preflight's findings in some records.
            stamp: While it gives the same text, `read` gives the same records.
            may_copy: If false, the site works on its stored snapshots alone: whether the file still equals a
                lost one is for an operator to learn.
        """
        self._read, self._make_worker, self._store, self._guard = read, make_worker, store, guard
        self._noise, self._budget, self._screen, self._stamp = noise or Noise(), budget, screen, stamp
        self._may_copy = may_copy
        self._workers: dict[str, Any] = {}
        self._masker = cache(lambda run: Masker(self._secret, run))

    def handle(self, request: bytes) -> bytes:
        """Return the encoded reply to an encoded request. An error becomes a `Fault`."""
        try:
            return self._guard(lambda: self._dispatch(request))
        except SiteAbsent as error:
            fault = Fault("absent", str(error))
        except BadInput as error:
            fault = Fault("input", str(error))
        except HushtuneError as error:
            fault = Fault("refused" if isinstance(error, Refused) else "failed", str(error))
        return messages.encode(fault)

    def _dispatch(self, content: bytes) -> bytes:
        """Decode a request, carry it out by its kind, and return the encoded reply."""
        request = messages.decode(content)
        _check_names(request)
        match request:
            case messages.Identify():
                return messages.encode(self._identify(request.accepted))
            case messages.Screen():
                return messages.encode(messages.Findings(self._screen_file(request.snapshot)))
            case messages.Hold():
                return messages.encode(self._hold(request))
            case messages.RollCall():
                self._load_worker(request.terms.snapshot)
                return messages.encode(messages.Present(self._masker(request.terms.run).public_key))
            case Train() if not request.terms.noise_multiplier:
                trainer: Trainer = self._load_worker(request.terms.snapshot)
                return messages.encode(Answer(trainer.train(request.arrays, request.steps, None)))
            case Ask() | Contribute() | Train():
                return self._reply_once(request)
        raise HushtuneError("A site was sent a reply, and takes only requests.")

    def _identify(self, accepted: list[str] | None) -> Reply:
        """Reply with the id of the file's present content, which is cached while the file is unchanged."""
        stamp = self._stamp()
        known = self._store.get(f"{stamp}.stamp") if stamp else None
        if known:
            return messages.Snapshot(known.decode())
        records = self._read()
        if accepted is not None and hash_records(records) not in accepted:
            raise Refused("The budget is a sample's, and the file is not the bundled sample. Set data.name.")
        snapshot = self._compute_id(records)
        if stamp and stamp == self._stamp():
            self._store[f"{stamp}.stamp"] = snapshot.encode()
        return messages.Snapshot(snapshot)

    def _screen_file(self, snapshot: str | None) -> list[list[str]]:
        """Return the preflight's findings in the file or, given a snapshot, whether records have left it."""
        if snapshot is None:
            assert self._screen is not None
            return self._screen(self._read())
        before, present = parse_snapshot(self._store.get(f"{snapshot}.snapshot") or b""), self._read()
        is_whole = self._compute_id(present) == snapshot or (before and contains_all(present, before))
        return [] if is_whole else [["outdated", "Records have left its file."]]

    def _hold(self, request: messages.Hold) -> Reply:
        """Check the cost against the site's own budget, and make sure that it has a copy of the snapshot."""
        if self._budget and request.cost:
            self._budget.check(request.cost)
        elif self._budget:
            self._budget.record_site_folder()
        if self._make_worker:
            self._load_worker(request.snapshot)
        else:
            self._load_snapshot(request.snapshot)
        return messages.Snapshot(request.snapshot)

    def _reply_once(self, request: Ask | Contribute | Train) -> bytes:
        """Return the stored reply under the request's label, drawing and storing it first if there is none.

        A message is stored before it is sent, so whatever comes again under its label gets the same bytes.
        """
        run = request.terms.run
        name, journal = f"{run}-{hash_json(request.label)[:32]}.sent", self._read_journal(run)
        if (stored := self._store.get(name)) is None:
            if name in journal:
                raise Refused(_LOST)
            stored = self._store.setdefault(name, self._draw_reply(request))
        head, _, message = stored.partition(b"\n")
        if hashlib.sha256(message).hexdigest().encode() not in head:
            raise Refused(_LOST)
        if name not in journal:
            self._store[f"{run}.journal"] = json.dumps(journal | {name: _read_share(stored)}).encode()
        return message

    def _draw_reply(self, request: Ask | Contribute | Train) -> bytes:
        """Compute a new noisy reply, and return it behind a line that gives its cost and its checksum."""
        allowance = self._load_allowance(request.terms)
        before, worker = allowance.spent, self._load_worker(request.terms.snapshot)
        if isinstance(request, Ask):
            reply: Reply = Answer(worker.answer(request.arrays, allowance, request.share))
        elif isinstance(request, Train):
            reply = self._train(request, worker, allowance)
        else:
            reply = self._compute_masked_part(request, worker, allowance)
        message = messages.encode(reply)
        sha256 = hashlib.sha256(message).hexdigest()
        head = json.dumps({"format": FORMAT, "share": allowance.spent - before, "sha256": sha256})
        return f"{head}\n".encode() + message

    def _train(self, request: Train, trainer: Trainer, allowance: Allowance) -> Answer:
        """Run the requested steps of private training, after paying from the site's own budget if it has one.

        Here the allowance only keeps count: a share is a part of the steps that were charged.
        """
        terms, train = request.terms, partial(trainer.train, request.arrays, request.steps)
        allowance.debit(request.steps / terms.steps)
        if self._budget:
            assert terms.charge is not None
            self._budget.pay(terms.charge)
        event = GaussianEvent("steps", terms.noise_multiplier, request.steps, terms.sampling_rate)
        return Answer(spending([event], self._noise, lambda mechanisms: train(mechanisms[event.name])))

    def _compute_masked_part(self, request: Contribute, worker: Worker, allowance: Allowance) -> Masked:
        """Compute the site's part of a secure sum, and add its share of the noise and its masks."""
        terms, exact = request.terms, worker.total(request.arrays)
        if request.share:
            parts = max(1, len(request.roster) - terms.colluders)
            steps, step = noisy_part(exact, allowance, request.share, parts)
        elif terms.trusted:
            steps, step = np.rint(exact.total.ravel() / _EXACT_STEP).astype(np.int64), _EXACT_STEP
        else:
            raise Refused("A site was asked for a sum without noise.")
        hidden = self._masker(terms.run).add_masks(steps, request.purpose, request.roster)
        return Masked(request.purpose, step, {"steps": hidden})

    def _load_allowance(self, terms: Terms) -> Allowance:
        """Return the run's allowance, less what the messages that were sent have spent.

        Whatever has left the site is in its store, so the store alone says what is spent.
        """
        allowance = Allowance(AllowanceEvent("site", terms.noise_multiplier), self._noise)
        journal = self._read_journal(terms.run)
        late = [name for name in self._store if name.startswith(f"{terms.run}-") and name not in journal]
        for share in (*journal.values(), *(_read_share(self._store.get(name) or b"") for name in late)):
            allowance.debit(share)
        return allowance

    def _read_journal(self, run: str) -> dict[str, float]:
        """Return the share that each sent message spent, by its name. This shows when one has been lost."""
        journal: dict[str, float] = json.loads(self._store.get(f"{run}.journal") or b"{}")
        return journal

    def _load_worker(self, snapshot: str) -> Any:
        """Return the pipeline's worker for a snapshot, building it at first use."""
        if snapshot not in self._workers:
            assert self._make_worker is not None
            self._workers[snapshot] = self._make_worker(self._load_snapshot(snapshot))
        return self._workers[snapshot]

    def _load_snapshot(self, snapshot: str) -> list[Json]:
        """Return a snapshot's records from the site's copy.

        A missing copy is made from the file, if the file still has that content and the site may copy.
        """
        name = f"{snapshot}.snapshot"
        records = parse_snapshot(self._store.get(name) or b"")
        if self._compute_id(records) != snapshot:
            if not self._may_copy:
                raise Refused(
                    "Its snapshot was deleted or is damaged. To copy it again from its file: hushtune approve"
                )
            records = sorted(self._read(), key=hash_record)
            if self._compute_id(records) != snapshot:
                raise Refused(
                    "Its snapshot was deleted or is damaged, and its file no longer equals it. To move to "
                    "the present content: hushtune approve --refresh"
                )
            self._store[name] = json.dumps({"format": FORMAT, "records": records}).encode()
        return records

    def _compute_id(self, records: list[Json]) -> str:
        """Return the snapshot id that these records have at this site."""
        return compute_snapshot_id(self._secret, records)

    @cached_property
    def _secret(self) -> bytes:
        """The site's random secret, which is made and stored at first use."""
        return self._store.setdefault("secret", secrets.token_bytes(32))


def compute_snapshot_id(secret: bytes, records: list[Json]) -> str:
    """Return a digest of records that is keyed by a site's secret, and does not depend on their order."""
    return hmac.digest(secret, hash_records(records).encode(), "sha256").hex()[:32]


def fault_to_error(site: str, fault: Fault) -> HushtuneError:
    """Return the exception that the coordinator raises for a site's `Fault`."""
    kinds = {"absent": SiteAbsent, "input": BadInput, "refused": Refused, "failed": HushtuneError}
    return kinds[fault.kind](f"Site {site}: {fault.text}")


def parse_snapshot(snapshot: bytes) -> list[Json]:
    """Return the records in a site's stored snapshot, or none if it is damaged."""
    try:
        return list(json.loads(snapshot)["records"])
    except (ValueError, KeyError, TypeError):
        return []


def _check_names(request: messages.Request | Reply) -> None:
    """Raise `Refused` unless the run and the snapshot that a request names are safe in a file's name."""
    match request:
        case messages.RollCall() | Ask() | Contribute() | Train():
            messages.require_plain_name(request.terms.run, "run")
            messages.require_plain_name(request.terms.snapshot, "snapshot")
        case messages.Hold() | messages.Screen() if request.snapshot is not None:
            messages.require_plain_name(request.snapshot, "snapshot")


def _read_share(message: bytes) -> float:
    """Return the share of the allowance that a stored message spent, from its first line."""
    return float(json.loads(message.partition(b"\n")[0])["share"])
