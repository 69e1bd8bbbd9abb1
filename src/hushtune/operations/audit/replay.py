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

from hushtune.engine.workspace import LOCK_FILE
from hushtune.operations.audit.histories import Neighbours, Step, Subject
from hushtune.operations.audit.repeatable import repeatable_ids
from hushtune.operations.audit.sandbox import CommandResult, Sandbox
from hushtune.privacy.accounting import compute_epsilon
from hushtune.privacy.audit.calls import Call, Comparison, Recorder
from hushtune.privacy.audit.curves import gaussian_mu
from hushtune.privacy.audit.findings import REPLAY, AuditFinding
from hushtune.privacy.events import GaussianEvent
from hushtune.privacy.ledger.accounts import Budget

# A float64 sum is exact to far more digits than this, so a further change is rounding.
_DIGITS = 6
# An input with no bound at all would be too slow to account for, and this much refutes any of the claims.
_MOST_MU = 10.0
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
    """Histories that begin alike share those steps, which run only once."""

    def __init__(self, subject: Subject, sandbox: Sandbox) -> None:
        self._subject, self._sandbox = subject, sandbox
        self._outcomes: dict[tuple[History, History], _Outcome] = {}
        self._day = _today()

    def recorded_calls(self) -> list[Call]:
        """Returns one call for each set of parameters in the histories without the canary."""
        calls: list[Call] = []
        for (history, without), outcome in self._outcomes.items():
            for call in outcome.calls if history == without else ():
                if all(call.parameters != other.parameters for other in calls):
                    calls.append(call)
        return calls

    def replay(self, neighbours: Neighbours) -> AuditFinding:
        """Compares the two histories step by step, up to the first step in which they differ."""
        finding = self._compare(neighbours)
        # Two things change by themselves. Charges are published with their day, and some libraries log a
        # warning only once in a process. Neither is likely to do so again at a second try.
        may_be_a_warning = len(finding.faults) == 1 and ": stderr " in finding.faults[0]
        if may_be_a_warning or self._day != _today():
            self._day, self._outcomes = _today(), {}
            finding = self._compare(neighbours)
        return finding

    def _compare(self, neighbours: Neighbours) -> AuditFinding:
        faults: list[str] = []
        pairs: list[tuple[Call, Call]] = []
        for number, step in enumerate(neighbours.without, 1):
            without = tuple(neighbours.without[:number])
            recorded = self._outcome(without, without)
            replayed = self._outcome(tuple(neighbours.with_canary[:number]), without)
            pairs += zip(recorded.calls, replayed.calls, strict=False)
            where = f"Step {number}, hushtune {' '.join(step.command[:2])}"
            faults = [f"{where}: {fault}" for fault in _find_differences(step, recorded, replayed)]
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
        """Returns that of the history's last step. Its mechanisms answer as they did in `without`."""
        if (history, without) not in self._outcomes:
            self._outcomes[history, without] = self._run(history, without)
        return self._outcomes[history, without]

    def _run(self, history: History, without: History) -> _Outcome:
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
        return _Outcome(
            printed,
            recorder.calls,
            sandbox.budget(),
            _digest_published_files(sandbox.workspace),
            sandbox.save(),
        )


def _today() -> date:
    return datetime.now(UTC).date()


def _digest_published_files(workspace: Path) -> dict[str, str]:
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
    names = sorted({name for name, _ in recorded.published.items() ^ replayed.published.items()})
    if names:
        more = f" and {len(names) - 3} more" if len(names) > 3 else ""
        yield f"these files differ: {', '.join(names[:3])}{more}."


def _differences_in_print(recorded: CommandResult, replayed: CommandResult) -> Iterator[str]:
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
    """Yields the first only, since all that follows it may differ too."""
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
