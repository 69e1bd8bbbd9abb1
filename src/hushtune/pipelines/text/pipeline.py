"""The text pipeline as the engine sees it. What depends on the method comes from the chosen recipe."""

from pathlib import Path

from hushtune.base.files import hash_json
from hushtune.engine.pipeline import Pipeline, Reader, Sample
from hushtune.pipelines.text import check, preflight, private, summary
from hushtune.pipelines.text.paid_values import find_paid_values
from hushtune.pipelines.text.recipes import RECIPES, choose_recipe
from hushtune.pipelines.text.settings import Settings

# By record and by user, each with labels and without.
_SAMPLE_DIGESTS = frozenset(
    {
        "0f175a4add671f4545061c15fa6681f2775b7a879d27e064f3daf2f9a5b026d2",
        "e95e1282c228f84c8ec0d141123ad21e6bcffb6b07ba350cd9c77601221ed62c",
        "5f0e26d9174ec38546d8217dfcc7a7ea74ad44bc11c80bc34a6a9d6d1f0f9788",
        "69ad826d61e750dd9c0ab76a72bcb803a7be47d47efcd1d0de950a86f4bdae11",
    }
)


def _compute_snapshot_kind(settings: Settings) -> str:
    """Return a digest of the settings that decide what a snapshot holds: the columns, and any sites."""
    data = settings.data
    has_sites = settings.federation.sites is not None
    return hash_json([data.fields, data.labels and data.label_column, has_sites])[:16]


def _resolve_settings(settings: Settings, root: Path) -> Settings:
    """Return the settings with the name of the chosen recipe in place of `auto`."""
    return settings.model_copy(update={"recipe": choose_recipe(settings).name})


PIPELINE = Pipeline(
    name="text",
    schema=Settings,
    recipes=list(RECIPES.values()),
    choose_recipe=choose_recipe,
    resolve_settings=_resolve_settings,
    find_paid_values=find_paid_values,
    variants=[{"federation.sites": {"site": {"file": "site.jsonl"}}}, {"recipe": "wasp"}],
    sample=Sample(("sample_texts.jsonl", "sample_texts_test.jsonl"), _SAMPLE_DIGESTS),
    reader=Reader(private.read_private_texts, _compute_snapshot_kind),
    layout=preflight.LAYOUT,
    inspect=check.describe_file,
    summary=summary.summarize_run,
    highlights=summary.build_prefect_pages,
)
