"""How a site's rows are used under the `heads` recipe. It runs on the site's machine.

Each reply is one `noisy_gradient`, and nothing else is sent. The claim assumes that a row's options, target
and subject depend on that row alone: see `tasks`. A unit adds the mean over its rows, clipped as one vector.
"""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from hushtune.base.arrays import Arrays, Floats
from hushtune.base.cache import Cache
from hushtune.base.errors import Refused
from hushtune.base.files import Json
from hushtune.engine.jobs import SiteJob
from hushtune.pipelines.federate.recipes.heads.tasks import task_of
from hushtune.pipelines.federate.settings import Settings
from hushtune.privacy.mechanisms.dp_sgd import noisy_gradient
from hushtune.privacy.mechanisms.gaussian import Gaussian
from hushtune.privacy.units import group_rows_by_unit, number_units

COUNT_WEIGHT = 0.25
"""Beside an embedding of length 1."""
SUBJECT_NORM = math.hypot(1, COUNT_WEIGHT)

Lesson = tuple[Floats, Floats]
"""A row's features and its target."""


class Client:
    def __init__(self, job: SiteJob[Settings]) -> None:
        cache = Cache(job.checkpoints.parent / "vectors")
        self._task = task_of(job.settings, job.site, job.models["heads.encoder"], cache)
        field = "text" if job.settings.groups_passages(job.site) else "user"
        units = group_rows_by_unit(number_units(record.get(field) for record in job.records))
        self._units = [[job.records[row] for row in rows] for rows in units]
        # It is first made before the charge: whatever can fail does so then, and the features are cached.
        self._width, self._lessons = self._task.try_out(), self._lessons_by_unit()

    def train(self, query: Arrays, steps: int, mechanism: Gaussian | None) -> Arrays:
        if mechanism is None:
            raise Refused("It was asked to train without noise.")
        total = self._gradient(query, mechanism) if "head" in query else self._subjects(mechanism)
        return {"sum": total.astype(np.float32)}

    def _subjects(self, mechanism: Gaussian) -> Floats:
        vectors = iter(self._task.embedded([self._task.subject(r) for unit in self._units for r in unit]))
        units = [[np.append(next(vectors), COUNT_WEIGHT) for _ in unit] for unit in self._units]
        return noisy_gradient(mechanism, units, _means(np.asarray), self._width + 1, SUBJECT_NORM)

    def _gradient(self, query: Arrays, mechanism: Gaussian) -> Floats:
        task, head, centre = self._task, query["head"].astype(np.float64), query["centre"]
        each = _means(lambda lesson: task.gradient(task.centred(lesson[0], centre), lesson[1], head).ravel())
        total = noisy_gradient(mechanism, self._lessons, each, head.size, task.steps.l2_clip_norm)
        return total.reshape(head.shape)

    def _lessons_by_unit(self) -> list[list[Lesson]]:
        """A unit whose rows teach nothing adds nothing."""
        options = iter(self._task.options([record for unit in self._units for record in unit]))

        def of_unit(records: Sequence[Json]) -> list[Lesson]:
            found = [
                (own.features, self._task.target(r, own)) for r, own in zip(records, options, strict=False)
            ]
            return [(features, target) for features, target in found if target is not None]

        return list(filter(None, map(of_unit, self._units)))


def _means(vector_of: Callable[..., Floats]) -> Callable[[Sequence[Sequence[object]]], Iterator[Floats]]:
    return lambda units: (sum(map(vector_of, rows), np.zeros(1)) / len(rows) for rows in units)
