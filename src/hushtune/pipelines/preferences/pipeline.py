"""The stages of the preferences pipeline, each defined once."""

from dataclasses import replace

from hushtune.base.settings import Section, keys_of
from hushtune.engine.stage import Kind, Pipeline, Stage
from hushtune.pipelines.preferences.settings import Align, Candidates, Finetune, Settings

_HERE = "hushtune.pipelines.preferences"
_PRIVACY = ("privacy.epsilon", "privacy.delta", "privacy.unit")
_PROMPTS = ("data.prompts", "data.prompt_column")
_TASTE = ("seed", "embed.model", "pairs.cluster")
_WRITING = (
    "candidates.backend",
    "candidates.model",
    "candidates.per_prompt",
    "candidates.temperature",
    "candidates.max_tokens",
)
_JUDGE = ("judge.backend", "judge.model", "judge.url", "judge.max_prompts", "judge.max_tokens")


def _section(name: str, schema: type[Section]) -> tuple[str, ...]:
    return tuple(f"{name}.{key}" for key in keys_of(schema))


# The releases as the paper recipe has them. `stages_for` gives the stages that a run's settings select.
STAGES = (
    Stage(
        "ingest",
        Kind.PRIVATE,
        f"{_HERE}.private:ingest",
        reads=("data.name", "data.private", "data.columns", "data.user_column", "privacy.unit"),
        optional=("data.columns",),
    ),
    Stage(
        "embed",
        Kind.PRIVATE,
        f"{_HERE}.private:embed_paper",
        after=("ingest",),
        reads=("embed.model", "embed.max_tokens", "data.holdout"),
        optional=("data.holdout",),
        models=("embed.model",),
        check=f"{_HERE}.validation:embedder",
    ),
    Stage(
        "pca",
        Kind.RELEASE,
        f"{_HERE}.private:pca_paper",
        after=("embed",),
        reads=(*_PRIVACY, "pca.dimensions", "pca.share"),
    ),
    Stage(
        "cluster",
        Kind.RELEASE,
        f"{_HERE}.private:cluster_paper",
        after=("embed", "pca"),
        reads=(*_PRIVACY, "cluster.count", "cluster.iterations", "cluster.share"),
    ),
    Stage(
        "reward",
        Kind.RELEASE,
        f"{_HERE}.private:reward_paper",
        after=("embed", "pca", "cluster"),
        reads=(
            *_PRIVACY,
            "reward.recipe",
            "reward.steps",
            "reward.epochs",
            "reward.learning_rate",
            "reward.l2_clip_norm",
        ),
    ),
    Stage(
        "finetune",
        Kind.RELEASE,
        f"{_HERE}.private:dp_finetune",
        after=("ingest",),
        reads=("privacy.delta", "privacy.unit", "align.model", *_section("finetune", Finetune)),
        models=("align.model",),
        check=f"{_HERE}.validation:finetune",
        rehearsal=f"{_HERE}.rewards.finetune:rehearse",
        switch="finetune.epsilon",
        epsilon="finetune.epsilon",
    ),
    Stage(
        "candidates",
        Kind.PUBLIC,
        f"{_HERE}.alignment.candidates:run",
        reads=("seed", *_PROMPTS, *_section("candidates", Candidates)),
        optional=("data.prompt_column", "candidates.backend", "candidates.url"),
        writes=("candidates.parquet",),
        files=("data.prompts",),
        models=("candidates.model",),
        check=f"{_HERE}.validation:candidates",
        version=2,
    ),
    Stage(
        "pairs",
        Kind.PUBLIC,
        f"{_HERE}.alignment.pairs:run",
        after=("pca", "reward", "candidates"),
        reads=(*_TASTE, "pairs.min_margin"),
        writes=("pairs.parquet", "pairs.jsonl"),
        version=2,
    ),
    Stage(
        "align",
        Kind.PUBLIC,
        f"{_HERE}.alignment.align:run",
        after=("pca", "reward", "candidates", "pairs"),
        reads=(*_TASTE, *_WRITING, *_section("align", Align)),
        writes=("model", "plots/sft.json", "plots/dpo.json"),
        models=("align.model",),
        check=f"{_HERE}.validation:align",
    ),
    Stage(
        "control",
        Kind.PUBLIC,
        f"{_HERE}.alignment.control:run",
        after=("candidates",),
        reads=("seed", *_WRITING, *_section("align", Align), "control.enabled"),
        writes=("control/model",),
        models=("align.model",),
        check=f"{_HERE}.validation:align",
        switch="control.enabled",
    ),
    Stage(
        "judge",
        Kind.PUBLIC,
        f"{_HERE}.report.judge:run",
        after=("align", "control", "finetune"),
        reads=(*_PROMPTS, "align.model", *_JUDGE),
        optional=("data.prompt_column",),
        writes=("verdicts.parquet",),
        files=("data.prompts",),
        models=("align.model", "judge.model"),
        check=f"{_HERE}.validation:judge",
        version=2,
    ),
    Stage(
        "report",
        Kind.PUBLIC,
        f"{_HERE}.report.metrics:run",
        after=("pca", "cluster", "reward", "finetune", "candidates", "pairs", "align", "control", "judge"),
        reads=(
            "data.public_test",
            "data.columns",
            *_TASTE,
            "align.model",
            "align.max_tokens",
            "judge.backend",
            "judge.model",
            "judge.max_test_pairs",
        ),
        optional=("data.columns",),
        writes=("metrics.json", "privacy.json", "report.html"),
        files=("data.public_test",),
        check=f"{_HERE}.validation:public_test",
        states_budget=True,
        version=3,
    ),
)


def stages_for(settings: Settings) -> tuple[Stage, ...]:
    """The tuned recipe runs on the same stages, with its own functions and settings."""
    if settings.reward.recipe == "paper":
        return STAGES
    by_name = {stage.name: stage for stage in STAGES}

    def tuned(name: str, variant: str, function: str, *reads: str) -> Stage:
        return replace(by_name[name], variant=variant, function=f"{_HERE}.{function}", reads=reads)

    changed = [
        tuned("embed", "tuned", "private:embed_tuned", *by_name["embed"].reads),
        tuned("pca", "tuned", "private:count_units", *_PRIVACY),
        tuned("cluster", "tuned", "private:one_cluster", *_PRIVACY),
        tuned("reward", "tuned", "private:reward_tuned", *_PRIVACY, "reward.recipe", "tuned.steps"),
        replace(by_name["pairs"], reads=(*by_name["pairs"].reads, "pairs.min_confidence")),
        # Its receipt then changes with the recipe, so DVC reruns what follows whatever dvc.yaml lists.
        replace(by_name["ingest"], variant="tuned"),
    ]
    if settings.clusters_raters:
        changed += [
            tuned("pca", "raters", "private:pca_raters", *_PRIVACY, "pca.dimensions"),
            tuned(
                "cluster",
                "raters",
                "private:cluster_raters",
                *_PRIVACY,
                "cluster.count",
                "cluster.iterations",
            ),
        ]
    return tuple((by_name | {stage.name: stage for stage in changed}).values())


PIPELINE = Pipeline(
    name="preferences",
    schema=Settings,
    stages=STAGES,
    events=f"{_HERE}.budget:events",
    summary=f"{_HERE}.report.summary:lines",
    experiments=f"{_HERE}.canaries:experiments",
    sample_unit="user",
    sample_digests=frozenset(
        {
            "0a5bc8d203fe6616944e03094d0c743b0ad87fd7316e73eb45ef90296e512af8",  # with user ids
            "be30488f544acca1571c2bb32578244de83f5bc7b4cd5343dd93c63afeb430df",  # without
        }
    ),
    select=f"{_HERE}.pipeline:stages_for",
    defaults=f"{_HERE}.recipes:with_defaults",
    remarks=f"{_HERE}.recipes:remarks",
    highlights=f"{_HERE}.report.highlights:of_stage",
    preflight=f"{_HERE}.preflight:feed",
    samples=("sample_preferences.jsonl", "sample_prompts.jsonl"),
)
