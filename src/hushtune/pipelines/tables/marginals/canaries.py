"""Made-up neighbouring tables that the recipes' audit experiments share. Each gets a whole allowance."""

from collections.abc import Callable

import numpy as np

from hushtune.base.arrays import Floats
from hushtune.base.files import Json
from hushtune.pipelines.tables.cells.reading import USER
from hushtune.pipelines.tables.cells.schema import Column, Schema
from hushtune.privacy.audit.curves import TELLING_MU
from hushtune.privacy.audit.experiments import Experiment
from hushtune.privacy.events import AllowanceEvent
from hushtune.privacy.mechanisms.allowance import Allowance
from hushtune.privacy.mechanisms.gaussian import Gaussian
from hushtune.privacy.mechanisms.marginals import (
    Clique,
    ExactMarginals,
    ModelMarginals,
    NoisyMarginals,
    compute_errors,
)

CROWD = 1000
"""The number of rows beside the canary's, in an experiment on selection."""
_PAIR: Clique = (0, 1)
_OTHER_PAIR: Clique = (2, 3)

View = Callable[[bool, Allowance], Floats]
"""From whether the canary is present, and an allowance, to what an attacker sees."""


def build_experiment(name: str, canary: str, view: View, threshold_delta: float = 0.0) -> Experiment:
    """Return the audit's experiment on one kind of noisy step, which spends a whole allowance in `view`."""
    events = [AllowanceEvent(name, 1 / TELLING_MU, threshold_delta=threshold_delta)]

    def observe(present: bool, noise: dict[str, Gaussian]) -> Floats:
        """Run the step once, with or without the canary."""
        return view(present, Allowance.of(noise[name]))

    return Experiment(f"tables.{name}", canary, events, observe)


def build_user_table(present: bool) -> tuple[list[Json], Schema]:
    """Return a table of two columns and its schema: one user's row and, if `present`, 50 of a canary."""
    rows = [{"a": "0", "b": "0", USER: "other"}]
    if present:
        rows += [{"a": "1", "b": "1", USER: "canary"}] * 50
    return rows, dict.fromkeys("ab", Column(type="category", values=[0, 1]))


def build_selection_view(total: float | None, subtracts_skew: bool) -> View:
    """Return a selection between two marginals, whose scores the canary moves apart as far as a unit can.

    The crowd has the value 0 throughout, and the canary has 1. The first pair's error rises and the second's
    falls, and the skews of their columns, which are taken off, go the other way.
    """
    shares = {_PAIR: _build_wrong_model(9), _OTHER_PAIR: _build_model_expecting(9, cell=4)}
    one_ways = []
    if subtracts_skew:
        one_ways = [_build_model_expecting(3, cell=1)] * 2 + [_build_wrong_model(3)] * 2
    expected, weights = ModelMarginals(shares.__getitem__, total, one_ways), dict.fromkeys(shares, 7.0)
    crowd = np.zeros((4, CROWD), np.int64)
    tables = {
        False: ExactMarginals(crowd, (3,) * 4),
        True: ExactMarginals(np.column_stack([crowd, [1] * 4]), (3,) * 4),
    }
    # A selection tells the most around even odds, so the penalties put those halfway between the two tables.
    errors = [compute_errors(table, expected, list(shares))[0] for table in tables.values()]
    penalties = {pair: (errors[0][pair] + errors[1][pair]) / 2 for pair in shares}

    def view(present: bool, allowance: Allowance) -> Floats:
        """Return 1 if the first pair is selected, and else 0."""
        chosen = NoisyMarginals(tables[present], allowance).select(expected, weights, penalties, bool, 1)
        return np.array([chosen == _PAIR], np.float64)

    return view


def _build_wrong_model(cells: int) -> Floats:
    """Return a distribution that is sure of the last cell, which is empty. Any row adds to its error."""
    return np.eye(cells)[-1]


def _build_model_expecting(cells: int, cell: int) -> Floats:
    """Return a distribution that is nearly right, but expects a few rows in `cell`, the canary's."""
    return 0.995 * np.eye(cells)[0] + 0.005 * np.eye(cells)[cell]
