"""Recording each call of a mechanism in a whole run, and handing the recorded answers to another run.

It replaces methods for the whole process, so it is used only in a process that the audit has to itself.
"""

import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from copy import copy, deepcopy
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import numpy as np
from scipy.special import expit, ndtri

from hushtune.base.arrays import Floats, Integers
from hushtune.privacy.boundary import id_check, releases
from hushtune.privacy.events import GaussianEvent
from hushtune.privacy.mechanisms import sparse_vector
from hushtune.privacy.mechanisms.allowance import Allowance, exponential_epsilon
from hushtune.privacy.mechanisms.gaussian import Gaussian, spending
from hushtune.privacy.mechanisms.sparse_vector import AboveThreshold
from hushtune.privacy.noise import Noise


@dataclass(frozen=True)
class Call:
    """One use of a mechanism. Each subclass says how far a neighbour moved its kind of input."""

    method: str
    mechanism: Any
    """A copy from just before the call, which can make the same call again."""
    charged: GaussianEvent
    """The event that the ledger holds for it."""
    exact: Any
    arguments: dict[str, Any]
    answer: Any
    sampling_rate: float = 1.0
    """The rate at which units were really sampled for it."""

    @property
    def mu(self) -> float:
        """What the call was charged, leaving any sampling aside."""
        return math.sqrt(self.arguments.get("share", 1)) / self.charged.noise_multiplier

    @property
    def parameters(self) -> tuple[object, ...]:
        """All about the call that must not depend on a unit."""
        plain = {name: value for name, value in self.arguments.items() if not callable(value)}
        return self.method, getattr(self.mechanism, "event", None), self.charged, plain, self.shape

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the exact input."""
        return np.shape(self.exact)

    def moved(self, other: Any) -> float:
        """Returns the distance of another exact input from this one, where the stated sensitivity is 1."""
        raise NotImplementedError

    def mu_borne(self, moved: float) -> float:
        """Return the mu that the call cost a unit which moved its input by so many sensitivities."""
        return moved * self.mu

    def repeat(self, exact: Any) -> Any:
        """Returns a fresh answer of the real mechanism."""
        return getattr(copy(self.mechanism), self.method)(exact, **self.arguments)


class NoisySum(Call):
    """A call that adds Gaussian noise to a sum."""

    def moved(self, other: Any) -> float:
        """Return the L2 distance of another sum from this one, in stated sensitivities."""
        return float(np.linalg.norm(other - self.exact)) / self.arguments["l2_sensitivity"]

    @property
    def noise(self) -> Floats:
        """What the call added to its input, in units of the charged standard deviation."""
        answer = self.answer
        if "parts" in self.arguments:
            steps, step = answer
            answer = steps * step
        return (np.ravel(answer) - np.ravel(self.exact)) * self.mu / self.arguments["l2_sensitivity"]


class Pick(Call):
    """A call of the exponential mechanism."""

    def moved(self, other: Any) -> float:
        """Return how far other scores are from these, in stated sensitivities.

        Adding one number to all scores changes no odds, so only the spread of the changes counts.
        """
        return float(np.ptp(other - self.exact)) / (2 * self.arguments["sensitivity"])

    def mu_borne(self, moved: float) -> float:
        """Return the mu of the part of the range that a unit used, by inverting `exponential_epsilon`."""
        return float(-2 * ndtri(expit(-moved * exponential_epsilon(self.mu) / 2)))


class ThresholdedCounts(Call):
    """A call that publishes the keys whose noisy count passes a threshold."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of tallies. Their keys are private, and may differ."""
        return (len(self.exact),)

    def moved(self, other: Any) -> float:
        """Return how far other tallies are from these, in stated sensitivities.

        The threshold's delta covers one new key in each tally, so no unit may add more than 1 to any.
        """
        changes = [
            sum(abs(mine.get(key, 0) - theirs.get(key, 0)) for key in {*mine, *theirs})
            for mine, theirs in zip(self.exact, other, strict=True)
        ]
        if max(changes, default=0) > 1:
            return float(max(changes))
        return math.sqrt(sum(changes) / max(len(changes), 1))


class Comparison(Call):
    """A count that is put to the check of ids. One charge covers all the comparisons of that check."""

    def moved(self, other: Any) -> float:
        """Return how far another count is from this one."""
        return float(abs(other - self.exact))


MECHANISMS: list[tuple[type, str, type[Call]]] = [
    (Gaussian, "add_noise", NoisySum),
    (Allowance, "add_noise", NoisySum),
    (Allowance, "add_part_of_noise", NoisySum),
    (Allowance, "exponential_choice", Pick),
    (Allowance, "thresholded_counts", ThresholdedCounts),
    (AboveThreshold, "is_above", Comparison),
]
"""Every method that turns an exact input, which is its first argument, into a noisy answer."""


class Recorder:
    """Notes each call. One that has the parameters of its counterpart in `script` gets the same answer."""

    def __init__(self, script: Sequence[Call] = ()) -> None:
        self.calls: list[Call] = []
        self._script = script
        self._charged: Sequence[GaussianEvent] = ()
        self._is_in_call = False
        self._sampling_rate = 1.0

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Record every call of a mechanism in this process, until the block ends."""
        with ExitStack() as stack:
            for owner, name, kind in MECHANISMS:
                stack.enter_context(patch.object(owner, name, self._noting(name, getattr(owner, name), kind)))
            stack.enter_context(patch.object(releases, "spending", self._spending))
            stack.enter_context(patch.object(Noise, "poisson_sample", self._take_everyone))
            yield

    def _spending(self, events: Sequence[GaussianEvent], *rest: Any) -> Any:
        """Note which events a release was charged for, and then draw it as usual."""
        self._charged = events
        return spending(events, *rest)

    def _noting(self, name: str, method: Callable[..., Any], kind: type[Call]) -> Callable[..., Any]:
        """Return a mechanism's method, wrapped so that it records each call."""
        signature = inspect.signature(method)

        def noted(*given: Any, **named: Any) -> Any:
            # One mechanism may be built on another. Only the outer call is the pipeline's.
            if self._is_in_call:
                return method(*given, **named)
            (_, mechanism), (_, exact), *arguments = signature.bind(*given, **named).arguments.items()
            before, exact = copy(mechanism), deepcopy(exact)
            self._is_in_call = True
            try:
                answer = method(*given, **named)
            finally:
                self._is_in_call = False
            if isinstance(mechanism, AboveThreshold):
                # The likelier answer, since a false alarm would halt the schedule that is being audited.
                answer = exact >= sparse_vector.threshold(mechanism.epsilon)
            call = kind(
                name,
                before,
                self._charged_for(mechanism),
                exact,
                dict(arguments),
                answer,
                self._sampling_rate,
            )
            self._sampling_rate = 1.0
            return deepcopy(self._answer_to(call))

        return noted

    def _charged_for(self, mechanism: Any) -> GaussianEvent:
        """Return the ledger's event under which a mechanism draws."""
        if isinstance(mechanism, AboveThreshold):
            return sparse_vector.build_event(id_check.EVENT, mechanism.epsilon)
        # A site gives its mechanism a name of its own, and a release across sites has only one event.
        named = [event for event in self._charged if event.name == mechanism.event.name]
        (event,) = named or self._charged
        return event

    def _answer_to(self, call: Call) -> Any:
        """Record a call, and return its counterpart's answer if it has one, or else its own."""
        number = len(self.calls)
        self.calls.append(call)
        if number < len(self._script) and self._script[number].parameters == call.parameters:
            return self._script[number].answer
        return call.answer

    def _take_everyone(self, population: int, rate: float) -> Integers:
        """Note the rate, and return every unit in place of a Poisson sample.

        Of all the samples that could be drawn, this one has the canary, and the same others in both runs.
        """
        self._sampling_rate = rate
        return np.arange(population)
