"""The stages of the `full` recipe with a budget and without, and the recipe object of each form."""

from dataclasses import replace
from pathlib import Path

from hushtune.base.errors import BadInput
from hushtune.base.files import Json
from hushtune.engine.checks import (
    InputCheck,
)
from hushtune.engine.jobs import PublicJob, SiteJob
from hushtune.engine.stage import AtSites, PublicStage, ReleaseStage, Stage, UnprotectedStage
from hushtune.models import hub
from hushtune.pipelines.federate import inputs, preflight, stages
from hushtune.pipelines.federate.recipes.base import FederateRecipe
from hushtune.pipelines.federate.recipes.full import canaries, forecast, releases, unprotected
from hushtune.pipelines.federate.saved_model import SiteModel
from hushtune.pipelines.federate.settings import NOTICE, Settings
from hushtune.pipelines.federate.stages import BY_PASSAGE, list_site_keys
from hushtune.sites.site import Trainer

_MODELS = ("model.name",)
_MODEL_KEYS = ("privacy.epsilon", "model.name", "model.max_tokens", "model.max_output")
_TRAINING_KEYS = (*_MODEL_KEYS, "train.batch", "train.learning_rate")
_NOISE_KEYS = ("privacy.delta", "privacy.unit", "privacy.sampling_rate", "privacy.clip", BY_PASSAGE)
_ASSIGN_KEYS = ("assign.rounds", "assign.steps", "assign.group", "assign.clusters")
_CONTRAST_KEYS = (
    "contrast.rounds",
    "contrast.steps",
    "contrast.group",
    "contrast.neighbours",
    "contrast.weight",
    "contrast.temperature",
    "contrast.proximal",
    "data.probes",
)


def build_private_stages(settings: Settings) -> list[Stage[Settings]]:
    """Return the stages under a budget, in running order. `assign` and `contrast` are charged for."""
    assign = ReleaseStage(
        "assign",
        "warm up by DP-SGD without labels, averaging within groups of sites",
        releases.release_warm_up,
        after=("ingest",),
        reads=(*_list_assign_keys(settings), *_NOISE_KEYS),
        optional=(BY_PASSAGE,),
        models=_MODELS,
        checks=(InputCheck(_check_inputs),),
        own_folder=True,
        at_sites=AtSites(_start_warm_up_client, _MODELS),
    )
    contrast = ReleaseStage(
        "contrast",
        "train each site's own task by DP-SGD, averaging the encoder within groups of sites",
        releases.release_task_models,
        after=("ingest", "assign"),
        reads=(*_list_contrast_keys(settings), *_NOISE_KEYS),
        optional=(BY_PASSAGE,),
        models=_MODELS,
        checks=(InputCheck(_check_inputs),),
        own_folder=True,
        at_sites=AtSites(_start_task_client, _MODELS),
    )
    report = PublicStage(
        "report",
        stages.REPORT_ABOUT,
        _write_public_report,
        writes=stages.PUBLISHED_FILES,
        after=("assign", "contrast"),
        reads=_list_report_keys(settings),
        optional=(BY_PASSAGE,),
        files=list_site_keys(settings, "public_test"),
        models=_MODELS,
        checks=(InputCheck(_check_inputs),),
        version=2,
        own_folder=True,
        states_budget=True,
    )
    return [stages.build_private_ingest_stage(settings, forecast.forecast), assign, contrast, report]


def build_unprotected_stages(settings: Settings) -> list[Stage[Settings]]:
    """Return the stages without a budget, in running order. With no noise, no result goes to out/."""
    tests = list_site_keys(settings, "public_test")
    ingest = UnprotectedStage(
        "ingest",
        stages.INGEST_ABOUT,
        unprotected.snapshot_sites,
        reads=stages.list_ingest_keys(settings),
        checks=preflight.build_checks(forecast.forecast),
    )
    assign = UnprotectedStage(
        "assign",
        "warm up without labels or noise, averaging within groups of sites",
        unprotected.warm_up,
        after=("ingest",),
        reads=(*_list_assign_keys(settings), "seed"),
        optional=(BY_PASSAGE,),
        models=_MODELS,
        checks=(InputCheck(_check_inputs),),
        own_folder=True,
        at_sites=AtSites(_start_warm_up_client, _MODELS),
    )
    contrast = UnprotectedStage(
        "contrast",
        "train each site's own task without noise, averaging the encoder within groups of sites",
        unprotected.train_tasks,
        after=("ingest", "assign"),
        reads=(*_list_contrast_keys(settings), "seed"),
        optional=(BY_PASSAGE,),
        models=_MODELS,
        checks=(InputCheck(_check_inputs),),
        own_folder=True,
        at_sites=AtSites(_start_task_client, _MODELS),
    )
    report = UnprotectedStage(
        "report",
        stages.REPORT_ABOUT,
        unprotected.write_report,
        writes=("metrics.json", "report.html", "models"),
        after=("assign", "contrast"),
        reads=(*_list_report_keys(settings), "data.name", "seed", *list_site_keys(settings, "node")),
        optional=(BY_PASSAGE,),
        files=tests,
        restricted_files=tests,
        models=_MODELS,
        checks=(InputCheck(_check_inputs),),
        own_folder=True,
        at_sites=AtSites(_start_evaluator, _MODELS),
    )
    return [ingest, assign, contrast, report]


def _list_assign_keys(settings: Settings) -> tuple[str, ...]:
    """Return the keys of the settings that `assign` reads, with a budget or without."""
    return *_TRAINING_KEYS, *_ASSIGN_KEYS, *list_site_keys(settings, "task")


def _list_contrast_keys(settings: Settings) -> tuple[str, ...]:
    """Return the keys of the settings that `contrast` reads, with a budget or without."""
    return *_TRAINING_KEYS, *_CONTRAST_KEYS, *list_site_keys(settings, "task", "labels")


def _list_report_keys(settings: Settings) -> tuple[str, ...]:
    """Return the keys of the settings that `report` reads, with a budget or without."""
    site_keys = list_site_keys(settings, "task", "labels", "columns")
    return *_MODEL_KEYS, "model.beams", "method", *site_keys, *list_site_keys(settings, "public_test")


def _complete_settings(settings: Settings) -> Settings:
    """Fill in what `method` decides, and fix each setting that has no effect, so it is free to change."""
    values = settings.apply_method().model_dump()
    assign, contrast = values["assign"], values["contrast"]
    if not assign["rounds"]:
        assign |= {"steps": 1, "group": "alone"}
    if assign["group"] != "clusters":
        assign["clusters"] = None
    if contrast["group"] != "nearest":
        contrast["neighbours"] = None
    if not contrast["weight"]:
        contrast["temperature"] = 1.0
    return settings.model_validate(values)


def _check_inputs(settings: Settings, root: Path) -> None:
    """Raise an error unless the libraries and public tests are sound, and the model is a long enough BERT."""
    inputs.check_libraries_and_tests(settings, root)
    model = settings.model
    if hub.read_config(model.name, root).get("model_type", "bert") != "bert":
        raise BadInput(
            f"model.name must be a BERT, which can be both encoder and decoder. {model.name} is not one."
        )
    hub.check_model_limit(model.name, root, "max_position_embeddings", "model.max_tokens", model.max_tokens)
    hub.check_model_limit(model.name, root, "max_position_embeddings", "model.max_output", model.max_output)


# The modules below import torch, which would slow every command on a federate workspace.


def _start_warm_up_client(job: SiteJob[Settings]) -> Trainer:
    """Load the model at a site, and return the site's trainer for the `assign` stage."""
    from hushtune.pipelines.federate.recipes.full.private import Client

    return Client(job)


def _start_task_client(job: SiteJob[Settings]) -> Trainer:
    """Load the model at a site, and return the site's trainer for the `contrast` stage."""
    from hushtune.pipelines.federate.recipes.full.client import TaskClient

    return TaskClient(job)


def _start_evaluator(job: SiteJob[Settings]) -> Trainer:
    """Load the model at a site, and return the worker that saves and scores it there."""
    from hushtune.pipelines.federate.recipes.full.client import Evaluator

    return Evaluator(job)


def _write_public_report(job: PublicJob[Settings]) -> None:
    """Run the `report` stage under a budget."""
    from hushtune.pipelines.federate.recipes.full.report import write_report

    write_report(job)


def _load_model(folder: Path, facts: Json) -> SiteModel:
    """Load a site's saved model, given its `hushtune.json`."""
    from hushtune.pipelines.federate.recipes.full.models import FullModel

    return FullModel.load(folder, facts)


FULL = FederateRecipe(
    name="full",
    complete_settings=_complete_settings,
    needs_probes=lambda settings: bool(settings.contrast.weight),
    stages=build_private_stages,
    events=releases.calibrate_release_events,
    forecast=forecast.forecast,
    durations=forecast.estimate_private_durations,
    experiments=canaries.build_experiments,
    load_model=_load_model,
)

UNPROTECTED = replace(
    FULL,
    name="full without a budget",
    stages=build_unprotected_stages,
    events=lambda settings: {},
    durations=forecast.estimate_unprotected_durations,
    remarks=lambda settings: [NOTICE],
    experiments=list,
)
