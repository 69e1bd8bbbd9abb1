"""Where a workspace's files come from: copies of the repository's, and what is generated from the stages."""

import json
import textwrap
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from hushtune.base.files import Json
from hushtune.base.settings import read_params, validate
from hushtune.engine.pipeline import Pipeline
from hushtune.engine.stage import Stage

PACKAGE = Path(__file__).parents[2]
_LINE_LENGTH = 110


class StageVariant(NamedTuple):
    """One form that a stage can take."""

    stage: Stage
    recipe: str
    """The name of the recipe that it belongs to."""
    changes: Json
    """The changes to a new workspace's settings that select it."""


def template_folder() -> Path:
    """Return the folder that a new workspace's files are copied from.

    In a wheel it is the copy that the wheel carries. In a checkout it is the repository's root.
    """
    carried = PACKAGE / "template"
    return carried if carried.is_dir() else PACKAGE.parents[1]


def list_code_templates(pipeline: Pipeline) -> dict[str, Path]:
    """Return the source of each Prefect file that a workspace gets a copy of, by its name there."""
    names = (
        "prefect.toml",
        "flows/__init__.py",
        f"flows/{pipeline.name}.py",
        "tasks/__init__.py",
        "tasks/common.py",
    )
    return {name: template_folder() / name for name in names}


def list_data_templates(pipeline: Pipeline) -> dict[str, Path]:
    """Return the source of a new workspace's params.yaml and of each sample file, by its name there.

    The repository's root is one pipeline's workspace. The others keep their own files in workspace/.
    """
    names = "params.yaml", "data/README.md", *(f"data/{name}" for name in pipeline.sample.files)
    own = PACKAGE / "pipelines" / pipeline.name / "workspace"
    others = {"params.yaml": own / "params.yml", "data/README.md": own / "data.md"} if own.is_dir() else {}
    return {name: template_folder() / name for name in names} | others


def list_stage_variants(pipeline: Pipeline) -> dict[str, list[StageVariant]]:
    """Return each form that each of a pipeline's stages can take, by stage. The default comes first."""
    params_file = list_data_templates(pipeline)["params.yaml"]
    variants = defaultdict(list)
    for changes in ({}, *pipeline.variants):
        settings = validate(pipeline.schema, read_params(params_file, changes))
        recipe = pipeline.choose_recipe(settings)
        for stage in recipe.stages(settings):
            variants[stage.name].append(StageVariant(stage, recipe.name, changes))
    return variants


def describe_stage(stage: Stage, recipes: Sequence[str] = ()) -> str:
    """Return one sentence with a stage's kind and what it does, naming the `recipes` that it is true of."""
    label = stage.kind.capitalize()
    if recipes:
        label += f" ({', '.join(recipes)})"
    if stage.switch:
        label += ", if on"
    return f"{label}: {stage.about}."


def describe_variants(variants: Sequence[StageVariant]) -> str:
    """Return a description that is true of every form of a stage, with a sentence for each that differs."""
    alike: dict[str, list[StageVariant]] = defaultdict(list)
    for variant in variants:
        alike[describe_stage(variant.stage)].append(variant)
    if len(alike) == 1:
        return describe_stage(variants[0].stage)
    sentences = []
    described: set[str] = set()
    for group in alike.values():
        recipes = list(dict.fromkeys(variant.recipe for variant in group))
        sentence = describe_stage(group[0].stage, recipes)
        if described.intersection(recipes):
            sentence = f"With other settings, {sentence[0].lower()}{sentence[1:]}"
        described.update(recipes)
        sentences.append(sentence)
    return " ".join(sentences)


def render_prefect_files(pipeline: Pipeline) -> dict[str, str]:
    """Return the text of `prefect.yaml` and of the pipeline's tasks, by file name.

    One file of tasks serves all the pipeline's recipes.
    """
    variants = list_stage_variants(pipeline)
    values = {
        "name": pipeline.name,
        "tasks": [_format_task(name, describe_variants(forms)) for name, forms in variants.items()],
        "has_models": any(forms[0].stage.models for forms in variants.values()),
    }
    files = Environment(loader=PackageLoader(__package__, "."), undefined=StrictUndefined, trim_blocks=True)
    names = {"prefect.yaml": "prefect.yaml.jinja", f"tasks/{pipeline.name}.py": "tasks.py.jinja"}
    return {name: files.get_template(template).render(values) for name, template in names.items()}


def _format_task(stage: str, description: str) -> str:
    """Return the Python statement that defines a stage's Prefect task, wrapped as the formatter would."""
    one_line = f'{stage} = stage_task("{stage}", {json.dumps(description, ensure_ascii=False)})'
    if len(one_line) <= _LINE_LENGTH:
        return one_line
    width = _LINE_LENGTH - len('    "",')
    parts = textwrap.wrap(description, width, drop_whitespace=False, break_on_hyphens=False)
    literals = "\n    ".join(json.dumps(part, ensure_ascii=False) for part in parts)
    return f'{stage} = stage_task(\n    "{stage}",\n    {literals},\n)'
