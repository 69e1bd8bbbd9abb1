"""The stages of the federate pipeline, each defined once. `privacy.epsilon` decides their kind."""

from dataclasses import replace

from hushtune.base.files import digest_of
from hushtune.engine.stage import Kind, Pipeline, Stage
from hushtune.pipelines.federate.settings import NOTICE, Settings

_HERE = "hushtune.pipelines.federate"
_MODEL = ("model.name", "model.max_tokens", "model.max_output")
_TRAINING = ("privacy.epsilon", *_MODEL, "train.batch", "train.learning_rate")
_NOISE = ("privacy.delta", "privacy.unit", "privacy.sampling_rate", "privacy.clip")
_BY_PASSAGE = "privacy.by_passage"
_ASSIGN = tuple(f"assign.{key}" for key in ("rounds", "steps", "group", "clusters"))
_CONTRAST = tuple(
    f"contrast.{key}"
    for key in ("rounds", "steps", "group", "neighbours", "weight", "temperature", "proximal")
)
_SITES = tuple(
    f"{place}-{task}" for place in ("clinic", "ferry") for task in ("topics", "answers", "summaries")
)

_SAMPLE = frozenset(
    {
        "d8530f2e624fa86d2217fb7d0567c6c000cea2a80992bba1c696524733391414",
        "4e8a3bfb66865354b7bdd1ae1814150e70e1abedb99c00c751357ae3ed53b830",
        "969c61987f8058d0781427bbdaff4869c0115871d6b56efdf356788b1f889ed2",
        "7cf8f147a51c09832fa0023fcef3be08df4d8f5fd550e543efb7c477587e12fb",
        "db3037673f804ce8b20447cefabf2d6d6ffb454ff64940e4732a2c52b93e500c",
        "2121f4f6ba42c2ce64cca60322c5d93f845a73951b9b6b03bafd241d65e3b69a",
    }
)


def _on_model(name: str, function: str, worker: str, after: tuple[str, ...], reads: tuple[str, ...]) -> Stage:
    return Stage(
        name,
        Kind.UNPROTECTED,
        f"{_HERE}.{function}",
        after=after,
        reads=reads,
        models=("model.name",),
        site_models=("model.name",),
        at_sites=f"{_HERE}.{worker}",
        check=f"{_HERE}.inputs:check",
        own_folder=True,
    )


# As without a budget. `stages_for` adds the keys of each site.
STAGES = (
    Stage(
        "ingest",
        Kind.UNPROTECTED,
        f"{_HERE}.storage:ingest",
        reads=("data.name", "data.private", "privacy.epsilon"),
        site_reader=f"{_HERE}.inputs:at_site",
    ),
    _on_model("assign", "unprotected:assign", "client:Assigned", ("ingest",), (*_TRAINING, *_ASSIGN)),
    _on_model(
        "contrast",
        "unprotected:contrast",
        "client:Contrasting",
        ("ingest", "assign"),
        (*_TRAINING, *_CONTRAST, "data.probes"),
    ),
    replace(
        _on_model(
            "report",
            "unprotected:report",
            "evaluation:Evaluator",
            ("assign", "contrast"),
            ("privacy.epsilon", *_MODEL, "model.beams", "method"),
        ),
        restricted_writes=("metrics.json", "report.html", "models"),
    ),
)


def stages_for(settings: Settings) -> tuple[Stage, ...]:
    def of_sites(*keys: str) -> tuple[str, ...]:
        return tuple(f"federation.sites.{name}.{key}" for name in settings.sites for key in keys)

    ingest, assign, contrast, report = STAGES
    ingest = _reading(ingest, *of_sites("file", "node", "task", "columns"))
    assign, contrast = _reading(assign, *of_sites("task")), _reading(contrast, *of_sites("task", "labels"))
    tests = of_sites("public_test")
    report = replace(_reading(report, *of_sites("task", "labels", "columns"), *tests), files=tests)
    if not settings.is_private:
        report = replace(_reading(report, "data.name", "seed", *of_sites("node")), restricted_files=tests)
        return ingest, _reading(assign, "seed"), _reading(contrast, "seed"), report
    form = digest_of({name: [site["task"], site.get("columns")] for name, site in settings.sites.items()})[
        :16
    ]
    written = tuple(f"report/{name}" for name in (*report.restricted_writes, "privacy.json"))
    return (
        replace(_reading(ingest, "data.user_column", "privacy.unit"), kind=Kind.PRIVATE, form=form),
        *(
            replace(
                _reading(stage, *_NOISE, _BY_PASSAGE),
                kind=Kind.RELEASE,
                function=f"{_HERE}.releases:{stage.name}",
                optional=(_BY_PASSAGE,),
            )
            for stage in (assign, contrast)
        ),
        replace(
            report,
            kind=Kind.PUBLIC,
            function=f"{_HERE}.public_report:run",
            at_sites=None,
            writes=written,
            restricted_writes=(),
            states_budget=True,
        ),
    )


def _reading(stage: Stage, *keys: str) -> Stage:
    return replace(stage, reads=(*stage.reads, *keys))


def remarks(settings: Settings) -> list[str]:
    return settings.remarks_on_sites() if settings.is_private else [NOTICE]


PIPELINE = Pipeline(
    name="federate",
    schema=Settings,
    stages=STAGES,
    events=f"{_HERE}.releases:events",
    summary=f"{_HERE}.summary:lines",
    experiments=f"{_HERE}.canaries:experiments",
    sample_digests=_SAMPLE,
    select=f"{_HERE}.pipeline:stages_for",
    defaults=f"{_HERE}.inputs:completed",
    remarks=f"{_HERE}.pipeline:remarks",
    highlights=f"{_HERE}.summary:highlights",
    inspection=f"{_HERE}.check:lines",
    preflight=f"{_HERE}.preflight:feed",
    purge=f"{_HERE}.storage:purge",
    samples=(
        "sample_prompts.jsonl",
        *(f"sample_sites/{s}{end}.jsonl" for s in _SITES for end in ("", "-test")),
    ),
)
