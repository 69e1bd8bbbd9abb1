"""Every noisy sum that a run is charged for. The events depend on settings alone, never on the data."""

from hushtune.pipelines.preferences.finetune import stages as finetune
from hushtune.pipelines.preferences.recipes.base import Events
from hushtune.pipelines.preferences.recipes.registry import choose_recipe
from hushtune.pipelines.preferences.settings import Settings
from hushtune.pipelines.preferences.topics import stages as topics


def plan_events(settings: Settings) -> Events:
    """Return the privacy events that a first run is charged for, by release stage."""
    for_recipe = choose_recipe(settings).plan_events(settings)
    return for_recipe | topics.plan_events(settings) | finetune.plan_events(settings)


def plan_batch_events(settings: Settings) -> Events:
    """Return the privacy events that a later batch of new units is charged for, by release stage."""
    return choose_recipe(settings).plan_batch_events(settings) | topics.plan_events(settings)
