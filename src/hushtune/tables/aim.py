"""AIM (McKenna, Mullins, Sheldon and Miklau, 2022): choose a marginal that the model gets wrong, measure it,
and refit. `select` and `measure` alone see exact counts."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Protocol

import numpy as np

from hushtune.data.tables import Arrays
from hushtune.means import Rounds
from hushtune.privacy.allowance import Allowance
from hushtune.privacy.gaussian import Floats
from hushtune.tables.counts import Counts
from hushtune.tables.descent import refitted
from hushtune.tables.measurements import Clique, Findings, Measurement, expected_noise, total_of
from hushtune.tables.model import Model
from hushtune.tables.workload import within_reach

SELECTING = 0.1
"""The part of a round's share that pays for its choice."""
STEPS = 60
_ROUNDS_PER_COLUMN = 16


class Exact(Protocol):
    def __getitem__(self, clique: Clique, /) -> Floats: ...


def run(
    counts: Counts, candidates: dict[Clique, float], megabytes: float, allowance: Allowance, rounds: Rounds
) -> list[Measurement]:
    columns = len(counts.sizes)
    share = 1 / (_ROUNDS_PER_COLUMN * columns)
    start = paid(
        rounds, allowance, lambda: Findings(one_ways(counts, columns, allowance, 1 / _ROUNDS_PER_COLUMN))
    )
    measured = start.measurements
    model = refitted(Model(counts.sizes), measured, total_of(measured), 3 * STEPS)
    while allowance.left > 1e-6:
        if allowance.left < 2 * share:
            share = allowance.left
        room, total = megabytes * (allowance.spent + share), total_of(measured)
        step = partial(one_round, counts, model, total, candidates, room, allowance, share)
        measured += paid(rounds, allowance, step).measurements
        before, model = model, refitted(model, measured, total_of(measured), STEPS)
        # Annealing: half the noise, once a measurement no longer moves the model.
        if _learnt_little(before, model, measured[-1], total):
            share *= 4
    return measured


def paid(rounds: Rounds, allowance: Allowance, draw: Callable[[], Findings]) -> Findings:
    """A round that is replayed takes from the allowance what it took when it was drawn."""
    before = allowance.spent

    def drawn() -> Arrays:
        found = draw()
        return Findings(found.measurements, {**found.facts, "share": allowance.spent - before}).to_arrays()

    found = Findings.from_arrays(rounds.next(drawn))
    if allowance.spent == before:
        allowance.debit(found.facts["share"])
    return found


def one_ways(counts: Exact, columns: int, allowance: Allowance, share: float) -> list[Measurement]:
    return [measure(counts, (column,), allowance, share / columns) for column in range(columns)]


def one_round(
    counts: Exact,
    model: Model,
    total: float,
    candidates: dict[Clique, float],
    megabytes: float,
    allowance: Allowance,
    share: float,
) -> Findings:
    sigma = allowance.sigma((1 - SELECTING) * share)
    weights = within_reach(candidates, model.sizes, sigma, total, megabytes)
    errors, sensitivity = errors_of(counts, model, list(weights), total)
    chosen = select(errors, sensitivity, weights, model, sigma, megabytes, allowance, SELECTING * share)
    return Findings([measure(counts, chosen, allowance, (1 - SELECTING) * share)] if chosen else [])


def errors_of(
    counts: Exact, model: Model, cliques: list[Clique], total: float
) -> tuple[dict[Clique, float], float]:
    """How wrong the model is on each clique, and the sensitivity of that. `total` must be public or noisy."""
    return {clique: distance(counts[clique], total, model, clique) for clique in cliques}, 1


def distance(counts: Floats, total: float, model: Model, clique: Clique) -> float:
    return float(np.abs(counts - total * model.marginal(clique).ravel()).sum())


def select(
    errors: Mapping[Clique, float],
    sensitivity: float,
    weights: Mapping[Clique, float],
    model: Model,
    sigma: float,
    megabytes: float,
    allowance: Allowance,
    share: float,
) -> Clique | None:
    """Favours what a measurement would improve most. A unit must move no error by more than `sensitivity`."""
    cliques = list(weights)
    scores = np.array([weights[c] * (errors[c] - expected_noise(sigma, model.cells(c))) for c in cliques])
    reach = sensitivity * max(weights.values(), default=1)
    chosen = allowance.choose(scores, reach, share, lambda number: model.has_room(cliques[number], megabytes))
    return None if chosen is None else cliques[chosen]


def measure(counts: Exact, clique: Clique, allowance: Allowance, share: float) -> Measurement:
    return Measurement(clique, allowance.add_noise(counts[clique], 1, share), allowance.sigma(share))


def _learnt_little(before: Model, after: Model, last: Measurement, total: float) -> bool:
    moved = distance(total * before.marginal(last.clique).ravel(), total, after, last.clique)
    return moved <= expected_noise(last.sigma, last.counts.size)
