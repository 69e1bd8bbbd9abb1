"""The recipes of the federate pipeline, and the one place that chooses between them."""

from hushtune.base.files import Json
from hushtune.pipelines.federate.recipes.base import FederateRecipe
from hushtune.pipelines.federate.recipes.full.recipe import FULL, UNPROTECTED
from hushtune.pipelines.federate.recipes.heads.recipe import HEADS
from hushtune.pipelines.federate.settings import Settings

RECIPES = (HEADS, FULL, UNPROTECTED)


def choose_recipe(settings: Settings) -> FederateRecipe:
    """Return the recipe that `recipe` and `privacy.epsilon` select. Under a budget, `auto` means `heads`."""
    if not settings.is_private:
        return UNPROTECTED
    return FULL if settings.recipe == "full" else HEADS


def find_model_recipe(facts: Json) -> FederateRecipe:
    """Return the recipe that saved a model, from the model's `hushtune.json`. That of `full` names none."""
    return HEADS if facts.get("recipe") == HEADS.name else FULL
