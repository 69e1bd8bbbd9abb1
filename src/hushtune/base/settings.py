"""Reading and editing `params.yaml`: YAML 1.2, strict types, dotted keys and `--set` overrides."""

import copy
import difflib
import io
import json
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.comments import Comment, CommentedMap
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, SequenceNode

from hushtune.base.errors import BadInput
from hushtune.base.files import Json, write_durably

_LONGEST_SHOWN = 80


class Section(BaseModel):
    """The base of every settings class: strict and frozen. Settings are public, so safe to log or hash."""

    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False, frozen=True)


S = TypeVar("S", bound=Section)


def read_params(path: Path, overrides: Mapping[str, Any]) -> Json:
    """Read `params.yaml` and apply overrides to it, without validating the result.

    Args:
        path: The file.
        overrides: Values by dotted key, such as `privacy.epsilon`.

    Raises:
        BadInput: If the file is missing, unreadable or not a YAML mapping.
    """
    try:
        params = parse_yaml(path.read_text("utf-8"), path.name)
    except FileNotFoundError:
        raise BadInput(f"{path.parent} has no params.yaml. To make a workspace: hushtune init DIR") from None
    except (OSError, UnicodeDecodeError) as error:
        raise BadInput(f"{path} cannot be read: {error}") from None
    if not isinstance(params, dict):
        raise BadInput(f"{path.name} must hold keys and values.")
    for key, value in overrides.items():
        set_value(params, key, copy.deepcopy(value))
    return params


def edit_params(path: Path, changes: Mapping[str, Any]) -> None:
    """Set values by dotted key in a `params.yaml` file, keeping its comments."""
    yaml = YAML()
    yaml.preserve_quotes, yaml.width = True, 4096
    yaml.indent(sequence=4, offset=2)
    yaml.representer.add_representer(
        type(None), lambda writer, _: writer.represent_scalar("tag:yaml.org,2002:null", "null")
    )
    params = yaml.load(path.read_text("utf-8"))
    for key, value in changes.items():
        set_value(params, key, value)
    text = io.StringIO()
    yaml.dump(params, text)
    write_durably(path.resolve(), text.getvalue().encode())


def redacted_repr(value: Any) -> str:
    """Return a value's repr for a message, or only its kind if it is a list, a mapping or a long text.

    Those may be data that was passed by mistake.
    """
    if isinstance(value, str) and (len(value) > _LONGEST_SHOWN or "\n" in value):
        return "a long text"
    if isinstance(value, list | dict):
        return "a list" if isinstance(value, list) else "a mapping"
    return repr(value)


def to_cli_value(value: Any) -> str:
    """Return a value as it would be typed after `--set KEY=`, or "..." if it is too long to show."""
    if isinstance(value, str) and re.fullmatch(r"[\w./~-]+", value) and parse_yaml(value, "--set") == value:
        return value
    text = json.dumps(value, default=str)
    return text if len(text) <= _LONGEST_SHOWN else "..."


class Unquoted(str):
    """A category that YAML would take for a number, and then spell in another way, as with 02116 or 3.10."""


class _Constructor(SafeConstructor):
    """A YAML constructor that keeps the spelling of numbers in a `values` list, as `Unquoted`."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        """Build a YAML mapping, keeping the spelling of the numbers in its `values` list."""
        if isinstance(node, MappingNode):
            for key, values in node.value:
                if key.value == "values" and isinstance(values, SequenceNode):
                    self._keep_spellings(values)
        return super().construct_mapping(node, deep)

    def _keep_spellings(self, values: SequenceNode) -> None:
        """Replace each number of a list that Python would spell differently by its text in the file."""
        for item in values.value:
            parsed = self.construct_object(item)
            if type(parsed) in (int, float) and str(parsed) != item.value:
                self.constructed_objects[item] = Unquoted(item.value)


def parse_yaml(text: str, source: str) -> Any:
    """Parse YAML text. Raise `BadInput`, which names `source` and the line, if it is not valid."""
    return copy.deepcopy(_parse_cached(text, source))


@lru_cache(maxsize=32)
def _parse_cached(text: str, source: str) -> Any:
    """Parse YAML text through a cache: one command reads params.yaml many times, and the parser is slow."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Constructor
    try:
        return yaml.load(text)
    except (YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f", line {mark.line + 1}" if mark else ""
        problem = " ".join(str(getattr(error, "problem", None) or error).split())
        raise BadInput(f"{source}{place} is not valid YAML: {problem}") from None


def parse_overrides(assignments: Iterable[str]) -> Json:
    """Parse the `key=value` arguments of `--set` into values by dotted key."""
    overrides = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not (key and equals):
            raise BadInput(f"--set takes key=value, not {assignment!r}.")
        overrides[key.strip()] = parse_yaml(value, f"--set {key}")
    return overrides


def set_value(params: Json, key: str, value: Any) -> None:
    """Set a dotted key in nested mappings, in place, creating the sections that are missing."""
    *sections, leaf = key.split(".")
    for section in sections:
        if params.get(section) is None:
            params[section] = {}
        params[section] = _detach_alias(params[section])
        params = params[section]
        if not isinstance(params, dict):
            raise BadInput(f"{key} cannot be set: {section} is not a section.")
    params[leaf] = value


def _detach_alias(section: Any) -> Any:
    """Return a section that can be changed without changing another that is its YAML alias, or merges it."""
    if not isinstance(section, CommentedMap):
        return copy.copy(section)
    if section.anchor.value is None:
        return section
    # CommentedMap.copy would bring the anchor along with the comments.
    own = CommentedMap(section)
    setattr(own, Comment.attrib, copy.deepcopy(section.ca))
    return own


def validate(schema: type[S], params: Json) -> S:
    """Build a settings object from parsed YAML.

    Args:
        schema: The settings class.
        params: The nested mappings, as `read_params` returns them.

    Raises:
        BadInput: With one line about the first key that is unknown, missing or wrong.
    """
    try:
        return schema.model_validate(params)
    except ValidationError as error:
        # A misspelt key also shows up as a missing one, and is the better clue.
        first = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
    key = ".".join(map(str, first["loc"]))
    if first["type"] == "extra_forbidden":
        raise BadInput(_describe_unknown_key(schema, key, first["input"]))
    if first["type"] == "missing":
        raise BadInput(f"The setting {key} is missing.")
    if first["type"] == "value_error":
        raise BadInput(str(first["ctx"]["error"]))
    reason = "should hold keys and values" if first["type"] == "model_type" else first["msg"]
    if first["type"] == "too_long":
        raise BadInput(
            f"{key} lists {len(first['input']):,}, and the limit is {first['ctx']['max_length']:,}."
        )
    reason = reason.removeprefix("Input ").removeprefix("String ")
    raise BadInput(f"{key} is {redacted_repr(first['input'])}, but it {reason}.")


def _describe_unknown_key(schema: type[Section], key: str, value: Any) -> str:
    """Return the message for a setting that does not exist, which suggests the nearest that does."""
    while isinstance(value, dict) and value:
        inner, value = next(iter(value.items()))
        key = f"{key}.{inner}"
    known = list_keys(schema)
    same_leaf = [name for name in known if name.endswith(f".{key}")]
    nearest = (same_leaf or difflib.get_close_matches(key, known, n=1, cutoff=0))[0]
    return f"There is no setting {key!r}. Did you mean {nearest}?"


def list_keys(schema: type[Section]) -> list[str]:
    """Return the dotted key of every setting in a settings class and its nested sections."""
    keys = []
    for name, field in schema.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, Section):
            keys += [f"{name}.{key}" for key in list_keys(field.annotation)]
        else:
            keys.append(name)
    return keys


def get_setting(settings: Section | Json, key: str) -> Any:
    """Return the value at a dotted key of a settings object or a mapping. A number indexes a list."""
    value: Any = settings
    for part in key.split("."):
        if isinstance(value, dict):
            value = value.get(part)
        else:
            value = value[int(part)] if isinstance(value, list) else getattr(value, part)
    return value


def get_default(settings: Section, key: str) -> Any:
    """Return the default that a settings object's class declares for a dotted key."""
    section, _, leaf = key.rpartition(".")
    return type(get_setting(settings, section) if section else settings).model_fields[leaf].default


def dump_settings(settings: Section | Json, keys: Iterable[str]) -> Json:
    """Return the settings at these dotted keys as JSON values, by key."""
    return {key: _dump_value(get_setting(settings, key)) for key in keys}


def _dump_value(value: Any) -> Any:
    """Turn a list of settings objects into a list of mappings, and return any other value as it is."""
    has_sections = isinstance(value, list) and any(isinstance(item, Section) for item in value)
    return [item.model_dump() for item in value] if has_sections else value


def restrict_settings(settings: S, keys: Iterable[str]) -> S:
    """Return a copy of the settings that holds only these dotted keys.

    A stage then cannot read a setting that its cache key misses. A list or a mapping stays whole if a key
    names a part of it.
    """
    view, wanted = copy.deepcopy(settings), [f"{key}." for key in keys]
    for key in list_keys(type(settings)):
        if any(name.startswith(f"{key}.") for name in wanted):
            continue
        section, _, leaf = key.rpartition(".")
        del vars(get_setting(view, section) if section else view)[leaf]
    return view


def is_stated(params: Json, key: str) -> bool:
    """Tell whether parsed YAML gives a key, such as `privacy.unit`, and does not leave it to its default."""
    section, _, leaf = key.rpartition(".")
    return leaf in ((params.get(section) or {}) if section else params)
