"""The audit's experiments on the noisy steps of `flaim` and `naive-flaim`."""

from copy import copy
from functools import cache

from hushtune.base.arrays import Floats
from hushtune.pipelines.tables.marginals.canaries import (
    build_experiment,
    build_selection_view,
    build_user_table,
)
from hushtune.pipelines.tables.recipes.flaim.private import count_site_rows
from hushtune.privacy.audit.experiments import RECORD, USER, Experiment
from hushtune.privacy.mechanisms.allowance import Allowance
from hushtune.privacy.mechanisms.marginals import ExactMarginals, stack_marginals
from hushtune.privacy.mechanisms.sums import noisy_part
from hushtune.sites.masking import sum_masked


def list_experiments() -> list[Experiment]:
    """Return an audit experiment for each kind of noisy step: a site's two kinds of pick, and a sum."""
    return [
        build_experiment("select-naive", RECORD, build_selection_view(None, subtracts_skew=False)),
        build_experiment("select-corrected", RECORD, build_selection_view(None, subtracts_skew=True)),
        build_experiment("secure-sum", USER, _observe_secure_sum),
    ]


@cache
def _count_user_table(present: bool) -> ExactMarginals:
    """Return the exact counts of a made-up site, with or without a canary who has many rows."""
    return count_site_rows(*build_user_table(present), by_user=True)


def _observe_secure_sum(present: bool, allowance: Allowance) -> Floats:
    """Return the sum of three sites' noisy parts, each drawn from the site's own allowance.

    The masks are left out: they cancel, and would only slow the trials.
    """
    parts = []
    for counts in (_count_user_table(present), _count_user_table(False), _count_user_table(False)):
        parts.append(noisy_part(stack_marginals(counts, [(0,), (1,)]), copy(allowance), 1, parts=3))
    return (sum_masked(steps for steps, _ in parts) * parts[0][1]).reshape(2, 2).sum(axis=0)
