"""kNN-LM: p = (1 - weight) p_lm + weight p_knn, where p_knn is a softmax over the neighbours' distances."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hushtune.base.arrays import Floats
from hushtune.pipelines.datastore.search import Neighbours
from hushtune.pipelines.datastore.settings import Knn

KS = (16, 64, 256, 1024)
_WEIGHTS = np.arange(0, 0.96, 0.05).round(2).tolist()
# Times the typical spread of a query's distances, whose scale differs from model to model.
_TEMPERATURES = 2 ** np.arange(-7, 1.1, 0.5)


@dataclass(frozen=True)
class Mix:
    weight: float
    k: int
    temperature: float

    def shares(self, neighbours: Neighbours) -> NDArray[np.float32]:
        """The probability that each neighbour gives to its value. The model keeps what they leave."""
        closeness = _closeness(neighbours.distances, self.temperature)
        return self.weight * closeness / np.maximum(closeness.sum(axis=1, keepdims=True), 1)

    def mixed(self, logs: Floats, neighbours: Neighbours, targets: list[int]) -> Floats:
        """From the model's log-probabilities of the targets, the mixture's."""
        shares = self.shares(neighbours)
        hits = np.sum(shares, axis=1, where=neighbours.values == np.array(targets)[:, None])
        with np.errstate(divide="ignore"):
            return np.logaddexp(logs + np.log1p(-self.weight * (neighbours.values[:, 0] >= 0)), np.log(hits))


def best_mix(logs: Floats, distances: NDArray[np.float32], hits: NDArray[np.bool_], given: Knn) -> Mix:
    """On a grid, for what `given` leaves open. One search at the largest k serves all of it."""
    return max(_grid(np.exp(logs), distances, hits, given), key=lambda point: point[0])[1]


def _grid(
    chances: Floats, distances: NDArray[np.float32], hits: NDArray[np.bool_], given: Knn
) -> Iterator[tuple[float, Mix]]:
    gaps = _gaps(distances)
    spread = float(np.median(gaps.max(axis=1, where=np.isfinite(gaps), initial=0))) or 1.0
    for temperature in [given.temperature] if given.temperature else spread * _TEMPERATURES:
        temperature = float(f"{temperature:.4g}")
        closeness = _closeness(distances, temperature)
        for k in [given.k] if given.k else KS:
            found = (closeness[:, :k] * hits[:, :k]).sum(axis=1) / np.maximum(closeness[:, :k].sum(axis=1), 1)
            for weight in _WEIGHTS if given.weight is None else [given.weight]:
                fit = np.log((1 - weight) * chances + weight * found).mean()
                yield float(fit), Mix(weight, k, given.temperature or temperature)


def _closeness(distances: NDArray[np.float32], temperature: float) -> NDArray[np.float32]:
    """1 for the nearest neighbour, and 0 for one that is lacking."""
    return np.exp(_gaps(distances) / -temperature)


def _gaps(distances: NDArray[np.float32]) -> NDArray[np.float32]:
    return distances - np.nan_to_num(distances[:, :1], posinf=0)
