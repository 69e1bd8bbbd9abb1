"""The reference page of one pipeline's settings, from its schema, its stages and its params.yaml."""

import json
from collections.abc import Iterator
from itertools import groupby
from typing import Any, Literal, NamedTuple, get_args, get_origin

from pydantic.fields import FieldInfo
from reference_costs import CASES, Costs
from reference_text import format_line, format_table, read_attribute_docstrings

from hushtune.base.files import Json
from hushtune.base.settings import Section, get_setting, is_stated, read_params
from hushtune.engine.pipeline import load_pipeline
from hushtune.engine.templates import list_data_templates

LONGEST_VALUE = 90
INTRODUCTION = """\
# Settings of `{name}`

These are the keys of `params.yaml`. A key that you leave out has its default. Where the `params.yaml` of a
new workspace states another value, the table shows that too, since deleting such a line changes the run."""
ON_COSTS = """\
The last column says whether a change can cost budget, and which releases it would draw again. A change that
alters the records needs [a refresh](../../how-to/spend.md#when-the-private-file-changes). Going back to
settings that you have paid for is free. `hushtune plan --set KEY=VALUE` shows the exact cost of a change."""
NO_COSTS = "This pipeline has no differential privacy and no budget, so no change costs any."
# The datastore inherits these keys, and either refuses or ignores them.
OMITTED = {"datastore": ("privacy.", "data.user_column")}


class Setting(NamedTuple):
    """One key of params.yaml. In `key`, `[]` stands for each item of a list."""

    key: str
    field: FieldInfo
    meaning: str | None


def find_item_section(annotation: Any) -> type[Section] | None:
    """Return the section that a list's items have, if the annotation is that of such a list."""
    for argument in get_args(annotation):
        if isinstance(argument, type) and issubclass(argument, Section):
            return argument
        if section := find_item_section(argument):
            return section
    return None


def walk_settings(schema: type[Section], prefix: str = "") -> Iterator[Setting]:
    """Yield every setting of a schema, with those of its sections and of its lists' items."""
    meanings = read_attribute_docstrings(schema)
    for name, field in schema.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, Section):
            yield from walk_settings(field.annotation, f"{prefix}{name}.")
            continue
        yield Setting(prefix + name, field, meanings.get(name))
        if items := find_item_section(field.annotation):
            yield from walk_settings(items, f"{prefix}{name}[].")


def format_value(value: Any) -> str:
    """Return a value as YAML would spell it, in backticks."""
    text = value if isinstance(value, str) else json.dumps(value).replace('"', "")
    return f"`{text}`" if len(text) <= LONGEST_VALUE else "the sample's"


def format_default(setting: Setting, params: Json) -> str:
    """Return a setting's default, and the value in a new workspace where that differs."""
    field = setting.field
    default = field.get_default(call_default_factory=True)
    text = "required" if field.is_required() else format_value(default)
    if "[]" in setting.key or not is_stated(params, setting.key):
        return text
    stated = get_setting(params, setting.key)
    if not field.is_required() and stated == default:
        return text
    return f"{text}<br>New workspace: {format_value(stated)}"


def format_meaning(setting: Setting) -> str:
    """Return a setting's docstring, followed by its possible values if the docstring omits one."""
    text, annotation = format_line(setting.meaning), setting.field.annotation
    literals = [each for each in (annotation, *get_args(annotation)) if get_origin(each) is Literal]
    choices = [choice for literal in literals for choice in get_args(literal)]
    if all(str(choice) in text for choice in choices):
        return text
    return f"{text} Choices: {', '.join(map(format_value, choices))}."


def get_section(setting: Setting) -> str:
    """Return the top-level section that holds a setting, or an empty name for a key at the top level."""
    first, _, rest = setting.key.partition(".")
    return first if rest and not first.endswith("[]") else ""


def render_settings_page(name: str) -> str:
    """Return the text of docs/reference/settings/NAME.md."""
    pipeline = load_pipeline(name)
    params = read_params(list_data_templates(pipeline)["params.yaml"], {})
    costs = Costs(pipeline) if name in CASES else None
    header = ["Key", "Default", "Meaning", *(["Can a change cost budget?"] if costs else [])]
    blocks = [INTRODUCTION.format(name=name), ON_COSTS if costs else NO_COSTS]
    # The sections come in the order of params.yaml, after the keys of the top level.
    order = list(dict.fromkeys(["", *params, *pipeline.schema.model_fields]))
    settings = [
        each for each in walk_settings(pipeline.schema) if not each.key.startswith(OMITTED.get(name, ()))
    ]
    settings.sort(key=lambda each: order.index(get_section(each)))
    for section, members in groupby(settings, get_section):
        rows = []
        for setting in members:
            row = [f"`{setting.key}`", format_default(setting, params), format_meaning(setting)]
            if costs:
                row.append(costs.describe(setting.key, setting.field.annotation))
            rows.append(row)
        blocks += [f"## {section or 'Top level'}", format_table(header, rows)]
    return "\n\n".join(blocks) + "\n"
