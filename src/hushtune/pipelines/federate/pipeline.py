"""The federate pipeline as the engine sees it. What depends on the method comes from the chosen recipe."""

from pathlib import Path

from hushtune.base.files import Json, hash_json
from hushtune.engine.pipeline import Pipeline, PrivateFile, Reader, Sample
from hushtune.pipelines.federate import check, inputs, preflight, summary
from hushtune.pipelines.federate.paid_values import find_paid_values
from hushtune.pipelines.federate.recipes import RECIPES, choose_recipe
from hushtune.pipelines.federate.recipes.full import unprotected
from hushtune.pipelines.federate.records import read_records
from hushtune.pipelines.federate.settings import Settings

_SAMPLE_SITE_FILES = tuple(
    f"sample_sites/{place}-{task}{ending}.jsonl"
    for place in ("clinic", "ferry")
    for task in ("topics", "answers", "summaries")
    for ending in ("", "-test")
)
_SAMPLE_DIGESTS = frozenset(
    {
        "d8530f2e624fa86d2217fb7d0567c6c000cea2a80992bba1c696524733391414",
        "4e8a3bfb66865354b7bdd1ae1814150e70e1abedb99c00c751357ae3ed53b830",
        "969c61987f8058d0781427bbdaff4869c0115871d6b56efdf356788b1f889ed2",
        "7cf8f147a51c09832fa0023fcef3be08df4d8f5fd550e543efb7c477587e12fb",
        "db3037673f804ce8b20447cefabf2d6d6ffb454ff64940e4732a2c52b93e500c",
        "2121f4f6ba42c2ce64cca60322c5d93f845a73951b9b6b03bafd241d65e3b69a",
    }
)


def _resolve_settings(settings: Settings, root: Path) -> Settings:
    """Return the settings with the method's values, the kind of record, and the probes' texts filled in.

    A release's key thus follows the probes' content, and not their file's path.
    """
    recipe = choose_recipe(settings)
    settings = recipe.complete_settings(settings)
    probes = inputs.read_probes(settings, root) if recipe.needs_probes(settings) else None
    is_by_passage = settings.has_passages and settings.privacy.by_passage is not False
    # The default stands for "by row" from here on, and so stays out of the keys of such releases.
    privacy = settings.privacy.model_copy(update={"by_passage": True if is_by_passage else None})
    data = settings.data.model_copy(update={"probes": probes})
    return settings.model_copy(update={"data": data, "privacy": privacy})


def _read_site_file(settings: Settings, file: PrivateFile) -> list[Json]:
    """Read a site's private file into the records of its snapshot, on the site's machine."""
    if not settings.is_private:
        return unprotected.read_site_file(settings, file)
    return read_records(file.source, settings.sites[file.site], settings.protected_column())


def _compute_snapshot_kind(settings: Settings) -> str | None:
    """Return a digest of the sites' tasks and columns, which decide what a snapshot holds under a budget."""
    if not settings.is_private:
        return None
    return hash_json({name: [site["task"], site.get("columns")] for name, site in settings.sites.items()})[
        :16
    ]


PIPELINE = Pipeline(
    name="federate",
    schema=Settings,
    recipes=RECIPES,
    choose_recipe=choose_recipe,
    resolve_settings=_resolve_settings,
    find_paid_values=find_paid_values,
    variants=[{"privacy.epsilon": 1}, {"privacy.epsilon": 1, "recipe": "full"}],
    sample=Sample(("sample_prompts.jsonl", *_SAMPLE_SITE_FILES), _SAMPLE_DIGESTS),
    reader=Reader(_read_site_file, _compute_snapshot_kind, opens_one_file=False),
    layout=preflight.LAYOUT,
    inspect=check.describe_file,
    summary=summary.summarize_run,
    highlights=summary.build_prefect_pages,
    purge=unprotected.purge,
)
