"""A linear Bradley-Terry reward for each cluster, by DP-SGD.

All clusters step together, on one Poisson sample of the units. A record lies in one cluster, so this
costs what parallel composition would. A user may lie in several, and is clipped over all of them.
"""

import numpy as np
from scipy.special import expit

from hushtune.data.tables import Arrays
from hushtune.preferences import features, holdout
from hushtune.preferences.cluster import nearest
from hushtune.preferences.pca import project
from hushtune.preferences.settings import Reward, Settings
from hushtune.privacy.clipping import clipped_sums
from hushtune.privacy.gaussian import Floats, Gaussian
from hushtune.privacy.noise import Integers

# The paper's expected batch. Dividing by less would let the noise swamp a small cluster.
LEAST_BATCH = 4.0


def release(settings: Settings, inputs: dict[str, Arrays], noise: dict[str, Gaussian]) -> Arrays:
    clusters, mechanism = inputs["cluster"], noise["gradient"]
    rows = project(inputs["embed"]["differences"], inputs["pca"]["basis"])
    kept = np.flatnonzero(clusters["shares"])
    cluster_of_row = nearest(rows, clusters["centres"])
    used = np.isin(cluster_of_row, kept)
    batch_sizes = np.maximum(mechanism.event.sampling_rate * clusters["noisy_sizes"][kept], LEAST_BATCH)
    slots = np.searchsorted(kept, cluster_of_row[used])
    weights = train(
        rows[used], slots, inputs["embed"]["units"][used], batch_sizes, settings.reward, mechanism
    )
    released = {"clusters": kept, "shares": clusters["shares"][kept], "weights": weights}
    if held := holdout.part_of(inputs["embed"]):
        margins = features.margins(held, inputs["pca"], weights)
        released |= holdout.release(margins, released["shares"], held, noise["holdout"])
    return released


def train(
    rows: Floats, slots: Integers, units: Integers, batch_sizes: Floats, settings: Reward, mechanism: Gaussian
) -> Floats:
    """One row of weights a slot. The rate and the steps are settings, and `batch_sizes` is already noisy:
    an exact count in any of them would leak."""
    by_unit = np.argsort(units, kind="stable")
    _, starts, counts = np.unique(units[by_unit], return_index=True, return_counts=True)
    weights = np.zeros((len(batch_sizes), rows.shape[1]))
    for _ in range(settings.steps):
        drawn = mechanism.sample(len(starts))
        batch = by_unit[_ranges(starts[drawn], counts[drawn])]
        total = noisy_gradient(
            weights, rows[batch], slots[batch], units[batch], settings.l2_clip_norm, mechanism
        )
        weights -= settings.learning_rate * total / batch_sizes[:, None]
    return weights


def noisy_gradient(
    weights: Floats, rows: Floats, slots: Integers, units: Integers, l2_clip_norm: float, mechanism: Gaussian
) -> Floats:
    """Of the loss log(1 + exp(-weights . row)), summed over the batch. An empty batch still gets noise."""
    gradients = -expit(-np.einsum("np,np->n", rows, weights[slots]))[:, None] * rows
    total = clipped_sums(gradients, slots, units, len(weights), l2_clip_norm)
    return mechanism.add_noise(total, l2_sensitivity=l2_clip_norm)


def _ranges(starts: Integers, counts: Integers) -> Integers:
    """The numbers start .. start + count - 1 of each range, in one array."""
    return np.repeat(starts - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())
