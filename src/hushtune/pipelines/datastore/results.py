"""What the datastore's commands give back."""

from dataclasses import dataclass, field

from hushtune.pipelines.datastore.settings import NOTICE


@dataclass(frozen=True)
class Listed:
    id: str
    source: str
    licence: str
    tier: str
    is_trained: bool
    """It is in the model's weights, and not in the store."""
    notice: str = field(default=NOTICE, repr=False)


@dataclass(frozen=True)
class Credit:
    id: str
    source: str
    licence: str
    passage: str
    share: float | None
    """With kNN, the document's part in the probability of the output's tokens, on average."""


@dataclass(frozen=True)
class Answer:
    text: str
    """What follows the prompt, or the likeliest label."""
    credits: list[Credit]
    labels: dict[str, float] = field(default_factory=dict)
    """Each label's probability."""
    notice: str = NOTICE


@dataclass(frozen=True)
class Change:
    ids: list[str]
    """Of the documents that were added or removed."""
    notes: list[str]
    notice: str = NOTICE
