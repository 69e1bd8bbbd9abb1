"""The keys of `params.yaml` that every pipeline has."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

from hushtune.base.errors import BadInput
from hushtune.base.settings import Section
from hushtune.privacy.ledger.accounts import NAME_PATTERN
from hushtune.readers.frames import Frame
from hushtune.readers.sources import Source, resolve_source, validate_encoding

MOST_TOKENS = 2**20
SOURCE_KEYS = ("data.name", "data.private", "data.user_column", "privacy.unit")
PRIVACY_KEYS = ("privacy.epsilon", "privacy.delta", "privacy.unit")


class DataSettings(Section):
    """The `data` section: which data set this is, and where its records lie."""

    source_fields: ClassVar[tuple[str, ...]] = ()
    """The fields that a pipeline adds to name a file of rows, which Python may give as a data frame."""
    file_fields: ClassVar[tuple[str, ...]] = ()
    """The fields that a pipeline adds to name any other file."""
    optional_files: ClassVar[tuple[str, ...]] = ("public_test",)
    """The fields that name a public file or are null. DVC sees such a file change through the lock file."""

    name: str = Field(pattern=NAME_PATTERN)
    """The name of the data set whose budget pays. A name that starts with `sample-` takes only the bundled
    sample."""
    private: str = Field(min_length=1)
    """The private data: a file, a folder, a glob or `hf://OWNER/NAME`. A relative path starts at the
    workspace."""
    encoding: str | None = None
    """The encoding of the private text files, such as `cp1252`. Null means UTF-8, which public files always
    are."""
    user_column: str | None = "user_id"
    """The column with the id of the person whom `privacy.unit: user` protects. Null is allowed only when the
    unit is the record."""
    public_test: str | None = Field(default=None, min_length=1)
    """A file of public labelled examples, on which the report publishes exact figures. Null means no such
    test."""

    @field_validator("*", mode="wrap")
    @classmethod
    def _keep_frames(cls, value: Any, check: Callable[[Any], Any]) -> Any:
        """Let a data frame from Python stand for a file's name, and validate every other value."""
        return value if isinstance(value, Frame) else check(value)

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, name: str | None) -> str | None:
        """Reject the name of an encoding that Python does not know."""
        return validate_encoding(name)

    def private_source(self, root: Path, name: str | None = None) -> Source:
        """Return the source that `data.private` names, or that of another file of private records."""
        return resolve_source(name or self.private, root, private=True, encoding=self.encoding)


class PrivacySettings(Section):
    """The `privacy` section: what a run spends, and whom it protects."""

    epsilon: float = Field(gt=0, le=1000)
    """The epsilon that one run's releases spend together. A smaller value protects more, and adds more
    noise."""
    # Below this floor the accountant's own rounding is no longer negligible.
    delta: float = Field(default=1e-6, ge=1e-12, lt=1)
    """The delta that one run's releases spend together. Keep it well below one over the number of units."""
    unit: Literal["record", "user"] = "record"
    """What the guarantee covers: each `record` alone, or all the records of one `user`. It must be the unit
    that the budget was opened with. A new preferences workspace deliberately states `user`, since its sample
    has many votes from each rater."""


class Embed(Section):
    """The `embed` section: how texts become vectors."""

    model: str = Field(default="sentence-transformers/all-MiniLM-L6-v2", min_length=1)
    """The model that embeds the texts: a folder, a Hugging Face name, or `name@revision`."""
    max_tokens: int = Field(default=256, ge=16, le=MOST_TOKENS)
    """The most tokens of a text that the embedder reads. A longer text is cut."""
    prompt: str | None = Field(default=None, max_length=1000)
    """The text that is put before each text to embed, such as `'query: '`. `auto` and `own` take the model's
    own, but `auto` takes none if the data set's releases were paid for with none. Null means none. A new
    workspace deliberately states `auto`, and a left-out key is null so that paid releases keep their
    features."""


class Compute(Section):
    """The `compute` section: where work is done. No stage reads it, so a change reruns nothing."""

    devices: int = Field(default=1, ge=1, le=1024)
    """The number of processes that tune a model together, under `accelerate launch`."""
    requests: int = Field(default=8, ge=1, le=1024)
    """The number of requests that are sent at once to a served generator or judge."""
    ray: str | None = None
    """The Ray cluster that generates texts and hosts sites: `auto`, `HOST:PORT` or `ray://HOST:PORT`. Null
    does all the work on this machine."""
    ray_private: bool = False
    """Whether the private texts are also sent to the Ray cluster, to be embedded there. They then lie in its
    memory, and may spill to its disks."""

    @model_validator(mode="after")
    def _check_address(self) -> Self:
        """Reject a value of `compute.ray` that is not the address of a Ray cluster."""
        match = re.fullmatch(r"auto|(?:ray://)?(?:[\w.-]+|\[[\w:]+\]):(\d{1,5})", self.ray or "auto")
        if not match or int(match[1] or 0) >= 2**16:
            raise ValueError("compute.ray must be auto, HOST:PORT or ray://HOST:PORT.")
        return self


class CoreSettings(Section):
    """The keys of `params.yaml` that every pipeline has."""

    pipeline: str = "preferences"
    """The pipeline that the workspace runs: `preferences`, `text`, `tables`, `datastore` or `federate`."""
    seed: int = Field(default=0, ge=0, lt=2**32)
    """The seed for the random choices of stages that add no noise. The privacy noise never comes from it."""
    data: DataSettings
    """Which data set this is, and where its records lie."""
    privacy: PrivacySettings
    """What a run spends, and whom it protects."""
    compute: Compute = Compute()
    """Where work is done."""

    @property
    def user_column(self) -> str | None:
        """The column of the users, or None where the unit is the record."""
        return self.data.user_column if self.privacy.unit == "user" else None

    def protected_column(self) -> str | None:
        """Return the column that names each row's user, or None where the unit is the record."""
        if self.privacy.unit == "user" and not self.data.user_column:
            raise BadInput("privacy.unit is user, so data.user_column must name a column.")
        return self.data.user_column if self.privacy.unit == "user" else None

    def private_names(self) -> tuple[str, ...]:
        """Return the names of all the private files, as the settings give them."""
        return (self.data.private,)

    def private_sources(self, root: Path) -> list[Source]:
        """Return the private file and those of any sites, which may be on other machines."""
        return [self.data.private_source(root, name) for name in self.private_names()]

    def payers(self) -> set[str]:
        """Return the names of the budgets that a plan is charged to."""
        return {self.data.name}

    def list_remarks(self) -> list[str]:
        """Return the warnings and notes that a plan and a run print about these settings."""
        return []
