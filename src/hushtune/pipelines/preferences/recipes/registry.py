"""The one place where `reward.recipe` is turned into a recipe."""

from hushtune.pipelines.preferences.recipes.base import RewardRecipe
from hushtune.pipelines.preferences.recipes.paper.recipe import PAPER
from hushtune.pipelines.preferences.recipes.tuned.recipe import TUNED
from hushtune.pipelines.preferences.settings import Settings

RECIPES = {recipe.name: recipe for recipe in (PAPER, TUNED)}


def choose_recipe(settings: Settings) -> RewardRecipe:
    """Return the recipe that `reward.recipe` names."""
    return RECIPES[settings.reward.recipe]
