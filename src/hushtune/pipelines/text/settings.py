"""The keys of `params.yaml` in the text pipeline."""

from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from hushtune.base.errors import BadInput
from hushtune.base.files import Json
from hushtune.base.settings import Section, redacted_repr, validate
from hushtune.engine.settings import DataSettings, Embed
from hushtune.engine.site_settings import SiteSettings
from hushtune.models.endpoints import GENERATOR, Role, check_server

MOST_LABELS = 1000
UNLABELLED = ""
_RESERVED_COLUMNS = ("label", "user", "generator", "batch", "prompt_words")


class _Label(Section):
    """One entry of `data.labels`."""

    topic: str = Field(min_length=1, max_length=500)
    """What the label's texts are about, as the prompts say it."""
    quota: float = Field(default=1, gt=0, le=1e9)
    """The label's share of the texts, relative to the other labels' quotas."""


class Data(DataSettings):
    """The private texts, and what is public about them."""

    about: str = Field(default="a text", min_length=1, max_length=500)
    """A public description of one text, which completes "Write ..." in every prompt. A new workspace states
    that of its sample."""
    fields: list[str] = Field(default=["text"], min_length=1, max_length=4)
    """The columns that make up a record, such as `[question, answer]`. They are written in this order, and
    embedded together."""
    labels: Any = None
    """The public labels: a list of names, or a mapping from each name to its topic, its quota, or `{topic:
    ..., quota: ...}`. Null is for unlabelled text, and a new workspace states its sample's labels."""
    label_column: str = Field(default="label", min_length=1)
    """The column that holds each text's label."""
    other_labels: Literal["refuse", "skip"] = "refuse"
    """What to do about private texts whose label is not in `data.labels`: `refuse` to spend, or `skip`
    them."""

    @field_validator("fields")
    @classmethod
    def _check_fields(cls, fields: list[str]) -> list[str]:
        """Reject a field that is empty, repeated, or named like a column that the pipeline adds."""
        if len(set(fields)) < len(fields) or {"", *_RESERVED_COLUMNS} & set(fields):
            raise ValueError(f"data.fields must differ, and none may be {', '.join(_RESERVED_COLUMNS)}.")
        return fields

    @field_validator("labels")
    @classmethod
    def _normalize_labels(cls, labels: Any) -> Json | None:
        """Turn any accepted form of the labels into a mapping from sorted names to a topic and a quota."""
        if labels is None:
            return None
        if not (isinstance(labels, list | dict) and 0 < len(labels) <= MOST_LABELS):
            raise ValueError(f"data.labels must list 1 to {MOST_LABELS} labels, or be null.")
        given = labels.items() if isinstance(labels, dict) else [(name, None) for name in labels]
        parsed = dict(_parse_label(name, value) for name, value in given)
        if len(parsed) < len(labels):
            raise ValueError("data.labels lists a label twice.")
        return {name: parsed[name] for name in sorted(parsed)}


def _parse_label(name: Any, value: Any) -> tuple[str, Json]:
    """Return a label's name as text, with its topic and quota. `value` gives either, both or neither."""
    if not isinstance(name, str | int) or not str(name).strip():
        raise ValueError(f"data.labels holds {redacted_repr(name)}, and a label is a text or a whole number.")
    name = str(name).lower() if isinstance(name, bool) else str(name).strip()
    if value is None:
        value = {}
    elif isinstance(value, str):
        value = {"topic": value}
    elif not isinstance(value, dict):
        value = {"quota": value}
    try:
        return name, validate(_Label, {"topic": name.replace("_", " "), **value}).model_dump()
    except BadInput as error:
        raise ValueError(f"data.labels, {name!r}: {error}") from None


class GeneratorSettings(Section):
    """One entry of `generators`."""

    model: str = Field(min_length=1)
    """The model's name on the Hugging Face Hub, its folder, or the name that its server knows it by."""
    backend: Literal["local", "openai", "compatible"] = "local"
    """Where the model runs: in this process, at OpenAI, or on an OpenAI-compatible server at `url`."""
    url: str | None = None
    """The base address of a `compatible` server. Null is for the other backends."""
    key_variable: str = Field(default=GENERATOR.key_variable, pattern=r"^HUSHTUNE_[A-Z0-9_]+$")
    """The environment variable that holds a `compatible` server's API key. It must start with `HUSHTUNE_`."""
    cost: float = Field(default=1, gt=0)
    """The price of one text, relative to the other generators'. It counts only with `weights.thrift`."""

    @property
    def role(self) -> Role:
        """How messages name this generator's server, and where its API key is found."""
        return Role("generator", "generators", self.key_variable)

    @model_validator(mode="after")
    def _check_backend(self) -> Self:
        """Reject an address that is missing, or that does not suit the backend."""
        check_server(self.role, self.backend, self.url, self.model)
        return self


class Generate(Section):
    """How the generators write."""

    batch: int = Field(default=200, ge=1, le=100_000)
    """How many texts are written at a time, over all labels and generators. A new workspace states 40, so
    that its sample is quick."""
    max_tokens: int = Field(default=40, ge=2, le=2048)
    """The most tokens in one field of a text. A new workspace states 24, so that its sample is quick."""
    temperature: float = Field(default=0.8, gt=0, le=10)
    """The generators' sampling temperature."""


class Votes(Section):
    """The rounds of writing, and WASP's votes in them."""

    rounds: int = Field(default=4, ge=1, le=100)
    """How many batches are written before the last one. Under `wasp` each gets a round of noisy votes, and
    the rounds share the budget equally."""
    top: int = Field(default=8, ge=1, le=32)
    """Under `wasp`, how many of its nearest candidates a private text votes for, with weights 1, 1/2, 1/4 and
    so on."""
    furthest: bool = True
    """Under `wasp`, whether a private text also votes on its furthest candidates, which prompts then show as
    bad examples."""


class Weights(Section):
    """How each batch is shared out among the generators."""

    temperature: float | None = Field(default=0.25, ge=0.001)
    """The temperature of the softmax over the generators' scores: a lower one favours the best generator
    more. Null ignores the scores."""
    thrift: float = Field(default=0, ge=0, le=10)
    """The power of its `cost` by which a generator's share is divided. Zero ignores the costs."""


class Prompts(Section):
    """What the generators are asked."""

    kind: Literal["examples", "rephrase"] = "examples"
    """Under `wasp`, whether a prompt shows good and bad `examples`, or asks to `rephrase` one good text, as
    Aug-PE does."""
    best: int = Field(default=8, ge=1, le=100)
    """Under `wasp`, how many of a label's best-voted texts, and of its worst, the examples are drawn from."""
    shown: int = Field(default=4, ge=1, le=20)
    """How many examples of each kind a prompt shows, if it shows any. A new workspace states 2, so that its
    sample is quick."""
    per_label: int = Field(default=6, ge=1, le=1000)
    """How many prompts each generator gets for a label in a batch; `centroids` adds more for a large batch. A
    new workspace states 2, so that its sample is quick."""
    words: int = Field(default=3, ge=0, le=20)
    """Under `centroids`, how many words a prompt asks for at most, drawn from those near the label's
    centroid. With zero, the centroids only select among the texts."""
    vocabulary: int = Field(default=30_000, ge=100, le=300_000)
    """Under `centroids`, how many of the embedder's commonest words the prompts' words are drawn from."""


class Texts(Section):
    """Which texts are given out."""

    last_batch: int | None = Field(default=None, ge=0, le=10**6)
    """How many texts the last batch has, which is always written outside the release. Null is
    `generate.batch`."""
    keep: float = Field(default=1.0, gt=0, le=1)
    """The share of each label's texts that is kept, at most. Under `wasp` it does not apply to the last
    batch."""
    drop_strays: bool = True
    """Whether a text that is nearer to another label's centroid is dropped, or under `centroids` perhaps
    moved to that label. Turn it off to keep the quotas exact."""


class Settings(SiteSettings):
    """All the settings of a text workspace."""

    recipe: Literal["auto", "centroids", "wasp"] = "auto"
    """The method: `centroids` releases one noisy mean embedding for each label, and `wasp` rounds of noisy
    votes. `auto` is `centroids`, unless `votes.top`, `votes.furthest`, `prompts.kind` or `prompts.best` is
    changed."""
    data: Data
    embed: Embed = Embed()
    generators: list[GeneratorSettings] = Field(min_length=1, max_length=32)
    """The frozen language models that write the texts, none of which sees a private one. Each is a local
    model's name, or a mapping with `model` and any of `backend`, `url`, `key_variable` and `cost`."""
    generate: Generate = Generate()
    votes: Votes = Votes()
    weights: Weights = Weights()
    prompts: Prompts = Prompts()
    texts: Texts = Texts()

    @field_validator("generators", mode="before")
    @classmethod
    def _expand_model_names(cls, generators: Any) -> Any:
        """Turn each generator that is given as a bare name into a mapping with that `model`."""
        if not isinstance(generators, list):
            return generators
        return [{"model": entry} if isinstance(entry, str) else entry for entry in generators]

    @property
    def batch_sizes(self) -> list[int]:
        """How many texts each batch has: those of `votes.rounds`, and then the last."""
        last = self.generate.batch if self.texts.last_batch is None else self.texts.last_batch
        return [self.generate.batch] * self.votes.rounds + [last]

    @property
    def local_models(self) -> dict[str, str]:
        """The names of the generators that run in this process, by the key of each one's setting."""
        return {
            f"generators.{number}.model": entry.model
            for number, entry in enumerate(self.generators)
            if entry.backend == "local"
        }

    @property
    def labels(self) -> Json:
        """Each label's topic and quota, by sorted name. Unlabelled text has one label, with an empty name."""
        return self.data.labels or {UNLABELLED: {"topic": "", "quota": 1}}

    @model_validator(mode="after")
    def _check_generators(self) -> Self:
        """Reject a generator that is listed twice, and a batch too small for each to write every label."""
        if len({generator.model for generator in self.generators}) < len(self.generators):
            raise ValueError("generators lists a model twice.")
        least = len(self.labels) * len(self.generators)
        if self.generate.batch < least:
            raise ValueError(
                f"generate.batch must be at least {least}, so that each generator can start on each label."
            )
        return self
