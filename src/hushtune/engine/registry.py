"""The pipelines that a workspace can name in `pipeline`."""

import pkgutil

from hushtune.base.errors import BadInput
from hushtune.base.settings import shown
from hushtune.engine.stage import Pipeline

_NAMES = ("preferences", "tables", "text", "datastore", "federate")
PIPELINES = {name: f"hushtune.pipelines.{name}.pipeline:PIPELINE" for name in _NAMES}


def pipeline_named(name: object) -> Pipeline:
    if not isinstance(name, str) or name not in PIPELINES:
        raise BadInput(f"There is no pipeline {shown(name)}. Choose from: {', '.join(PIPELINES)}.")
    pipeline: Pipeline = pkgutil.resolve_name(PIPELINES[name])
    return pipeline
