"""How the tuned recipe's stages use private pairs. They reach a release only through `privacy.mechanisms`."""

from typing import NamedTuple

import numpy as np

from hushtune.base.arrays import Arrays, Flags, Floats, Integers
from hushtune.engine.jobs import ReleaseJob
from hushtune.pipelines.preferences.agreement import margins_to_points
from hushtune.pipelines.preferences.holdout import get_holdout, measure_holdout
from hushtune.pipelines.preferences.recipes.projection import project_rows
from hushtune.pipelines.preferences.recipes.reader_features import select_scaling
from hushtune.pipelines.preferences.recipes.tuned import (
    calibration,
    clusters,
    few_raters,
    measurements,
    reply_features,
)
from hushtune.pipelines.preferences.recipes.tuned.common_sense import CommonSense
from hushtune.pipelines.preferences.recipes.tuned.descent import L2_CLIP_NORM, Descent, shrink_toward_shared
from hushtune.pipelines.preferences.settings import Settings
from hushtune.privacy.mechanisms.moments import noisy_cross_moment
from hushtune.privacy.mechanisms.sums import noisy_counts, noisy_sums


def release_unit_count(job: ReleaseJob[Settings]) -> Arrays:
    """Release a noisy count of the units, and any reader's public scaling.

    It is the whole pca stage where raters are not clustered.
    """
    units = np.unique(job.inputs["embed"]["units"])
    count = noisy_counts(np.zeros_like(units), units, 1, job.noise["unit_count"])
    return {"noisy_count": count} | select_scaling(job.inputs["embed"])


def release_single_cluster(job: ReleaseJob[Settings]) -> Arrays:
    """Release one cluster that holds every unit, with the noisy count as its size. It reads no private data.

    It is the cluster stage where the unit is not the rater, since nothing then ties votes to a taste.
    """
    return {"noisy_sizes": job.inputs["pca"]["noisy_count"], "shares": np.ones(1)}


def release_taste_directions(job: ReleaseJob[Settings]) -> Arrays:
    """Release a noisy count of the raters, and the directions in which their tastes differ.

    If that count is too low for clusters, a first gradient of the shared reward replaces the directions.
    """
    features, mechanism = job.inputs["embed"], job.noise["taste_moment"]
    counted = release_unit_count(job)
    rows, space = features["differences"], features.get(clusters.TASTE_SPACE)
    sigma, width = mechanism.event.noise_multiplier, (rows if space is None else space).shape[1]
    if counted["noisy_count"][0] < clusters.compute_fewest_raters(sigma, width):
        return counted | few_raters.measure_initial_gradient(features, [mechanism]).to_arrays()
    if space is not None:
        rows = project_rows(rows, space)
    moment = noisy_cross_moment(rows, features["units"], mechanism)
    basis = clusters.find_taste_basis(moment, sigma, job.settings.pca.dimensions)
    return counted | {"basis": basis if space is None else space @ basis}


def release_clusters(job: ReleaseJob[Settings]) -> Arrays:
    """Group the raters by noisy spherical k-means, and release the centres with their sizes and shares.

    If the pca stage found too few raters, it releases one cluster and a first gradient of its reward.
    """
    features, pca = job.inputs["embed"], job.inputs["pca"]
    step, histogram = job.noise["lloyd_step"], job.noise["histogram"]
    if "basis" not in pca:
        gradient = few_raters.measure_initial_gradient(features, [step, histogram])
        return release_single_cluster(job) | gradient.to_arrays()

    basis, noisy_count = pca["basis"], pca["noisy_count"]
    whole, first, second = clusters.project_rater_tastes(features["differences"], features["units"], basis)
    raters = np.arange(len(whole))
    # Each half goes to the cluster that the other picks. A lone vote has no other half to pick for it.
    halves = np.concatenate([first * second.any(axis=1)[:, None], second * first.any(axis=1)[:, None]]) / 2
    centres = clusters.make_initial_centres(basis.shape[1])
    for _ in range(job.settings.cluster.iterations):
        picked = np.concatenate([clusters.assign_to_nearest(other, centres) for other in (second, first)])
        sums = noisy_sums(halves, picked, np.tile(raters, 2), len(centres), 1.0, step)
        centres = clusters.compute_centres(sums, step.event.noise_multiplier, noisy_count[0])

    centres = centres[: job.settings.cluster.count]
    sizes = noisy_counts(clusters.assign_to_nearest(whole, centres), raters, len(centres), histogram)
    return clusters.drop_small_clusters(centres, sizes, histogram.event.noise_multiplier, noisy_count)


def release_rewards(job: ReleaseJob[Settings]) -> Arrays:
    """Train each cluster's reward by noisy descent, and release it with its agreement and calibration."""
    features, pca, shares = job.inputs["embed"], job.inputs["pca"], job.inputs["cluster"]["shares"]
    assignment = clusters.assign_rows(features["differences"], features["units"], job.inputs)
    # If earlier stages took a gradient, they trained on all units, so no validation split is left.
    leaves_one_out = "gradient" in pca or (
        len(shares) == 1 and job.inputs["cluster"]["noisy_sizes"][0] < calibration.FEW_UNITS
    )
    trained = (
        _train_with_leave_one_out(job) if leaves_one_out else _train_with_validation_split(job, assignment)
    )
    agreement = measurements.measure_win_rate(trained.points, trained.units, job.noise["calibration"])

    weights = trained.descent.average_weights()
    if len(shares) > 1:
        basis = clusters.pad_basis(pca["basis"], features["differences"].shape[1])
        weights = shrink_toward_shared(weights, trained.descent.compute_noise_variances(), shares, basis)
    margin = measurements.measure_typical_margin(
        features, weights, assignment.own, job.noise["typical_margin"]
    )

    released = {"clusters": np.arange(len(shares)), "shares": shares, "weights": weights}
    if held := get_holdout(features):
        margins = reply_features.compute_margins(held, pca, weights)
        released["holdout"] = measure_holdout(margins, shares, held, job.noise["holdout"])
    return released | {
        "calibration": agreement,
        **measurements.measure_length_rule(features, job.noise),
        "slope": np.array([calibration.fit_confidence_slope(agreement, margin)]),
        "leaves_one_out": np.array([leaves_one_out]),
    }


class _Trained(NamedTuple):
    """A finished descent, and how it did on votes that did not shape it."""

    descent: Descent
    points: Floats
    """One column: whether each tested vote agreed. They are exact, so only a mechanism may read them."""
    units: Integers
    """The unit of each tested vote."""


def _train_with_validation_split(job: ReleaseJob[Settings], assignment: clusters.Assignment) -> _Trained:
    """Train the rewards, keeping a fifth of the units out of the first half of the steps to test on."""
    features, steps = job.inputs["embed"], job.settings.tuned.steps
    is_validation = features["calibrating"]
    trainer = _Trainer(job, assignment.own)
    trainer.take_steps(steps // 2, ~is_validation, 1 - calibration.VALIDATION_SHARE)
    margins = measurements.compute_cluster_margins(features, trainer.descent.weights, assignment.blind)
    trainer.take_steps(steps - steps // 2, np.ones_like(is_validation), 1.0)
    points = margins_to_points(margins[is_validation])
    return _Trained(trainer.descent, points, features["units"][is_validation])


def _train_with_leave_one_out(job: ReleaseJob[Settings]) -> _Trained:
    """Train one shared reward on all units, and test each unit on that reward less its own contribution."""
    features = job.inputs["embed"]
    trainer = _Trainer(job, np.zeros_like(features["units"]))
    trainer.take_steps(job.settings.tuned.steps, np.ones_like(features["calibrating"]), 1.0)
    (weights,), (leverage,) = trainer.descent.average_weights(), trainer.descent.compute_leverages()
    margins = measurements.compute_leave_one_out_margins(features, weights, leverage)
    return _Trained(trainer.descent, margins_to_points(margins)[:, None], features["units"])


class _Trainer:
    """Feeds a descent the noisy gradients of the private votes, each of which trains its own cluster."""

    def __init__(self, job: ReleaseJob[Settings], cluster_indices: Integers) -> None:
        """Prepare the private gradients, and a descent that starts from any initial gradient."""
        features = job.inputs["embed"]
        self._mechanism = job.noise["gradient"]
        self._gradients = measurements.build_gradients(features, cluster_indices)
        width = 2 * features["differences"].shape[1]
        sizes = np.maximum(job.inputs["cluster"]["noisy_sizes"], 1)
        initial = few_raters.pool_initial_gradients(job.inputs, width)
        self.descent = Descent(
            sizes, width, self._mechanism.event, initial, CommonSense.from_features(features)
        )

    def take_steps(self, count: int, is_active: Flags, share: float) -> None:
        """Take `count` noisy gradient steps on the active rows, which are about `share` of the units."""
        for _ in range(count):
            noisy = self._gradients.noisy(self.descent.weights, is_active, L2_CLIP_NORM, self._mechanism)
            self.descent.step(noisy, share)
