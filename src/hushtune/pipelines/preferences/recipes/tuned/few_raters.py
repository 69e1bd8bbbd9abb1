"""The tuned recipe's form for raters who are too few to cluster.

The charge is fixed before the raters are counted, so the sums of the pca and cluster stages are paid for
either way. Here each of them measures the shared reward's gradient at zero weights, and the reward stage
starts its descent from their pooled result. The cost is the same, since a mechanism scales its noise to the
sensitivity of the sum that it is given.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from hushtune.base.arrays import Arrays
from hushtune.pipelines.preferences.recipes.tuned.descent import L2_CLIP_NORM, InitialGradient
from hushtune.pipelines.preferences.recipes.tuned.measurements import build_gradients
from hushtune.privacy.mechanisms.gaussian import Gaussian


def measure_initial_gradient(features: Arrays, mechanisms: Sequence[Gaussian]) -> InitialGradient:
    """Spend all the mechanisms' sums on the shared reward's gradient at zero weights, and pool them."""
    gradients = build_gradients(features, np.zeros_like(features["units"]))
    zero_weights = np.zeros((1, 2 * features["differences"].shape[1]))
    everyone = np.ones_like(features["calibrating"])
    measured = []
    for mechanism in mechanisms:
        for _ in range(mechanism.event.count):
            noisy = gradients.noisy(zero_weights, everyone, L2_CLIP_NORM, mechanism)
            measured.append(InitialGradient(noisy, mechanism.event.noise_multiplier))
    return InitialGradient.pool(measured)


def pool_initial_gradients(releases: Mapping[str, Arrays], width: int) -> InitialGradient | None:
    """Return the pooled gradient that the pca and cluster releases hold, or None if they hold none.

    One of another `width` is left out: its stage was drawn on features without a classifier's columns.
    """
    fitting = [each for each in InitialGradient.find_all(releases) if each.gradient.shape[1] == width]
    return InitialGradient.pool(fitting) if fitting else None
