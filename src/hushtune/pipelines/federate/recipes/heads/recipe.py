"""The stages of the `heads` recipe, and the object that hands them to the pipeline."""

from pathlib import Path

from hushtune.engine.checks import (
    InputCheck,
)
from hushtune.engine.stage import AtSites, PublicStage, ReleaseStage, Stage
from hushtune.models import hub
from hushtune.pipelines.federate import inputs, stages
from hushtune.pipelines.federate.recipes.base import FederateRecipe
from hushtune.pipelines.federate.recipes.heads import canaries, forecast, releases, report
from hushtune.pipelines.federate.recipes.heads.model import HeadModel
from hushtune.pipelines.federate.recipes.heads.private import HeadTrainer
from hushtune.pipelines.federate.settings import Model, Settings
from hushtune.pipelines.federate.stages import BY_PASSAGE, list_site_keys

_MODELS = ("heads.encoder",)
_NOISE_KEYS = ("privacy.delta", "privacy.unit", BY_PASSAGE)


def build_stages(settings: Settings) -> list[Stage[Settings]]:
    """Return the recipe's stages in running order. `assign` and `contrast` are charged for."""
    common = ("privacy.epsilon", "heads.encoder", "heads.max_tokens", *list_site_keys(settings, "task"))
    labels = list_site_keys(settings, "labels")
    tests = list_site_keys(settings, "public_test")
    assign = ReleaseStage(
        "assign",
        "each site's noisy count and mean embedding, which group the sites by domain",
        releases.release_domains,
        after=("ingest",),
        reads=(*common, *_NOISE_KEYS, "assign.group"),
        optional=(BY_PASSAGE,),
        models=_MODELS,
        checks=(InputCheck(_check_inputs),),
        variant="heads",
        own_folder=True,
        at_sites=AtSites(HeadTrainer.from_job, _MODELS),
    )
    contrast = ReleaseStage(
        "contrast",
        "train each site's linear head by noisy gradients, with the sites that learn the same",
        releases.release_heads,
        after=("ingest", "assign"),
        reads=(*common, *_NOISE_KEYS, "heads.rounds", "contrast.group", *labels),
        optional=(BY_PASSAGE,),
        models=_MODELS,
        checks=(InputCheck(_check_inputs),),
        variant="heads",
        own_folder=True,
        at_sites=AtSites(HeadTrainer.from_job, _MODELS),
    )
    public_report = PublicStage(
        "report",
        stages.REPORT_ABOUT,
        report.write_report,
        writes=stages.PUBLISHED_FILES,
        after=("assign", "contrast"),
        reads=(*common, "method", *labels, *list_site_keys(settings, "columns"), *tests),
        optional=(BY_PASSAGE,),
        files=tests,
        models=_MODELS,
        checks=(InputCheck(_check_inputs),),
        variant="heads",
        own_folder=True,
        states_budget=True,
    )
    return [stages.build_private_ingest_stage(settings, forecast.forecast), assign, contrast, public_report]


def _check_inputs(settings: Settings, root: Path) -> None:
    """Raise an error unless the libraries and public tests are sound, and the encoder reads enough tokens."""
    inputs.check_libraries_and_tests(settings, root)
    heads = settings.heads
    hub.check_model_limit(
        heads.encoder, root, "max_position_embeddings", "heads.max_tokens", heads.max_tokens
    )


def _list_remarks(settings: Settings) -> list[str]:
    """Return a reminder for a user who has changed `model.name`, which this recipe does not read."""
    if settings.model.name == Model().name:
        return []
    return [
        "The heads recipe reads heads.encoder, and not model.name. To train that model, set recipe to full."
    ]


HEADS = FederateRecipe(
    name="heads",
    complete_settings=Settings.apply_method,
    needs_probes=lambda settings: False,
    stages=build_stages,
    events=releases.calibrate_release_events,
    forecast=forecast.forecast,
    durations=forecast.estimate_durations,
    remarks=_list_remarks,
    experiments=canaries.build_experiments,
    load_model=HeadModel.load,
)
