"""The tables pipeline as the engine sees it: its settings, its reader, its recipes and its sample."""

from hushtune.base.files import hash_json
from hushtune.base.settings import get_setting
from hushtune.engine.pipeline import Pipeline, Reader, Sample
from hushtune.pipelines.tables import ingest, inputs
from hushtune.pipelines.tables.checks import inspection, preflight
from hushtune.pipelines.tables.evaluation import summary
from hushtune.pipelines.tables.paid_values import find_paid_values
from hushtune.pipelines.tables.recipes.choice import RECIPES, choose_recipe
from hushtune.pipelines.tables.settings import Settings
from hushtune.pipelines.tables.stages import WORKLOAD_KEYS


def _hash_snapshot_kind(settings: Settings) -> str:
    """Return a digest of the columns that a snapshot must have, and of whether sites hold it.

    A snapshot serves only settings with the same digest. With no schema, the columns that it is sure to have
    are those which the target and the workload name, as far as the recipe reads them.
    """
    marginals = next(stage for stage in choose_recipe(settings).stages(settings) if stage.name == "marginals")
    named = [get_setting(settings, key) for key in WORKLOAD_KEYS if key in marginals.reads]
    return hash_json([sorted(settings.data.schema or ()) or named, settings.has_sites])[:16]


PIPELINE = Pipeline(
    name="tables",
    schema=Settings,
    recipes=RECIPES,
    choose_recipe=choose_recipe,
    find_paid_values=find_paid_values,
    resolve_settings=inputs.resolve_schema,
    variants=[{"marginals.method": method} for method in ("flaim", "independent", "naive-flaim", "distaim")],
    sample=Sample(
        ("sample_table.csv", "sample_table_test.csv", "sample_table_schema.yaml"),
        frozenset({"66f6d568253131f5734171ca90ac4528b4fd07331a94ab814831070ab958b12f"}),
    ),
    reader=Reader(
        ingest.read_private_table,
        _hash_snapshot_kind,
        publishes_names=lambda settings: settings.data.schema is None,
        trim_batch=ingest.keep_paid_columns,
    ),
    layout=preflight.LAYOUT,
    inspect=inspection.inspect_file,
    summary=summary.summarize_run,
    highlights=summary.build_highlights,
)
