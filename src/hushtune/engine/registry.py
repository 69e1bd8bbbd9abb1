"""The pipelines that a workspace can name in `pipeline`."""

from importlib import import_module

from hushtune.base.errors import BadInput
from hushtune.base.settings import shown
from hushtune.engine.pipeline import Pipeline

PIPELINES = ("preferences", "tables", "text", "datastore", "federate")


def pipeline_named(name: object) -> Pipeline:
    """Only the one that is asked for gets imported."""
    if not isinstance(name, str) or name not in PIPELINES:
        raise BadInput(f"There is no pipeline {shown(name)}. Choose from: {', '.join(PIPELINES)}.")
    return import_module(f"hushtune.pipelines.{name}.pipeline").PIPELINE
