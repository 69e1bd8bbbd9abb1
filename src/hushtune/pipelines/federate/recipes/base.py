"""What a recipe gives the federate pipeline, besides what it gives the engine."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from hushtune.base.files import Json
from hushtune.engine.recipe import Recipe
from hushtune.pipelines.federate.saved_model import SiteModel
from hushtune.pipelines.federate.settings import Settings


@dataclass(frozen=True, kw_only=True)
class FederateRecipe(Recipe[Settings]):
    """One method by which sites train together."""

    complete_settings: Callable[[Settings], Settings]
    """Fills in the settings that it reads and that were left null."""
    needs_probes: Callable[[Settings], bool]
    """Says whether it reads `data.probes`, given the completed settings."""
    load_model: Callable[[Path, Json], SiteModel]
    """Loads a site's model from its folder, given the content of its `hushtune.json`."""
