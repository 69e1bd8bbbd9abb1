"""The settings of the preferences pipeline. `params.yaml` explains each one."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from hushtune.base.settings import Section, get_default, get_setting
from hushtune.engine.settings import MOST_TOKENS, CoreSettings, DataSettings
from hushtune.engine.settings import Embed as Embed
from hushtune.models.endpoints import GENERATOR, JUDGE, check_server
from hushtune.readers.layouts.mapping import Columns, validate_columns

SMALL_CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PAPER_MIN_MARGIN = 0.5
_MOST_RANK = 1024
_PAPER_REWARD = ("reward.steps", "reward.epochs", "reward.learning_rate", "reward.l2_clip_norm")
_UNREAD = {
    "tuned": ("pca.share", "cluster.share", *_PAPER_REWARD),
    "paper": ("tuned.steps", "pairs.min_confidence"),
}


class Data(DataSettings):
    prompts: str = Field(min_length=1)
    about: str | None = Field(default=None, min_length=1, max_length=500)
    """Public. The generator writes prompts from it."""
    rater_column: str | None = "user_id"
    record_column: str | None = Field(default=None, min_length=1)
    """The column of the records' ids, by which a batch tells new records from old ones."""
    holdout: float | None = Field(default=None, gt=0, le=0.5)
    columns: Columns | None = None
    prompt_column: str | None = Field(default=None, min_length=1)

    @field_validator("columns", mode="before")
    @classmethod
    def _check_columns(cls, columns: Any) -> Columns | None:
        return validate_columns(columns, "data.columns")


class Pca(Section):
    dimensions: int = Field(default=20, ge=1, le=2**16)
    share: float = Field(default=0.125, gt=0, lt=1)


class Cluster(Section):
    count: int = Field(default=5, ge=1, le=1000)
    iterations: int = Field(default=5, ge=1, le=1000)
    share: float = Field(default=0.125, gt=0, lt=1)


class Reward(Section):
    recipe: Literal["paper", "tuned"] = "tuned"
    steps: int = Field(default=1000, ge=1, le=10**6)
    epochs: float = Field(default=4.0, ge=0.01)
    learning_rate: float = Field(default=0.1, gt=0, le=1e6)
    l2_clip_norm: float = Field(default=1.0, ge=1e-6, le=1e6)


class Tuned(Section):
    steps: int = Field(default=60, ge=2, le=2000)


class Topics(Section):
    share: float | None = Field(default=None, ge=0.01, le=0.3)
    """Null by default, so that a workspace which has paid is not asked for more. A new one states it."""


class Prompts(Section):
    count: int = Field(default=250, ge=2, le=10**6)


class Candidates(Section):
    backend: Literal["local", "openai", "compatible"] = "local"
    model: str = Field(default=SMALL_CHAT_MODEL, min_length=1)
    url: str | None = None
    max_prompts: int | None = Field(default=400, ge=1)
    per_prompt: int = Field(default=5, ge=2, le=1024)
    temperature: float = Field(default=0.9, gt=0, le=100)
    max_tokens: int = Field(default=64, ge=1, le=MOST_TOKENS)

    @model_validator(mode="after")
    def _check_backend(self) -> Self:
        check_server(GENERATOR, self.backend, self.url, self.model)
        if self.backend == "openai" and self.model == SMALL_CHAT_MODEL:
            raise ValueError("candidates.backend is openai, so candidates.model must name one of its models.")
        return self


class Pairs(Section):
    min_confidence: float = Field(default=0.55, ge=0.5, lt=1)
    min_margin: float | None = Field(default=None, ge=0)
    cluster: Annotated[int, Field(ge=0)] | Literal["all"] | None = None


class Align(Section):
    model: str = Field(default=SMALL_CHAT_MODEL, min_length=1)
    lora_rank: int = Field(default=8, ge=1, le=_MOST_RANK)
    batch_size: int = Field(default=4, ge=1, le=2**16)
    max_tokens: int = Field(default=512, ge=64, le=MOST_TOKENS)
    rounds: int = Field(default=3, ge=1, le=1000)
    max_drift: float | None = Field(default=0.5, gt=0, le=100)
    sft_epochs: int | None = Field(default=None, ge=0, le=1000)
    sft_learning_rate: float = Field(default=2e-4, gt=0, le=1)
    dpo_epochs: int = Field(default=1, ge=0, le=1000)
    dpo_learning_rate: float = Field(default=1e-4, gt=0, le=1)
    beta: float = Field(default=0.1, gt=0, le=1000)


class Control(Section):
    enabled: bool = False


class Finetune(Section):
    epsilon: float | None = Field(default=None, gt=0, le=1000)
    steps: int = Field(default=50, ge=1, le=10**5)
    epochs: float = Field(default=1.0, ge=0.01)
    learning_rate: float = Field(default=5e-4, gt=0, le=1)
    l2_clip_norm: float = Field(default=0.1, ge=1e-6, le=1e6)
    lora_rank: int = Field(default=4, ge=1, le=_MOST_RANK)
    max_tokens: int = Field(default=256, ge=64, le=MOST_TOKENS)


class Judge(Section):
    backend: Literal["local", "openai", "compatible"] = "local"
    model: str | None = Field(default=None, min_length=1)
    url: str | None = None
    max_prompts: int | None = Field(default=100, ge=1)
    max_test_pairs: int | None = Field(default=200, ge=0)
    max_tokens: int = Field(default=64, ge=1, le=MOST_TOKENS)

    @model_validator(mode="after")
    def _check_backend(self) -> Self:
        check_server(JUDGE, self.backend, self.url, self.model)
        return self

    @property
    def is_on(self) -> bool:
        """A local model that is small enough to be a default judges no better than chance."""
        return self.backend != "local" or self.model is not None


class Settings(CoreSettings):
    data: Data
    embed: Embed = Embed()
    pca: Pca = Pca()
    cluster: Cluster = Cluster()
    reward: Reward = Reward()
    tuned: Tuned = Tuned()
    topics: Topics = Topics()
    prompts: Prompts = Prompts()
    candidates: Candidates = Candidates()
    pairs: Pairs = Pairs()
    align: Align = Align()
    control: Control = Control()
    finetune: Finetune = Finetune()
    judge: Judge = Judge()

    def protected_column(self) -> str | None:
        return self.data.record_column if self.privacy.unit == "record" else super().protected_column()

    @property
    def clusters_raters(self) -> bool:
        """Whether the tuned recipe looks for clusters. A rater's votes are pooled only if they are a unit."""
        by_rater = self.privacy.unit == "user" and self.data.rater_column == self.data.user_column
        return by_rater and self.cluster.count > 1

    def with_recipe(self) -> Self:
        """With the default that only the paper's recipe has."""
        if self.reward.recipe != "paper" or self.pairs.min_margin is not None:
            return self
        return self.model_copy(
            update={"pairs": self.pairs.model_copy(update={"min_margin": PAPER_MIN_MARGIN})}
        )

    def list_remarks(self) -> list[str]:
        recipe = self.reward.recipe
        unread = [key for key in _UNREAD[recipe] if get_setting(self, key) != get_default(self, key)]
        notes = [f"The {recipe} recipe does not read {', '.join(unread)}."] if unread else []
        if recipe == "tuned" and self.pairs.min_margin is not None:
            notes.append("pairs.min_margin is set, so it filters the pairs in place of pairs.min_confidence.")
        return notes

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.pca.share + self.cluster.share >= 1:
            raise ValueError("pca.share and cluster.share add up to 1 or more, which leaves reward nothing.")
        if (
            self.reward.recipe == "paper"
            and self.pca.share + self.cluster.share + (self.topics.share or 0) >= 1
        ):
            raise ValueError("With topics.share, pca.share and cluster.share leave reward nothing.")
        if self.reward.epochs > self.reward.steps:
            raise ValueError("reward.epochs cannot exceed reward.steps: a step sees each unit once at most.")
        if self.privacy.delta < (least := self.reward.steps / 1e13):
            raise ValueError(f"privacy.delta must be {least:g} or more to be accounted over reward.steps.")
        if self.finetune.epochs > self.finetune.steps:
            raise ValueError(
                "finetune.epochs cannot exceed finetune.steps: a step sees each unit once at most."
            )
        if self.finetune.epsilon and self.privacy.delta < (least := self.finetune.steps / 1e13):
            raise ValueError(f"privacy.delta must be {least:g} or more to be accounted over finetune.steps.")
        if self.align.batch_size % self.compute.devices:
            raise ValueError(
                "align.batch_size is shared among compute.devices, so it must be a multiple of it."
            )
        return self
