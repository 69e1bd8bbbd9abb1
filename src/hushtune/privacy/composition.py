"""How charges add up, and whether they fit under a cap. It reads only what `privacy.json` publishes.

Each plan is mu-GDP but for a slack (`accounting.gaussian_bound`). For any two neighbours it is then a
post-processing of one Gaussian query and one (0, slack)-DP query (Dong, Roth and Su, arXiv 1905.02383).
Each kind of query has its own filter, which holds when a plan is chosen after seeing earlier results:

- The squares of the mus add up to at most the square of the mu that gives (epsilon, delta / 2) of the cap
  (Smith and Thakurta, "Fully Adaptive Composition for Gaussian Differential Privacy", 2022).
- The slacks add up to at most delta / 2 (Rogers, Roth, Ullman and Vadhan, "Privacy Odometers and
  Filters", 2016).

The two compose concurrently to the cap (Vadhan and Zhang, "Concurrent Composition Theorems for Differential
Privacy", 2023). The halves are fixed: a split that followed the results would not be valid.

The theorems hold for each pair of neighbours apart, so a plan that leaves a unit out costs that unit nothing
(Koskela, Tobaben and Honkela, "Individual Privacy Accounting with Gaussian Differential Privacy", 2023).
"""

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

from hushtune.base.errors import Refused
from hushtune.base.files import Json
from hushtune.privacy.accounting import gaussian_bound, gaussian_epsilon, round_up
from hushtune.privacy.events import GaussianEvent

FILTER, BASIC = "gaussian-filter/1", "basic-composition/1"
RULES = (FILTER, BASIC)
MOST_COUNTED = 100


class Cost(NamedTuple):
    """An (epsilon, delta) of differential privacy."""

    epsilon: float
    delta: float


def choose_rule(charges: Sequence[Json], cap: Cost) -> str:
    """Return the rule by which charges add up: the Gaussian filter, or plain sums if these do not fit it.

    That happens when one plan takes the whole cap. Give the first plan before it is paid for: a rule must not
    be chosen by its results.
    """
    return FILTER if fits_under_cap(charges, cap, FILTER) else BASIC


def fits_under_cap(charges: Sequence[Json], cap: Cost, rule: str) -> bool:
    """Return whether, by this rule of composition, the charges keep every unit within the cap."""
    if rule == BASIC:
        return all(_is_within(_sum(borne), cap) for borne in iter_overlapping_charges(charges))
    return all(
        slack <= cap.delta / 2 * (1 + 1e-12) and gaussian_epsilon(mu, cap.delta / 2) <= cap.epsilon
        for mu, slack in map(_gaussian, iter_overlapping_charges(charges))
    )


def count_repeats_that_fit(charges: Sequence[Json], repeated: Json, cap: Cost, rule: str) -> int:
    """Return how many more charges like `repeated` the cap has room for, up to `MOST_COUNTED`."""

    def passes_cap(count: int) -> bool:
        """Return whether so many more would not fit."""
        return not fits_under_cap([*charges, *[repeated | {"id": "further"}] * count], cap, rule)

    return bisect_left(range(1, MOST_COUNTED + 1), True, key=passes_cap)


def compute_total(charges: Sequence[Json], cap: Cost | None = None) -> Cost:
    """Return the most that any one unit has borne, had the plans' sizes been fixed in advance.

    It is given at the sum of their deltas, or at the cap's delta where either figure would otherwise pass the
    cap.
    """
    costs = [_compose(borne, cap) for borne in iter_overlapping_charges(charges)]
    return Cost(max(cost.epsilon for cost in costs), max(cost.delta for cost in costs))


def compute_total_mu(charges: Sequence[Json]) -> tuple[float | None, float]:
    """Return a mu and a slack such that the charges are mu-GDP for every unit, but for a chance of the slack.
    The mu is None if some of their events are unknown."""
    mus, slacks = zip(*map(_gaussian, iter_overlapping_charges(charges)), strict=True)
    return None if math.isinf(max(mus)) else round_up(max(mus)), round_up(max(slacks))


def recount(charges: Sequence[Json], unit: str) -> list[Json]:
    """Return the charges as they must be counted. Format 2 took a record for new by its content, so an
    edited one may be in every batch. Its terms name no `key`, and under the user unit it used the id."""
    counted: list[Json] = []
    for charge in charges:
        if "batch" in charge and "key" not in charge["batch"] and unit == "record":
            charge = charge | {"batch": build_unproved_terms(counted)}
        counted.append(charge)
    return counted


def build_unproved_terms(earlier: Sequence[Json]) -> Json:
    """Return the terms of a batch that may share units with all the earlier charges."""
    return {"apart_from": [], "adds_to": [c["id"] for c in earlier if "batch" in c], "key": None}


def has_unproved_batches(charges: Sequence[Json]) -> bool:
    """Return whether any charge is a batch with no proof that its units were new."""
    return any(charge.get("batch", {}).get("key", "") is None for charge in charges)


def iter_overlapping_charges(charges: Sequence[Json]) -> Iterator[list[Json]]:
    """Yield every set of charges that one unit may be in, going by the last batch that has it.

    A batch holds no unit of the whole-file charges that it is `apart_from`, and none of another batch, but
    for those that it `adds_to`. Each of those may stand for several of its cost that share no unit.
    """
    whole = [charge for charge in charges if "batch" not in charge]
    yield whole
    for last in (charge for charge in charges if "batch" in charge):
        apart_from, adds_to = last["batch"]["apart_from"], last["batch"]["adds_to"]
        others = [charge for charge in charges if charge["id"] in adds_to] if adds_to else []
        yield [*(charge for charge in whole if charge["id"] not in apart_from), *others, last]


def _compose(charges: Sequence[Json], cap: Cost | None) -> Cost:
    """Return the tightest cost of charges that one unit is in."""
    added = _sum(charges)
    if len(charges) < 2:
        return added
    mu, slack = _gaussian(charges)
    tight = Cost(min(_epsilon(mu, added.delta - slack), added.epsilon), added.delta)
    if cap is None or _is_within(tight, cap):
        return tight
    at_cap = Cost(_epsilon(mu, cap.delta - slack), cap.delta)
    return at_cap if at_cap.epsilon <= max(cap.epsilon, added.epsilon) else tight


def _epsilon(mu: float, delta: float) -> float:
    """Return the epsilon of a mu-GDP mechanism at `delta`, rounded up to four digits."""
    epsilon = gaussian_epsilon(mu, delta)
    return math.inf if math.isinf(epsilon) else round_up(epsilon)


def _sum(charges: Sequence[Json]) -> Cost:
    """Add up the charges' epsilons and deltas, in decimal so that they reach a cap exactly."""
    return Cost(*(float(sum(Decimal(repr(charge[name])) for charge in charges)) for name in Cost._fields))


def _is_within(cost: Cost, cap: Cost) -> bool:
    """Return whether neither the epsilon nor the delta is above the cap's."""
    return cost.epsilon <= cap.epsilon and cost.delta <= cap.delta


def _gaussian(charges: Sequence[Json]) -> tuple[float, float]:
    """Return the mu and the slack of the charges together. The mu is infinite if an event is unknown."""
    try:
        bounds = [_bound(tuple(map(GaussianEvent.from_json, c["events"])), c["delta"]) for c in charges]
    except Refused:
        return math.inf, 0.0
    return math.hypot(*(mu for mu, _ in bounds)), sum(slack for _, slack in bounds)


@lru_cache(maxsize=256)
def _bound(events: tuple[GaussianEvent, ...], delta: float) -> tuple[float, float]:
    """Return the mu and the slack of one charge's events, from a cache."""
    return gaussian_bound(events, delta) if events else (math.inf, 0.0)
