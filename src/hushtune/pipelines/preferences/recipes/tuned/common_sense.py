"""A push against junk, from public pairs. It is given noisy weights and public rows alone, so it is free.

Votes seldom hold junk, so nothing in them says that a reply is worse for it. In each public pair a good reply
beats itself with junk added, or another prompt's answer. Their gradient joins each step of the descent, on
the weight of the reader's junk score alone. It fades as the pairs are won, and private votes that pull the
other way outweigh it.
"""

import numpy as np
from scipy.special import expit

from hushtune.base.arrays import Arrays, Floats
from hushtune.pipelines.preferences.embedding import PUBLIC
from hushtune.privacy.rows import normalize_rows

JUNK_PAIRS = f"{PUBLIC}junk_pairs"
# Of the public pairs together, against 1 for the private units together.
_WEIGHT = 0.2


class CommonSense:
    """The public pairs' part in a descent."""

    def __init__(self, junk_pairs: Floats) -> None:
        """Take each pair's good-minus-junk row, whose last column is the junk score."""
        self._rows = normalize_rows(junk_pairs)

    @classmethod
    def from_features(cls, features: Arrays) -> "CommonSense | None":
        """Return the public pairs that the embed stage made, or None if it had no reader."""
        return cls(features[JUNK_PAIRS]) if JUNK_PAIRS in features else None

    def compute_uphill(self, weights: Floats) -> Floats:
        """Return the weighted direction in which each cluster's weights would win more of the public pairs.

        It acts on the weights that hold for any request, which are the first half.
        """
        width, uphill = self._rows.shape[1], np.zeros_like(weights)
        # Capped as a private vote's gradient is clipped.
        slopes = np.minimum(expit(-self._rows @ weights[:, :width].T), 0.5)
        uphill[:, width - 1] = _WEIGHT * self._rows[:, -1] @ slopes / len(slopes)
        return uphill
