"""What the datastore's commands and functions return."""

from dataclasses import dataclass, field

from hushtune.pipelines.datastore.settings import NOTICE


@dataclass(frozen=True)
class Listed:
    """A document as `list_documents` gives it, without its text."""

    id: str
    """The document's id."""
    source: str
    """Where the document came from."""
    licence: str
    """The document's licence."""
    tier: str
    """The licence's tier, which decides whether the model may be trained on it."""
    is_trained: bool
    """It is in the model's weights, and not in the store."""
    notice: str = field(default=NOTICE, repr=False)
    """The warning that a datastore has no differential privacy."""


@dataclass(frozen=True)
class Credit:
    """A stored document that contributed to an answer, with the passage that did."""

    id: str
    """The document's id."""
    source: str
    """Where the document came from."""
    licence: str
    """The document's licence."""
    passage: str
    """The part of the document that contributed."""
    share: float | None
    """With kNN, the document's part in the probability of the output's tokens, on average. Otherwise None."""


@dataclass(frozen=True)
class Answer:
    """What the model answered, with the documents behind it."""

    text: str
    """What follows the prompt, or the likeliest label."""
    credits: list[Credit]
    """The documents behind the answer."""
    labels: dict[str, float] = field(default_factory=dict)
    """Each label's probability."""
    notice: str = NOTICE
    """The warning that a datastore has no differential privacy."""


@dataclass(frozen=True)
class Change:
    """The result of adding or removing documents."""

    ids: list[str]
    """The ids of the documents that were added or removed."""
    notes: list[str]
    """Remarks for the user, such as where a removed text still is."""
    notice: str = NOTICE
    """The warning that a datastore has no differential privacy."""
