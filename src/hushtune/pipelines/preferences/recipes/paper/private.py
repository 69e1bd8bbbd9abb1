"""How the paper recipe uses private pairs. They reach a release only through `privacy.mechanisms`."""

import math

import numpy as np
from scipy.special import expit

from hushtune.base.arrays import Arrays, Floats, Integers
from hushtune.engine.jobs import ReleaseJob
from hushtune.pipelines.preferences.holdout import get_holdout, measure_holdout
from hushtune.pipelines.preferences.recipes.paper import kmeans, reply_features
from hushtune.pipelines.preferences.recipes.projection import project_rows
from hushtune.pipelines.preferences.recipes.reader_features import select_scaling
from hushtune.pipelines.preferences.settings import Reward, Settings
from hushtune.privacy.mechanisms.dp_sgd import SampledRows
from hushtune.privacy.mechanisms.gaussian import Gaussian
from hushtune.privacy.mechanisms.moments import noisy_second_moment
from hushtune.privacy.mechanisms.sums import noisy_counts, noisy_sums

# The paper's expected batch. Dividing by less would let the noise swamp a small cluster.
_LEAST_BATCH = 4.0


def release_basis(job: ReleaseJob[Settings]) -> Arrays:
    """Run DP-PCA: release the top eigenvectors of the embedding differences' noisy second moment."""
    features = job.inputs["embed"]
    moment = noisy_second_moment(features["differences"], features["units"], job.noise["second_moment"])
    _, eigenvectors = np.linalg.eigh(moment)
    return {"basis": eigenvectors[:, ::-1][:, : job.settings.pca.dimensions]} | select_scaling(features)


def release_clusters(job: ReleaseJob[Settings]) -> Arrays:
    """Run DP-KMeans on the projected pairs, and release the centres with their noisy sizes and shares."""
    rows = project_rows(job.inputs["embed"]["differences"], job.inputs["pca"]["basis"])
    units = job.inputs["embed"]["units"]
    centres = kmeans.make_initial_centres(job.settings.cluster.count, rows.shape[1])
    for _ in range(job.settings.cluster.iterations):
        centres = run_lloyd_step(rows, units, centres, job.noise["lloyd_step"])
    sizes = noisy_counts(kmeans.assign_to_nearest(rows, centres), units, len(centres), job.noise["histogram"])
    return {"centres": centres, "noisy_sizes": sizes, "shares": kmeans.compute_cluster_shares(sizes)}


def run_lloyd_step(rows: Floats, units: Integers, centres: Floats, mechanism: Gaussian) -> Floats:
    """Take one private k-means step, and return the moved centres.

    One noisy sum gives every cluster's total and count. A unit-length row and its 1 have length root 2.
    """
    with_count = np.column_stack([rows, np.ones(len(rows))])
    nearest = kmeans.assign_to_nearest(rows, centres)
    sums = noisy_sums(with_count, nearest, units, len(centres), math.sqrt(2), mechanism)
    return kmeans.move_centres(centres, sums)


def release_rewards(job: ReleaseJob[Settings]) -> Arrays:
    """Train a linear reward for each kept cluster by DP-SGD, and release it with any holdout figures."""
    features, clusters, mechanism = job.inputs["embed"], job.inputs["cluster"], job.noise["gradient"]
    rows = project_rows(features["differences"], job.inputs["pca"]["basis"])
    nearest = kmeans.assign_to_nearest(rows, clusters["centres"])
    kept = np.flatnonzero(clusters["shares"])
    is_used = np.isin(nearest, kept)
    cluster_indices = np.searchsorted(kept, nearest[is_used])
    batch_sizes = np.maximum(mechanism.event.sampling_rate * clusters["noisy_sizes"][kept], _LEAST_BATCH)
    units = features["units"][is_used]
    weights = train_dp_sgd(rows[is_used], cluster_indices, units, batch_sizes, job.settings.reward, mechanism)

    released = {"clusters": kept, "shares": clusters["shares"][kept], "weights": weights}
    if held := get_holdout(features):
        margins = reply_features.compute_margins(held, job.inputs["pca"], weights)
        released["holdout"] = measure_holdout(margins, released["shares"], held, job.noise["holdout"])
    return released


def train_dp_sgd(
    rows: Floats,
    cluster_indices: Integers,
    units: Integers,
    batch_sizes: Floats,
    settings: Reward,
    mechanism: Gaussian,
) -> Floats:
    """Train a row of weights for each cluster by DP-SGD, on the loss log(1 + exp(-weights . row)).

    The sampling rate and the steps are settings, and `batch_sizes` is already noisy: an exact count in any of
    them would leak.
    """
    weights = np.zeros((len(batch_sizes), rows.shape[1]))
    sampler = SampledRows(cluster_indices, units, len(batch_sizes))

    def compute_gradients(batch: Integers) -> Floats:
        """Return the loss's gradient for each sampled row, under its own cluster's weights."""
        margins = np.einsum("np,np->n", rows[batch], weights[cluster_indices[batch]])
        return -expit(-margins)[:, None] * rows[batch]

    for _ in range(settings.steps):
        total = sampler.noisy_gradient(compute_gradients, settings.l2_clip_norm, mechanism)
        weights -= settings.learning_rate * total / batch_sizes[:, None]
    return weights
