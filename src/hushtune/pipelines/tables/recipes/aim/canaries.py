"""The audit's experiments on the noisy steps of `aim`."""

from functools import cache

from hushtune.base.arrays import Floats
from hushtune.pipelines.tables.estimate import canaries as schema_canaries
from hushtune.pipelines.tables.marginals.canaries import (
    CROWD,
    build_experiment,
    build_selection_view,
    build_user_table,
)
from hushtune.pipelines.tables.recipes.aim.private import count_marginals
from hushtune.privacy.audit.experiments import RECORD, USER, Experiment
from hushtune.privacy.mechanisms.allowance import Allowance
from hushtune.privacy.mechanisms.marginals import ExactMarginals, NoisyMarginals


def list_experiments() -> list[Experiment]:
    """Return an audit experiment for each kind of noisy step: the schema's, measuring and selecting."""
    return [
        *schema_canaries.list_experiments(),
        build_experiment("measure", USER, _observe_measurement),
        build_experiment("select", RECORD, build_selection_view(CROWD, subtracts_skew=False)),
    ]


@cache
def _count_user_table(present: bool) -> ExactMarginals:
    """Return the exact counts of a made-up table, with or without a canary who has many rows."""
    return count_marginals(*build_user_table(present))


def _observe_measurement(present: bool, allowance: Allowance) -> Floats:
    """Return the noisy counts of the made-up table's first column."""
    return NoisyMarginals(_count_user_table(present), allowance).measure((0,), 1)[0]
