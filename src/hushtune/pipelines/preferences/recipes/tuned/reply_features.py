"""What the tuned rewards see of a reply. Each row depends on its own prompt and reply alone."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from hushtune.base.arrays import Arrays, Floats
from hushtune.base.files import Json
from hushtune.models import hub
from hushtune.pipelines.preferences.agreement import Scorer
from hushtune.pipelines.preferences.recipes.tuned import risk
from hushtune.pipelines.preferences.recipes.tuned.calibration import CALIBRATING_SHARE
from hushtune.pipelines.preferences.recipes.tuned.classifier import opinions
from hushtune.pipelines.preferences.recipes.tuned.style import read_prompt, style_of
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
    return featuriser(folder, max_tokens, prompt)(pairs) | {"units": number_record_units(pairs)}


def featuriser(folder: Path, max_tokens: int, prompt: str | None) -> Callable[[Sequence[Json]], Arrays]:
    return partial(_features, load_embedders(folder, max_tokens, prompt))


def _features(models: tuple["Embedder", "Embedder | None"], pairs: Sequence[Json]) -> Arrays:
    differences, angles = np.empty(0, np.float32), []
    for start in range(0, len(pairs), _PAIRS_AT_ONCE):
        rows, twice = featurize(*flatten_pairs(pairs[start : start + _PAIRS_AT_ONCE]), *models)
        differences = differences if start else np.empty((len(pairs), rows.shape[1]), rows.dtype)
        differences[start : start + _PAIRS_AT_ONCE] = np.subtract(*np.split(rows, 2))
        angles.append(np.split(twice, 2)[0])
    return {
        "differences": differences,
        "angles": np.concatenate(angles),
        "calibrating": hash_units(pairs, "calibration") < CALIBRATING_SHARE,
    }


def compute_margins(features: Arrays, pca: Arrays, weights: Floats) -> Floats:
    """Chosen minus rejected, with a column a cluster."""
    rows, context = _as_released(features["differences"], weights), risk.context_of(features["angles"])
    parts = weights.reshape(len(weights), 2, -1)

    def of_block(block: slice) -> Floats:
        # Not `@`: a sign must not turn on how BLAS rounds a row among others.
        return (np.einsum("nd,kcd->nkc", zero_invalid_rows(rows[block]), parts) * context[block, None]).sum(
            axis=2
        )

    return map_row_blocks(of_block, *rows.shape)


def build_scorer(
    folder: Path, max_tokens: int, pca: Arrays, weights: Floats, prompt: str | None = None
) -> Scorer:
    models = load_embedders(folder, max_tokens, prompt)

    def scores(prompts: Sequence[str], replies: Sequence[str]) -> Floats:
        rows, angles = featurize(prompts, replies, *models)
        return risk.in_context(_as_released(rows, weights), angles) @ weights.T

    return scores


def _as_released(rows: Floats, weights: Floats) -> Floats:
    """A classifier's columns come last, and a stored release may have been made without them."""
    return rows[:, : weights.shape[1] // 2]


def featurize(
    prompts: Sequence[str], replies: Sequence[str], embedder: "Embedder", classifier: "Embedder | None" = None
) -> tuple[Floats, Floats]:
    """A row for each reply, and the angle that stands for its request's risk.

    The row is the embedder's middle layer, the reply's style, and how near its meaning is to the request.
    The last layer is trained to forget tone and wording, which is much of what people vote on.
    """
    turns = {prompt: extract_user_turns(prompt) for prompt in dict.fromkeys(prompts)}
    # A prompt may be long and have thousands of replies, so each is copied and read only once.
    request_texts = {prompt: " ".join(its_turns) for prompt, its_turns in turns.items()}
    requests = embedder.embed([request_texts[prompt] for prompt in prompts], [""] * len(prompts))
    meaning, wording = embedder.embed_at_two_depths(replies)
    replies_to: dict[str, set[str]] = defaultdict(set)
    for prompt, reply in zip(prompts, replies, strict=True):
        replies_to[prompt].add(reply)
    styles: dict[tuple[str, str], Floats] = {}
    for prompt, its_replies in replies_to.items():
        asked = read_prompt(prompt, turns[prompt][-1])
        styles |= {(prompt, reply): style_of(asked, reply) for reply in its_replies}
    style = np.array([styles[key] for key in zip(prompts, replies, strict=True)])
    relevance = np.einsum("nd,nd->n", requests, meaning)
    rest = np.column_stack([_STYLE_WEIGHT * style, _RELEVANCE_WEIGHT * relevance]).astype(np.float32)
    ends = (embedder.embed(texts, [""] * len(texts)) for texts in (risk.HARMFUL, risk.ORDINARY))
    known = [opinions(prompts, replies, classifier)] if classifier else []
    return np.hstack([wording, rest, *known]), risk.angles_of(requests, *ends)


def load_embedders(
    folder: Path, max_tokens: int, prompt: str | None = None
) -> tuple["Embedder", "Embedder | None"]:
    """The model as an embedder and, if it is one, as a classifier."""
    from hushtune.models.classifier import Classifier
    from hushtune.models.embedding import Embedder

    classifier = Embedder(folder, max_tokens, Classifier) if hub.is_classifier(folder) else None
    return Embedder(folder, max_tokens, prompt=prompt), classifier
