"""The one place that chooses a recipe."""

from hushtune.engine.recipe import Recipe
from hushtune.pipelines.tables.recipes.aim import recipe as aim
from hushtune.pipelines.tables.recipes.flaim import recipe as flaim
from hushtune.pipelines.tables.settings import Settings

_AT_ONE_SITE = {"aim": aim.AIM, "independent": aim.INDEPENDENT}
_ACROSS_SITES = {
    "flaim": flaim.FLAIM,
    "naive-flaim": flaim.NAIVE_FLAIM,
    "distaim": flaim.DISTAIM,
    "independent": flaim.INDEPENDENT,
}
RECIPES = (*_AT_ONE_SITE.values(), *_ACROSS_SITES.values())


def choose_recipe(settings: Settings) -> Recipe[Settings]:
    """Return the recipe that `marginals.method` names, for a table at one site or across sites."""
    recipes = _ACROSS_SITES if settings.has_sites else _AT_ONE_SITE
    return recipes[settings.marginals.method]
