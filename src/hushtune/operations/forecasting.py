"""`hushtune forecast`: what so many units can buy in each pipeline. It reads no private data."""

from pathlib import Path

from hushtune.base.errors import BadInput
from hushtune.base.settings import read_params, validate
from hushtune.engine import templates
from hushtune.engine.forecast import Forecast, with_epsilon
from hushtune.engine.pipeline import PIPELINES, Pipeline, load_pipeline
from hushtune.engine.settings import CoreSettings
from hushtune.operations import migrations

EPSILONS = (0.5, 1.0, 2.0, 4.0, 8.0)
_MOST_UNITS, _LEAST_EPSILON, _MOST_EPSILON = 10**12, 0.001, 1000


def compute_forecasts(units: int, epsilon: float | None, folder: Path) -> list[Forecast]:
    """Return what so many units can buy in each pipeline, at `epsilon` or else at several.

    The workspace's own pipeline comes first, under its settings. The others have a new workspace's.
    """
    if not 1 <= units <= _MOST_UNITS:
        raise BadInput(f"The number of units must be from 1 to {_MOST_UNITS:,}.")
    if epsilon is not None and not _LEAST_EPSILON <= epsilon <= _MOST_EPSILON:
        raise BadInput(f"epsilon must be from {_LEAST_EPSILON} to {_MOST_EPSILON}.")
    here = [migrations.load(folder)] if (folder / "params.yaml").exists() else []
    own, found = {workspace.pipeline.name: workspace.settings for workspace in here}, []
    for pipeline in map(load_pipeline, dict.fromkeys([*own, *PIPELINES])):
        settings = own.get(pipeline.name) or _load_default_settings(pipeline)
        epsilons = [epsilon] if epsilon else sorted({*EPSILONS, settings.privacy.epsilon or 1.0})
        for each in epsilons:
            at_each = with_epsilon(settings, each)
            if forecast := pipeline.choose_recipe(at_each).forecast:
                found.append(forecast(at_each, units))
    return found


def _load_default_settings(pipeline: Pipeline) -> CoreSettings:
    """Return a new workspace's settings, less the sample's schema, which says nothing of the user's table."""
    params = read_params(templates.list_data_templates(pipeline)["params.yaml"], {})
    params["data"].pop("schema", None)
    return validate(pipeline.schema, params)
