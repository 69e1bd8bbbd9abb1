"""What the recipes' stages share: the three public stages, and the settings by which a table is read."""

from collections.abc import Sequence
from functools import partial

from hushtune.engine.checks import DryRun, InputCheck
from hushtune.engine.jobs import PublicJob
from hushtune.engine.reports.html import REPORT_FILES
from hushtune.engine.settings import SOURCE_KEYS
from hushtune.engine.stage import PublicStage, Stage
from hushtune.pipelines.tables import inputs
from hushtune.pipelines.tables.evaluation.report import run_report_stage
from hushtune.pipelines.tables.generation.dry_run import try_synthesis
from hushtune.pipelines.tables.marginals.measurements import Estimator
from hushtune.pipelines.tables.settings import Settings

WORKLOAD_KEYS = ("data.target", "marginals.workload")
"""The settings that say which marginals should come out well."""
INGEST_KEYS = (*SOURCE_KEYS, "data.record_column", "data.schema", *WORKLOAD_KEYS)
"""The settings by which any recipe reads a table."""


def list_workload_keys(settings: Settings) -> tuple[str, ...]:
    """Return the settings that make the workload. Beside a listed workload, the target plays no part."""
    return WORKLOAD_KEYS if settings.marginals.workload is None else ("marginals.workload",)


def build_public_stages(
    estimator: Estimator, not_covered: Sequence[str] = (), caution: str | None = None
) -> list[Stage[Settings]]:
    """Return the stages `fit`, `rows` and `report`, which follow a recipe's releases.

    Args:
        estimator: Turns the recipe's release into marginals of the whole table.
        not_covered: What the privacy statement adds to its list of what the claim does not cover.
        caution: A warning for the top of the report.
    """
    return [
        PublicStage(
            "fit",
            "fit a graphical model to the noisy marginals",
            partial(_run_fit, estimator=estimator),
            writes=("model.safetensors", "schema.yaml"),
            after=("marginals",),
            reads=("fit.steps",),
            checks=(InputCheck(inputs.check_extra), DryRun(try_synthesis)),
            version=3,
        ),
        PublicStage(
            "rows",
            "draw synthetic rows from the model",
            _run_rows,
            writes=("rows.csv", "rows.parquet"),
            after=("fit",),
            reads=("seed", "rows.count", "rows.given", "rows.rules"),
            is_always_called=True,
            checks=(InputCheck(inputs.check_extra),),
            version=3,
        ),
        PublicStage(
            "report",
            "write the metrics, the privacy statement and the report",
            partial(run_report_stage, estimator=estimator, not_covered=not_covered, caution=caution),
            writes=REPORT_FILES,
            after=("schema", "marginals", "rows"),
            reads=("seed", "data.public_test", "rows.given", *WORKLOAD_KEYS),
            files=("data.public_test",),
            checks=(InputCheck(inputs.check_test_table),),
            states_budget=True,
            version=5,
        ),
    ]


def _run_fit(job: PublicJob[Settings], estimator: Estimator) -> None:
    """Run the `fit` stage, importing JAX only now."""
    from hushtune.pipelines.tables.generation.fitting import run_fit_stage

    run_fit_stage(job, estimator)


def _run_rows(job: PublicJob[Settings]) -> None:
    """Run the `rows` stage, importing JAX only now."""
    from hushtune.pipelines.tables.generation.synthesis import run_rows_stage

    run_rows_stage(job)
