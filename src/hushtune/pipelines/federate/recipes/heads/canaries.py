"""A made-up site of the `heads` recipe for the curve audit, with and without one user."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from hushtune.base.arrays import Arrays, Floats
from hushtune.pipelines.federate.recipes.heads.private import HeadTrainer
from hushtune.pipelines.federate.recipes.heads.tasks import Classify
from hushtune.privacy.audit.experiments import USER, Experiment
from hushtune.privacy.audit.steps import experiments_by_step
from hushtune.privacy.events import GaussianEvent
from hushtune.privacy.mechanisms.gaussian import Gaussian

_EMBEDDINGS = {"crowd": [1.0, 0.0], "canary": [0.0, 1.0]}
_CROWD = [{"text": "crowd", "targets": '["a"]'}]
_CANARY = [{"text": "canary", "targets": '["b"]'}] * 50


class _ClassifyByLookup(Classify):
    """Classification with no encoder: each text names its own embedding."""

    def embed_texts(self, texts: Sequence[str]) -> Floats:
        """Look up each text's made-up embedding."""
        return np.array([_EMBEDDINGS[text] for text in texts])

    def check_encoder(self) -> int:
        """Return the width of the made-up embeddings."""
        return 2


def build_experiments() -> list[Experiment]:
    """Return the audit's experiments on a site's reply in `assign`, and on its reply in `contrast`."""
    queries: dict[str, Arrays] = {"assign": {}, "contrast": {"head": np.zeros((2, 3)), "centre": np.zeros(2)}}
    experiments: list[Experiment] = []
    for stage, query in queries.items():
        events = [GaussianEvent(stage, 1.0)]
        experiments += experiments_by_step("federate.heads", USER, events, partial(_get_reply, stage, query))
    return experiments


def _get_reply(stage: str, query: Arrays, present: bool, noise: dict[str, Gaussian]) -> Arrays:
    """Return a made-up site's noisy reply to one request, with or without the canary among its units."""
    units = [_CROWD, _CANARY] if present else [_CROWD]
    return HeadTrainer(_ClassifyByLookup(Path(), 0, ["a", "b"]), units).train(query, 1, noise[stage])
