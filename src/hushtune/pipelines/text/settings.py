"""The keys of `params.yaml` in the text pipeline."""

from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from hushtune.base.errors import BadInput
from hushtune.base.files import Json
from hushtune.base.settings import Section, get_default, get_setting, redacted_repr, validate
from hushtune.engine.settings import DataSettings, Embed
from hushtune.engine.site_settings import SiteSettings
from hushtune.models.endpoints import GENERATOR, Role, check_server

MOST_LABELS = 1000
UNLABELLED = ""
_WASPS_OWN = ("votes.top", "votes.furthest", "prompts.kind", "prompts.best")
_COLUMNS = ("label", "user", "generator", "batch", "prompt_words")


class _Label(Section):
    topic: str = Field(min_length=1, max_length=500)
    quota: float = Field(default=1, gt=0, le=1e9)


class Data(DataSettings):
    about: str = Field(default="a text", min_length=1, max_length=500)
    fields: list[str] = Field(default=["text"], min_length=1, max_length=4)
    labels: Any = None
    """Once validated, each name with its `topic` and `quota`, sorted by name."""
    label_column: str = Field(default="label", min_length=1)
    other_labels: Literal["refuse", "skip"] = "refuse"

    @field_validator("fields")
    @classmethod
    def _check_fields(cls, fields: list[str]) -> list[str]:
        if len(set(fields)) < len(fields) or {"", *_COLUMNS} & set(fields):
            raise ValueError(f"data.fields must differ, and none may be {', '.join(_COLUMNS)}.")
        return fields

    @field_validator("labels")
    @classmethod
    def _spell_out(cls, labels: Any) -> Json | None:
        if labels is None:
            return None
        if not (isinstance(labels, list | dict) and 0 < len(labels) <= MOST_LABELS):
            raise ValueError(f"data.labels must list 1 to {MOST_LABELS} labels, or be null.")
        given = labels.items() if isinstance(labels, dict) else [(name, None) for name in labels]
        spelt = dict(sorted((_label(name, value) for name, value in given), key=lambda item: item[0]))
        if len(spelt) < len(labels):
            raise ValueError("data.labels lists a label twice.")
        return spelt


def _label(name: Any, value: Any) -> tuple[str, Json]:
    if not isinstance(name, str | int) or not str(name).strip():
        raise ValueError(f"data.labels holds {redacted_repr(name)}, and a label is a text or a whole number.")
    name = str(name).lower() if isinstance(name, bool) else str(name).strip()
    if not isinstance(value, dict):
        value = {} if value is None else {"topic" if isinstance(value, str) else "quota": value}
    try:
        return name, validate(_Label, {"topic": name.replace("_", " "), **value}).model_dump()
    except BadInput as error:
        raise ValueError(f"data.labels, {name!r}: {error}") from None


class Generator(Section):
    model: str = Field(min_length=1)
    backend: Literal["local", "openai", "compatible"] = "local"
    url: str | None = None
    key_variable: str = Field(default=GENERATOR.key_variable, pattern=r"^HUSHTUNE_[A-Z0-9_]+$")
    cost: float = Field(default=1, gt=0)

    @property
    def role(self) -> Role:
        return Role("generator", "generators", self.key_variable)

    @model_validator(mode="after")
    def _check_backend(self) -> Self:
        check_server(self.role, self.backend, self.url, self.model)
        return self


class Generate(Section):
    batch: int = Field(default=200, ge=1, le=100_000)
    max_tokens: int = Field(default=40, ge=2, le=2048)
    temperature: float = Field(default=0.8, gt=0, le=10)


class Votes(Section):
    rounds: int = Field(default=4, ge=1, le=100)
    top: int = Field(default=8, ge=1, le=32)
    furthest: bool = True


class Weights(Section):
    temperature: float | None = Field(default=0.25, ge=0.001)
    thrift: float = Field(default=0, ge=0, le=10)


class Prompts(Section):
    kind: Literal["examples", "rephrase"] = "examples"
    best: int = Field(default=8, ge=1, le=100)
    shown: int = Field(default=4, ge=1, le=20)
    per_label: int = Field(default=6, ge=1, le=1000)
    words: int = Field(default=3, ge=0, le=20)
    vocabulary: int = Field(default=30_000, ge=100, le=300_000)


class Texts(Section):
    last_batch: int | None = Field(default=None, ge=0, le=10**6)
    keep: float = Field(default=1.0, gt=0, le=1)
    drop_strays: bool = True


class Settings(SiteSettings):
    recipe: Literal["auto", "centroids", "wasp"] = "auto"
    data: Data
    embed: Embed = Embed()
    generators: list[Generator] = Field(min_length=1, max_length=32)
    generate: Generate = Generate()
    votes: Votes = Votes()
    weights: Weights = Weights()
    prompts: Prompts = Prompts()
    texts: Texts = Texts()

    @field_validator("generators", mode="before")
    @classmethod
    def _take_names(cls, generators: Any) -> Any:
        if not isinstance(generators, list):
            return generators
        return [{"model": entry} if isinstance(entry, str) else entry for entry in generators]

    @property
    def is_wasp(self) -> bool:
        """Under `auto`, a change to a setting that only WASP has asks for it."""
        if self.recipe != "auto":
            return self.recipe == "wasp"
        return any(get_setting(self, key) != get_default(self, key) for key in _WASPS_OWN)

    @property
    def batch_sizes(self) -> list[int]:
        batch, last = self.generate.batch, self.texts.last_batch
        return [batch] * self.votes.rounds + [batch if last is None else last]

    @property
    def local_models(self) -> dict[str, str]:
        """By the key of each one's setting."""
        listed = enumerate(self.generators)
        return {f"generators.{n}.model": entry.model for n, entry in listed if entry.backend == "local"}

    @property
    def labels(self) -> Json:
        """Unlabelled text has one label, with no name and no topic."""
        return self.data.labels or {UNLABELLED: {"topic": "", "quota": 1}}

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        if len({generator.model for generator in self.generators}) < len(self.generators):
            raise ValueError("generators lists a model twice.")
        if self.generate.batch < (least := len(self.labels) * len(self.generators)):
            raise ValueError(
                f"generate.batch must be at least {least}, so that each generator can start on each label."
            )
        return self
