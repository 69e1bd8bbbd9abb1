"""How far a batch of new units moves the rewards. It is given noisy results alone."""

import math
from typing import NamedTuple

import numpy as np

from hushtune.base.arrays import Arrays, Floats
from hushtune.engine import merging
from hushtune.engine.jobs import BaseRelease
from hushtune.pipelines.preferences.recipes.tuned import calibration
from hushtune.pipelines.preferences.recipes.tuned.descent import InitialGradient

# The variance of a coordinate of a unit's gradient, against the clipping norm.
_SPREAD = 0.01
# What a batch of the usual size leaves of the earlier ones, so that a slow drift is followed.
_FADING = 0.95
# In standard errors.
_BY_CHANCE = 2.0


class Evidence(NamedTuple):
    """What each cluster's reward rests on."""

    sizes: Floats
    weights: Floats
    """The precision of its mean gradient, against the noise and the luck of who voted."""
    precisions: Floats
    """The same against the noise alone."""

    @classmethod
    def of(cls, sizes: Floats, precision: float) -> "Evidence":
        """`precision` is the sum of 1 / noise multiplier squared, over the steps."""
        units = np.maximum(sizes, 1)
        return cls(sizes, 1 / (1 / (precision * units**2) + _SPREAD / units), precision * units**2)

    @classmethod
    def behind(cls, earlier: BaseRelease, parents: dict[str, Arrays]) -> "Evidence":
        if "evidence" in earlier.arrays:
            return cls(*earlier.arrays["evidence"])
        starts = filter(None, (InitialGradient.within(parents[stage]) for stage in ("pca", "cluster")))
        precision = sum(e.count / e.noise_multiplier**2 for e in earlier.events if e.name == "gradient")
        precision += sum(start.noise_multiplier**-2 for start in starts)
        return cls.of(parents["cluster"]["noisy_sizes"], precision)


class Fold:
    """`tested` is the earlier reward's agreement with the batch, and its standard error."""

    def __init__(self, earlier: Arrays, before: Evidence, batch: Evidence, tested: Floats) -> None:
        self._earlier, self.before, self.batch, self._tested = earlier, before, batch, tested
        usual = earlier[merging.HISTORY][:, 0].max() if merging.HISTORY in earlier else before.sizes.sum()
        self._kept = _FADING ** np.clip(batch.sizes.sum() / max(usual, 1), 0, 1)
        self._kept *= _trust(earlier["calibration"], tested)
        weights = self._kept * before.weights + batch.weights
        self.shares = batch.weights / weights
        """The batch's share in each cluster's reward."""
        variances = (1 - self.shares) ** 2 / before.precisions + self.shares**2 / batch.precisions
        self.after = Evidence(np.maximum(self._kept * before.sizes + batch.sizes, 1), weights, 1 / variances)

    def released(self, weights: Floats, agreement: Floats, margin: float) -> Arrays:
        """`agreement` and the typical `margin` are those of the new `weights`, on the batch."""
        earlier, shares = self._earlier, self.after.sizes / self.after.sizes.sum()
        pooled, part = self.pooled(earlier["calibration"], agreement)
        if slope := float(earlier["slope"][0]):
            growth = np.linalg.norm(weights) / max(float(np.linalg.norm(earlier["weights"])), 1e-12)
            margin += (1 - part) * (growth * calibration.slope_of(earlier["calibration"], 1) / slope - margin)
        counts = float(self.before.sizes.sum()), float(self.batch.sizes.sum())
        return {
            "clusters": earlier["clusters"],
            "shares": shares,
            "weights": weights,
            "calibration": pooled,
            "slope": np.array([calibration.slope_of(pooled, margin)]),
            "leaves_one_out": np.array([True]),
            "evidence": np.array(self.after),
            "tests": np.vstack([earlier.get("tests", np.empty((0, 2))), self._tested]),
            **merging.extend_batch_history(earlier, *counts, float(shares @ self.shares)),
        }

    def pooled(self, earlier: Floats, batch: Floats) -> tuple[Floats, float]:
        """Of two rates with their standard errors. Also the batch's part in it."""
        precision = self._kept / earlier[1] ** 2 + 1 / batch[1] ** 2
        part = float(1 / batch[1] ** 2 / precision)
        return np.array([earlier[0] + part * (batch[0] - earlier[0]), precision**-0.5]), part


def _trust(expected: Floats, tested: Floats) -> float:
    """1 unless the reward does worse on the batch than chance explains. Then the taste has shifted."""
    drop = (expected[0] - tested[0]) / math.hypot(expected[1], tested[1])
    return math.exp(-(max(0.0, drop - _BY_CHANCE) ** 2) / 2)
