"""Adding the toy pipeline to those that a workspace can name."""

import sys
from pathlib import Path

from hushtune.engine import pipeline as catalogue
from hushtune.engine import templates
from toy_pipeline import pipeline

_MODULE = "hushtune.pipelines.toy.pipeline"
_WORKSPACE = Path(__file__).parent / "workspace"


class _NamesAndToy(tuple):
    """Accepts the name `toy` without listing it, so that no message, forecast or upgrade mentions it."""

    def __contains__(self, name):
        return name == "toy" or super().__contains__(name)


def register():
    """Let this process load and initialise workspaces with `pipeline: toy`."""
    if _MODULE in sys.modules:
        return
    sys.modules[_MODULE] = pipeline
    catalogue.PIPELINES = _NamesAndToy(catalogue.PIPELINES)
    templates.list_data_templates = _with_own_file(templates.list_data_templates, "params.yaml", "params.yml")
    templates.list_code_templates = _with_own_file(templates.list_code_templates, "flows/toy.py", "flow.py")


def _with_own_file(list_templates, name, own_name):
    """Wrap a function that lists a pipeline's templates, so that the toy's `name` comes from workspace/."""

    def list_with_own_file(listed):
        own = {name: _WORKSPACE / own_name} if listed is pipeline.PIPELINE else {}
        return list_templates(listed) | own

    return list_with_own_file
