"""Made-up neighbouring inputs on which `hushtune audit` runs the tuned recipe's releases."""

import numpy as np

from hushtune.base.arrays import Arrays, Floats
from hushtune.pipelines.preferences import budget, private
from hushtune.pipelines.preferences.benchmark.trials import settings_with
from hushtune.pipelines.preferences.canaries import USER, experiment
from hushtune.pipelines.preferences.settings import Settings
from hushtune.privacy.audit import Experiment
from hushtune.privacy.mechanisms.gaussian import Gaussian


def experiments() -> list[Experiment]:
    return [_tastes(), _clusters(), _reward(), _holdout()]


def _tastes() -> Experiment:
    """The crowd's taste lies along one axis, and the canary's at 45 degrees."""
    crowd = np.tile([1.0, 0.0], (40, 1))

    def view(released: Arrays) -> Floats:
        return np.append(released["basis"][0] * released["basis"][1], released["noisy_count"])

    inputs = _raters(crowd, np.full((50, 2), 1000.0))
    return experiment("pca", USER, _settings(1.85), inputs, {}, view)


def _clusters() -> Experiment:
    """Two clusters of opposite taste. The canary joins the first, and pulls its centre sideways."""
    crowd = np.repeat([[1.0, 0.0], [-1.0, 0.0]], [90, 60], axis=0)

    def view(released: Arrays) -> Floats:
        return np.append(released["centres"][0], released["noisy_sizes"][0])

    parents = {"pca": {"basis": np.eye(2), "noisy_count": np.array([150.0])}}
    inputs = _raters(crowd, np.tile([1000.0, 800.0], (50, 1)))
    return experiment("cluster", USER, _settings(3.4), inputs, parents, view)


def _reward() -> Experiment:
    """The crowd is one zero row, so the weights are the canary's gradients and the noise."""
    parents: dict[str, Arrays] = {"pca": {}, "cluster": {"noisy_sizes": np.ones(1), "shares": np.ones(1)}}
    inputs = _raters(np.zeros((1, 1)), np.full((50, 1), 1000.0))
    return experiment("reward", USER, _settings(1.3), inputs, parents, lambda made: made["weights"].ravel())


def _holdout() -> Experiment:
    """Most of the crowd goes against the reward and against length, and the canary with both."""
    crowd = np.repeat([[-1.0], [1.0]], [80, 20], axis=0)
    settings, inputs = _settings(3.4, held_out=0.5), _raters(crowd, np.ones((50, 1)))

    def observe(present: bool, noise: dict[str, Gaussian]) -> Floats:
        margins = inputs[present]["differences"]
        held = inputs[present] | {"lengths": np.where(margins > 0, [10, 9], [9, 10])}
        return private.holdout_rates(margins, np.ones(1), held, noise["holdout"])[:, 0]

    events = [event for event in budget.events(settings)["reward"] if event.name == "holdout"]
    return Experiment("preferences.holdout", USER, events, settings.privacy.delta, observe)


def _settings(epsilon: float, held_out: float | None = None) -> Settings:
    """`epsilon` is the whole run's, chosen so that the stage's share of it is near 1."""
    few_steps = {"pca.dimensions": 1, "cluster.iterations": 1, "tuned.steps": 2}
    return settings_with(
        {"privacy": {"epsilon": epsilon, "unit": "user"}, "data.holdout": held_out, **few_steps}
    )


def _raters(crowd: Floats, canary: Floats) -> dict[bool, Arrays]:
    """Each row of `crowd` is a rater who votes so twice, and all rows of `canary` are one more."""
    rows = np.concatenate([np.repeat(crowd, 2, axis=0), canary])
    units = np.minimum(np.arange(len(rows)) // 2, len(crowd))
    whole = {"differences": rows, "units": units, "angles": np.zeros(len(rows)), "calibrating": units < 0}
    return {True: whole, False: {name: values[: 2 * len(crowd)] for name, values in whole.items()}}
