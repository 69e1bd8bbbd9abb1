"""The stages of the `centroids` recipe, and the object that hands them to the pipeline."""

from hushtune.engine.checks import DryRun, InputCheck
from hushtune.engine.recipe import Recipe
from hushtune.engine.settings import PRIVACY_KEYS
from hushtune.engine.stage import AtSites, PublicStage, ReleaseStage, Stage
from hushtune.pipelines.text import inputs, stages
from hushtune.pipelines.text.recipes.centroids import canaries, forecast, guided, private, report
from hushtune.pipelines.text.settings import Settings

# The release knows no topic and no quota, so those are free to change.
_NAMES_ONLY = ("data.labels",)


def build_stages(settings: Settings) -> list[Stage[Settings]]:
    """Return the recipe's stages in running order. Only `votes` is charged for."""
    return [
        *stages.build_private_stages(settings, forecast.forecast, _NAMES_ONLY),
        _build_release_stage(settings),
        _build_texts_stage(settings),
        stages.build_report_stage(settings, report.write_report, variant="centroids"),
    ]


def _build_release_stage(settings: Settings) -> ReleaseStage[Settings]:
    """Return the stage that releases the labels' noisy sums, from one file or across sites."""
    has_sites = settings.federation.sites is not None
    site_keys = ("federation.colluders",) if has_sites else ()
    return ReleaseStage(
        "votes",
        "add noise to each label's sum of embeddings and to its count",
        private.release_across_sites if has_sites else private.release_centrally,
        after=("ingest" if has_sites else "embed",),
        reads=(*PRIVACY_KEYS, *stages.RECORD_KEYS, *stages.EMBEDDER_KEYS, *site_keys),
        optional=("embed.prompt",),
        names_only=_NAMES_ONLY,
        models=("embed.model",),
        checks=(InputCheck(inputs.check_embedder),),
        variant="centroids-sites" if has_sites else "centroids",
        at_sites=AtSites(private.LabelSumWorker, ("embed.model",)) if has_sites else None,
    )


def _build_texts_stage(settings: Settings) -> PublicStage[Settings]:
    """Return the public stage that writes and selects all the synthetic texts."""
    return PublicStage(
        "texts",
        "write texts toward each label's noisy centroid, and select among them",
        guided.write_texts,
        writes=stages.TEXT_FILES,
        after=("votes",),
        reads=(
            *stages.SELECTION_KEYS,
            *stages.WRITING_KEYS,
            "prompts.words",
            "prompts.vocabulary",
            *stages.list_model_keys(settings),
        ),
        optional=("embed.prompt",),
        models=("embed.model", *settings.local_models),
        checks=(InputCheck(inputs.check_generators), DryRun(_dry_run_served_generators)),
        variant="centroids",
    )


def _dry_run_served_generators(settings: Settings) -> None:
    """Have each served generator write one line before the charge.

    A change of generator is free under this recipe, so a local one is not loaded just to try it.
    """
    served = [generator for generator in settings.generators if generator.backend != "local"]
    if served:
        inputs.dry_run_generators(settings.model_copy(update={"generators": served}), {})


CENTROIDS = Recipe(
    name="centroids",
    stages=build_stages,
    events=private.calibrate_release_events,
    forecast=forecast.forecast,
    durations=forecast.estimate_durations,
    experiments=canaries.build_experiments,
)
