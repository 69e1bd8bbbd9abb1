"""The keys of `params.yaml` in the datastore pipeline."""

from typing import Any

from pydantic import Field, model_validator

from hushtune.base.settings import Section
from hushtune.engine.settings import CoreSettings, DataSettings, PrivacySettings
from hushtune.pipelines.datastore.licences import Tier, Trainable

REPORT = ("metrics.json", "report.html")
NOTICE = (
    "NO DIFFERENTIAL PRIVACY: the store can be quoted verbatim. Share what comes from it only as you would "
    "the documents."
)


class Data(DataSettings):
    text_column: str = Field(default="text", min_length=1)
    id_column: str = Field(default="id", min_length=1)
    source_column: str = Field(default="source", min_length=1)
    licence_column: str = Field(default="licence", min_length=1)
    validation: str | None = Field(default=None, min_length=1)


class Lm(Section):
    model: str = Field(default="distilbert/distilgpt2", min_length=1)
    window: int = Field(default=512, ge=16, le=2**17)


class Licences(Section):
    allowed: list[Trainable] = Field(default=["public_domain", "permissive"])
    tiers: dict[str, Tier] = Field(default={})


class Train(Section):
    epochs: int = Field(default=0, ge=0, le=1000)
    from_scratch: bool = False
    batch: int = Field(default=4, ge=1, le=4096)
    learning_rate: float = Field(default=5e-5, gt=0, le=1)


class Index(Section):
    exact_up_to: int | None = Field(default=20_000, ge=256)
    code_bytes: int = Field(default=64, ge=1, le=1024)
    probes: int = Field(default=32, ge=1, le=4096)


class Knn(Section):
    """What is None is tuned."""

    weight: float | None = Field(default=None, ge=0, lt=1)
    k: int | None = Field(default=None, ge=1, le=2**15)
    temperature: float | None = Field(default=None, gt=0)


class Context(Section):
    words: int = Field(default=150, ge=8, le=10_000)
    stride: int = Field(default=64, ge=1)


class Settings(CoreSettings):
    data: Data
    # No stage reads it, and params.yaml may not state it.
    privacy: PrivacySettings = PrivacySettings(epsilon=1000)
    lm: Lm = Lm()
    licences: Licences = Licences()
    train: Train = Train()
    index: Index = Index()
    knn: Knn = Knn()
    context: Context = Context()

    @model_validator(mode="before")
    @classmethod
    def _refuse_privacy(cls, params: Any) -> Any:
        if isinstance(params, dict) and "privacy" in params:
            raise ValueError("A datastore has no differential privacy, so it takes no privacy settings.")
        return params

    def list_remarks(self) -> list[str]:
        return [NOTICE]
