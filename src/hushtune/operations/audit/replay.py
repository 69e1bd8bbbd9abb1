"""The replay audit: whole histories are run without a canary and recorded, and then run again with it.

The second run gets the recorded answer at each call of a mechanism. So if the canary reaches the outside only
through the mechanisms, all that leaves the vault is the same in both. It needs no statistics.
"""

import hashlib
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from difflib import ndiff
from pathlib import Path

import numpy as np

from hushtune.engine.workspace import LOCK_FILE
from hushtune.operations.audit.histories import Neighbours, Step, Subject
from hushtune.operations.audit.repeatable import repeatable_ids
from hushtune.operations.audit.sandbox import CommandResult, Sandbox
from hushtune.privacy.accounting import compute_epsilon
from hushtune.privacy.audit.calls import Call, Comparison, NoisySum, Recorder
from hushtune.privacy.audit.curves import gaussian_mu
from hushtune.privacy.audit.findings import REPLAY, AuditFinding
from hushtune.privacy.events import GaussianEvent
from hushtune.privacy.ledger.accounts import Budget

# A float64 sum is exact to far more digits than this, so a further change is rounding.
_DIGITS = 6
# An input with no bound at all would be too slow to account for, and this much refutes any of the claims.
_MOST_MU = 10.0
# In standard deviations. It is a few steps of the noise's grid, to which the input is rounded.
_SAME_NOISE = 1e-6
# The claim does not cover how long a stage takes.
_DURATION = re.compile(r" in \d+ s$", re.MULTILINE)

History = tuple[Step, ...]


@dataclass(frozen=True)
class _Outcome:
    """What one step did."""

    printed: CommandResult
    calls: list[Call]
    budget: Budget
    published: dict[str, str]
    """The digest of each file that the claim covers."""
    state: Path


class Replayer:
    """Runs and compares a subject's histories.

    Histories that begin alike share those steps, which run only once.
    """

    def __init__(self, subject: Subject, sandbox: Sandbox) -> None:
        self._subject, self._sandbox = subject, sandbox
        self._outcomes: dict[tuple[History, History], _Outcome] = {}
        self._day = _today()
        self._calls: list[Call] = []

    def recorded_calls(self) -> list[Call]:
        """Returns one call for each set of parameters in the histories without the canary."""
        return list(self._calls)

    def replay(self, neighbours: Neighbours) -> AuditFinding:
        """Compares the two histories step by step, up to the first step in which they differ."""
        finding = self._compare(neighbours)
        # Two things change by themselves. Charges are published with their day, and some libraries log a
        # warning only once in a process, which the history without the canary then gets, since it runs first.
        may_be_a_warning = len(finding.faults) == 1 and ": stderr has this only without" in finding.faults[0]
        if may_be_a_warning or self._day != _today():
            self._day, self._outcomes = _today(), {}
            finding = self._compare(neighbours)
        return finding

    def _compare(self, neighbours: Neighbours) -> AuditFinding:
        """Run both histories, and return a finding with the faults of the first step that differs."""
        faults: list[str] = []
        pairs: list[tuple[Call, Call]] = []
        for number, step in enumerate(neighbours.without, 1):
            without = tuple(neighbours.without[:number])
            recorded = self._outcome(without, without)
            replayed = self._outcome(tuple(neighbours.with_canary[:number]), without)
            pairs += zip(recorded.calls, replayed.calls, strict=False)
            where = f"Step {number}, hushtune {' '.join(step.command[:2])}"
            found = [
                *_find_differences(step, recorded, replayed),
                *_find_uncharged_terms(replayed.calls, self._subject.honest_sites),
            ]
            faults = [f"{where}: {fault}" for fault in found]
            if faults:
                break
        # Before the first charge there is no delta yet, and nothing is borne at any.
        claimed, delta = (
            replayed.budget.epsilon_spent,
            replayed.budget.delta_spent or replayed.budget.delta_cap,
        )
        events = _events_borne(pairs)
        borne = compute_epsilon(events, delta, near=claimed or None) if events else 0.0
        if borne > claimed:
            faults.append(f"The unit bore epsilon {borne:.4g}, and the ledger's total is {claimed:g}.")
        return AuditFinding(
            audit=REPLAY,
            mechanism=self._subject.name,
            canary=neighbours.canary,
            mu_claimed=gaussian_mu(claimed, delta),
            mu_lower_bound=gaussian_mu(borne, delta),
            epsilon_claimed=claimed,
            epsilon_lower_bound=borne,
            delta=delta,
            trials=len(pairs),
            faults=tuple(faults),
        )

    def _outcome(self, history: History, without: History) -> _Outcome:
        """Return what a history's last step did, running it once. Its mechanisms answer as in `without`."""
        if (history, without) not in self._outcomes:
            self._outcomes[history, without] = self._run(history, without)
        return self._outcomes[history, without]

    def _run(self, history: History, without: History) -> _Outcome:
        """Run a history's last step from the state before it, and record what it did."""
        sandbox, step, is_recording = self._sandbox, history[-1], history == without
        recorder = Recorder(() if is_recording else self._outcome(without, without).calls)
        if len(history) == 1:
            sandbox.clear(self._subject.models)
        else:
            sandbox.restore(self._outcome(history[:-1], without[:-1]).state)
        sandbox.write(dict(step.files))
        with repeatable_ids(len(history)), recorder.listening():
            printed = sandbox.run(step.command)
        has_failed = printed.status != 0 and not step.may_fail
        # An operator may be refused because of the canary, but then there is nothing left to compare.
        if has_failed and (is_recording or not step.is_unattended):
            raise sandbox.failure(self._subject.name, step.command, printed)
        if is_recording and step.draws and not recorder.calls:
            raise sandbox.failure(
                self._subject.name, step.command, printed._replace(stderr="It drew no noise.")
            )
        for call in recorder.calls if is_recording else ():
            if all(call.parameters != other.parameters for other in self._calls):
                self._calls.append(call)
        return _Outcome(
            printed,
            recorder.calls,
            sandbox.budget(),
            _digest_published_files(sandbox.workspace),
            sandbox.save(),
        )


def _today() -> date:
    """Return today's date in UTC."""
    return datetime.now(UTC).date()


def _digest_published_files(workspace: Path) -> dict[str, str]:
    """Return the digest of the lock file and of each file under out/."""
    paths = [workspace / LOCK_FILE, *sorted((workspace / "out").rglob("*"))]
    return {
        path.relative_to(workspace).as_posix(): hashlib.sha256(path.read_bytes()).hexdigest()
        for path in paths
        if path.is_file()
    }


def _find_differences(step: Step, recorded: _Outcome, replayed: _Outcome) -> Iterator[str]:
    """Yields each way in which the canary shows, other than through a mechanism's answer."""
    if step.is_unattended:
        yield from _differences_in_print(recorded.printed, replayed.printed)
    if recorded.budget.charges != replayed.budget.charges:
        counts = (
            f"{len(recorded.budget.charges)} without the unit, and {len(replayed.budget.charges)} with it"
        )
        yield f"the charges differ ({counts})."
    # The noise is measured against these events, so they must be the ledger's own.
    paid = [event for charge in replayed.budget.charges for event in charge["events"]]
    for name in sorted({call.charged.name for call in replayed.calls if call.charged.to_json() not in paid}):
        yield f"noise was drawn for {name} under an event that the ledger lacks."
    yield from _differences_in_calls(recorded.calls, replayed.calls)
    if recorded is not replayed and _has_same_noise(recorded.calls, replayed.calls):
        yield "both runs drew the same noise."
    names = sorted({name for name, _ in recorded.published.items() ^ replayed.published.items()})
    if names:
        more = f" and {len(names) - 3} more" if len(names) > 3 else ""
        yield f"these files differ: {', '.join(names[:3])}{more}."


def _find_uncharged_terms(calls: Sequence[Call], honest_sites: int) -> Iterator[str]:
    """Yields the first call that samples more units, or counts on more sites' noise, than was charged."""
    for call in calls:
        if call.sampling_rate != call.charged.sampling_rate:
            yield f"a call for {call.charged.name} samples at another rate than was charged."
            return
        if call.arguments.get("parts", 1) > honest_sites:
            yield f"a site's part of {call.charged.name} counts on the noise of too many sites."
            return


def _has_same_noise(recorded: Sequence[Call], replayed: Sequence[Call]) -> bool:
    """Returns whether a noisy sum got the same noise in both runs, as it would from a fixed seed."""
    # Among thousands of sums, a single number could agree by chance.
    return any(
        call.noise.size > 1 and np.allclose(call.noise, again.noise, rtol=0, atol=_SAME_NOISE)
        for call, again in zip(recorded, replayed, strict=False)
        if isinstance(call, NoisySum) and isinstance(again, NoisySum) and call.parameters == again.parameters
    )


def _differences_in_print(recorded: CommandResult, replayed: CommandResult) -> Iterator[str]:
    """Yield each difference in two commands' exit status, standard output and standard error."""
    if recorded.status != replayed.status:
        yield f"the exit status is {recorded.status} without the unit, and {replayed.status} with it."
    for stream in ("stdout", "stderr"):
        without, with_canary = (_DURATION.sub("", getattr(each, stream)) for each in (recorded, replayed))
        changes = [line for line in ndiff(without.splitlines(), with_canary.splitlines()) if line[0] in "+-"]
        # A line that the unit adds says more than the lines that a failure cuts off.
        added = [line for line in changes if line[0] == "+"]
        if added:
            yield f"{stream} has this only with the unit: {added[0][2:].strip()}"
        elif changes:
            yield f"{stream} has this only without the unit: {changes[0][2:].strip()}"


def _differences_in_calls(recorded: Sequence[Call], replayed: Sequence[Call]) -> Iterator[str]:
    """Yield the first difference in two runs' calls of mechanisms that the sensitivities do not allow."""
    for call, again in zip(recorded, replayed, strict=False):
        if call.parameters != again.parameters:
            yield f"the parameters of a call for {call.charged.name} differ."
            return
        moved = round(call.moved(again.exact), _DIGITS)
        # Written so that an input which is not a number fails too.
        if not moved <= 1:
            yield f"an input for {call.charged.name} moved by {moved:.4g} times its sensitivity."
            return
    if len(recorded) != len(replayed):
        yield f"there are {len(recorded)} calls of mechanisms without the unit, and {len(replayed)} with it."


def _events_borne(pairs: Sequence[tuple[Call, Call]]) -> list[GaussianEvent]:
    """Returns events that cost what the calls cost this one unit, going by how far it moved them."""
    counts: Counter[GaussianEvent] = Counter()
    for call, again in pairs:
        moved = round(call.moved(again.exact), _DIGITS) if call.parameters == again.parameters else 0
        if moved > 0:
            charged = call.charged
            event = GaussianEvent(
                charged.name, 1 / min(call.mu_borne(moved), _MOST_MU), 1, charged.sampling_rate
            )
            counts[event] = 1 if isinstance(call, Comparison) else counts[event] + 1
    return [replace(event, count=count) for event, count in counts.items()]
