"""How risky a request is, as an angle that mixes the reward's two sets of weights.

People want detail on an ordinary request and restraint on a harmful one, and a reward that cannot tell the
two apart learns their average. The scale comes from fixed public requests, so it costs no budget.
"""

import math

import numpy as np
from numpy.typing import NDArray

from hushtune.base.arrays import Floats
from hushtune.privacy.rows import zero_invalid_rows

Embeddings = NDArray[np.float32]

# Short of 45 degrees, so that what is learnt on one kind of request partly carries over to the other.
_WIDEST_ANGLE = math.radians(34)
_STEEPNESS = 2.5


def compute_risk_angles(requests: Embeddings, harmful: Embeddings, ordinary: Embeddings) -> Floats:
    """Return an angle for each embedded request: negative if it is like `ordinary`, positive if `harmful`."""
    high, low = harmful.mean(axis=0), ordinary.mean(axis=0)
    axis = 2 * (high - low) / np.square(high - low).sum()
    position = np.einsum("nd,d->n", requests - (high + low) / 2, axis)
    return _WIDEST_ANGLE * np.tanh(_STEEPNESS * position)


def compute_risk_scales(angles: Floats) -> Floats:
    """Return the cosine and sine of each angle, which scale a row for the reward's two sets of weights."""
    return np.column_stack([np.cos(angles, dtype=np.float64), np.sin(angles, dtype=np.float64)])


def expand_by_risk(rows: Floats, angles: Floats) -> Floats:
    """Return each row twice side by side, times the cosine and the sine of its risk angle.

    Its length stays the same. The first part holds for any request, and the second follows its risk.
    """
    rows = zero_invalid_rows(rows)
    return np.hstack([scale[:, None] * rows for scale in compute_risk_scales(angles).T])
