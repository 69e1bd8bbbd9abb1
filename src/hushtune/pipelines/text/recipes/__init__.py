"""The recipes of the text pipeline, and the one place that chooses between them."""

from hushtune.base.settings import get_default, get_setting
from hushtune.engine.recipe import Recipe
from hushtune.pipelines.text.recipes.centroids.recipe import CENTROIDS
from hushtune.pipelines.text.recipes.wasp.recipe import WASP
from hushtune.pipelines.text.settings import Settings

RECIPES = {recipe.name: recipe for recipe in (WASP, CENTROIDS)}
_WASP_ONLY_KEYS = ("votes.top", "votes.furthest", "prompts.kind", "prompts.best")


def choose_recipe(settings: Settings) -> Recipe[Settings]:
    """Return the recipe that the `recipe` setting names.

    `auto` means `centroids`, unless a setting that only WASP reads differs from its default.
    """
    if settings.recipe != "auto":
        return RECIPES[settings.recipe]
    if any(get_setting(settings, key) != get_default(settings, key) for key in _WASP_ONLY_KEYS):
        return WASP
    return CENTROIDS
