"""The stages and cost of `aim`, and of its baseline `independent`. The package's docstring has the method."""

from dataclasses import replace
from functools import partial

from hushtune.engine.checks import BatchCheck, InputCheck, RecordsCheck
from hushtune.engine.recipe import Recipe
from hushtune.engine.settings import PRIVACY_KEYS
from hushtune.engine.stage import PrivateStage, ReleaseStage, Stage, Switch
from hushtune.pipelines.tables import forecast
from hushtune.pipelines.tables.checks import preflight
from hushtune.pipelines.tables.inputs import check_extra
from hushtune.pipelines.tables.marginals.measurements import estimate_at_one_site
from hushtune.pipelines.tables.recipes.aim import canaries, private
from hushtune.pipelines.tables.settings import Settings
from hushtune.pipelines.tables.stages import (
    INGEST_KEYS,
    WORKLOAD_KEYS,
    build_public_stages,
    list_workload_keys,
)

_MARGINALS_KEYS = (*PRIVACY_KEYS, "data.schema", "data.holdout", "marginals.method")

_INGEST_STAGE = PrivateStage[Settings](
    "ingest",
    "copy the table into the vault",
    reads=INGEST_KEYS,
    optional=("data.record_column",),
    checks=(
        RecordsCheck(partial(preflight.check_size, private.calibrate_release_events)),
        RecordsCheck(preflight.check_against_schema),
        RecordsCheck(
            partial(
                preflight.check_before_estimate,
                private.calibrate_release_events,
                private.calibrate_batch_events,
            )
        ),
        BatchCheck(preflight.check_batch_columns),
    ),
)
SCHEMA_STAGE = ReleaseStage[Settings](
    "schema",
    "estimate each column's type, categories and bins, if data.schema is null",
    private.release_schema,
    after=("ingest",),
    reads=(
        *PRIVACY_KEYS,
        "data.schema",
        "data.holdout",
        "estimate.share",
        "estimate.bins",
        "estimate.locale",
    ),
    optional=("data.holdout", "estimate.locale"),
    switch=Switch(("data.schema",), on_when_null=True),
    frozen_across_batches=True,
)


def _build_aim_stages(settings: Settings) -> list[Stage[Settings]]:
    """Return the stages of `aim`, whose `marginals` stage selects and measures marginals in rounds."""
    # A holdout's counts follow both the target and the workload.
    workload_keys = list_workload_keys(settings) if settings.data.holdout is None else WORKLOAD_KEYS
    marginals = ReleaseStage(
        "marginals",
        "round by round, select a marginal that the model gets wrong, and count it with noise",
        private.release_marginals,
        after=("ingest", "schema"),
        reads=(*_MARGINALS_KEYS, "marginals.model_mb", *workload_keys),
        optional=("data.holdout",),
        checks=(InputCheck(check_extra),),
        merge_batch=private.release_batch,
    )
    return [_INGEST_STAGE, SCHEMA_STAGE, marginals, *build_public_stages(estimate_at_one_site)]


def _build_independent_stages(settings: Settings) -> list[Stage[Settings]]:
    """Return the stages of `independent`, whose `marginals` stage counts each column alone."""
    # Only a holdout's counts follow the target and the workload.
    workload_keys = () if settings.data.holdout is None else WORKLOAD_KEYS
    marginals = ReleaseStage(
        "marginals",
        "count each column alone, with noise",
        private.release_independent,
        after=("ingest", "schema"),
        reads=(*_MARGINALS_KEYS, *workload_keys),
        optional=("data.holdout",),
        checks=(InputCheck(check_extra),),
        merge_batch=private.release_independent_batch,
    )
    return [_INGEST_STAGE, SCHEMA_STAGE, marginals, *build_public_stages(estimate_at_one_site)]


AIM = Recipe[Settings](
    name="aim",
    stages=_build_aim_stages,
    events=private.calibrate_release_events,
    batch_events=private.calibrate_batch_events,
    forecast=partial(forecast.predict_quality, private.calibrate_release_events),
    durations=forecast.estimate_durations,
    experiments=canaries.list_experiments,
)
# Its noisy steps are among AIM's, whose experiments cover them.
INDEPENDENT = replace(AIM, name="independent", stages=_build_independent_stages, experiments=list)
