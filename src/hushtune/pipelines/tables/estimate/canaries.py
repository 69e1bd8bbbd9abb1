"""The audit's experiments on the noisy steps that estimate and widen a schema."""

import numpy as np

from hushtune.base.arrays import Floats
from hushtune.pipelines.tables.cells import kinds
from hushtune.pipelines.tables.estimate.private import count_between_cuts
from hushtune.pipelines.tables.marginals.canaries import build_experiment
from hushtune.privacy.audit.experiments import DELTA, RECORD, Experiment
from hushtune.privacy.mechanisms.allowance import Allowance
from hushtune.privacy.mechanisms.histograms import (
    find_frequent_values,
    noisy_histograms,
    noisy_sparse_histograms,
)


def list_experiments() -> list[Experiment]:
    """Return an audit experiment for each kind of noisy step in estimating a schema."""
    return [
        build_experiment("schema-types", RECORD, _observe_types),
        build_experiment("schema-values", RECORD, _observe_values, threshold_delta=DELTA / 2),
        build_experiment("schema-bins", RECORD, _observe_bins),
        build_experiment("outside-schema", RECORD, _observe_outside),
    ]


def _observe_types(present: bool, allowance: Allowance) -> Floats:
    """Return the noisy count of empty cells in four columns, where only the canary's are empty."""
    texts = ["a", ""] if present else ["a"]
    cells = kinds.classify_cells([(text, False) for text in texts], None)
    return np.sum(noisy_histograms([cells] * 4, [kinds.KINDS] * 4, allowance, 1), axis=0)[:1]


def _observe_values(present: bool, allowance: Allowance) -> Floats:
    """Return the noisy count of a common value in 15 columns, and whether the canary's own value got out."""
    common, last = ["a"] * 40, ["a"] * 40
    if present:
        common.append("a")
        last.append("b")
    *in_common, in_last = find_frequent_values([common] * 15 + [last], allowance, 1)
    return np.array([sum(found.get("a", 0) for found in in_common), "b" in in_last])


def _observe_bins(present: bool, allowance: Allowance) -> Floats:
    """Return the noisy counts of two ranges in four columns, where the canary alone is in the second."""
    ticks = dict.fromkeys("abcd", np.array([0.0, 1.0] if present else [0.0]))
    return np.sum(count_between_cuts(ticks, allowance, {name: [0.0, 1.0, 2.0] for name in ticks}, 1), axis=0)


def _observe_outside(present: bool, allowance: Allowance) -> Floats:
    """Return the noisy count of cells outside the schema, where the canary alone is, in all four columns."""
    bins = np.array([[-1, 0] if present else [-1]] * 4)
    return noisy_sparse_histograms(bins, 1, allowance, 1).sum(axis=0)
