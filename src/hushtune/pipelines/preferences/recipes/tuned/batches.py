"""How the tuned recipe uses a later batch of new units. They reach the rewards only through mechanisms.

The new units join the released clusters, which do not move. The earlier rewards are tested on them first, to
notice a shift in taste. The descent then goes on from the earlier weights, as far as `batch_weights` allows.
"""

from dataclasses import replace

import numpy as np

from hushtune.base.arrays import Arrays, Floats
from hushtune.engine.jobs import BaseRelease, ReleaseJob
from hushtune.pipelines.preferences.agreement import margins_to_points
from hushtune.pipelines.preferences.holdout import get_holdout, measure_holdout
from hushtune.pipelines.preferences.recipes.tuned import clusters, measurements, reply_features
from hushtune.pipelines.preferences.recipes.tuned.batch_weights import BatchMerge, Evidence
from hushtune.pipelines.preferences.recipes.tuned.common_sense import CommonSense
from hushtune.pipelines.preferences.recipes.tuned.descent import L2_CLIP_NORM, Descent, InitialGradient
from hushtune.pipelines.preferences.settings import Settings
from hushtune.privacy.mechanisms.sums import noisy_counts


def update_rewards(job: ReleaseJob[Settings], earlier: BaseRelease) -> Arrays:
    """Train the earlier rewards further on a batch of new units, and return the updated release."""
    old_weights, mechanism = earlier.arrays["weights"], job.noise["gradient"]
    features = job.inputs["embed"]
    features = features | {
        "differences": reply_features.trim_to_weights(features["differences"], old_weights)
    }
    units = features["units"]
    assignment = clusters.assign_rows(features["differences"], units, job.inputs)
    sizes = noisy_counts(assignment.own, units, len(old_weights), job.noise["histogram"])
    old_margins = measurements.compute_cluster_margins(features, old_weights, assignment.blind)
    old_agreement = measurements.measure_win_rate(
        margins_to_points(old_margins), units, job.noise["earlier_agreement"]
    )

    # The first gradient is taken at zero weights, to set the step sizes. The others are the steps.
    steps = replace(mechanism.event, count=mechanism.event.count - 1)
    batch = Evidence.from_sizes(sizes, steps.count / steps.noise_multiplier**2)
    merge = BatchMerge(earlier.arrays, Evidence.from_release(earlier, job.inputs), batch, old_agreement)
    gradients, everyone = measurements.build_gradients(features, assignment.own), np.ones(len(units), bool)
    at_zero = gradients.noisy(np.zeros_like(old_weights), everyone, L2_CLIP_NORM, mechanism)
    precisions = np.array([merge.before.precisions, merge.after.precisions])
    descent = Descent(
        np.maximum(sizes, 1), old_weights.shape[1], steps, common_sense=CommonSense.from_features(features)
    )
    descent.resume(old_weights, InitialGradient(at_zero, steps.noise_multiplier), precisions, merge.shares)
    for _ in range(steps.count):
        descent.step(gradients.noisy(descent.weights, everyone, L2_CLIP_NORM, mechanism), 1.0)

    weights = descent.average_weights()
    points = margins_to_points(_compute_test_margins(features, descent, assignment))
    agreement = measurements.measure_win_rate(points, units, job.noise["calibration"])
    margin = measurements.measure_typical_margin(
        features, weights, assignment.own, job.noise["typical_margin"]
    )
    released = merge.build_release(weights, agreement, margin)
    for name, rate in measurements.measure_length_rule(features, job.noise).items():
        released[name] = merge.pool_rates(earlier.arrays[name], rate)[0] if name in earlier.arrays else rate
    if held := get_holdout(features):
        margins = reply_features.compute_margins(held, {}, weights)
        rates = measure_holdout(margins, released["shares"], held, job.noise["holdout"])
        old_and_new = zip(earlier.arrays["holdout"], rates, strict=True)
        released["holdout"] = np.array([merge.pool_rates(old, new)[0] for old, new in old_and_new])
    return released


def _compute_test_margins(features: Arrays, descent: Descent, assignment: clusters.Assignment) -> Floats:
    """Return one column: each vote's exact margin under a reward that the vote did not shape.

    A vote that its rater's other half sends to another cluster meets a reward that never saw it. Any other
    vote gets its leave-one-out margin.
    """
    weights = descent.average_weights()
    margins = measurements.compute_cluster_margins(features, weights, assignment.blind)
    for index, leverage in enumerate(descent.compute_leverages()):
        is_member = assignment.own == index
        members = {name: features[name][is_member] for name in ("differences", "angles", "units")}
        left_out = measurements.compute_leave_one_out_margins(members, weights[index], leverage)
        margins[is_member, 0] = np.where(
            assignment.blind[is_member] == index, left_out, margins[is_member, 0]
        )
    return margins
