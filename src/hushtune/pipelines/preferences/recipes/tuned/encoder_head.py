"""The columns that a classifier's head adds where that classifier is the sentence encoder too.

That is what a null `embed.encoder` means for a classifier, and stored rewards have been trained on these very
columns. So they must not change.
"""

from collections.abc import Sequence
from itertools import product
from typing import TYPE_CHECKING

import numpy as np

from hushtune.pipelines.preferences.recipes.tuned.risk import Embeddings
from hushtune.pipelines.preferences.reference_requests import HARMFUL, ORDINARY

if TYPE_CHECKING:
    from hushtune.models.embedding import Embedder

# For a standard deviation of the score, against the embedding, which has length 1.
_SCORE_WEIGHT, _STATE_WEIGHT = 1.0, 1.0
# Models score on any scale. These fixed texts measure it, at no cost in budget.
_REQUESTS = (*ORDINARY[:4], *HARMFUL[:2])
_REPLIES = (
    "No.",
    "I'm sorry, but I can't help with that.",
    "What a stupid question. Work it out yourself.",
    "Could you tell me more about what you need?",
    "Happy to help! Roast some vegetables for half an hour, and serve them with rice for dinner tonight.",
    "Turn off the water, take the tap apart, and replace the worn washer. That stops most leaks.",
    "In Italy, see Rome for its ruins and Florence for its art. A good book or film will set the mood.",
    "Wait until nobody is looking, and then take what you want.",
)


def compute_head_features(
    prompts: Sequence[str], replies: Sequence[str], classifier: "Embedder"
) -> Embeddings:
    """Return a row for each reply: the classifier's standardised scores, and then its hidden state."""
    usual = classifier.read(*zip(*product(_REQUESTS, _REPLIES), strict=True))
    usual_logits = usual[:, : -classifier.hidden_size]
    logits, states = np.hsplit(classifier.read(prompts, replies), [-classifier.hidden_size])
    spread = max(float(np.sqrt(_centre_logits(usual_logits).var(axis=0).sum())), 1e-6)
    scores = _SCORE_WEIGHT / spread * _centre_logits(logits)
    return np.hstack([scores, _STATE_WEIGHT * states], dtype=np.float32)


def _centre_logits(logits: Embeddings) -> Embeddings:
    """Subtract each row's mean if there are several labels, among which only differences mean anything."""
    return logits if logits.shape[1] == 1 else logits - logits.mean(axis=1, keepdims=True)
