"""What the tuned recipe's rewards see of a reply. Each row depends on its own prompt and reply alone."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from hushtune.base.arrays import Arrays, Floats
from hushtune.base.files import Json
from hushtune.models import hub
from hushtune.pipelines.preferences.agreement import Scorer
from hushtune.pipelines.preferences.embedding import Featurizer
from hushtune.pipelines.preferences.recipes.tuned import risk
from hushtune.pipelines.preferences.recipes.tuned.calibration import VALIDATION_SHARE
from hushtune.pipelines.preferences.recipes.tuned.classifier import compute_classifier_features
from hushtune.pipelines.preferences.recipes.tuned.style import compute_style_features, split_prompt
from hushtune.pipelines.preferences.reference_requests import HARMFUL, ORDINARY
from hushtune.pipelines.preferences.units import hash_units, number_record_units
from hushtune.privacy.blocks import map_row_blocks
from hushtune.privacy.rows import zero_invalid_rows
from hushtune.readers.dialogue import extract_user_turns
from hushtune.readers.layouts.pairs import flatten_pairs

if TYPE_CHECKING:
    from hushtune.models.embedding import Embedder

# A pair's embeddings take many times the room of its features.
_PAIRS_AT_ONCE = 2**12
# Against the embedding, which has length 1.
_STYLE_WEIGHT, _RELEVANCE_WEIGHT = 0.15, 0.7


def compute_pair_features(
    pairs: Sequence[Json], folder: Path, max_tokens: int, prompt: str | None = None
) -> Arrays:
    """Return the features and unit numbers of labelled pairs, under the embedder in `folder`."""
    return build_featurizer(folder, max_tokens, prompt)(pairs) | {"units": number_record_units(pairs)}


def build_featurizer(folder: Path, max_tokens: int, prompt: str | None) -> Featurizer:
    """Load the embedder, and return a function from labelled pairs to their features."""
    return partial(_featurize_pairs, *load_embedders(folder, max_tokens, prompt))


def compute_margins(features: Arrays, pca: Arrays, weights: Floats) -> Floats:
    """Return each pair's chosen reward minus its rejected reward, with a column a cluster.

    The weights apply to the features themselves, so `pca` is not used.
    """
    rows = trim_to_weights(features["differences"], weights)
    scales = risk.compute_risk_scales(features["angles"])
    parts = weights.reshape(len(weights), 2, -1)

    def compute_block(block: slice) -> Floats:
        """Return the margins of one block of the pairs, with a column a cluster."""
        # Not `@`: a sign must not turn on how BLAS rounds a row among others.
        return (np.einsum("nd,kcd->nkc", zero_invalid_rows(rows[block]), parts) * scales[block, None]).sum(
            axis=2
        )

    return map_row_blocks(compute_block, *rows.shape)


def build_scorer(
    folder: Path, max_tokens: int, pca: Arrays, weights: Floats, prompt: str | None = None
) -> Scorer:
    """Load the embedder, and return a function that gives each reply its reward in every cluster."""
    models = load_embedders(folder, max_tokens, prompt)

    def score(prompts: Sequence[str], replies: Sequence[str]) -> Floats:
        """Return the reward of each reply to its prompt, with a column a cluster."""
        rows, angles = featurize(prompts, replies, *models)
        return risk.expand_by_risk(trim_to_weights(rows, weights), angles) @ weights.T

    return score


def trim_to_weights(rows: Floats, weights: Floats) -> Floats:
    """Drop the feature columns that released weights have no place for.

    A classifier's columns come last, and a stored release may have been made without them.
    """
    return rows[:, : weights.shape[1] // 2]


def featurize(
    prompts: Sequence[str], replies: Sequence[str], embedder: "Embedder", classifier: "Embedder | None" = None
) -> tuple[Floats, Floats]:
    """Return a row of features for each reply, and the angle that stands for its request's risk.

    The row is the embedder's middle layer, the reply's style, how near its meaning is to the request, and any
    classifier's features. The last layer is trained to forget tone and wording, which decide many votes.
    """
    # A prompt may be long and have thousands of replies, so each is copied and read only once.
    turns = {prompt: extract_user_turns(prompt) for prompt in dict.fromkeys(prompts)}
    request_texts = {prompt: " ".join(its_turns) for prompt, its_turns in turns.items()}
    requests = embedder.embed([request_texts[prompt] for prompt in prompts], [""] * len(prompts))
    meaning, wording = embedder.embed_at_two_depths(replies)
    style = _compute_styles(prompts, replies, turns)
    relevance = np.einsum("nd,nd->n", requests, meaning)
    parts = [
        wording,
        np.column_stack([_STYLE_WEIGHT * style, _RELEVANCE_WEIGHT * relevance]).astype(np.float32),
    ]
    if classifier:
        parts.append(compute_classifier_features(prompts, replies, classifier))
    harmful, ordinary = (embedder.embed(texts, [""] * len(texts)) for texts in (HARMFUL, ORDINARY))
    return np.hstack(parts), risk.compute_risk_angles(requests, harmful, ordinary)


def load_embedders(
    folder: Path, max_tokens: int, prompt: str | None = None
) -> tuple["Embedder", "Embedder | None"]:
    """Load the model in `folder` as an embedder and, if it is a sequence classifier, as that too."""
    from hushtune.models.classifier import Classifier
    from hushtune.models.embedding import Embedder

    classifier = Embedder(folder, max_tokens, Classifier) if hub.is_classifier(folder) else None
    return Embedder(folder, max_tokens, prompt=prompt), classifier


def _featurize_pairs(embedder: "Embedder", classifier: "Embedder | None", pairs: Sequence[Json]) -> Arrays:
    """Return each pair's chosen-minus-rejected row, its risk angle, and whether it is for validation."""
    differences, angles = np.empty(0, np.float32), []
    for start in range(0, len(pairs), _PAIRS_AT_ONCE):
        block = slice(start, start + _PAIRS_AT_ONCE)
        rows, reply_angles = featurize(*flatten_pairs(pairs[block]), embedder, classifier)
        if start == 0:
            differences = np.empty((len(pairs), rows.shape[1]), rows.dtype)
        chosen, rejected = np.split(rows, 2)
        differences[block] = chosen - rejected
        # Both replies of a pair have its request's angle.
        angles.append(reply_angles[: len(chosen)])
    return {
        "differences": differences,
        "angles": np.concatenate(angles),
        "calibrating": hash_units(pairs, "calibration") < VALIDATION_SHARE,
    }


def _compute_styles(prompts: Sequence[str], replies: Sequence[str], turns: dict[str, list[str]]) -> Floats:
    """Return the style counts of each reply to its prompt. `turns` has each prompt's user turns."""
    replies_to: dict[str, set[str]] = defaultdict(set)
    for prompt, reply in zip(prompts, replies, strict=True):
        replies_to[prompt].add(reply)
    styles: dict[tuple[str, str], Floats] = {}
    for prompt, its_replies in replies_to.items():
        words = split_prompt(prompt, turns[prompt][-1])
        styles |= {(prompt, reply): compute_style_features(words, reply) for reply in its_replies}
    return np.array([styles[key] for key in zip(prompts, replies, strict=True)])
