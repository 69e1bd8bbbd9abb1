"""Where a workspace's files come from: copies of the repository's, and what is generated from the stages."""

from collections import defaultdict
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from hushtune.base.files import Json
from hushtune.base.settings import read_params, validate
from hushtune.engine.pipeline import Pipeline
from hushtune.engine.stage import Stage

PACKAGE = Path(__file__).parents[2]


def template_folder() -> Path:
    """In a wheel, the copy that it carries. In a checkout, the repository's root."""
    carried = PACKAGE / "template"
    return carried if carried.is_dir() else PACKAGE.parents[1]


def list_code_templates(pipeline: Pipeline) -> dict[str, Path]:
    names = (
        "prefect.toml",
        "flows/__init__.py",
        f"flows/{pipeline.name}.py",
        "tasks/__init__.py",
        "tasks/common.py",
    )
    return {name: template_folder() / name for name in names}


def list_data_templates(pipeline: Pipeline) -> dict[str, Path]:
    """The repository's root is one pipeline's workspace. The others keep their own files in workspace/."""
    names = "params.yaml", "data/README.md", *(f"data/{name}" for name in pipeline.sample.files)
    own = PACKAGE / "pipelines" / pipeline.name / "workspace"
    others = {"params.yaml": own / "params.yml", "data/README.md": own / "data.md"} if own.is_dir() else {}
    return {name: template_folder() / name for name in names} | others


def list_stage_variants(pipeline: Pipeline) -> dict[str, list[tuple[Json, Stage]]]:
    """By name, each form that a stage can take, with the settings that select it. The default comes first."""
    variants = defaultdict(list)
    for changes in ({}, *pipeline.variants):
        settings = validate(
            pipeline.schema, read_params(list_data_templates(pipeline)["params.yaml"], changes)
        )
        for stage in pipeline.choose_recipe(settings).stages(settings):
            variants[stage.name].append((changes, stage))
    return variants


def describe_stage(stages: list[Stage]) -> str:
    if len({stage.kind for stage in stages}) > 1:
        return f"{stages[0].about[0].upper()}{stages[0].about[1:]}."
    return f"{stages[0].kind.capitalize()}{', if on' if stages[0].switch else ''}: {stages[0].about}."


def render_prefect_files(pipeline: Pipeline) -> dict[str, str]:
    """`prefect.yaml`, and the pipeline's tasks."""
    variants = {name: [stage for _, stage in forms] for name, forms in list_stage_variants(pipeline).items()}
    values = {
        "name": pipeline.name,
        "descriptions": {name: describe_stage(stages) for name, stages in variants.items()},
        "has_models": any(stages[0].models for stages in variants.values()),
    }
    files = Environment(loader=PackageLoader(__package__, "."), undefined=StrictUndefined, trim_blocks=True)
    names = {"prefect.yaml": "prefect.yaml.jinja", f"tasks/{pipeline.name}.py": "tasks.py.jinja"}
    return {name: files.get_template(template).render(values) for name, template in names.items()}
