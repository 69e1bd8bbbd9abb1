"""What the tuned recipe's rewards see of a reply. Each row depends on its own prompt and reply alone."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import scipy

from hushtune.base.arrays import Arrays, Floats
from hushtune.base.files import Json
from hushtune.models import hub
from hushtune.pipelines.preferences.agreement import Scorer, measure_reply_lengths
from hushtune.pipelines.preferences.contrasts.junk import make_junk_contrasts
from hushtune.pipelines.preferences.contrasts.written import flatten_contrasts
from hushtune.pipelines.preferences.embedding import Featurizer, featurize_in_blocks
from hushtune.pipelines.preferences.feature_models import FeatureModels
from hushtune.pipelines.preferences.recipes.reader_features import ReaderFeatures
from hushtune.pipelines.preferences.recipes.tuned import clusters, common_sense, risk
from hushtune.pipelines.preferences.recipes.tuned.calibration import VALIDATION_SHARE
from hushtune.pipelines.preferences.recipes.tuned.encoder_head import compute_head_features
from hushtune.pipelines.preferences.recipes.tuned.style import compute_style_features, split_prompt
from hushtune.pipelines.preferences.reference_requests import HARMFUL, ORDINARY
from hushtune.pipelines.preferences.units import hash_units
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
# With a reader, of the encoder's part and of the reader's. A pair's row is then about as long as without one,
# which the calibration of margins counts on.
_ENCODER_WEIGHT, _READER_WEIGHT = 0.36, 0.35


def embed_pairs(models: FeatureModels, pairs: Sequence[Json], holdout: float | None) -> Iterator[Arrays]:
    """Yield what public text gives, and then each private pair's features and unit in blocks."""
    features = ReplyFeatures(models, released=None)
    yield features.compute_public_arrays()
    yield from featurize_in_blocks(partial(_featurize_pairs, features), pairs, holdout)


def build_featurizer(models: FeatureModels, pca: Arrays) -> Featurizer:
    """Load the models, and return a function from labelled pairs to the features that were paid for."""
    return partial(_featurize_pairs, ReplyFeatures(models, pca))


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


def build_scorer(models: FeatureModels, pca: Arrays, weights: Floats) -> Scorer:
    """Load the models, and return a function that gives each reply its reward in every cluster."""
    features = ReplyFeatures(models, pca)

    def score(prompts: Sequence[str], replies: Sequence[str]) -> Floats:
        """Return the reward of each reply to its prompt, with a column a cluster."""
        rows, angles = features.compute(prompts, replies)
        return risk.expand_by_risk(trim_to_weights(rows, weights), angles) @ weights.T

    return score


def trim_to_weights(rows: Floats, weights: Floats) -> Floats:
    """Drop the feature columns that released weights have no place for.

    A classifier's columns come last, and a stored release may have been made without them.
    """
    return rows[:, : weights.shape[1] // 2]


class ReplyFeatures:
    """The loaded models, which give each reply its row: the encoder's part, and then any reader's."""

    def __init__(self, models: FeatureModels, released: Arrays | None) -> None:
        """Load the models. A reader takes its scaling from the `released` pca, or else fits one."""
        from hushtune.models.embedding import Embedder
        from hushtune.models.reader import VerbatimReader

        self._encoder = Embedder(models.encoder, models.max_tokens, prompt=models.prompt)
        self._reader = ReaderFeatures(models, released) if models.reader else None
        has_head = not models.reader and hub.is_classifier(models.encoder)
        self._head = Embedder(models.encoder, models.max_tokens, VerbatimReader) if has_head else None

    def compute(self, prompts: Sequence[str], replies: Sequence[str]) -> tuple[Floats, Floats]:
        """Return a row of features for each reply, and the angle that stands for its request's risk."""
        rows, angles = _encode(prompts, replies, self._encoder)
        if self._reader:
            rows = _join(rows, self._reader.compute(prompts, replies))
        elif self._head:
            rows = np.hstack([rows, compute_head_features(prompts, replies, self._head)])
        return rows, angles

    def compute_public_arrays(self) -> Arrays:
        """Return what the releases need of public text: a reader's scaling, junk pairs and taste space."""
        if not self._reader:
            return {}
        junk = make_junk_contrasts()
        good, worse = np.split(_encode(*flatten_contrasts(junk), self._encoder)[0], 2)
        directions = clusters.find_main_directions(self._reader.contrasts)
        return self._reader.scaling.to_arrays() | {
            common_sense.JUNK_PAIRS: _join(good - worse, self._reader.contrasts[-len(junk) :]),
            clusters.TASTE_SPACE: scipy.linalg.block_diag(
                np.eye(good.shape[1], dtype=np.float32), directions
            ),
        }


def _join(encoded: Floats, read: Floats) -> Floats:
    """Return the encoder's features and the reader's side by side, each at its weight."""
    return np.hstack([_ENCODER_WEIGHT * encoded, _READER_WEIGHT * read])


def _encode(prompts: Sequence[str], replies: Sequence[str], encoder: "Embedder") -> tuple[Floats, Floats]:
    """Return the encoder's part of each reply's row, and its request's risk angle.

    That part is the encoder's middle layer, the reply's style, and how near its meaning is to the request.
    The last layer is trained to forget tone and wording, which decide many votes.
    """
    # A prompt may be long and have thousands of replies, so each is copied and read only once.
    turns = {prompt: extract_user_turns(prompt) for prompt in dict.fromkeys(prompts)}
    request_texts = {prompt: " ".join(its_turns) for prompt, its_turns in turns.items()}
    requests = encoder.embed([request_texts[prompt] for prompt in prompts], [""] * len(prompts))
    meaning, wording = encoder.embed_at_two_depths(replies)
    style = _compute_styles(prompts, replies, turns)
    relevance = np.einsum("nd,nd->n", requests, meaning)
    counts = np.column_stack([_STYLE_WEIGHT * style, _RELEVANCE_WEIGHT * relevance]).astype(np.float32)
    harmful, ordinary = (encoder.embed(texts, [""] * len(texts)) for texts in (HARMFUL, ORDINARY))
    return np.hstack([wording, counts]), risk.compute_risk_angles(requests, harmful, ordinary)


def _featurize_pairs(features: ReplyFeatures, pairs: Sequence[Json]) -> Arrays:
    """Return each pair's chosen-minus-rejected row, risk angle and lengths, and whether it validates."""
    differences, angles = np.empty(0, np.float32), []
    for start in range(0, len(pairs), _PAIRS_AT_ONCE):
        block = slice(start, start + _PAIRS_AT_ONCE)
        rows, reply_angles = features.compute(*flatten_pairs(pairs[block]))
        if start == 0:
            differences = np.empty((len(pairs), rows.shape[1]), rows.dtype)
        chosen, rejected = np.split(rows, 2)
        differences[block] = chosen - rejected
        # Both replies of a pair have its request's angle.
        angles.append(reply_angles[: len(chosen)])
    return {
        "differences": differences,
        "angles": np.concatenate(angles),
        "lengths": measure_reply_lengths(pairs),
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
