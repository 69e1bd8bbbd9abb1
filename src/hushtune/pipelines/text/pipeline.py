"""The stages of the text pipeline, each defined once."""

from dataclasses import replace

from hushtune.base.files import digest_of
from hushtune.engine.stage import Kind, Pipeline, Stage
from hushtune.pipelines.text.settings import Settings

_HERE = "hushtune.pipelines.text"
_RECORD = ("data.fields", "data.labels")
_EMBEDDER = ("embed.model", "embed.max_tokens")
_WRITING = (
    *("data.about", "generate.batch", "generate.max_tokens", "generate.temperature"),
    *("prompts.kind", "prompts.best", "prompts.shown", "prompts.per_label"),
)
_WEIGHTS = ("weights.temperature", "weights.thrift")

# By record and by user, each with labels and without.
_SAMPLE = frozenset(
    {
        "0f175a4add671f4545061c15fa6681f2775b7a879d27e064f3daf2f9a5b026d2",
        "e95e1282c228f84c8ec0d141123ad21e6bcffb6b07ba350cd9c77601221ed62c",
        "5f0e26d9174ec38546d8217dfcc7a7ea74ad44bc11c80bc34a6a9d6d1f0f9788",
        "69ad826d61e750dd9c0ab76a72bcb803a7be47d47efcd1d0de950a86f4bdae11",
    }
)

# As at one site. `stages_for` adds the keys of each generator.
STAGES = (
    Stage(
        "ingest",
        Kind.PRIVATE,
        f"{_HERE}.private:ingest",
        reads=(
            "data.name",
            "data.private",
            *_RECORD,
            "data.label_column",
            "data.user_column",
            "privacy.unit",
        ),
    ),
    Stage(
        "embed",
        Kind.PRIVATE,
        f"{_HERE}.private:embed",
        after=("ingest",),
        reads=(*_RECORD, *_EMBEDDER),
        models=("embed.model",),
        check=f"{_HERE}.inputs:check_embedder",
        switch="federation.sites",
        on_when_null=True,
    ),
    Stage(
        "votes",
        Kind.RELEASE,
        f"{_HERE}.private:central",
        after=("embed",),
        reads=(
            *(
                "privacy.epsilon",
                "privacy.delta",
                "privacy.unit",
                "votes.rounds",
                "votes.top",
                "votes.furthest",
            ),
            *(*_RECORD, *_EMBEDDER, *_WRITING, *_WEIGHTS),
        ),
        models=("embed.model",),
        check=f"{_HERE}.inputs:check_models",
        rehearsal=f"{_HERE}.release:rehearse",
    ),
    Stage(
        "texts",
        Kind.PUBLIC,
        f"{_HERE}.synthesis:run",
        after=("votes",),
        reads=(
            "seed",
            "texts.last_batch",
            "texts.keep",
            "texts.drop_strays",
            *_RECORD,
            *_EMBEDDER,
            *_WRITING,
            *_WEIGHTS,
        ),
        models=("embed.model",),
        writes=("texts.jsonl", "texts.parquet"),
        check=f"{_HERE}.inputs:check_generators",
    ),
    Stage(
        "report",
        Kind.PUBLIC,
        f"{_HERE}.report:run",
        after=("votes", "texts"),
        reads=("data.public_test", "data.label_column", *_RECORD, *_EMBEDDER, *_WEIGHTS),
        writes=("metrics.json", "privacy.json", "report.html"),
        files=("data.public_test",),
        models=("embed.model",),
        check=f"{_HERE}.inputs:test_texts",
        states_budget=True,
    ),
)


def local_models(settings: Settings) -> dict[str, str]:
    """By the key of each one's setting."""
    listed = enumerate(settings.generators)
    return {f"generators.{number}.model": entry.model for number, entry in listed if entry.backend == "local"}


def stages_for(settings: Settings) -> tuple[Stage, ...]:
    ingest, embed, votes, texts, report = STAGES
    has_sites = settings.federation.sites is not None
    ingest = replace(
        ingest,
        form=digest_of(
            [settings.data.fields, settings.data.labels and settings.data.label_column, has_sites]
        )[:16],
    )
    # A server's address and key are in no key, so that it can move without a new charge.
    parts = ("model", "cost") if settings.weights.thrift else ("model",)
    keys = [f"generators.{number}.{part}" for number in range(len(settings.generators)) for part in parts]
    votes, texts, report = (replace(stage, reads=(*stage.reads, *keys)) for stage in (votes, texts, report))
    votes, texts = (replace(s, models=(*s.models, *local_models(settings))) for s in (votes, texts))
    if has_sites:
        ingest = replace(ingest, variant="sites", reads=(*ingest.reads, "federation.sites"))
        votes = replace(
            votes,
            variant="sites",
            function=f"{_HERE}.private:across_sites",
            at_sites=f"{_HERE}.private:Client",
            site_models=("embed.model",),
            after=("ingest",),
            reads=(*votes.reads, "federation.colluders"),
        )
    return ingest, embed, votes, texts, report


def remarks(settings: Settings) -> list[str]:
    return settings.remarks_on_sites()


PIPELINE = Pipeline(
    name="text",
    schema=Settings,
    stages=STAGES,
    events=f"{_HERE}.budget:events",
    summary=f"{_HERE}.summary:lines",
    experiments=f"{_HERE}.canaries:experiments",
    sample_unit="record",
    sample_digests=_SAMPLE,
    select=f"{_HERE}.pipeline:stages_for",
    defaults=f"{_HERE}.inputs:completed",
    remarks=f"{_HERE}.pipeline:remarks",
    highlights=f"{_HERE}.summary:highlights",
    inspection=f"{_HERE}.check:lines",
    preflight=f"{_HERE}.preflight:feed",
    samples=("sample_texts.jsonl", "sample_texts_test.jsonl"),
)
