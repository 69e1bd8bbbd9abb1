"""The stages of the text pipeline, each defined once."""

from hushtune.base.files import hash_json
from hushtune.engine.checks import (
    DryRun,
    InputCheck,
    ModelDryRun,
)
from hushtune.engine.pipeline import Pipeline, Reader, Sample
from hushtune.engine.recipe import Recipe
from hushtune.engine.reports.html import REPORT_FILES
from hushtune.engine.settings import PRIVACY_KEYS, SOURCE_KEYS
from hushtune.engine.stage import AtSites, PrivateStage, PublicStage, ReleaseStage, Stage, Switch
from hushtune.pipelines.text import canaries, check, inputs, output, preflight, report, summary
from hushtune.pipelines.text.paid_values import find_paid_values
from hushtune.pipelines.text.recipes.wasp import forecast, private
from hushtune.pipelines.text.settings import Settings

_VOTES = ("votes.rounds", "votes.top", "votes.furthest")
_RECORD = ("data.fields", "data.labels")
_EMBEDDER = ("embed.model", "embed.max_tokens", "embed.prompt")
_WRITING = (
    *("data.about", "generate.batch", "generate.max_tokens", "generate.temperature"),
    *("prompts.shown", "prompts.per_label"),
)
_EXAMPLES = ("prompts.kind", "prompts.best")
_WORDS = ("prompts.words", "prompts.vocabulary")
_SELECTING = ("seed", "votes.rounds", "texts.last_batch", "texts.keep", "texts.drop_strays")
_RELEASE = "each label's noisy centroid, or WASP's rounds of noisy votes"

# By record and by user, each with labels and without.
_SAMPLE = frozenset(
    {
        "0f175a4add671f4545061c15fa6681f2775b7a879d27e064f3daf2f9a5b026d2",
        "e95e1282c228f84c8ec0d141123ad21e6bcffb6b07ba350cd9c77601221ed62c",
        "5f0e26d9174ec38546d8217dfcc7a7ea74ad44bc11c80bc34a6a9d6d1f0f9788",
        "69ad826d61e750dd9c0ab76a72bcb803a7be47d47efcd1d0de950a86f4bdae11",
    }
)


def stages_for(settings: Settings) -> list[Stage[Settings]]:
    has_sites, is_wasp = settings.federation.sites is not None, settings.is_wasp
    # The centroids' release knows no topic and no quota, so those are free to change.
    names_only = () if is_wasp else ("data.labels",)
    return [
        PrivateStage(
            "ingest",
            "snapshot the texts into the vault, or each site's at that site",
            reads=(*SOURCE_KEYS, *_RECORD, "data.label_column", *["federation.sites"] * has_sites),
            names_only=names_only,
            variant="sites" if has_sites else "",
            checks=preflight.CHECKS,
        ),
        PrivateStage(
            "embed",
            "embed the texts, unless each site does that itself",
            private.embed,
            after=("ingest",),
            reads=(*_RECORD, *_EMBEDDER),
            optional=("embed.prompt",),
            names_only=names_only,
            models=("embed.model",),
            checks=(InputCheck(inputs.check_embedder),),
            switch=Switch(("federation.sites",), on_when_null=True),
        ),
        _votes(settings, has_sites) if is_wasp else _centroids(has_sites),
        PublicStage(
            "texts",
            "write the texts that the release lacks, and select among all",
            output.after_votes if is_wasp else output.from_centroids,
            writes=("texts.jsonl", "texts.parquet"),
            after=("votes",),
            reads=(*_SELECTING, *_WRITING, *(_EXAMPLES if is_wasp else _WORDS), *_common(settings)),
            optional=("embed.prompt",),
            models=("embed.model", *settings.local_models),
            checks=(InputCheck(inputs.check_generators), *(() if is_wasp else (DryRun(inputs.try_servers),))),
            variant="" if is_wasp else "centroids",
        ),
        PublicStage(
            "report",
            "metrics, the privacy statement and the report",
            report.of_votes if is_wasp else report.of_centroids,
            writes=REPORT_FILES,
            after=("votes", "texts"),
            reads=("data.public_test", "data.label_column", *_common(settings)),
            optional=("embed.prompt",),
            files=("data.public_test",),
            models=("embed.model",),
            checks=(InputCheck(inputs.test_texts),),
            states_budget=True,
            version=3,
            variant="" if is_wasp else "centroids",
        ),
    ]


def _centroids(has_sites: bool) -> ReleaseStage[Settings]:
    return ReleaseStage(
        "votes",
        _RELEASE,
        private.centroids_across_sites if has_sites else private.centroids,
        after=("ingest" if has_sites else "embed",),
        reads=(*PRIVACY_KEYS, *_RECORD, *_EMBEDDER, *["federation.colluders"] * has_sites),
        optional=("embed.prompt",),
        names_only=("data.labels",),
        models=("embed.model",),
        checks=(InputCheck(inputs.check_embedder),),
        variant="centroids-sites" if has_sites else "centroids",
        at_sites=AtSites(private.CentroidsClient, ("embed.model",)) if has_sites else None,
    )


def _votes(settings: Settings, has_sites: bool) -> ReleaseStage[Settings]:
    writing = (*_VOTES, *_WRITING, *_EXAMPLES, *_common(settings))
    return ReleaseStage(
        "votes",
        _RELEASE,
        private.across_sites if has_sites else private.central,
        after=("ingest" if has_sites else "embed",),
        reads=(*PRIVACY_KEYS, *writing, *["federation.colluders"] * has_sites),
        optional=("embed.prompt",),
        models=("embed.model", *settings.local_models),
        checks=(InputCheck(inputs.check_models), ModelDryRun(inputs.dry_run)),
        variant="sites" if has_sites else "",
        at_sites=AtSites(private.Client, ("embed.model",)) if has_sites else None,
    )


def _common(settings: Settings) -> tuple[str, ...]:
    # A server's address and key are in no key, so that it can move without a new charge.
    parts = ("model", "cost") if settings.weights.thrift else ("model",)
    generators = (
        f"generators.{number}.{part}" for number in range(len(settings.generators)) for part in parts
    )
    return (*_RECORD, *_EMBEDDER, "weights.temperature", "weights.thrift", *generators)


def _form(settings: Settings) -> str:
    data = settings.data
    return hash_json([data.fields, data.labels and data.label_column, settings.federation.sites is not None])[
        :16
    ]


RECIPE = Recipe[Settings](
    name="text",
    stages=stages_for,
    events=private.calibrate_release_events,
    forecast=forecast.forecast,
    durations=forecast.durations,
    experiments=canaries.experiments,
)

PIPELINE = Pipeline(
    name="text",
    schema=Settings,
    recipes=[RECIPE],
    choose_recipe=lambda settings: RECIPE,
    find_paid_values=find_paid_values,
    resolve_settings=inputs.completed,
    variants=[{"federation.sites": {"site": {"file": "site.jsonl"}}}, {"recipe": "wasp"}],
    sample=Sample(("sample_texts.jsonl", "sample_texts_test.jsonl"), _SAMPLE),
    reader=Reader(private.ingest, _form),
    layout=preflight.LAYOUT,
    inspect=check.lines,
    summary=summary.lines,
    highlights=summary.highlights,
)
