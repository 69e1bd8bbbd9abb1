"""How a site's rows are used under the `heads` recipe. It runs on the site's machine.

Each reply is one `noisy_gradient`, and nothing else is sent. `__init__.py` has the claim.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from hushtune.base.arrays import Arrays, Floats
from hushtune.base.cache import Cache
from hushtune.base.errors import Refused
from hushtune.base.files import Json
from hushtune.engine.jobs import SiteJob
from hushtune.pipelines.federate.recipes.heads.tasks import Task, build_task
from hushtune.pipelines.federate.settings import Settings
from hushtune.privacy.mechanisms.dp_sgd import noisy_gradient
from hushtune.privacy.mechanisms.gaussian import Gaussian
from hushtune.privacy.units import group_rows_by_unit, number_units

COUNT_WEIGHT = 0.25
"""What a unit adds to the count, beside an embedding of length 1."""
DOMAIN_CLIP_NORM = math.hypot(1, COUNT_WEIGHT)
"""The L2 norm to which a unit's embedding and count are clipped together."""
GRADIENT_CLIP_NORM = 0.5
"""The L2 norm to which a unit's gradient is clipped."""


class TrainingRow(NamedTuple):
    """What the head learns from one record."""

    features: Floats
    """Of each option."""
    target: Floats
    """The right choice among them."""


class HeadTrainer:
    """A site's part in both releases. It answers each request with one noisy sum over its units.

    It is first made before the charge: whatever can fail does so then, and the features are cached.
    """

    def __init__(self, task: Task, units: list[list[Json]]) -> None:
        self._task = task
        self._units = units
        self._embedding_width = task.check_encoder()
        self._training_units = _build_training_rows(task, units)

    @classmethod
    def from_job(cls, job: SiteJob[Settings]) -> "HeadTrainer":
        """Group a site's records by unit, and compute their features with a cache in the site's vault."""
        cache = Cache(job.checkpoints.parent / "vectors")
        task = build_task(job.settings, job.site, job.models["heads.encoder"], cache)
        field = job.settings.get_unit_field(job.site)
        units = group_rows_by_unit(number_units(record.get(field) for record in job.records))
        return cls(task, [[job.records[row] for row in rows] for rows in units])

    def train(self, query: Arrays, steps: int, mechanism: Gaussian | None) -> Arrays:
        """Return the noisy gradient at the head in `query` or, without one, the noisy sum of embeddings.

        Raises:
            Refused: If there is no mechanism, or `query` is neither empty nor a sound head with its centre.
        """
        if mechanism is None:
            raise Refused("It was asked to train without noise.")
        if query:
            self._check_head_and_centre(query)
            total = self._release_gradient(query["head"].astype(np.float64), query["centre"], mechanism)
        else:
            total = self._release_domain_sum(mechanism)
        return {"sum": total.astype(np.float32)}

    def _check_head_and_centre(self, query: Arrays) -> None:
        """Raise `Refused` unless `query` holds a head and a centre of finite floats, in the task's shapes.

        It reads no row. In the gradients, a wrong shape would fail only at a site with a row to train on.
        """
        width = self._embedding_width
        shapes = {"head": self._task.get_head_shape(width), "centre": (width,)}
        if {name: array.shape for name, array in query.items()} != shapes:
            raise Refused("It was sent a head or a centre of the wrong shape.")
        if not all(array.dtype.kind == "f" and np.isfinite(array).all() for array in query.values()):
            raise Refused("It was sent a head or a centre whose values are not finite floats.")

    def _release_domain_sum(self, mechanism: Gaussian) -> Floats:
        """Return the noisy sum of each unit's mean embedding, followed by the weighted count of units."""
        texts = [self._task.get_domain_text(record) for unit in self._units for record in unit]
        embeddings = iter(self._task.embed_texts(texts))
        means = [_average(np.append(next(embeddings), COUNT_WEIGHT) for _ in unit) for unit in self._units]
        # Each unit's vector is ready, so it stands for its own "gradient".
        return noisy_gradient(mechanism, means, iter, self._embedding_width + 1, DOMAIN_CLIP_NORM)

    def _release_gradient(self, head: Floats, centre: Floats, mechanism: Gaussian) -> Floats:
        """Return the noisy sum of each unit's mean gradient at `head`, shaped as the head is."""
        task = self._task

        def compute_unit_gradients(units: Sequence[list[TrainingRow]]) -> Iterator[Floats]:
            """Yield each unit's mean gradient over its rows, as a flat vector."""
            for rows in units:
                yield _average(
                    task.compute_gradient(
                        task.centre_features(row.features, centre), row.target, head
                    ).ravel()
                    for row in rows
                )

        total = noisy_gradient(
            mechanism, self._training_units, compute_unit_gradients, head.size, GRADIENT_CLIP_NORM
        )
        return total.reshape(head.shape)


def _build_training_rows(task: Task, units: list[list[Json]]) -> list[list[TrainingRow]]:
    """Return each unit's rows with their features and targets, leaving out any that teach nothing."""
    all_options = iter(task.list_options([record for unit in units for record in unit]))
    training_units = []
    for unit in units:
        rows = []
        for record in unit:
            options = next(all_options)
            target = task.build_target(record, options)
            if target is not None:
                rows.append(TrainingRow(options.features, target))
        if rows:
            training_units.append(rows)
    return training_units


def _average(vectors: Iterable[Floats]) -> Floats:
    """Return the mean of one or more vectors, without holding them all at once."""
    total, count = np.zeros(1), 0
    for vector in vectors:
        total = total + vector
        count += 1
    return total / count
