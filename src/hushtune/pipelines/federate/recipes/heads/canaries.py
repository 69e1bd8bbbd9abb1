"""A made-up site of the `heads` recipe for the curve audit, with and without one user."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from hushtune.base.arrays import Arrays, Floats
from hushtune.pipelines.federate.recipes.heads.private import Client
from hushtune.pipelines.federate.recipes.heads.tasks import Classify
from hushtune.privacy.audit.experiments import USER, Experiment
from hushtune.privacy.audit.steps import experiments_by_step
from hushtune.privacy.events import GaussianEvent
from hushtune.privacy.mechanisms.gaussian import Gaussian

_VECTORS = {"crowd": [1.0, 0.0], "canary": [0.0, 1.0]}


class _Lookup(Classify):
    """Stands in for the encoder: each text names its own embedding."""

    def embedded(self, texts: Sequence[str]) -> Floats:
        return np.array([_VECTORS[text] for text in texts])


class _Site(Client):
    def __init__(self, present: bool) -> None:
        self._task, self._width = _Lookup(Path(), 0, ["a", "b"]), 2
        self._units = [[{"text": "crowd", "targets": '["a"]'}]]
        if present:
            self._units.append([{"text": "canary", "targets": '["b"]'}] * 50)
        self._lessons = self._lessons_by_unit()


def experiments() -> Iterator[Experiment]:
    queries: dict[str, Arrays] = {"assign": {}, "contrast": {"head": np.zeros((2, 3)), "centre": np.zeros(2)}}
    for stage, query in queries.items():
        events = [GaussianEvent(stage, 1.0)]
        yield from experiments_by_step("federate.heads", USER, events, partial(_reply, stage, query))


def _reply(stage: str, query: Arrays, present: bool, noise: dict[str, Gaussian]) -> Arrays:
    return _Site(present).train(query, 1, noise[stage])
