"""The stages and cost of `flaim`, and of its three baselines. The package's docstring has the method."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

from hushtune.base.arrays import Arrays
from hushtune.engine.checks import InputCheck, RecordsCheck, SettingsCheck, StageCheck
from hushtune.engine.findings import PreflightFinding, find_too_few_colluders
from hushtune.engine.jobs import ReleaseJob
from hushtune.engine.recipe import Recipe
from hushtune.engine.settings import PRIVACY_KEYS
from hushtune.engine.stage import AtSites, PrivateStage, ReleaseStage, Stage
from hushtune.pipelines.tables import forecast
from hushtune.pipelines.tables.checks import preflight
from hushtune.pipelines.tables.inputs import check_extra
from hushtune.pipelines.tables.recipes.aim.recipe import SCHEMA_STAGE
from hushtune.pipelines.tables.recipes.flaim import canaries, private
from hushtune.pipelines.tables.recipes.flaim.scaling import estimate_naively, estimate_with_corrections
from hushtune.pipelines.tables.settings import Settings
from hushtune.pipelines.tables.stages import INGEST_KEYS, build_public_stages, list_workload_keys
from hushtune.privacy.boundary.statement import AMONG_SITES

_PICKING_KEYS = ("federation.colluders", "federation.local_steps", "federation.measured_by")
_TRUSTED = (
    "distaim assumes a trusted aggregator: the coordinator sees each cohort's counts without noise. "
    "The privacy claim covers what it publishes, and not what it sees."
)


def _build_flaim_stages(settings: Settings) -> list[Stage[Settings]]:
    """Return the stages of `flaim`, whose `marginals` stage has rounds of picks and noisy secure sums."""
    private_stages = _build_private_stages(
        "round by round, sites pick marginals that the model gets wrong, and count them in noisy secure sums",
        private.release_flaim,
        private.PickingWorker,
        steering_keys=(*_list_round_keys(settings), *_PICKING_KEYS),
        checks=(SettingsCheck(_check_colluders),),
    )
    return [*private_stages, *build_public_stages(estimate_with_corrections, AMONG_SITES)]


def _build_naive_stages(settings: Settings) -> list[Stage[Settings]]:
    """Return the stages of `naive-flaim`, which are FLAIM's with no correction for sites that differ."""
    private_stages = _build_private_stages(
        "round by round, sites pick marginals and count them in noisy secure sums, as if all were alike",
        private.release_naive_flaim,
        private.PickingWorker,
        steering_keys=(*_list_round_keys(settings), *_PICKING_KEYS),
        checks=(SettingsCheck(_check_colluders),),
    )
    return [*private_stages, *build_public_stages(estimate_naively, AMONG_SITES)]


def _build_independent_stages(settings: Settings) -> list[Stage[Settings]]:
    """Return the stages of `independent` across sites, whose `marginals` stage counts each column alone."""
    private_stages = _build_private_stages(
        "count each column alone, in one noisy secure sum over all sites",
        private.release_independent,
        private.CountingWorker,
        steering_keys=("federation.colluders",),
        checks=(SettingsCheck(_check_colluders),),
    )
    return [*private_stages, *build_public_stages(estimate_with_corrections, AMONG_SITES)]


def _build_distaim_stages(settings: Settings) -> list[Stage[Settings]]:
    """Return the stages of `distaim`, in which a trusted coordinator runs AIM's steps on exact sums."""
    private_stages = _build_private_stages(
        "a trusted coordinator pools the sites' exact counts, and selects and measures marginals with noise",
        private.release_distaim,
        private.CountingWorker,
        steering_keys=_list_round_keys(settings),
        # The coordinator adds all the noise, so no colluding site has a part of it to take away.
        checks=(),
    )
    public_stages = build_public_stages(estimate_with_corrections, (*AMONG_SITES, _TRUSTED), caution=_TRUSTED)
    return [*private_stages, *public_stages]


def _list_round_keys(settings: Settings) -> tuple[str, ...]:
    """Return the settings that steer any method with rounds: the model's cap, the workload and the turns."""
    return "marginals.model_mb", *list_workload_keys(settings), "federation.rounds", "federation.rate"


def _build_private_stages(
    about: str,
    release: Callable[[ReleaseJob[Settings]], Arrays],
    worker: type[private.CountingWorker],
    *,
    steering_keys: tuple[str, ...],
    checks: tuple[StageCheck[Settings], ...],
) -> list[Stage[Settings]]:
    """Return the stages up to `marginals`, which runs `release` at the coordinator and `worker` at each site.

    `steering_keys` are only the settings that the method reads, so that a change to any other is free.
    """
    ingest = PrivateStage(
        "ingest",
        "each site copies its own table into its own store",
        reads=(*INGEST_KEYS, "federation.sites"),
        optional=("data.record_column",),
        checks=(
            *checks,
            RecordsCheck(partial(preflight.check_size, private.calibrate_release_events)),
            RecordsCheck(preflight.check_against_schema),
        ),
        variant="sites",
    )
    marginals = ReleaseStage(
        "marginals",
        about,
        release,
        after=("ingest", "schema"),
        reads=(*PRIVACY_KEYS, "data.schema", "data.holdout", "marginals.method", *steering_keys),
        optional=("data.holdout",),
        checks=(InputCheck(check_extra),),
        variant="sites",
        at_sites=AtSites(worker),
    )
    # Sites need a given schema, so that stage is always off. DVC and the flow still call it by name.
    return [ingest, SCHEMA_STAGE, marginals]


def _check_colluders(settings: Settings) -> Iterable[PreflightFinding]:
    """Object to settings under which one site could take its own noise off a sum, and leave too little."""
    return find_too_few_colluders(settings.federation)


FLAIM = Recipe[Settings](
    name="flaim",
    stages=_build_flaim_stages,
    events=private.calibrate_release_events,
    forecast=partial(forecast.predict_quality, private.calibrate_release_events),
    durations=forecast.estimate_durations,
    experiments=canaries.list_experiments,
)
# FLAIM's experiments cover the baselines' noisy steps too.
_BASELINE = replace(FLAIM, experiments=list)
NAIVE_FLAIM = replace(_BASELINE, name="naive-flaim", stages=_build_naive_stages)
INDEPENDENT = replace(_BASELINE, name="independent across sites", stages=_build_independent_stages)
DISTAIM = replace(
    _BASELINE, name="distaim", stages=_build_distaim_stages, remarks=lambda settings: [_TRUSTED]
)
