"""Runs every pipeline's audits."""

from hushtune.base.errors import BadInput
from hushtune.engine.pipeline import PIPELINES, pipeline_named
from hushtune.privacy import audit as empirical
from hushtune.privacy.noise import Noise


def audit(*, trials: int = 15_000) -> list[empirical.Finding]:
    """Tests every pipeline's releases on made-up data. It touches no vault, and spends nothing."""
    if trials < 100:
        raise BadInput("An audit needs at least 100 trials.")
    experiments = [experiment for name in PIPELINES for experiment in pipeline_named(name).experiments()]
    return [empirical.audit(experiment, trials, Noise()) for experiment in experiments]
