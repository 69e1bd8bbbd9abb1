"""kNN-LM: p = (1 - weight) p_lm + weight p_knn, where p_knn is a softmax over the neighbours' distances."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hushtune.base.arrays import Floats
from hushtune.pipelines.datastore.search import Neighbours
from hushtune.pipelines.datastore.settings import Knn

K_CHOICES = (16, 64, 256, 1024)
_WEIGHTS = np.arange(0, 0.96, 0.05).round(2).tolist()
# Times the typical spread of a query's distances, whose scale differs from model to model.
_TEMPERATURES = 2 ** np.arange(-7, 1.1, 0.5)


@dataclass(frozen=True)
class KnnParams:
    """How the nearest neighbours are mixed into the model's prediction."""

    weight: float
    """The store's share of each prediction."""
    k: int
    """The number of neighbours."""
    temperature: float
    """It divides the squared distances before the softmax."""

    def compute_shares(self, neighbours: Neighbours) -> NDArray[np.float32]:
        """Return the probability that each neighbour gives to its token. The model keeps what they leave."""
        closeness = _compute_closeness(neighbours.distances, self.temperature)
        return self.weight * closeness / np.maximum(closeness.sum(axis=1, keepdims=True), 1)

    def interpolate(self, log_probs: Floats, neighbours: Neighbours, targets: list[int]) -> Floats:
        """Return the targets' log-probabilities under kNN-LM, from those under the model alone."""
        shares = self.compute_shares(neighbours)
        hits = np.sum(shares, axis=1, where=neighbours.values == np.array(targets)[:, None])
        with np.errstate(divide="ignore"):
            return np.logaddexp(
                log_probs + np.log1p(-self.weight * (neighbours.values[:, 0] >= 0)), np.log(hits)
            )


def find_best_params(
    log_probs: Floats, distances: NDArray[np.float32], hits: NDArray[np.bool_], given: Knn
) -> KnnParams:
    """Return the weight, k and temperature on a grid that give the targets the highest likelihood.

    One search at the largest k serves the whole grid.

    Args:
        log_probs: The model's log-probability of each target token.
        distances: The squared distances to each target's neighbours, nearest first.
        hits: Whether each neighbour's token is the target.
        given: The settings. Only those that are None are searched.
    """
    return max(_score_grid(np.exp(log_probs), distances, hits, given), key=lambda point: point[0])[1]


def _score_grid(
    probabilities: Floats, distances: NDArray[np.float32], hits: NDArray[np.bool_], given: Knn
) -> Iterator[tuple[float, KnnParams]]:
    """Yield each combination of temperature, k and weight, after its mean log-likelihood of the targets."""
    gaps = _subtract_nearest(distances)
    spread = float(np.median(gaps.max(axis=1, where=np.isfinite(gaps), initial=0))) or 1.0
    for temperature in [given.temperature] if given.temperature else spread * _TEMPERATURES:
        temperature = float(f"{temperature:.4g}")
        closeness = _compute_closeness(distances, temperature)
        for k in [given.k] if given.k else K_CHOICES:
            found = (closeness[:, :k] * hits[:, :k]).sum(axis=1) / np.maximum(closeness[:, :k].sum(axis=1), 1)
            for weight in _WEIGHTS if given.weight is None else [given.weight]:
                fit = np.log((1 - weight) * probabilities + weight * found).mean()
                yield float(fit), KnnParams(weight, k, given.temperature or temperature)


def _compute_closeness(distances: NDArray[np.float32], temperature: float) -> NDArray[np.float32]:
    """Return unnormalized softmax weights: 1 for the nearest neighbour, and 0 for a missing one."""
    return np.exp(_subtract_nearest(distances) / -temperature)


def _subtract_nearest(distances: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return each neighbour's distance minus that of its query's nearest neighbour."""
    return distances - np.nan_to_num(distances[:, :1], posinf=0)
