"""The curve audit's experiments on the `centroids` release."""

from hushtune.base.arrays import Floats
from hushtune.pipelines.text.canaries import build_canary_experiments
from hushtune.pipelines.text.points import Points
from hushtune.pipelines.text.recipes.centroids.private import release_label_sums
from hushtune.privacy.audit.experiments import Experiment
from hushtune.privacy.mechanisms.allowance import Allowance
from hushtune.privacy.mechanisms.gaussian import Gaussian


def build_experiments() -> list[Experiment]:
    """Return the audit's experiments on the noisy label sums, for a record and for a user."""
    return build_canary_experiments("text.centroids", _score_canary)


def _score_canary(points: Points, mechanism: Gaussian) -> Floats:
    """Release the sums, and return the canary's best test: the sum and count, weighed by their noise."""
    noisy = release_label_sums(points, 1, Allowance.of(mechanism))
    return noisy.sums[:, 0] / noisy.sigma**2 + noisy.counts / noisy.count_sigma**2
