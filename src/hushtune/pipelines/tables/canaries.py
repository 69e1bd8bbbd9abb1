"""Made-up neighbouring tables for the curve audit. Each kind of step gets a whole allowance."""

from collections.abc import Callable
from copy import copy
from functools import cache

import numpy as np

from hushtune.base.arrays import Floats
from hushtune.pipelines.tables.cells import kinds
from hushtune.pipelines.tables.cells.reading import USER as USER_FIELD
from hushtune.pipelines.tables.cells.schema import Column
from hushtune.pipelines.tables.recipes.aim.private import count_between_cuts, count_marginals
from hushtune.privacy.audit.curves import TELLING_MU
from hushtune.privacy.audit.experiments import DELTA, RECORD, USER, Experiment
from hushtune.privacy.events import AllowanceEvent
from hushtune.privacy.mechanisms.allowance import Allowance
from hushtune.privacy.mechanisms.gaussian import Gaussian
from hushtune.privacy.mechanisms.histograms import (
    find_frequent_values,
    noisy_histograms,
    noisy_sparse_histograms,
)
from hushtune.privacy.mechanisms.marginals import (
    Clique,
    ExactMarginals,
    ModelMarginals,
    NoisyMarginals,
    compute_errors,
    stack_marginals,
)
from hushtune.privacy.mechanisms.sums import noisy_part
from hushtune.sites.masking import sum_masked

_CROWD = 1000
_ALONE: Clique = (0,)
_PAIR: Clique = (0, 1)
_OTHER_PAIR: Clique = (2, 3)

View = Callable[[bool, Allowance], Floats]


def experiments() -> list[Experiment]:
    return [
        _experiment("schema-types", RECORD, _types),
        _experiment("schema-values", RECORD, _values, threshold_delta=DELTA / 2),
        _experiment("schema-bins", RECORD, _bins),
        _experiment("outside-schema", RECORD, _outside),
        _experiment("measure", USER, _measure),
        _experiment("select", RECORD, _select(_CROWD, is_corrected=False)),
        _experiment("select-naive", RECORD, _select(None, is_corrected=False)),
        _experiment("select-corrected", RECORD, _select(None, is_corrected=True)),
        _experiment("secure-sum", USER, _shared_noise),
    ]


def _experiment(name: str, canary: str, view: View, threshold_delta: float = 0.0) -> Experiment:
    events = [AllowanceEvent(name, 1 / TELLING_MU, threshold_delta=threshold_delta)]

    def observe(present: bool, noise: dict[str, Gaussian]) -> Floats:
        return view(present, Allowance.of(noise[name]))

    return Experiment(f"tables.{name}", canary, events, observe)


def _types(present: bool, allowance: Allowance) -> Floats:
    """The canary's cells are the only empty ones."""
    cells = kinds.classify_cells([("a", False)] + [("", False)] * present, None)
    return np.sum(noisy_histograms([cells] * 4, [kinds.KINDS] * 4, allowance, 1), axis=0)[:1]


def _values(present: bool, allowance: Allowance) -> Floats:
    """The canary adds to a common value in 15 columns, and alone holds a value in the last."""
    *common, rare = find_frequent_values(
        ["a" * (40 + present)] * 15 + ["a" * 40 + "b" * present], allowance, 1
    )
    return np.array([sum(found.get("a", 0) for found in common), "b" in rare])


def _bins(present: bool, allowance: Allowance) -> Floats:
    ticks = dict.fromkeys("abcd", np.array([0.0] + [1.0] * present))
    return np.sum(count_between_cuts(ticks, allowance, {name: [0.0, 1.0, 2.0] for name in ticks}, 1), axis=0)


def _outside(present: bool, allowance: Allowance) -> Floats:
    """The canary alone is outside the schema, and is so in all four columns."""
    bins = np.array([[-1, 0] if present else [-1]] * 4)
    return noisy_sparse_histograms(bins, 1, allowance, 1).sum(axis=0)


@cache
def _with_user(present: bool) -> ExactMarginals:
    canary = [{"a": "1", "b": "1", USER_FIELD: "canary"}] * 50 * present
    rows = [{"a": "0", "b": "0", USER_FIELD: "other"}, *canary]
    return count_marginals(rows, dict.fromkeys("ab", Column(type="category", values=[0, 1])))


def _measure(present: bool, allowance: Allowance) -> Floats:
    return NoisyMarginals(_with_user(present), allowance).measure(_ALONE, 1)[0]


def _shared_noise(present: bool, allowance: Allowance) -> Floats:
    """Three sites, each with its own allowance. The masks cancel, and would only slow the trials."""
    parts = []
    for counts in (_with_user(present), _with_user(False), _with_user(False)):
        parts.append(noisy_part(stack_marginals(counts, [_ALONE, (1,)]), copy(allowance), 1, parts=3))
    return (sum_masked(steps for steps, _ in parts) * parts[0][1]).reshape(2, 2).sum(axis=0)


def _select(total: float | None, is_corrected: bool) -> View:
    """Returns a pick between two pairs of columns. The canary moves their scores apart as far as a unit can.

    The crowd has the value 0 throughout, and the canary has 1. The first pair's error rises and the second's
    falls, and the skews of their columns, which are taken off, go the other way.
    """
    shares = {_PAIR: _rising(9), _OTHER_PAIR: _falling(9, cell=4)}
    one_ways = [_falling(3, cell=1), _falling(3, cell=1), _rising(3), _rising(3)] if is_corrected else []
    belief, weights = ModelMarginals(shares.__getitem__, total, one_ways), dict.fromkeys(shares, 7.0)
    crowd = np.zeros((4, _CROWD), np.int64)
    tables = {
        False: ExactMarginals(crowd, (3,) * 4),
        True: ExactMarginals(np.column_stack([crowd, [1] * 4]), (3,) * 4),
    }
    # A pick tells the most around even odds, so the penalties put those halfway between the two tables.
    errors = [compute_errors(table, belief, list(shares))[0] for table in tables.values()]
    penalties = {pair: (errors[0][pair] + errors[1][pair]) / 2 for pair in shares}

    def view(present: bool, allowance: Allowance) -> Floats:
        chosen = NoisyMarginals(tables[present], allowance).select(belief, weights, penalties, bool, 1)
        return np.array([chosen == _PAIR], np.float64)

    return view


def _rising(cells: int) -> Floats:
    """A model that is sure of the last cell, which nobody is in. Any further row adds to its error."""
    return np.eye(cells)[-1]


def _falling(cells: int, cell: int) -> Floats:
    """A model that is nearly right, but expects a few rows in the canary's cell."""
    return 0.995 * np.eye(cells)[0] + 0.005 * np.eye(cells)[cell]
