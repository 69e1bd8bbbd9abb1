"""Made-up neighbouring inputs on which `hushtune audit` runs the tuned recipe's releases."""

import numpy as np

from hushtune.data.tables import Arrays
from hushtune.preferences.canaries import RECORD, USER, experiment
from hushtune.preferences.settings import Settings
from hushtune.preferences.trials import settings_with
from hushtune.privacy.audit import Experiment
from hushtune.privacy.gaussian import Floats


def experiments() -> list[Experiment]:
    return [*_tastes(), *_camps(), *_reward(), *_holdout()]


def _tastes() -> list[Experiment]:
    """The crowd's taste lies along one axis, and the canary's at 45 degrees."""
    crowd = np.tile([1.0, 0.0], (40, 1))

    def view(released: Arrays) -> Floats:
        return np.append(released["basis"][0] * released["basis"][1], released["noisy_count"])

    inputs = _raters(crowd, np.full((50, 2), 1000.0))
    return [experiment("pca", USER, _settings(1.85), inputs, {}, view)]


def _camps() -> list[Experiment]:
    """Two camps of opposite taste. The canary joins the first, and pulls its centre sideways."""
    crowd = np.repeat([[1.0, 0.0], [-1.0, 0.0]], [90, 60], axis=0)

    def view(released: Arrays) -> Floats:
        return np.append(released["centres"][0], released["noisy_sizes"][0])

    parents = {"pca": {"basis": np.eye(2), "noisy_count": np.array([150.0])}}
    inputs = _raters(crowd, np.tile([1000.0, 800.0], (50, 1)))
    return [experiment("cluster", USER, _settings(3.4), inputs, parents, view)]


def _reward() -> list[Experiment]:
    """The crowd is one zero row, so the weights are the canary's gradients and the noise."""
    return [
        experiment("reward", name, _settings(1.3), _raters(np.zeros((1, 1)), canary), _ONE_CAMP, _weights)
        for name, canary in ((RECORD, np.array([[1000.0]])), (USER, np.ones((50, 1))))
    ]


def _holdout() -> list[Experiment]:
    """The canary is held out, and its longer replies win where the crowd's lose."""

    def view(released: Arrays) -> Floats:
        return released["holdout"][:2].ravel()

    def held(inputs: Arrays) -> Arrays:
        lengths = np.where(inputs["units"][:, None] < 40, [9, 10], [10, 9])
        apart = {f"held.{name}": rows for name, rows in (inputs | {"lengths": lengths}).items()}
        return {name: rows[:0] for name, rows in inputs.items()} | apart

    inputs = {present: held(rows) for present, rows in _raters(np.ones((40, 1)), -np.ones((50, 1))).items()}
    return [experiment("reward", f"{USER}, held out", _settings(1.3, holdout=0.5), inputs, _ONE_CAMP, view)]


_ONE_CAMP: dict[str, Arrays] = {"pca": {}, "cluster": {"noisy_sizes": np.ones(1), "shares": np.ones(1)}}


def _weights(released: Arrays) -> Floats:
    return released["weights"].ravel()


def _settings(epsilon: float, holdout: float | None = None) -> Settings:
    """`epsilon` is the whole run's, chosen so that the stage's share of it is near 1."""
    few_steps = {"pca.dimensions": 1, "cluster.iterations": 1, "tuned.steps": 2}
    return settings_with(
        {"privacy": {"epsilon": epsilon, "unit": "user"}, "data.holdout": holdout, **few_steps}
    )


def _raters(crowd: Floats, canary: Floats) -> dict[bool, Arrays]:
    """Each row of `crowd` is a rater who votes so twice, and all rows of `canary` are one more."""
    rows = np.concatenate([np.repeat(crowd, 2, axis=0), canary])
    units = np.minimum(np.arange(len(rows)) // 2, len(crowd))
    whole = {"differences": rows, "units": units, "angles": np.zeros(len(rows)), "calibrating": units < 0}
    return {True: whole, False: {name: values[: 2 * len(crowd)] for name, values in whole.items()}}
