"""The stages of the tables pipeline, each defined once."""

from hushtune.base.files import hash_json
from hushtune.base.settings import get_setting
from hushtune.engine.checks import (
    DryRun,
    InputCheck,
)
from hushtune.engine.jobs import PublicJob
from hushtune.engine.pipeline import Pipeline, Reader, Sample
from hushtune.engine.recipe import Recipe
from hushtune.engine.reports.html import REPORT_FILES
from hushtune.engine.settings import PRIVACY_KEYS, SOURCE_KEYS
from hushtune.engine.stage import AtSites, PrivateStage, PublicStage, ReleaseStage, Stage, Switch
from hushtune.pipelines.tables import canaries, forecast, inputs
from hushtune.pipelines.tables.checks import inspection, preflight
from hushtune.pipelines.tables.evaluation import report, summary
from hushtune.pipelines.tables.generation.dry_run import try_synthesis
from hushtune.pipelines.tables.paid_values import find_paid_values
from hushtune.pipelines.tables.recipes.aim import private
from hushtune.pipelines.tables.settings import Settings

_WANTED = ("data.target", "marginals.workload")
_ESTIMATE = ("estimate.share", "estimate.bins", "estimate.locale")
_FLAIM = ("federation.colluders", "federation.local_steps", "federation.measured_by")


def stages_for(settings: Settings) -> list[Stage[Settings]]:
    has_sites = settings.has_sites
    variant, sites = ("sites", ["federation.sites"]) if has_sites else ("", [])
    return [
        PrivateStage(
            "ingest",
            "snapshot the table into the vault, or each site's at that site",
            reads=(*SOURCE_KEYS, "data.record_column", "data.schema", *_WANTED, *sites),
            optional=("data.record_column",),
            checks=preflight.CHECKS,
            variant=variant,
        ),
        ReleaseStage(
            "schema",
            "types, categories and bins, if data.schema is null",
            private.release_schema,
            after=("ingest",),
            reads=(*PRIVACY_KEYS, "data.schema", "data.holdout", *_ESTIMATE),
            optional=("data.holdout", "estimate.locale"),
            switch=Switch(("data.schema",), on_when_null=True),
            frozen_across_batches=True,
        ),
        ReleaseStage(
            "marginals",
            "round by round, pick a marginal and measure it",
            private.release_across_sites if has_sites else private.release_marginals,
            after=("ingest", "schema"),
            reads=(*PRIVACY_KEYS, "data.schema", "data.holdout", "marginals.method", *_steering(settings)),
            optional=("data.holdout",),
            checks=(InputCheck(inputs.check_extra),),
            variant=variant,
            at_sites=AtSites(private.SiteWorker) if has_sites else None,
            merge_batch=None if has_sites else private.release_batch,
        ),
        PublicStage(
            "fit",
            "a graphical model that agrees with the noisy marginals",
            _fit,
            writes=("model.safetensors", "schema.yaml"),
            after=("marginals",),
            reads=("fit.steps",),
            checks=(InputCheck(inputs.check_extra), DryRun(try_synthesis)),
            version=3,
        ),
        PublicStage(
            "rows",
            "rows drawn from the model",
            _rows,
            writes=("rows.csv", "rows.parquet"),
            after=("fit",),
            reads=("seed", "rows.count", "rows.given", "rows.rules"),
            is_always_called=True,
            checks=(InputCheck(inputs.check_extra),),
            version=3,
        ),
        PublicStage(
            "report",
            "metrics, the privacy statement and the report",
            report.run_report_stage,
            writes=REPORT_FILES,
            after=("schema", "marginals", "rows"),
            reads=("seed", "data.public_test", "rows.given", *_WANTED),
            files=("data.public_test",),
            checks=(InputCheck(inputs.check_test_table),),
            states_budget=True,
            version=5,
        ),
    ]


def _fit(job: PublicJob[Settings]) -> None:
    from hushtune.pipelines.tables.generation import synthesis

    synthesis.run_fit_stage(job)


def _rows(job: PublicJob[Settings]) -> None:
    from hushtune.pipelines.tables.generation import synthesis

    synthesis.run_rows_stage(job)


def _form(settings: Settings) -> str:
    """A snapshot serves only where it is sure to have the columns, and sites hold their own."""
    wanted = [get_setting(settings, key) for key in _steering(settings) if key in _WANTED]
    return hash_json([sorted(settings.data.schema or ()) or wanted, settings.has_sites])[:16]


def _steering(settings: Settings) -> tuple[str, ...]:
    """Only what the method reads, so that a change to anything else asks for no new charge."""
    method = settings.marginals.method
    if settings.data.holdout is not None:
        # The holdout's counts follow the target and the workload, whatever the method.
        return _WANTED if method == "independent" else ("marginals.model_mb", *_WANTED)
    if method == "independent":
        return ("federation.colluders",) if settings.has_sites else ()
    wanted = _WANTED[settings.marginals.workload is not None :]
    turns = () if method == "aim" else ("federation.rounds", "federation.rate")
    return "marginals.model_mb", *wanted, *turns, *(_FLAIM if method.endswith("flaim") else ())


RECIPE = Recipe[Settings](
    name="tables",
    stages=stages_for,
    events=private.calibrate_release_events,
    batch_events=private.calibrate_batch_events,
    forecast=forecast.forecast,
    durations=forecast.durations,
    experiments=canaries.experiments,
)

PIPELINE = Pipeline(
    name="tables",
    schema=Settings,
    recipes=[RECIPE],
    choose_recipe=lambda settings: RECIPE,
    find_paid_values=find_paid_values,
    resolve_settings=inputs.resolve_schema,
    variants=[{"marginals.method": "flaim"}],
    sample=Sample(
        ("sample_table.csv", "sample_table_test.csv", "sample_table_schema.yaml"),
        frozenset({"66f6d568253131f5734171ca90ac4528b4fd07331a94ab814831070ab958b12f"}),
    ),
    reader=Reader(
        private.read_private_table,
        _form,
        publishes_names=lambda settings: settings.data.schema is None,
        trim_batch=private.keep_paid_columns,
    ),
    layout=preflight.LAYOUT,
    inspect=inspection.inspect_file,
    summary=summary.summarize_run,
    highlights=summary.build_highlights,
)
