"""How much a batch of new units counts against the earlier ones. It is given noisy results alone."""

import math
from typing import NamedTuple

import numpy as np

from hushtune.base.arrays import Arrays, Floats
from hushtune.engine import merging
from hushtune.engine.jobs import BaseRelease
from hushtune.pipelines.preferences.recipes.tuned.calibration import fit_confidence_slope
from hushtune.pipelines.preferences.recipes.tuned.descent import InitialGradient

# The variance of a coordinate of a unit's gradient, against the clipping norm.
_SPREAD = 0.01
# What a batch of the usual size leaves of the earlier ones, so that a slow drift is followed.
_FADING = 0.95
# In standard errors.
_BY_CHANCE = 2.0


class Evidence(NamedTuple):
    """How much data each cluster's reward rests on. A release stores the fields in this order."""

    sizes: Floats
    """Its noisy number of units."""
    weights: Floats
    """The precision of its mean gradient, against the noise and the luck of who voted."""
    precisions: Floats
    """The same against the noise alone."""

    @classmethod
    def from_sizes(cls, sizes: Floats, precision: float) -> "Evidence":
        """Compute the evidence of one descent on clusters of these noisy sizes.

        `precision` is the sum of 1 / noise multiplier squared, over the steps.
        """
        units = np.maximum(sizes, 1)
        return cls(sizes, 1 / (1 / (precision * units**2) + _SPREAD / units), precision * units**2)

    @classmethod
    def from_release(cls, earlier: BaseRelease, parents: dict[str, Arrays]) -> "Evidence":
        """Return the evidence behind an earlier reward: as a batch stored it, or from its events."""
        if "evidence" in earlier.arrays:
            return cls(*earlier.arrays["evidence"])
        precision = sum(e.count / e.noise_multiplier**2 for e in earlier.events if e.name == "gradient")
        precision += sum(initial.noise_multiplier**-2 for initial in InitialGradient.find_all(parents))
        return cls.from_sizes(parents["cluster"]["noisy_sizes"], precision)


class BatchMerge:
    """Weighs a batch against the earlier reward release, and merges their figures."""

    def __init__(self, earlier: Arrays, before: Evidence, batch: Evidence, old_agreement: Floats) -> None:
        """Work out the batch's share in each cluster's reward, and the evidence with the batch added.

        `old_agreement` is the earlier reward's noisy agreement with the batch, and its standard error.
        """
        self._earlier, self._old_agreement = earlier, old_agreement
        self.before, self.batch = before, batch
        usual_size = (
            earlier[merging.HISTORY][:, 0].max() if merging.HISTORY in earlier else before.sizes.sum()
        )
        self._retained = _FADING ** np.clip(batch.sizes.sum() / max(usual_size, 1), 0, 1)
        self._retained *= _compute_shift_discount(earlier["calibration"], old_agreement)
        weights = self._retained * before.weights + batch.weights
        self.shares = batch.weights / weights
        """The batch's share in each cluster's reward."""
        variances = (1 - self.shares) ** 2 / before.precisions + self.shares**2 / batch.precisions
        sizes = np.maximum(self._retained * before.sizes + batch.sizes, 1)
        self.after = Evidence(sizes, weights, 1 / variances)

    def build_release(self, weights: Floats, agreement: Floats, margin: float) -> Arrays:
        """Return the new reward release, with the batch's figures pooled into the earlier ones.

        `agreement` and the typical `margin` are those of the new `weights`, on the batch.
        """
        earlier, shares = self._earlier, self.after.sizes / self.after.sizes.sum()
        pooled, batch_part = self.pool_rates(earlier["calibration"], agreement)
        if old_slope := float(earlier["slope"][0]):
            # The earlier typical margin is not stored, but its slope gives it back.
            growth = np.linalg.norm(weights) / max(float(np.linalg.norm(earlier["weights"])), 1e-12)
            old_margin = growth * fit_confidence_slope(earlier["calibration"], 1) / old_slope
            margin += (1 - batch_part) * (old_margin - margin)
        counts = float(self.before.sizes.sum()), float(self.batch.sizes.sum())
        return {
            "clusters": earlier["clusters"],
            "shares": shares,
            "weights": weights,
            "calibration": pooled,
            "slope": np.array([fit_confidence_slope(pooled, margin)]),
            "leaves_one_out": np.array([True]),
            "evidence": np.array(self.after),
            "tests": np.vstack([earlier.get("tests", np.empty((0, 2))), self._old_agreement]),
            **merging.extend_batch_history(earlier, *counts, float(shares @ self.shares)),
        }

    def pool_rates(self, earlier: Floats, batch: Floats) -> tuple[Floats, float]:
        """Average two (rate, standard error) pairs by precision. Also return the batch's weight in that."""
        precision = self._retained / earlier[1] ** 2 + 1 / batch[1] ** 2
        part = float(1 / batch[1] ** 2 / precision)
        return np.array([earlier[0] + part * (batch[0] - earlier[0]), precision**-0.5]), part


def _compute_shift_discount(expected: Floats, tested: Floats) -> float:
    """Return the factor, from 0 to 1, by which earlier batches are discounted because taste has shifted.

    It is 1 unless the earlier reward agrees less with the batch than chance explains. Both arguments are a
    rate and its standard error.
    """
    drop = (expected[0] - tested[0]) / math.hypot(expected[1], tested[1])
    return math.exp(-(max(0.0, drop - _BY_CHANCE) ** 2) / 2)
