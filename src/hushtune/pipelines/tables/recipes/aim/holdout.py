"""The holdout: units that are kept out of the schema and the marginals, and counted with noise on their own.

A hash of its id, or of its content and its number among equal records, decides whether a unit is held out. So
one more unit moves no other. Which counts are taken follows from the settings and the noisy marginals.
"""

import math
import random
from collections import Counter
from collections.abc import Sequence

import numpy as np
from scipy.special import logit, softmax

from hushtune.base.arrays import Floats, Integers
from hushtune.base.files import Json, hash_json
from hushtune.pipelines.tables.cells.reading import USER
from hushtune.pipelines.tables.cells.schema import Column, Schema, list_bin_counts, parse_schema
from hushtune.pipelines.tables.marginals.carrying import carry_over
from hushtune.pipelines.tables.marginals.measurements import (
    Measurement,
    MeasurementSet,
    add_measurements,
    estimate_row_count,
)
from hushtune.pipelines.tables.marginals.workload import build_workload, list_target_pairs, select_measurable
from hushtune.pipelines.tables.settings import Settings
from hushtune.privacy.mechanisms.allowance import Allowance
from hushtune.privacy.mechanisms.marginals import Clique, ExactMarginals, stack_marginals
from hushtune.privacy.mechanisms.sums import noisy_total

SHARE = 0.15
"""The holdout's part of a plan's precision."""
_SCORES_SHARE = 0.3
# Where scores are cut, in log odds above those of a class as a whole.
_SCORE_CUTS = np.array([-3, -2, -1.2, -0.6, -0.2, 0.2, 0.6, 1.2, 2, 3])
# With more classes than this, each has too few held-out rows beside its noise.
_MOST_CLASSES = 10
_FIT_STEPS = 300


def split_rows(rows: Sequence[Json], share: float | None) -> tuple[Sequence[Json], list[Json]]:
    """Split the rows into those to learn from and those held out, by a hash of each unit.

    `share` is the chance that a unit is held out. With None, none is.
    """
    if share is None:
        return rows, []
    kept, held, seen = list[Json](), list[Json](), Counter[str]()
    for row in rows:
        if USER in row:
            unit = row[USER]
        else:
            # Equal records are numbered, or a table of few columns would lose whole cells to the holdout.
            # One more record then adds one number, and changes no other.
            content = hash_json(row)
            seen[content] += 1
            unit = [content, seen[content]]
        is_held = int(hash_json(["holdout", unit])[:12], 16) < share * 16**12
        (held if is_held else kept).append(row)
    return kept, held


class Holdout:
    """The held-out rows, which are read only by noisy counts.

    The methods take `measured`, the noisy marginals of the other rows. They return the held-out rows'
    marginals, and under `scores` the counts from which an AUC follows.
    """

    def __init__(self, codes: Integers, units: Integers, schema: Schema, allowance: Allowance) -> None:
        """Hold the rows: `codes` has a row of bin numbers for each column, and `units` each record's unit."""
        self._codes, self._units, self._allowance = codes, units, allowance
        self._schema, self._sizes = schema, list_bin_counts(schema)

    def count_first(self, settings: Settings, measured: list[Measurement]) -> MeasurementSet:
        """Choose which marginals of a first release's holdout to count, and count them with noise."""
        target, scores = settings.data.target, None
        classes = self._list_classes(target) if target else []
        if target and classes:
            scores = self._count_scores(measured, target, classes)
        share = settings.data.holdout or 0.0
        cliques = self._choose_marginals(settings, rows=estimate_row_count(measured) * share / (1 - share))
        return MeasurementSet(self._count_marginals(cliques), {"scores": scores})

    def count_batch(
        self, settings: Settings, measured: list[Measurement], earlier: MeasurementSet
    ) -> MeasurementSet:
        """Count with noise, in a batch's holdout, the same marginals as `earlier`, and add the two up."""
        narrow = parse_schema(dict(sorted(earlier.facts["schema"].items())))
        target, old_scores, scores = settings.data.target, earlier.facts["scores"], None
        if target and old_scores and _has_same_classes(narrow[target], self._schema[target]):
            scores = self._count_scores(measured, target, old_scores["classes"])
            scores["counts"] = np.add(scores["counts"], old_scores["counts"]).tolist()
            scores["sigma"] = math.hypot(scores["sigma"], old_scores["sigma"])
        old = carry_over(earlier.measurements, narrow, self._schema)
        new = self._count_marginals([measurement.clique for measurement in old])
        return MeasurementSet(list(map(add_measurements, old, new)), {"scores": scores})

    def _choose_marginals(self, settings: Settings, rows: float) -> list[Clique]:
        """Choose every column, and up to as many marginals of the workload that the noise would not drown.

        With the default workload and a target, those are each column with the target. `rows` is about how
        many are held out.
        """
        names = list(self._schema)
        wanted = list_target_pairs(settings, names) or build_workload(
            names, settings.marginals.workload, None
        )
        relations = dict.fromkeys((clique for clique in wanted if len(clique) > 1), 1.0)
        sigma = self._allowance.sigma(self._allowance.left, math.sqrt(2 * len(names)))
        # With a quarter of the rows, the noise's L1 size stays under a half.
        measurable = list(select_measurable(relations, self._sizes, sigma, rows / 4, megabytes=1))
        chosen = random.Random(0).sample(measurable, min(len(measurable), len(names)))
        return [(column,) for column in range(len(names))] + sorted(chosen)

    def _count_marginals(self, cliques: list[Clique]) -> list[Measurement]:
        """Count these marginals with noise, for all that is left of the allowance."""
        exact = stack_marginals(ExactMarginals(self._codes, self._sizes, self._units), cliques)
        noisy, sigma = noisy_total(exact, self._allowance, self._allowance.left)
        ends = np.cumsum([math.prod(self._sizes[column] for column in clique) for clique in cliques])
        parts = np.split(noisy, ends[:-1])
        return [Measurement(clique, counts, sigma) for clique, counts in zip(cliques, parts, strict=True)]

    def _list_classes(self, target: str) -> list[int]:
        """List the target's bins that are each scored against the rest. Of two, one says it all."""
        column = self._schema[target]
        if len(self._schema) < 2 or not 2 <= column.value_bins <= _MOST_CLASSES:
            return []
        if column.value_bins == 2:
            return [0]
        # Which rows count as `other` may change from batch to batch.
        return list(range(column.value_bins - bool(column.other)))

    def _count_scores(self, measured: list[Measurement], target: str, classes: list[int]) -> Json:
        """Count with noise the rows by how likely the model finds each class, and by whether they have it.

        The counts are shaped (class, score, 2). A row's score depends on that row and the noisy marginals
        alone. A row without a target counts nowhere.
        """
        place = list(self._schema).index(target)
        has_target = self._codes[place] < self._schema[target].value_bins
        codes, units = self._codes[:, has_target], self._units[has_target]
        chances, overall = _predict_classes(codes, measured, list(self._schema.values()), place)
        columns = []
        for number in classes:
            scores = _compute_log_odds(chances[:, number]) - _compute_log_odds(overall[number])
            columns += [np.searchsorted(_SCORE_CUTS, scores), codes[place] == number]
        counts = ExactMarginals(np.array(columns, np.int64), (len(_SCORE_CUTS) + 1, 2) * len(classes), units)
        cliques: list[Clique] = [(first, first + 1) for first in range(0, len(columns), 2)]
        noisy, sigma = noisy_total(stack_marginals(counts, cliques), self._allowance, _SCORES_SHARE)
        return {"classes": classes, "counts": noisy.reshape(len(classes), -1, 2).tolist(), "sigma": sigma}


def _has_same_classes(narrow: Column, wide: Column) -> bool:
    """Tell whether the target's bins kept their numbers when it was widened. Listed categories always do."""
    return narrow.type == "category" or np.array_equal(narrow.cuts, wide.cuts)


def _predict_classes(
    codes: Integers, measured: list[Measurement], columns: list[Column], target: int
) -> tuple[Floats, Floats]:
    """Fit a model to `measured`, and return its chance of each class for each row, and overall."""
    from hushtune.pipelines.tables.marginals.descent import refit_model
    from hushtune.pipelines.tables.marginals.model import Model

    sizes, classes = tuple(column.size for column in columns), columns[target].value_bins
    model = refit_model(Model(sizes), measured, estimate_row_count(measured), _FIT_STEPS)
    logits = np.zeros((codes.shape[1], sizes[target]))
    for clique, potential in model.potentials.items():
        if target in clique:
            others = tuple(codes[column] for column in clique if column != target)
            logits += np.moveaxis(potential, clique.index(target), -1)[others]
    overall = model.marginal((target,))[:classes] + 1e-12
    return softmax(logits[:, :classes], axis=1), overall / overall.sum()


def _compute_log_odds(chances: Floats) -> Floats:
    """Convert probabilities to log odds, which are kept finite."""
    return logit(np.clip(chances, 1e-9, 1 - 1e-9))
