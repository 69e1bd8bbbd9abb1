"""Scoring synthetic rows against public real ones: the workload error, and a classifier's AUC."""

from collections.abc import Iterable, Sequence

import numpy as np

from hushtune.base.arrays import Floats, Integers
from hushtune.base.files import Json
from hushtune.pipelines.tables.cells.coding import NO_BIN, assign_bins, parse_ticks
from hushtune.pipelines.tables.cells.schema import Schema
from hushtune.privacy.mechanisms.marginals import Clique

_MOST_TRAINING_ROWS, _MOST_FOLDED_ROWS, _FOLDS = 200_000, 50_000, 5


def compute_workload_error(one: Integers, other: Integers, workload: Iterable[Clique]) -> float:
    """Return the mean L1 distance, from 0 to 2, between two tables of bin numbers on these marginals."""
    return float(
        np.mean([_compute_l1_distance(one[list(clique)], other[list(clique)]) for clique in workload])
    )


def _compute_l1_distance(one: Integers, other: Integers) -> float:
    """Return the L1 distance between the joint distributions of two tables' columns of bin numbers.

    It goes over the cells that occur, since a marginal may have more than memory holds.
    """
    cells = np.zeros(one.shape[1] + other.shape[1], np.int64)
    for column in np.concatenate([one, other], axis=1):
        cells = cells * (column.max() + 1) + column
        if cells.max() > 2**20:
            cells = np.unique(cells, return_inverse=True)[1]
    weights = np.repeat([1 / one.shape[1], -1 / other.shape[1]], [one.shape[1], other.shape[1]])
    return float(np.abs(np.bincount(cells, weights)).sum())


def compute_auc(
    train: Sequence[Json], test: Sequence[Json], schema: Schema, target: str, seed: int
) -> float | None:
    """Train boosted trees on `train` to predict the target, and return their AUC on `test`.

    There are 100 trees of depth 4. The target's bins are its classes, each taken against the rest. The result
    is None without another column, or with one class alone among the test rows.
    """
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.metrics import roc_auc_score

    (inputs, labels), (test_inputs, truth) = (
        _build_examples(r, schema, target) for r in (train[:_MOST_TRAINING_ROWS], test)
    )
    classes = np.unique(truth)
    if len(classes) < 2 or len(schema) < 2:
        return None
    if len(np.unique(labels)) < 2:
        return 0.5
    kinds = [c.type == "category" and c.value_bins < 255 for name, c in schema.items() if name != target]
    trees = HistGradientBoostingClassifier(
        max_iter=100, max_depth=4, early_stopping=False, categorical_features=kinds, random_state=seed
    )
    # It cannot bin a column that holds no value.
    inputs[:, np.isnan(inputs).all(axis=0)] = 0
    chances = dict(zip(trees.fit(inputs, labels).classes_, trees.predict_proba(test_inputs).T, strict=True))
    return float(np.mean([roc_auc_score(truth == c, chances.get(c, np.zeros(len(truth)))) for c in classes]))


def cross_validate_auc(real: Sequence[Json], schema: Schema, target: str, seed: int) -> float | None:
    """Return the AUC that real rows reach in place of synthetic ones, by five-fold cross-validation."""
    order = np.random.default_rng(seed).permutation(len(real))[:_MOST_FOLDED_ROWS]
    folds = [[real[row] for row in order[number::_FOLDS]] for number in range(_FOLDS)]
    found = [
        compute_auc(
            [row for other in folds if other is not fold for row in other], fold, schema, target, seed
        )
        for fold in folds
    ]
    return None if None in found else float(np.mean(np.array(found)))


def _build_examples(rows: Sequence[Json], schema: Schema, target: str) -> tuple[Floats, Integers]:
    """Return the feature matrix and the class numbers of the rows that have a target."""
    labels = assign_bins([row[target] for row in rows], schema[target])
    features = np.zeros((len(rows), len(schema) - 1))
    for number, name in enumerate(name for name in schema if name != target):
        texts, column = [row[name] for row in rows], schema[name]
        if column.type == "category":
            bins = assign_bins(texts, column)
            features[:, number] = np.where(bins == NO_BIN, np.nan, bins)
        else:
            features[:, number] = np.clip(parse_ticks(texts, column), -1e18, 1e18)
    return features[labels != NO_BIN], labels[labels != NO_BIN]
