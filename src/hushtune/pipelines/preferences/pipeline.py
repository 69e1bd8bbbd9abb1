"""What the preferences pipeline gives the engine."""

from hushtune.engine.pipeline import Pipeline, Reader, Sample
from hushtune.engine.recipe import Recipe
from hushtune.pipelines.preferences import budget, canaries, forecast, preflight
from hushtune.pipelines.preferences.paid_values import find_paid_values
from hushtune.pipelines.preferences.recipes.tuned import private
from hushtune.pipelines.preferences.report import summary
from hushtune.pipelines.preferences.settings import Settings
from hushtune.pipelines.preferences.stages import build_stages

_SAMPLE = {
    "0a5bc8d203fe6616944e03094d0c743b0ad87fd7316e73eb45ef90296e512af8",  # with user ids
    "be30488f544acca1571c2bb32578244de83f5bc7b4cd5343dd93c63afeb430df",  # without
}

RECIPE = Recipe[Settings](
    name="preferences",
    stages=build_stages,
    events=budget.plan_events,
    batch_events=budget.plan_batch_events,
    forecast=forecast.forecast_quality,
    durations=forecast.estimate_durations,
    experiments=canaries.experiments,
)

PIPELINE = Pipeline(
    name="preferences",
    schema=Settings,
    recipes=[RECIPE],
    choose_recipe=lambda settings: RECIPE,
    find_paid_values=find_paid_values,
    resolve_settings=lambda settings, root: settings.with_recipe(),
    variants=[{"reward.recipe": "paper"}, {"data.rater_column": None}, {"cluster.count": 1}],
    sample=Sample(("sample_preferences.jsonl", "sample_prompts.jsonl"), frozenset(_SAMPLE), unit="user"),
    reader=Reader(private.ingest),
    layout=preflight.LAYOUT,
    summary=summary.lines,
    highlights=summary.highlights,
)
