"""What the preferences pipeline gives the engine."""

from collections.abc import Iterator
from functools import partial

from hushtune.base.files import Json
from hushtune.engine.pipeline import Pipeline, PrivateFile, Reader, Sample
from hushtune.engine.recipe import Recipe
from hushtune.pipelines.preferences import budget, canaries, forecast, model_choice, preflight
from hushtune.pipelines.preferences.paid_values import find_paid_values
from hushtune.pipelines.preferences.recipes.base import RewardRecipe
from hushtune.pipelines.preferences.recipes.registry import RECIPES, choose_recipe
from hushtune.pipelines.preferences.report import summary
from hushtune.pipelines.preferences.settings import Settings
from hushtune.pipelines.preferences.stages import build_stages
from hushtune.readers.layouts.pairs import iter_protected_pairs
from hushtune.readers.layouts.records import ReadOptions

_SAMPLE = {
    "fa94afd7de9b866badf977dc19b0ef3597a61c5faae674f500ebe57a107a146f",  # with user ids
    "75e84e33b49b35167cf59592cd76046d4c82b3b268d618732401219d3747558c",  # without
    # The same two for the earlier sample, which older workspaces hold.
    "0a5bc8d203fe6616944e03094d0c743b0ad87fd7316e73eb45ef90296e512af8",
    "be30488f544acca1571c2bb32578244de83f5bc7b4cd5343dd93c63afeb430df",
}


def _read_private_pairs(settings: Settings, file: PrivateFile) -> Iterator[Json]:
    """Yield each pair of the private file with its unit's id, for a snapshot.

    Only the fields that are used are kept, so that editing another column is no change.
    """
    return iter_protected_pairs(file.source, settings.protected_column(), ReadOptions(settings.data.columns))


def _add_shared_stages(recipe: RewardRecipe) -> Recipe[Settings]:
    """Return the whole method as the engine runs it: a reward recipe, with the stages that all share."""
    return Recipe(
        name=recipe.name,
        stages=partial(build_stages, recipe),
        events=budget.plan_events,
        batch_events=budget.plan_batch_events,
        forecast=forecast.forecast_quality,
        durations=forecast.estimate_durations,
        describe_needs=forecast.describe_reader_needs,
        remarks=recipe.list_remarks,
        experiments=lambda: list(recipe.build_experiments()),
    )


_WHOLE_RECIPES = {name: _add_shared_stages(recipe) for name, recipe in RECIPES.items()}

PIPELINE = Pipeline(
    name="preferences",
    schema=Settings,
    recipes=list(_WHOLE_RECIPES.values()),
    choose_recipe=lambda settings: _WHOLE_RECIPES[choose_recipe(settings).name],
    choose_values=model_choice.choose_values,
    find_paid_values=find_paid_values,
    resolve_settings=lambda settings, root: choose_recipe(settings).resolve_settings(settings),
    variants=[{"data.rater_column": None}, {"cluster.count": 1}, {"reward.recipe": "paper"}],
    sample=Sample(("sample_preferences.jsonl", "sample_prompts.jsonl"), frozenset(_SAMPLE), unit="user"),
    reader=Reader(_read_private_pairs),
    layout=preflight.LAYOUT,
    shared_experiments=canaries.build_shared_experiments,
    summary=summary.summarize_run,
    highlights=summary.build_highlights,
)
