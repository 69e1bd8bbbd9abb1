"""What a recipe gives the rest of the pipeline, and the parts that recipes build alike."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from hushtune.base.arrays import Arrays, Floats
from hushtune.base.files import Json
from hushtune.base.settings import get_default, get_setting
from hushtune.engine.checks import InputCheck, RecordsCheck
from hushtune.engine.forecast import Forecast
from hushtune.engine.stage import PrivateStage, ReleaseStage
from hushtune.pipelines.preferences import inputs
from hushtune.pipelines.preferences.agreement import Scorer
from hushtune.pipelines.preferences.embedding import EmbedFunction, Featurizer
from hushtune.pipelines.preferences.feature_models import (
    EMBED_KEYS,
    MODEL_KEYS,
    READER_KEYS,
    FeatureModels,
    list_unused_keys,
)
from hushtune.pipelines.preferences.settings import Settings
from hushtune.privacy.audit.experiments import Experiment
from hushtune.privacy.events import GaussianEvent

Events = dict[str, list[GaussianEvent]]
"""The privacy events of each release stage, by the stage's name."""


class ClusterSummary(NamedTuple):
    """What the report says of the released clusters."""

    description: str
    """What the recipe did and found, in a sentence or two."""
    noisy_sizes: Floats
    shares: Floats
    """0 for a cluster that was dropped."""
    size_sigma: float
    """The standard deviation of the noise on each size."""


@dataclass(frozen=True, kw_only=True)
class RewardRecipe:
    """One way to train a reward on private pairs, and all that the other stages need to know of it."""

    name: str
    """Its value of `reward.recipe`."""

    # Making the releases.
    build_embed_stage: Callable[[], PrivateStage[Settings]]
    """Returns the stage that computes the private pairs' features."""
    embed_pairs: EmbedFunction
    """Yields the features of pairs in blocks, with all that the releases and `compute_margins` need."""
    build_releases: Callable[[Settings], list[ReleaseStage[Settings]]]
    """Returns the pca, cluster and reward stages. Their names are in release keys, whatever they compute."""
    plan_events: Callable[[Settings], Events]
    """Returns what those stages are charged, which leaves room for the topics."""
    plan_batch_events: Callable[[Settings], Events] = lambda settings: {}
    """The same for a later batch, if the recipe takes batches."""
    build_experiments: Callable[[], Iterable[Experiment]]
    """Returns an audit experiment for each of its events."""

    # Before the charge.
    resolve_settings: Callable[[Settings], Settings] = lambda settings: settings
    """Fills in the recipe's own defaults. Raises `BadInput` for settings that it cannot run with."""
    list_remarks: Callable[[Settings], list[str]]
    """Returns notes on settings that have no effect under the recipe."""
    ingest_checks: tuple[RecordsCheck[Settings], ...] = ()
    """Its own checks on the private file, for the preflight."""
    refine_forecast: Callable[[Settings, Forecast], Forecast]
    """Adds what is known of the recipe to a forecast that is not hopeless."""

    # Using the releases.
    build_featurizer: Callable[[FeatureModels, Arrays], Featurizer]
    """From the models and the pca release, to a function that gives labelled pairs their features."""
    compute_margins: Callable[[Arrays, Arrays, Floats], Floats]
    """From those features, the pca release and the weights, to chosen minus rejected, a column a cluster."""
    build_scorer: Callable[[FeatureModels, Arrays, Floats], Scorer]
    """From the models, the pca release and the weights."""
    mixes_clusters: bool
    """Whether a null `pairs.cluster` draws a cluster for each prompt. Otherwise it means the largest."""
    pair_filter_keys: tuple[str, ...]
    """The settings by which the pairs stage may filter."""
    usual_min_margin: float
    """A `pairs.min_margin` above this was tightened on purpose, and is obeyed however few pairs pass."""
    summarize_clusters: Callable[[Mapping[str, Arrays], Mapping[str, Json]], ClusterSummary]
    """From the three releases' arrays and ledger excerpts, by stage."""


def make_embed_stage(embed: EmbedFunction, about: str, variant: str) -> PrivateStage[Settings]:
    """Return an embed stage that runs `embed` on the private pairs. `variant` names the recipe in its key."""

    def run(settings: Settings, pairs: Sequence[Json], folders: dict[str, Path]) -> Iterable[Arrays]:
        """Yield the pairs' features under the models that the engine has fetched."""
        return embed(FeatureModels.from_job(settings, folders), pairs, settings.data.holdout)

    return PrivateStage(
        "embed",
        about,
        run,
        after=("ingest",),
        reads=(*EMBED_KEYS, "data.holdout"),
        optional=("data.holdout", "embed.prompt", *READER_KEYS),
        find_unused=list_unused_keys,
        models=MODEL_KEYS,
        checks=(InputCheck(inputs.check_embedder),),
        variant=variant,
    )


def remark_on_ignored_settings(settings: Settings, ignored: Sequence[str]) -> list[str]:
    """Return a note that names those of the `ignored` settings that were changed from their defaults."""
    changed = [key for key in ignored if get_setting(settings, key) != get_default(settings, key)]
    if not changed:
        return []
    return [f"The {settings.reward.recipe} recipe does not read {', '.join(changed)}."]
