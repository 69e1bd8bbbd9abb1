"""The keys of `params.yaml` in the federate pipeline."""

import math
from typing import Any, ClassVar, Literal, NotRequired, Self

from pydantic import ConfigDict, Field, field_validator, model_validator, with_config

from hushtune.base.settings import Section
from hushtune.engine import site_settings as shared
from hushtune.engine.settings import DataSettings, PrivacySettings

NOTICE = (
    "NO FORMAL PRIVACY: the sites' updates and models can give their texts away. Share them only as you "
    "would the texts."
)

NO_DP = "none"
_IDLE_MODEL = (
    "The heads recipe reads heads.encoder, and not model.name. To train that model, set recipe to full."
)

Task = Literal["classify", "answer", "summarise"]
Role = Literal["text", "label", "question", "answer", "summary"]
Fixed = Literal["alone", "all", "tasks"]

_PEERS = {"assign.group": "clusters", "contrast.group": "nearest", "contrast.weight": 1.0}
METHODS: dict[str, dict[str, Any]] = {
    "atc": _PEERS,
    "no-assign": _PEERS | {"assign.group": "alone"},
    "no-contrast": {"assign.group": "clusters", "contrast.group": "alone"},
    "isolated": {"assign.group": "alone", "contrast.group": "alone"},
    "fedavg": {"assign.group": "all", "contrast.group": "all"},
    "fedavg-tasks": {"assign.group": "tasks", "contrast.group": "tasks"},
    "fedprox": {"assign.group": "all", "contrast.group": "all", "contrast.proximal": 0.01},
}
"""What each fills in, where the settings have null."""


@with_config(ConfigDict(extra="forbid", strict=True))
class Member(shared.SiteEntry):
    task: Task
    labels: NotRequired[list[str | int] | None]
    columns: NotRequired[dict[Role, str]]
    test: NotRequired[str | None]
    """Beside `file`, and as private."""
    public_test: NotRequired[str | None]
    """In the workspace."""
    budget: NotRequired[str | None]


class Federation(Section):
    sites: dict[str, Member] = Field(min_length=1)
    timeout: float = Field(default=3600, gt=0, le=1e6)


class Data(DataSettings):
    probes: str | list[str] | None = Field(default=None, min_length=1)
    """A public file. Once the workspace is loaded, the texts themselves."""


class Privacy(PrivacySettings):
    epsilon: float | None = Field(default=None, gt=0, le=1000)  # type: ignore[assignment]
    sampling_rate: float = Field(default=0.02, gt=0, le=1)
    clip: float = Field(default=1.0, ge=1e-6, le=1e6)
    by_passage: bool | None = None
    """Whether the questions on one passage are one record. Null means yes. The first charge fixes it."""

    @field_validator("epsilon", mode="before")
    @classmethod
    def _take_none(cls, epsilon: Any) -> Any:
        if isinstance(epsilon, str) and epsilon != NO_DP:
            raise ValueError(f"privacy.epsilon must be a number, or {NO_DP} for no differential privacy.")
        return None if epsilon == NO_DP else epsilon


class Model(Section):
    name: str = Field(default="google/bert_uncased_L-2_H-128_A-2", min_length=1)
    max_tokens: int = Field(default=384, ge=32)
    max_output: int = Field(default=64, ge=8)
    beams: int = Field(default=5, ge=1, le=64)


class Train(Section):
    batch: int = Field(default=16, ge=1, le=2**16)
    learning_rate: float = Field(default=5e-4, gt=0, le=1)


class Assign(Section):
    rounds: int = Field(default=20, ge=0, le=10_000)
    steps: int = Field(default=50, ge=1, le=100_000)
    group: Literal[Fixed, "clusters"] | None = None
    clusters: int | None = Field(default=None, ge=1)


class Contrast(Section):
    rounds: int = Field(default=20, ge=1, le=10_000)
    steps: int = Field(default=100, ge=1, le=100_000)
    group: Literal[Fixed, "nearest"] | None = None
    neighbours: int | None = Field(default=None, ge=1)
    weight: float | None = Field(default=None, ge=0, le=1000)
    temperature: float = Field(default=1.0, ge=0.01)
    probes: int = Field(default=256, ge=1, le=20_000)
    proximal: float | None = Field(default=None, ge=0, le=1000)


class Heads(Section):
    encoder: str = Field(default="sentence-transformers/all-MiniLM-L6-v2", min_length=1)
    max_tokens: int = Field(default=256, ge=32)
    rounds: int = Field(default=40, ge=4, le=1000)


class Settings(shared.SiteSettings):
    shares_noise: ClassVar[bool] = False

    data: Data
    privacy: Privacy = Privacy()
    federation: Federation  # type: ignore[assignment]
    recipe: Literal["auto", "heads", "full"] = "auto"
    heads: Heads = Heads()
    model: Model = Model()
    method: str = "atc"
    train: Train = Train()
    assign: Assign = Assign()
    contrast: Contrast = Contrast()

    @property
    def is_private(self) -> bool:
        return self.privacy.epsilon is not None

    @property
    def has_passages(self) -> bool:
        """Whether a budget protects the records of a site that answers questions on passages."""
        has_answers = any(site["task"] == "answer" for site in self.sites.values())
        return self.is_private and self.privacy.unit == "record" and has_answers

    @property
    def trains_heads(self) -> bool:
        return self.is_private and self.recipe != "full"

    @property
    def public_seed(self) -> int:
        """A release does not follow `seed`, so that a new one asks for no charge."""
        return 0 if self.is_private else self.seed

    @property
    def sites(self) -> dict[str, Member]:
        return self.federation.sites

    def groups_passages(self, site: str) -> bool:
        return self.is_private and bool(self.privacy.by_passage) and self.sites[site]["task"] == "answer"

    def list_remarks(self) -> list[str]:
        is_idle = self.trains_heads and self.model.name != Model().name
        return super().list_remarks() + [_IDLE_MODEL] * is_idle if self.is_private else [NOTICE]

    def record_terms(self) -> dict[str, Any]:
        return {"privacy.by_passage": True} if self.privacy.by_passage else {}

    def payers(self) -> set[str]:
        return {self.data.name, *filter(None, (site.get("budget") for site in self.sites.values()))}

    def private_names(self) -> tuple[str, ...]:
        """Not the folder itself, which may hold public test files too."""
        names = (name for site in self.sites.values() for name in (site["file"], site.get("test")))
        return tuple(self.join_to_private(name) for name in names if name)

    def with_method(self) -> Self:
        """With a value for each setting that the method or the number of sites decides."""
        count, values = len(self.sites), self.model_dump()
        clusters = self.assign.clusters or math.ceil(math.sqrt(count))
        sizes = {"assign.clusters": clusters, "contrast.neighbours": max(2, math.ceil(count / clusters))}
        defaults = {"contrast.weight": 0.0, "contrast.proximal": 0.0} | METHODS[self.method] | sizes
        for key, value in defaults.items():
            section, leaf = key.split(".")
            if values[section][leaf] is None:
                values[section][leaf] = value
        if self.trains_heads:
            return self.model_validate(values)
        return self.model_validate(values | _without_idle(values["assign"], values["contrast"]))

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.method not in METHODS:
            raise ValueError(f"There is no method {self.method!r}. Choose from: {', '.join(METHODS)}.")
        if self.recipe == "heads" and not self.is_private:
            raise ValueError(
                "The heads recipe is for a budget. Set privacy.epsilon to a number, or recipe to auto."
            )
        if self.data.public_test:
            raise ValueError(
                "Sites have different tasks, so give each its own public_test in federation.sites."
            )
        for name, site in self.sites.items():
            if problem := _problem_of(name, site) or self._problem_with_privacy(site):
                raise ValueError(f"Site {name} {problem}.")
        budgets = [self.data.name, *filter(None, (site.get("budget") for site in self.sites.values()))]
        if len(set(budgets)) < len(budgets):
            raise ValueError("A site's budget must differ from data.name and from those of other sites.")
        return self

    def _problem_with_privacy(self, site: Member) -> str | None:
        if not self.is_private:
            return (
                "has a budget, and so trains only once privacy.epsilon is set" if site.get("budget") else None
            )
        if site.get("test"):
            return "has a private test file, whose exact scores a budget does not cover. Use public_test"
        if site["task"] == "classify" and not site.get("labels"):
            return "needs its labels listed, since under a budget they may not be read from its file"
        return None


def _without_idle(assign: dict[str, Any], contrast: dict[str, Any]) -> dict[str, Any]:
    """A setting that has no effect gets a fixed value, so that a change to it asks for no charge."""
    if not assign["rounds"]:
        assign |= {"steps": 1, "group": "alone"}
    assign |= {} if assign["group"] == "clusters" else {"clusters": None}
    contrast |= {} if contrast["group"] == "nearest" else {"neighbours": None}
    return {"assign": assign, "contrast": contrast | ({} if contrast["weight"] else {"temperature": 1.0})}


def labels_of(site: Member) -> list[str]:
    return [str(label) for label in site.get("labels") or ()]


def _problem_of(name: str, site: Member) -> str | None:
    labels = labels_of(site)
    if "." in name:
        return "needs a name without a full stop"
    if site.get("labels") is not None and site["task"] != "classify":
        return "has labels, which only the task classify takes"
    if site.get("labels") is not None and not 2 <= len(set(labels)) == len(labels):
        return "needs two labels or more, each of them once"
    if site.get("test") and site.get("public_test"):
        return "has both test and public_test. Keep one"
    if site.get("test") == site["file"]:
        return "would be tested on the file that it trains on"
    return None
