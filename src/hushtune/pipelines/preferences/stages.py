"""The stages of the preferences pipeline: the recipe's, the optional releases, and the public ones."""

from hushtune.engine.checks import DryRun, InputCheck, RecordsCheck
from hushtune.engine.reports.html import REPORT_FILES
from hushtune.engine.settings import SOURCE_KEYS
from hushtune.engine.stage import PrivateStage, PublicStage, Stage, Switch
from hushtune.pipelines.preferences import inputs, preflight
from hushtune.pipelines.preferences.alignment import align, candidates, pairs, prompts
from hushtune.pipelines.preferences.feature_models import MODEL_KEYS
from hushtune.pipelines.preferences.finetune import stages as finetune
from hushtune.pipelines.preferences.recipes.base import RewardRecipe
from hushtune.pipelines.preferences.report import judge, metrics
from hushtune.pipelines.preferences.settings import Settings, list_section_keys
from hushtune.pipelines.preferences.topics import stages as topics

_PROMPTS = ("data.prompts", "data.prompt_column")
_TASTE = ("seed", *MODEL_KEYS, "pairs.cluster")
_ENCODER = ("embed.encoder",)
_MUST_HOLD = ("data.must_hold",)
_WRITING = tuple(
    f"candidates.{key}" for key in ("backend", "model", "per_prompt", "temperature", "max_tokens")
)
_RELEASES = ("pca", "cluster", "reward")
_TEST = ("data.public_test", "data.columns", "judge.max_test_pairs")
_GENERATOR = ("candidates.backend", "candidates.model", "candidates.url")
_JUDGE = ("judge.backend", "judge.model")


def build_stages(recipe: RewardRecipe, settings: Settings) -> list[Stage[Settings]]:
    """Return every stage of the pipeline under a recipe and its settings, on or off, in running order."""
    embed = recipe.build_embed_stage()
    ingest = PrivateStage(
        "ingest",
        "snapshot the file into the vault",
        reads=(*SOURCE_KEYS, "data.record_column", "data.columns"),
        optional=("data.record_column", "data.columns"),
        checks=(*recipe.ingest_checks, RecordsCheck(preflight.check_enough_units)),
        variant=embed.variant,
    )
    return [
        ingest,
        embed,
        *recipe.build_releases(settings),
        *topics.build_stages(),
        *finetune.build_stages(),
        *_build_public_stages(recipe),
    ]


def _build_public_stages(recipe: RewardRecipe) -> list[PublicStage[Settings]]:
    """Return the stages that turn the releases into pairs, a tuned model and a report."""
    return [
        PublicStage(
            "prompts",
            "prompts for the domain, written or picked",
            prompts.write_prompts,
            writes=(prompts.FILE,),
            after=("topics",),
            reads=("seed", *_PROMPTS, "data.about", "prompts.count", *MODEL_KEYS, *_GENERATOR),
            optional=_ENCODER,
            files=("data.prompts",),
            models=("candidates.model",),
            checks=(InputCheck(inputs.check_candidates),),
            version=2,
            switch=Switch(("topics.share", "data.about")),
        ),
        PublicStage(
            "candidates",
            "several replies to each public prompt",
            candidates.write_candidates,
            writes=("candidates.parquet",),
            after=("prompts",),
            reads=("seed", *_PROMPTS, *list_section_keys("candidates")),
            optional=("data.prompt_column", "candidates.backend", "candidates.url"),
            files=("data.prompts",),
            models=("candidates.model",),
            checks=(InputCheck(inputs.check_candidates), DryRun(inputs.try_generator)),
            version=4,
        ),
        PublicStage(
            "pairs",
            "each prompt's best candidate against its worst, by the released reward",
            pairs.write_pairs,
            writes=("pairs.parquet", "pairs.jsonl"),
            after=("pca", "reward", "candidates"),
            reads=(*_TASTE, *recipe.pair_filter_keys),
            optional=_ENCODER,
            version=2,
        ),
        PublicStage(
            "align",
            "rounds of DPO, after SFT if another model wrote the candidates",
            align.train_aligned_model,
            writes=("model", "plots/sft.json", "plots/dpo.json"),
            after=("pca", "reward", "candidates", "pairs"),
            reads=(*_TASTE, *_WRITING, *_MUST_HOLD, *list_section_keys("align")),
            optional=(*_ENCODER, *_MUST_HOLD),
            files=_MUST_HOLD,
            models=("align.model",),
            checks=(InputCheck(inputs.check_align), DryRun(inputs.try_tuning)),
            version=3,
        ),
        PublicStage(
            "control",
            "the same tuning with random labels",
            align.train_control_model,
            writes=("control/model",),
            after=("candidates",),
            reads=("seed", *_WRITING, *_MUST_HOLD, *list_section_keys("align"), "control.enabled"),
            optional=_MUST_HOLD,
            files=_MUST_HOLD,
            models=("align.model",),
            checks=(InputCheck(inputs.check_align),),
            version=3,
            switch=Switch(("control.enabled",)),
        ),
        PublicStage(
            "judge",
            "each model's replies to held-out prompts, and any judge's verdicts",
            judge.write_verdicts,
            writes=("verdicts.parquet",),
            after=("prompts", "align", "control", "finetune"),
            reads=(*_PROMPTS, "align.model", *_JUDGE, "judge.url", "judge.max_prompts", "judge.max_tokens"),
            optional=("data.prompt_column",),
            files=("data.prompts",),
            models=("align.model", "judge.model"),
            checks=(InputCheck(inputs.check_judge), DryRun(inputs.try_judge)),
            version=4,
        ),
        PublicStage(
            "report",
            "metrics, the privacy statement and the report",
            metrics.write_metrics_and_report,
            writes=REPORT_FILES,
            after=(*_RELEASES, "topics", "finetune", "candidates", "pairs", "align", "control", "judge"),
            reads=(*_TEST, "data.review", *_MUST_HOLD, "align.model", "align.max_tokens", *_TASTE, *_JUDGE),
            optional=("data.columns", "data.review", *_MUST_HOLD, *_ENCODER),
            files=("data.public_test", "data.review", *_MUST_HOLD),
            checks=(InputCheck(inputs.check_report),),
            states_budget=True,
            version=8,
        ),
    ]
