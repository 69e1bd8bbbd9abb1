"""Shrinking each cluster's noisy reward toward a shared one. It is post-processing."""

import math

import numpy as np
from scipy.linalg import block_diag

from hushtune.base.arrays import Floats

# Learnt weights lie along the directions in which replies differ most, and noise is spread over all of
# them. So the same length of signal moves a score more.
_SIGNAL_GAIN = 8.0


def shrunk(weights: Floats, noise_variances: Floats, shares: Floats, basis: Floats) -> Floats:
    """Along the taste directions each cluster keeps its own weights: that is where it was found to differ.

    Elsewhere it gets the shared weights, and as much of its difference from them as its noise cannot
    explain (the positive-part James-Stein rule).
    """
    tastes = block_diag(basis, basis)
    own = weights @ tastes @ tastes.T
    shared, shared_variance = shares @ (weights - own), np.square(shares) @ noise_variances
    differences = weights - own - shared
    variances = (1 - 2 * shares) * noise_variances + shared_variance
    return own + _beyond_noise(shared[None], shared_variance) + _beyond_noise(differences, variances)


def _beyond_noise(rows: Floats, variances: Floats) -> Floats:
    width = rows.shape[1]
    noise_power = variances * (width + math.sqrt(2 * width))
    signal_power = _SIGNAL_GAIN * np.maximum(np.square(rows).sum(axis=1) - noise_power, 0)
    return rows * (signal_power / (signal_power + noise_power))[:, None]
