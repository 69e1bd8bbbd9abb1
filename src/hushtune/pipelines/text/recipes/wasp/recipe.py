"""The stages of the `wasp` recipe, and the object that hands them to the pipeline."""

from pathlib import Path

from hushtune.engine.checks import (
    InputCheck,
    ModelDryRun,
)
from hushtune.engine.recipe import Recipe
from hushtune.engine.settings import PRIVACY_KEYS
from hushtune.engine.stage import AtSites, PublicStage, ReleaseStage, Stage
from hushtune.pipelines.text import inputs, stages
from hushtune.pipelines.text.points import QuantizedEmbedder
from hushtune.pipelines.text.recipes.wasp import canaries, forecast, last_batch, private, report
from hushtune.pipelines.text.settings import Settings

_VOTE_KEYS = ("votes.rounds", "votes.top", "votes.furthest")
_PROMPT_KEYS = (*stages.WRITING_KEYS, "prompts.kind", "prompts.best")


def build_stages(settings: Settings) -> list[Stage[Settings]]:
    """Return the recipe's stages in running order. Only `votes` is charged for."""
    return [
        *stages.build_private_stages(settings, forecast.forecast),
        _build_release_stage(settings),
        _build_texts_stage(settings),
        stages.build_report_stage(settings, report.write_report),
    ]


def _build_release_stage(settings: Settings) -> ReleaseStage[Settings]:
    """Return the stage that runs the rounds of writing and noisy voting, on one file or across sites."""
    has_sites = settings.federation.sites is not None
    site_keys = ("federation.colluders",) if has_sites else ()
    return ReleaseStage(
        "votes",
        "write batches of texts, on which the private texts cast noisy votes",
        private.release_across_sites if has_sites else private.release_centrally,
        after=("ingest" if has_sites else "embed",),
        reads=(*PRIVACY_KEYS, *_VOTE_KEYS, *_PROMPT_KEYS, *stages.list_model_keys(settings), *site_keys),
        optional=("embed.prompt",),
        models=("embed.model", *settings.local_models),
        checks=(InputCheck(_check_models), ModelDryRun(_dry_run_models)),
        variant="sites" if has_sites else "",
        at_sites=AtSites(private.VotingWorker, ("embed.model",)) if has_sites else None,
    )


def _build_texts_stage(settings: Settings) -> PublicStage[Settings]:
    """Return the public stage that writes the last batch and selects the synthetic texts."""
    return PublicStage(
        "texts",
        "write a last batch from the votes, and select among all the texts",
        last_batch.write_texts,
        writes=stages.TEXT_FILES,
        after=("votes",),
        reads=(*stages.SELECTION_KEYS, *_PROMPT_KEYS, *stages.list_model_keys(settings)),
        optional=("embed.prompt",),
        models=("embed.model", *settings.local_models),
        checks=(InputCheck(inputs.check_generators),),
    )


def _check_models(settings: Settings, root: Path) -> None:
    """Raise an error unless the embedder and every generator suit the settings."""
    inputs.check_embedder(settings, root)
    inputs.check_generators(settings, root)


def _dry_run_models(settings: Settings, models: dict[str, Path]) -> None:
    """Try each generator on a line and load the embedder, so that a broken one fails before the charge."""
    inputs.dry_run_generators(settings, models)
    QuantizedEmbedder(settings, models["embed.model"])


WASP = Recipe(
    name="wasp",
    stages=build_stages,
    events=private.calibrate_release_events,
    forecast=forecast.forecast,
    durations=forecast.estimate_durations,
    experiments=canaries.build_experiments,
)
