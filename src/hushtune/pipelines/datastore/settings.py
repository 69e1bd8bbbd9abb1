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
    """The files of documents, and their columns."""

    source_fields = ("validation",)

    text_column: str = Field(default="text", min_length=1)
    """The column that holds a document's text. A `.txt` file is one document, and has no columns."""
    id_column: str = Field(default="id", min_length=1)
    """The column that holds a document's id, by which it is credited and removed. A row with none gets a
    digest of its text and source."""
    source_column: str = Field(default="source", min_length=1)
    """The column that says where a document came from; all of a source can be removed at once. A row with
    none gets its file's name."""
    licence_column: str = Field(default="licence", min_length=1)
    """The column that holds a document's licence or licences; a column `license` serves for `licence`. A row
    with none is restricted, and is never trained on."""
    public_test: str | None = Field(default=None, min_length=1)
    """A file of documents on which the report measures perplexity. Null holds out a twentieth of the stored
    documents, 40 at most."""
    validation: str | None = Field(default=None, min_length=1)
    """A file of documents on which the `knn` settings are tuned. Null holds out a twentieth of the stored
    documents, 40 at most, apart from the test documents."""


class Lm(Section):
    """The language model that consults the store."""

    model: str = Field(default="distilbert/distilgpt2", min_length=1)
    """The causal language model that consults the store: a name on the Hugging Face Hub, `name@revision` or a
    folder."""
    window: int = Field(default=512, ge=16, le=2**17)
    """The number of tokens that the model reads at once when it trains, encodes or scores a document."""


class Licences(Section):
    """Which licences allow training."""

    allowed: list[Trainable] = Field(default=["public_domain", "permissive"])
    """The licence tiers that the model may be trained on, out of `public_domain`, `permissive` and
    `attribution`. All other documents go to the store."""
    tiers: dict[str, Tier] = Field(default={})
    """Your own tier for a licence's name, such as `{CC-BY-SA-4.0: attribution}`, which overrides the built-in
    one. A name without a version covers all its versions."""


class Train(Section):
    """Training the model on the documents of the allowed licences."""

    epochs: int = Field(default=0, ge=0, le=1000)
    """The number of passes over the documents of the allowed licences. With 0 nothing is trained, and every
    document goes to the store."""
    from_scratch: bool = False
    """Whether training starts from random weights, and keeps only the architecture and the tokenizer of
    `lm.model`."""
    batch: int = Field(default=4, ge=1, le=4096)
    """The number of windows in one training step."""
    learning_rate: float = Field(default=5e-5, gt=0, le=1)
    """AdamW's peak learning rate, in a cosine schedule with 5% warm-up."""


class Index(Section):
    """The nearest-neighbour search over the store's keys."""

    exact_up_to: int | None = Field(default=20_000, ge=256)
    """The most keys, one for each stored token, that are searched exactly; a larger store gets an IVF-PQ
    index. Null always searches exactly."""
    code_bytes: int = Field(default=64, ge=1, le=1024)
    """The most bytes of a key's product-quantised code in the IVF-PQ index. More bytes find better
    candidates, and take more memory."""
    probes: int = Field(default=32, ge=1, le=4096)
    """The number of the IVF-PQ index's inverted lists that a search reads. More find better neighbours, and
    take longer."""


class Knn(Section):
    """How the nearest neighbours are mixed into the model's prediction."""

    weight: float | None = Field(default=None, ge=0, lt=1)
    """The store's share of each next-token distribution (kNN-LM's lambda). Null tunes it on the validation
    documents."""
    k: int | None = Field(default=None, ge=1, le=2**15)
    """The number of nearest keys that vote on each token. Null tunes it on the validation documents."""
    temperature: float | None = Field(default=None, gt=0)
    """The divisor of the neighbours' squared distances before their softmax. Null tunes it on the validation
    documents."""


class Context(Section):
    """Retrieval in context, which puts the best BM25 passage before the prompt."""

    words: int = Field(default=150, ge=8, le=10_000)
    """The length, in words, of a passage that retrieval puts before the prompt. Passages overlap by half."""
    stride: int = Field(default=64, ge=1)
    """The number of tokens between two retrievals when the report measures perplexity, up to half of
    `lm.window`."""


class Settings(CoreSettings):
    """All settings of a datastore workspace."""

    data: Data
    """The documents, and those that are held out."""
    privacy: PrivacySettings = PrivacySettings(epsilon=1000)
    """A datastore has no differential privacy. No stage reads this section, and `params.yaml` may not state
    it."""
    lm: Lm = Lm()
    """The language model."""
    licences: Licences = Licences()
    """Which documents may be trained on."""
    train: Train = Train()
    """Training on the documents of the allowed licences."""
    index: Index = Index()
    """The nearest-neighbour search."""
    knn: Knn = Knn()
    """How the neighbours are mixed into the model's prediction."""
    context: Context = Context()
    """Retrieval in context."""

    @model_validator(mode="before")
    @classmethod
    def _refuse_privacy(cls, params: Any) -> Any:
        """Raise `ValueError` if the settings have a `privacy` section, which nothing would honour."""
        if isinstance(params, dict) and "privacy" in params:
            raise ValueError("A datastore has no differential privacy, so it takes no privacy settings.")
        return params

    def list_remarks(self) -> list[str]:
        """Return the warning, shown with every plan, that a datastore has no differential privacy."""
        return [NOTICE]
