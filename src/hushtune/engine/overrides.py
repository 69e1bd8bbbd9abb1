"""Overrides of `params.yaml` from Python, turned into values that are safe to quote and to hash."""

import datetime
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hushtune.base.errors import BadInput
from hushtune.base.files import Json
from hushtune.base.settings import read_params
from hushtune.engine.pipeline import DEFAULT_PIPELINE, load_pipeline
from hushtune.engine.settings import DataSettings
from hushtune.readers.frames import copy_to_frame, is_frame

_CORE_SOURCE_FIELDS = ("private", "public_test")
_LOOKS_LIKE_CONTENT = re.compile(r'\n|^\s*\[?\{"')


def normalize_overrides(overrides: Mapping[str, Any], params_file: Path) -> Json:
    """Return the overrides as plain values that YAML could hold, with a copy of any data frame.

    Raise `BadInput` for any other value, without quoting it: it may be the private data itself.
    """
    data_class = DataSettings
    if any(key.partition(".")[0] == "data" for key in overrides):
        data_class = _find_data_class(overrides, params_file)
    return {key: _normalize_value(key, value, data_class) for key, value in overrides.items()}


def _find_data_class(overrides: Mapping[str, Any], params_file: Path) -> type[DataSettings]:
    """Return the class of the `data` section in the pipeline that the overrides or the file name."""
    if "pipeline" in overrides:
        name = _normalize_value("pipeline", overrides["pipeline"], DataSettings)
    else:
        name = read_params(params_file, {}).get("pipeline", DEFAULT_PIPELINE)
    data_class = load_pipeline(name).schema.model_fields["data"].annotation
    assert data_class is not None and issubclass(data_class, DataSettings)
    return data_class


def _normalize_value(key: str, value: Any, data_class: type[DataSettings]) -> Any:
    """Return one override as YAML could hold it, or raise `BadInput`."""
    is_source = key in (f"data.{field}" for field in (*_CORE_SOURCE_FIELDS, *data_class.source_fields))
    names_file = is_source or key in (f"data.{field}" for field in data_class.file_fields)
    if is_source and is_frame(value):
        return copy_to_frame(value)
    if isinstance(value, Mapping):
        return {name: _normalize_value(f"{key}.{name}", inner, data_class) for name, inner in value.items()}
    if type(value).__module__ == "numpy":
        # Through text, since a float32 0.1 is not the float 0.1.
        value = (value.astype(str).astype(float) if value.dtype.kind == "f" else value).tolist()
    if isinstance(value, list | tuple):
        return [_normalize_value(f"{key}[]", inner, data_class) for inner in value]
    if names_file and isinstance(value, str) and _LOOKS_LIKE_CONTENT.search(value):
        raise BadInput(f"{key} must name a file, and not hold its content.")
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if value is None or isinstance(value, str | int | float | datetime.date):
        return value
    raise BadInput(f"{'.'.join(key.split('.')[:2])} is given a {type(value).__name__}, which it cannot hold.")
