"""The stages of the tables pipeline, each defined once."""

from dataclasses import replace

from hushtune.base.files import digest_of
from hushtune.base.settings import value_of
from hushtune.engine.stage import Kind, Pipeline, Stage
from hushtune.pipelines.tables.settings import Settings

_HERE = "hushtune.pipelines.tables"
_PRIVACY = ("privacy.epsilon", "privacy.delta", "privacy.unit")
_WANTED = ("data.target", "marginals.workload")
_FLAIM = ("federation.colluders", "federation.local_steps", "federation.measured_by")

TRUSTED = (
    "distaim assumes a trusted aggregator: the coordinator sees each cohort's counts without noise. "
    "The privacy claim covers what it publishes, and not what it sees."
)
_UNSEEN = "A site on a node is not asked whether its cells fit the schema. Run hushtune check FILE there."

# As for aim with a public schema. `stages_for` gives the stages that a run's settings select.
STAGES = (
    Stage(
        "ingest",
        Kind.PRIVATE,
        f"{_HERE}.private:ingest",
        reads=("data.name", "data.private", "data.schema", "data.user_column", "privacy.unit", *_WANTED),
    ),
    Stage(
        "schema",
        Kind.RELEASE,
        f"{_HERE}.private:schema",
        after=("ingest",),
        reads=(*_PRIVACY, "data.schema", "estimate.share", "estimate.bins", "estimate.locale"),
        optional=("estimate.locale",),
        switch="data.schema",
        on_when_null=True,
    ),
    Stage(
        "marginals",
        Kind.RELEASE,
        f"{_HERE}.private:central",
        after=("ingest", "schema"),
        reads=(*_PRIVACY, "data.schema", "marginals.method"),
        check=f"{_HERE}.inputs:check_extra",
    ),
    Stage(
        "fit",
        Kind.PUBLIC,
        f"{_HERE}.synthesis:fit",
        after=("marginals",),
        reads=("fit.steps",),
        writes=("model.safetensors", "schema.yaml"),
        check=f"{_HERE}.inputs:check_extra",
    ),
    Stage(
        "rows",
        Kind.PUBLIC,
        f"{_HERE}.synthesis:rows",
        after=("fit",),
        reads=("seed", "rows.count"),
        writes=("rows.csv", "rows.parquet"),
        version=2,
        check=f"{_HERE}.inputs:check_extra",
    ),
    Stage(
        "report",
        Kind.PUBLIC,
        f"{_HERE}.report:run",
        after=("schema", "marginals", "rows"),
        reads=("seed", "data.public_test", *_WANTED),
        writes=("metrics.json", "privacy.json", "report.html"),
        files=("data.public_test",),
        check=f"{_HERE}.inputs:check_test",
        states_budget=True,
        version=2,
    ),
)


def stages_for(settings: Settings) -> tuple[Stage, ...]:
    ingest, schema, marginals, *public = STAGES
    ingest = replace(ingest, form=_form(settings))
    marginals = replace(marginals, reads=(*marginals.reads, *_steering(settings)))
    if settings.has_sites:
        ingest = replace(ingest, variant="sites", reads=(*ingest.reads, "federation.sites"))
        marginals = replace(
            marginals,
            variant="sites",
            function=f"{_HERE}.private:across_sites",
            at_sites=f"{_HERE}.private:Client",
        )
    return ingest, schema, marginals, *public


def _form(settings: Settings) -> str:
    """A snapshot serves only where it is sure to have the columns, and sites hold their own."""
    wanted = [value_of(settings, key) for key in _steering(settings) if key in _WANTED]
    return digest_of([sorted(settings.data.schema or ()) or wanted, settings.has_sites])[:16]


def _steering(settings: Settings) -> tuple[str, ...]:
    """Only what the method reads, so that a change to anything else asks for no new charge."""
    method = settings.marginals.method
    if method == "independent":
        return ("federation.colluders",) if settings.has_sites else ()
    wanted = _WANTED[settings.marginals.workload is not None :]
    turns = () if method == "aim" else ("federation.rounds", "federation.rate")
    return "marginals.model_mb", *wanted, *turns, *(_FLAIM if method.endswith("flaim") else ())


def remarks(settings: Settings) -> list[str]:
    on_nodes = any(site.get("node") for site in (settings.federation.sites or {}).values())
    return (
        [TRUSTED] * (settings.marginals.method == "distaim")
        + [_UNSEEN] * on_nodes
        + settings.remarks_on_sites()
    )


PIPELINE = Pipeline(
    name="tables",
    schema=Settings,
    stages=STAGES,
    events=f"{_HERE}.budget:events",
    summary=f"{_HERE}.summary:lines",
    experiments=f"{_HERE}.canaries:experiments",
    sample_unit="record",
    sample_digests=frozenset({"66f6d568253131f5734171ca90ac4528b4fd07331a94ab814831070ab958b12f"}),
    select=f"{_HERE}.pipeline:stages_for",
    defaults=f"{_HERE}.inputs:with_schema",
    remarks=f"{_HERE}.pipeline:remarks",
    highlights=f"{_HERE}.summary:highlights",
    inspection=f"{_HERE}.check:lines",
    preflight=f"{_HERE}.preflight:feed",
    user_field="",
    samples=("sample_table.csv", "sample_table_test.csv", "sample_table_schema.yaml"),
)
