"""The keys of `params.yaml` in the federate pipeline."""

import math
from collections.abc import Mapping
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

Task = Literal["classify", "answer", "summarise"]
Role = Literal["text", "label", "question", "answer", "summary"]
FixedGrouping = Literal["alone", "all", "tasks"]

_ATC = {"assign.group": "clusters", "contrast.group": "nearest", "contrast.weight": 1.0}
METHODS: dict[str, dict[str, Any]] = {
    "atc": _ATC,
    "no-assign": _ATC | {"assign.group": "alone"},
    "no-contrast": {"assign.group": "clusters", "contrast.group": "alone"},
    "isolated": {"assign.group": "alone", "contrast.group": "alone"},
    "fedavg": {"assign.group": "all", "contrast.group": "all"},
    "fedavg-tasks": {"assign.group": "tasks", "contrast.group": "tasks"},
    "fedprox": {"assign.group": "all", "contrast.group": "all", "contrast.proximal": 0.01},
}
"""What each fills in, where the settings have null."""


@with_config(ConfigDict(extra="forbid", strict=True))
class Member(shared.SiteEntry):
    """One entry of `federation.sites`."""

    task: Task
    """What the site's model does with a text."""
    labels: NotRequired[list[str | int] | None]
    """The public labels of a classifying site. Without a budget they may be left to its file."""
    columns: NotRequired[dict[Role, str]]
    """The site's own name for the column of each role, where it is not a usual one."""
    test: NotRequired[str | None]
    """A file of test rows beside `file`, and as private. It is allowed only without a budget."""
    public_test: NotRequired[str | None]
    """A file of public test rows, in the workspace."""
    budget: NotRequired[str | None]
    """The name of a budget in the site's own ledger that is charged as well."""


class Federation(Section):
    """The sites that train together."""

    sites: dict[str, Member] = Field(min_length=1)
    """The sites by name, each with its `file` and its `task`: `classify`, `answer` or `summarise`. A site may
    also have `labels`, `columns`, `test`, `public_test`, `node` and `budget`."""
    timeout: float = Field(default=3600, gt=0, le=1e6)
    """The seconds after which a site that has not answered is left out of a round."""


class Data(DataSettings):
    """Where the sites' files start, and the public texts that all sites share."""

    source_fields = ("probes",)

    probes: str | list[str] | None = Field(default=None, min_length=1)
    """A file or a list of public or generated texts, which every site is sent for the `full` recipe's
    contrastive loss. Null will do where that loss is not used; a new workspace states its sample's file."""


class Privacy(PrivacySettings):
    """The differential privacy of each site's training."""

    epsilon: float | None = Field(default=None, gt=0, le=1000)  # type: ignore[assignment]
    """The epsilon that a run spends at each site, or `none` to train with no formal privacy. Null also means
    no privacy, and is accepted only for the bundled sample."""
    sampling_rate: float = Field(default=0.02, gt=0, le=1)
    """Under `full` with a budget, the chance with which each of a site's units takes part in a step. A new
    workspace states 0.1, since its sample's sites are small."""
    clip: float = Field(default=1.0, ge=1e-6, le=1e6)
    """Under `full` with a budget, the L2 norm to which a unit's gradient is clipped."""
    by_passage: bool | None = None
    """Whether all the questions on one passage count as one record, at a site that answers. Null means that
    they do, and the data set's first charge fixes the choice."""

    @field_validator("epsilon", mode="before")
    @classmethod
    def _parse_none(cls, epsilon: Any) -> Any:
        """Turn the word `none` into None, and reject any other text."""
        if isinstance(epsilon, str) and epsilon != NO_DP:
            raise ValueError(f"privacy.epsilon must be a number, or {NO_DP} for no differential privacy.")
        return None if epsilon == NO_DP else epsilon


class Model(Section):
    """The model that the `full` recipe trains."""

    name: str = Field(default="google/bert_uncased_L-2_H-128_A-2", min_length=1)
    """Under `full`, the BERT from which every site starts, by its name on the Hugging Face Hub or its
    folder."""
    max_tokens: int = Field(default=384, ge=32)
    """Under `full`, how many tokens the model reads at once; a longer text is cut, or for answering read in
    windows. A new workspace states 64, so that its sample is quick."""
    max_output: int = Field(default=64, ge=8)
    """Under `full`, the most tokens in a summary, or in a passage that the warm-up denoises. A new workspace
    states 24, so that its sample is quick."""
    beams: int = Field(default=5, ge=1, le=64)
    """Under `full`, the width of the beam search that writes a summary."""


class Train(Section):
    """The optimiser of the `full` recipe."""

    batch: int = Field(default=16, ge=1, le=2**16)
    """Under `full`, the rows in a step. With a budget it only divides the noisy gradient, and should be about
    `privacy.sampling_rate` times a site's units."""
    learning_rate: float = Field(default=5e-4, gt=0, le=1)
    """Under `full`, the peak learning rate of AdamW. A new workspace states 0.002, so that its sample learns
    in few steps."""


class Assign(Section):
    """The first stage, which groups the sites by their texts and uses no labels."""

    rounds: int = Field(default=20, ge=0, le=10_000)
    """Under `full`, the rounds of the warm-up, which zero skips. A new workspace states 4, so that its sample
    is quick."""
    steps: int = Field(default=50, ge=1, le=100_000)
    """Under `full`, the steps that a site takes in a round of the warm-up. A new workspace states 5, so that
    its sample is quick."""
    group: Literal[FixedGrouping, "clusters"] | None = None
    """Which sites pool this stage's results: `clusters` of similar sites, `all`, those with the same `tasks`,
    or each `alone`. Null leaves it to `method`."""
    clusters: int | None = Field(default=None, ge=1)
    """Under `full`, how many clusters the sites form. Null is the square root of the number of sites, rounded
    up; a new workspace states 2, for its sample's two domains."""


class Contrast(Section):
    """The second stage, in which each site learns its own task."""

    rounds: int = Field(default=20, ge=1, le=10_000)
    """Under `full`, the rounds of training on the sites' tasks. A new workspace states 6, so that its sample
    is quick."""
    steps: int = Field(default=100, ge=1, le=100_000)
    """Under `full`, the steps that a site takes in a round. A new workspace states 12, so that its sample is
    quick."""
    group: Literal[FixedGrouping, "nearest"] | None = None
    """Whose updates a site takes: those of the `nearest` sites, of `all`, of those with the same `tasks`, or
    its own `alone`. Null leaves it to `method`."""
    neighbours: int | None = Field(default=None, ge=1)
    """Under `full`, how many sites count as the nearest, the site itself included. Null is the number of
    sites over `assign.clusters`, and at least 2; a new workspace states 2."""
    weight: float | None = Field(default=None, ge=0, le=1000)
    """Under `full`, the weight of the contrastive loss beside the task's, which zero turns off. Null leaves
    it to `method`."""
    temperature: float = Field(default=1.0, ge=0.01)
    """Under `full`, the temperature by which the contrastive loss divides its cosines."""
    probes: int = Field(default=256, ge=1, le=20_000)
    """Under `full`, the most texts of `data.probes` that are used."""
    proximal: float | None = Field(default=None, ge=0, le=1000)
    """Under `full`, FedProx's mu: the weight of a loss that pulls the encoder toward the round's start. Null
    leaves it to `method`."""


class Heads(Section):
    """The `heads` recipe."""

    encoder: str = Field(default="sentence-transformers/all-MiniLM-L6-v2", min_length=1)
    """Under `heads`, the sentence-transformers model that stays frozen, by its name on the Hugging Face Hub
    or its folder."""
    max_tokens: int = Field(default=256, ge=32)
    """Under `heads`, how many tokens the encoder reads at once; a longer text is cut, or for answering read
    in windows."""
    rounds: int = Field(default=40, ge=4, le=1000)
    """Under `heads`, how many noisy gradients each site sends. They share 95% of the budget."""


class Settings(shared.SiteSettings):
    """All the settings of a federate workspace."""

    shares_noise: ClassVar[bool] = False

    data: Data
    privacy: Privacy = Privacy()
    federation: Federation  # type: ignore[assignment]
    recipe: Literal["auto", "heads", "full"] = "auto"
    """What is trained: under `heads` a linear head on a frozen encoder, and under `full` the whole model.
    `auto` is `heads` with a budget, and `full` without one."""
    heads: Heads = Heads()
    model: Model = Model()
    method: str = "atc"
    """Who is averaged with whom: `atc`, `no-assign`, `no-contrast`, `isolated`, `fedavg`, `fedavg-tasks` or
    `fedprox`. It fills in whichever of `assign.group`, `contrast.group`, `contrast.weight` and
    `contrast.proximal` are null."""
    train: Train = Train()
    assign: Assign = Assign()
    contrast: Contrast = Contrast()

    @property
    def is_private(self) -> bool:
        """Whether the sites train with differential privacy, and so spend a budget."""
        return self.privacy.epsilon is not None

    @property
    def has_passages(self) -> bool:
        """Whether a budget protects the records of a site that answers questions on passages."""
        has_answers = any(site["task"] == "answer" for site in self.sites.values())
        return self.is_private and self.privacy.unit == "record" and has_answers

    @property
    def public_seed(self) -> int:
        """The seed of the starting weights. Under a budget it is fixed, so a new `seed` costs nothing."""
        return 0 if self.is_private else self.seed

    @property
    def sites(self) -> dict[str, Member]:
        """Each site's settings, by name."""
        return self.federation.sites

    def is_grouped_by_passage(self, site: str) -> bool:
        """Return whether all of a site's questions on one passage count as one record."""
        return self.is_private and bool(self.privacy.by_passage) and self.sites[site]["task"] == "answer"

    def get_unit_field(self, site: str) -> str:
        """Return the field in which a site's records agree if they are one unit. One without it is alone."""
        return "text" if self.is_grouped_by_passage(site) else "user"

    def list_remarks(self) -> list[str]:
        """Return the caveats on the privacy claim that a plan and a run print, if there is a claim."""
        return super().list_remarks() if self.is_private else []

    def record_terms(self, site: Mapping[str, Any]) -> dict[str, Any]:
        """Return the settings that say what a site's record is, which its own ledger keeps with a charge."""
        return {"privacy.by_passage": True} if self.privacy.by_passage and site["task"] == "answer" else {}

    def payers(self) -> set[str]:
        """Return the names of the budgets that a plan is charged to: the data set's, and the sites' own."""
        return set(self._list_budgets())

    def private_names(self) -> tuple[str, ...]:
        """Return the sites' private files, and not their folder, which may hold public test files too."""
        names = (name for site in self.sites.values() for name in (site["file"], site.get("test")))
        return tuple(self.join_to_private(name) for name in names if name)

    def apply_method(self) -> Self:
        """Return a copy in which `method` and the number of sites have filled in the settings left null."""
        sites = len(self.sites)
        clusters = self.assign.clusters or math.ceil(math.sqrt(sites))
        fillings = {
            "contrast.weight": 0.0,
            "contrast.proximal": 0.0,
            **METHODS[self.method],
            "assign.clusters": clusters,
            "contrast.neighbours": max(2, math.ceil(sites / clusters)),
        }
        values = self.model_dump()
        for key, value in fillings.items():
            section, leaf = key.split(".")
            if values[section][leaf] is None:
                values[section][leaf] = value
        return self.model_validate(values)

    def _list_budgets(self) -> list[str]:
        """Return `data.name`, and then the budget of each site that has its own."""
        own = [site.get("budget") for site in self.sites.values()]
        return [self.data.name, *(name for name in own if name)]

    @model_validator(mode="after")
    def _check_method_and_sites(self) -> Self:
        """Reject an unknown method, and settings that contradict each other or the sites' tasks."""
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
            problem = _find_site_problem(name, site) or self._find_privacy_problem(site)
            if problem:
                raise ValueError(f"Site {name} {problem}.")
        budgets = self._list_budgets()
        if len(set(budgets)) < len(budgets):
            raise ValueError("A site's budget must differ from data.name and from those of other sites.")
        return self

    def _find_privacy_problem(self, site: Member) -> str | None:
        """Return how a site's settings clash with `privacy.epsilon`, as the end of a sentence, or None."""
        if not self.is_private:
            if site.get("budget"):
                return "has a budget, and so trains only once privacy.epsilon is set"
            return None
        if site.get("test"):
            return "has a private test file, whose exact scores a budget does not cover. Use public_test"
        if site["task"] == "classify" and not site.get("labels"):
            return "needs its labels listed, since under a budget they may not be read from its file"
        return None


def list_labels(site: Member) -> list[str]:
    """Return the labels that a site's settings list, as text."""
    return [str(label) for label in site.get("labels") or ()]


def _find_site_problem(name: str, site: Member) -> str | None:
    """Return what is wrong with a site's name, labels or test files, as the end of a sentence, or None."""
    labels = list_labels(site)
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
