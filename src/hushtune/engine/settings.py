"""The keys of `params.yaml` that every pipeline has, and overrides from Python."""

import datetime
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from hushtune.base.errors import BadInput
from hushtune.base.files import Json
from hushtune.base.settings import Section
from hushtune.privacy.ledger.accounts import NAME_PATTERN
from hushtune.readers.frames import Frame, copy_to_frame, is_frame
from hushtune.readers.sources import Source, resolve_source, validate_encoding

MOST_TOKENS = 2**20
SOURCE_KEYS = ("data.name", "data.private", "data.user_column", "privacy.unit")
PRIVACY_KEYS = ("privacy.epsilon", "privacy.delta", "privacy.unit")
_SOURCES = ("data.private", "data.prompts", "data.public_test", "data.validation", "data.probes")


class DataSettings(Section):
    name: str = Field(pattern=NAME_PATTERN)
    private: str = Field(min_length=1)
    encoding: str | None = None
    """Of the private text files. A public one is UTF-8."""
    user_column: str | None = "user_id"
    public_test: str | None = Field(default=None, min_length=1)

    @field_validator("*", mode="wrap")
    @classmethod
    def _keep_frames(cls, value: Any, check: Callable[[Any], Any]) -> Any:
        return value if isinstance(value, Frame) else check(value)

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, name: str | None) -> str | None:
        return validate_encoding(name)

    def private_source(self, root: Path, name: str | None = None) -> Source:
        """`data.private`, or another file of private records."""
        return resolve_source(name or self.private, root, private=True, encoding=self.encoding)


class PrivacySettings(Section):
    epsilon: float = Field(gt=0, le=1000)
    # Below this floor the accountant's own rounding is no longer negligible.
    delta: float = Field(default=1e-6, ge=1e-12, lt=1)
    unit: Literal["record", "user"] = "record"


class Embed(Section):
    model: str = Field(default="sentence-transformers/all-MiniLM-L6-v2", min_length=1)
    max_tokens: int = Field(default=256, ge=16, le=MOST_TOKENS)
    prompt: str | None = Field(default=None, max_length=1000)
    """Null by default, so that paid releases keep their features. A new workspace states auto."""


class Compute(Section):
    """Where work is done. No stage reads it, so a change reruns nothing."""

    devices: int = Field(default=1, ge=1, le=1024)
    requests: int = Field(default=8, ge=1, le=1024)
    ray: str | None = None
    ray_private: bool = False

    @model_validator(mode="after")
    def _check_address(self) -> Self:
        match = re.fullmatch(r"auto|(?:ray://)?(?:[\w.-]+|\[[\w:]+\]):(\d{1,5})", self.ray or "auto")
        if not match or int(match[1] or 0) >= 2**16:
            raise ValueError("compute.ray must be auto, HOST:PORT or ray://HOST:PORT.")
        return self


class CoreSettings(Section):
    pipeline: str = "preferences"
    seed: int = Field(default=0, ge=0, lt=2**32)
    data: DataSettings
    privacy: PrivacySettings
    compute: Compute = Compute()

    @property
    def user_column(self) -> str | None:
        """The column of the users, or None where the unit is the record."""
        return self.data.user_column if self.privacy.unit == "user" else None

    def protected_column(self) -> str | None:
        """The column of the users, or None where the unit is the record."""
        if self.privacy.unit == "user" and not self.data.user_column:
            raise BadInput("privacy.unit is user, so data.user_column must name a column.")
        return self.data.user_column if self.privacy.unit == "user" else None

    def private_names(self) -> tuple[str, ...]:
        return (self.data.private,)

    def private_sources(self, root: Path) -> list[Source]:
        """Return the private file and those of any sites, which may be on other machines."""
        return [self.data.private_source(root, name) for name in self.private_names()]

    def payers(self) -> set[str]:
        """The budgets that a plan is charged to."""
        return {self.data.name}

    def list_remarks(self) -> list[str]:
        """What a plan and a run say of these settings."""
        return []


def normalize_overrides(overrides: Mapping[str, Any] | None) -> Json:
    return {key: _normalize_override(key, value) for key, value in (overrides or {}).items()}


def _normalize_override(key: str, value: Any) -> Any:
    """As YAML could hold it. Anything else may be the data itself, which no message may quote."""
    if key in _SOURCES and is_frame(value):
        return copy_to_frame(value)
    if isinstance(value, Mapping):
        return {name: _normalize_override(f"{key}.{name}", inner) for name, inner in value.items()}
    if type(value).__module__ == "numpy":
        # Through text, since a float32 0.1 is not the float 0.1.
        value = (value.astype(str).astype(float) if value.dtype.kind == "f" else value).tolist()
    if isinstance(value, list | tuple):
        return [_normalize_override(f"{key}[]", inner) for inner in value]
    if isinstance(value, str) and key in (*_SOURCES, "data.schema") and re.search(r'\n|^\s*\[?\{"', value):
        raise BadInput(f"{key} must name a file, and not hold its content.")
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if value is None or isinstance(value, str | int | float | datetime.date):
        return value
    raise BadInput(f"{'.'.join(key.split('.')[:2])} is given a {type(value).__name__}, which it cannot hold.")
