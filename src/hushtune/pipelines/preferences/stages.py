"""The stages of the preferences pipeline, each defined once."""

from collections.abc import Callable
from dataclasses import replace

from hushtune.base.arrays import Arrays
from hushtune.base.settings import Section, list_keys
from hushtune.engine.checks import (
    DryRun,
    InputCheck,
    ModelDryRun,
)
from hushtune.engine.jobs import ReleaseJob
from hushtune.engine.reports.html import REPORT_FILES
from hushtune.engine.settings import PRIVACY_KEYS, SOURCE_KEYS
from hushtune.engine.stage import PrivateStage, PublicStage, ReleaseStage, Stage, Switch
from hushtune.pipelines.preferences import inputs, preflight
from hushtune.pipelines.preferences.alignment import align, candidates, pairs, prompts
from hushtune.pipelines.preferences.finetune import optimizer
from hushtune.pipelines.preferences.recipes.tuned import private
from hushtune.pipelines.preferences.report import judge, metrics
from hushtune.pipelines.preferences.settings import Align, Candidates, Finetune, Reward, Settings

_PROMPTS = ("data.prompts", "data.prompt_column")
_EMBEDDER = ("embed.model", "embed.max_tokens", "embed.prompt")
_TASTE = ("seed", "embed.model", "pairs.cluster")
_WRITING = tuple(
    f"candidates.{key}" for key in ("backend", "model", "per_prompt", "temperature", "max_tokens")
)
_RELEASES = ("pca", "cluster", "reward")
_TEST = ("data.public_test", "data.columns", "judge.max_test_pairs")
_GENERATOR = ("candidates.backend", "candidates.model", "candidates.url")
_JUDGE = ("judge.backend", "judge.model")


def build_stages(settings: Settings) -> list[Stage[Settings]]:
    is_tuned = settings.reward.recipe == "tuned"
    return [*_private(is_tuned), *releases_for(settings), *topic_stages(), _finetune(), *_public(is_tuned)]


def _private(is_tuned: bool) -> list[PrivateStage[Settings]]:
    variant = "tuned" if is_tuned else ""
    return [
        PrivateStage(
            "ingest",
            "snapshot the file into the vault",
            reads=(*SOURCE_KEYS, "data.record_column", "data.columns"),
            optional=("data.record_column", "data.columns"),
            checks=preflight.CHECKS,
            variant=variant,
        ),
        PrivateStage(
            "embed",
            "embed each pair, in the vault",
            private.embed_pairs if is_tuned else private.embed_paper,
            after=("ingest",),
            reads=(*_EMBEDDER, "data.holdout"),
            optional=("data.holdout", "embed.prompt"),
            models=("embed.model",),
            checks=(InputCheck(inputs.check_embedder),),
            variant=variant,
        ),
    ]


def releases_for(settings: Settings) -> list[ReleaseStage[Settings]]:
    """Each recipe has its own functions and settings for these three."""
    clustering = "cluster.count", "cluster.iterations"
    if settings.reward.recipe == "paper":
        return [
            _release("pca", private.pca_paper, "", "pca.dimensions", "pca.share"),
            _release("cluster", private.cluster_paper, "", *clustering, "cluster.share"),
            _release("reward", private.reward_paper, "", *_section("reward", Reward)),
        ]
    if settings.clusters_raters:
        pca = _release("pca", private.release_taste_directions, "raters", "pca.dimensions")
        cluster = _release("cluster", private.cluster_raters, "raters", *clustering)
    else:
        pca = _release("pca", private.count_units, "tuned")
        cluster = _release("cluster", private.one_cluster, "tuned")
    reward = _release("reward", private.reward_tuned, "tuned", "reward.recipe", "tuned.steps")
    return [
        replace(pca, frozen_across_batches=True),
        replace(cluster, frozen_across_batches=True),
        replace(reward, merge_batch=private.update_rewards),
    ]


def _release(
    name: str, run: Callable[[ReleaseJob[Settings]], Arrays], variant: str, *reads: str
) -> ReleaseStage[Settings]:
    about, after = {
        "pca": ("the main directions of the differences", ("embed",)),
        "cluster": ("clusters, and their noisy sizes", ("embed", "pca")),
        "reward": ("a reward for each cluster, by noisy descent", ("embed", "pca", "cluster")),
    }[name]
    return ReleaseStage(name, about, run, after=after, reads=(*PRIVACY_KEYS, *reads), variant=variant)


def topic_stages() -> tuple[PrivateStage[Settings], ReleaseStage[Settings]]:
    switch = Switch(("topics.share",))
    return (
        PrivateStage(
            "embed_prompts",
            "embed each prompt, in the vault",
            private.embed_prompts,
            after=("ingest",),
            reads=_EMBEDDER,
            optional=("embed.prompt",),
            models=("embed.model",),
            checks=(InputCheck(inputs.check_embedder),),
            switch=switch,
        ),
        ReleaseStage(
            "topics",
            "what the prompts are about, as their mean embedding",
            private.release_mean_prompt,
            # It reads nothing of pca. Redrawing both keeps an older charge out of the output's epsilon.
            after=("embed_prompts", "pca"),
            reads=(*PRIVACY_KEYS, "topics.share"),
            switch=switch,
            merge_batch=private.mean_prompt_batch,
        ),
    )


def _finetune() -> ReleaseStage[Settings]:
    return ReleaseStage(
        "finetune",
        "DPO on the private pairs, by DP-SGD",
        private.dp_finetune,
        after=("ingest",),
        reads=("privacy.delta", "privacy.unit", "align.model", *_section("finetune", Finetune)),
        models=("align.model",),
        checks=(InputCheck(inputs.check_finetune), ModelDryRun(optimizer.dry_run)),
        switch=Switch(("finetune.epsilon",)),
        epsilon="finetune.epsilon",
    )


def _public(is_tuned: bool) -> list[PublicStage[Settings]]:
    return [
        PublicStage(
            "prompts",
            "prompts for the domain, written or picked",
            prompts.run,
            writes=(prompts.FILE,),
            after=("topics",),
            reads=("seed", *_PROMPTS, "data.about", "prompts.count", "embed.model", *_GENERATOR),
            files=("data.prompts",),
            models=("candidates.model",),
            checks=(InputCheck(inputs.check_candidates),),
            switch=Switch(("topics.share", "data.about")),
        ),
        PublicStage(
            "candidates",
            "several replies to each public prompt",
            candidates.run,
            writes=("candidates.parquet",),
            after=("prompts",),
            reads=("seed", *_PROMPTS, *_section("candidates", Candidates)),
            optional=("data.prompt_column", "candidates.backend", "candidates.url"),
            files=("data.prompts",),
            models=("candidates.model",),
            checks=(InputCheck(inputs.check_candidates), DryRun(inputs.try_generator)),
            version=3,
        ),
        PublicStage(
            "pairs",
            "best against worst, under the served taste's reward",
            pairs.run,
            writes=("pairs.parquet", "pairs.jsonl"),
            after=("pca", "reward", "candidates"),
            reads=(*_TASTE, "pairs.min_margin", *["pairs.min_confidence"] * is_tuned),
            version=2,
        ),
        PublicStage(
            "align",
            "rounds of DPO, after SFT if another model wrote the candidates",
            align.run,
            writes=("model", "plots/sft.json", "plots/dpo.json"),
            after=("pca", "reward", "candidates", "pairs"),
            reads=(*_TASTE, *_WRITING, *_section("align", Align)),
            models=("align.model",),
            checks=(InputCheck(inputs.check_align), DryRun(inputs.try_tuning)),
            version=2,
        ),
        PublicStage(
            "control",
            "the same tuning with random labels",
            align.control,
            writes=("control/model",),
            after=("candidates",),
            reads=("seed", *_WRITING, *_section("align", Align), "control.enabled"),
            models=("align.model",),
            checks=(InputCheck(inputs.check_align),),
            version=2,
            switch=Switch(("control.enabled",)),
        ),
        PublicStage(
            "judge",
            "the aligned model against its base and the baselines",
            judge.run,
            writes=("verdicts.parquet",),
            after=("prompts", "align", "control", "finetune"),
            reads=(*_PROMPTS, "align.model", *_JUDGE, "judge.url", "judge.max_prompts", "judge.max_tokens"),
            optional=("data.prompt_column",),
            files=("data.prompts",),
            models=("align.model", "judge.model"),
            checks=(InputCheck(inputs.check_judge), DryRun(inputs.try_judge)),
            version=3,
        ),
        PublicStage(
            "report",
            "metrics, the privacy statement and the report",
            metrics.run,
            writes=REPORT_FILES,
            after=(*_RELEASES, "topics", "finetune", "candidates", "pairs", "align", "control", "judge"),
            reads=(*_TEST, "align.model", "align.max_tokens", *_TASTE, *_JUDGE),
            optional=("data.columns",),
            files=("data.public_test",),
            checks=(InputCheck(inputs.check_public_test),),
            states_budget=True,
            version=5,
        ),
    ]


def _section(name: str, schema: type[Section]) -> tuple[str, ...]:
    return tuple(f"{name}.{key}" for key in list_keys(schema))
