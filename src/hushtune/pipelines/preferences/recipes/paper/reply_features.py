"""What the paper recipe's rewards see of a reply: one embedding of it together with its prompt.

With a reader, its features stand beside the encoder's embedding, and the whole has length 1.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from hushtune.base.arrays import Arrays, Floats
from hushtune.base.files import Json
from hushtune.pipelines.preferences.agreement import Scorer
from hushtune.pipelines.preferences.embedding import Featurizer, featurize_in_blocks
from hushtune.pipelines.preferences.feature_models import FeatureModels
from hushtune.pipelines.preferences.recipes.projection import project_rows
from hushtune.pipelines.preferences.recipes.reader_features import ReaderFeatures, Rows
from hushtune.privacy.rows import normalize_rows
from hushtune.readers.layouts.pairs import flatten_pairs

Embed = Callable[[Sequence[str], Sequence[str]], Rows]
"""From prompts and replies to an embedding of each reply with its prompt."""


def embed_pairs(models: FeatureModels, pairs: Sequence[Json], holdout: float | None) -> Iterator[Arrays]:
    """Yield any reader's public scaling, and then each private pair's embeddings and unit in blocks."""
    embed, public = _load_embedder(models, released=None)
    yield public
    yield from featurize_in_blocks(partial(_featurize_pairs, embed), pairs, holdout)


def embed_differences(
    models: FeatureModels, pairs: Sequence[Json], holdout: float | None
) -> Iterator[Arrays]:
    """Yield what the vault keeps. Training needs the difference alone, and the holdout has its own names."""
    for arrays in embed_pairs(models, pairs, holdout):
        yield {name: rows for name, rows in arrays.items() if name not in ("chosen", "rejected")}


def build_featurizer(models: FeatureModels, pca: Arrays) -> Featurizer:
    """Load the model, and return a function from pairs to the replies' embeddings and their difference."""
    return partial(_featurize_pairs, _load_embedder(models, pca)[0])


def compute_margins(features: Arrays, pca: Arrays, weights: Floats) -> Floats:
    """Return each pair's chosen reward minus its rejected reward, with a column a cluster."""
    chosen = project_rows(features["chosen"], pca["basis"])
    rejected = project_rows(features["rejected"], pca["basis"])
    return np.einsum("np,kp->nk", chosen - rejected, weights)


def build_scorer(models: FeatureModels, pca: Arrays, weights: Floats) -> Scorer:
    """Load the model, and return a function that gives each reply its reward in every cluster."""
    embed, _ = _load_embedder(models, pca)
    return lambda prompts, replies: project_rows(embed(prompts, replies), pca["basis"]) @ weights.T


def _featurize_pairs(embed: Embed, pairs: Sequence[Json]) -> Arrays:
    """Return the embeddings of each pair's chosen and rejected reply, and their difference."""
    chosen, rejected = np.split(embed(*flatten_pairs(pairs)), 2)
    return {"chosen": chosen, "rejected": rejected, "differences": chosen - rejected}


def _load_embedder(models: FeatureModels, released: Arrays | None) -> tuple[Embed, Arrays]:
    """Return the function that embeds, and a reader's scaling: that of the `released` pca, or a new one."""
    from hushtune.models.embedding import Embedder

    encode = Embedder(models.encoder, models.max_tokens, prompt=models.prompt).embed
    if not models.reader:
        return encode, {}
    reader = ReaderFeatures(models, released)

    def embed(prompts: Sequence[str], replies: Sequence[str]) -> Rows:
        """Return the encoder's embedding and the reader's features of each reply, together at length 1."""
        rows = np.hstack([encode(prompts, replies), reader.compute(prompts, replies)])
        return normalize_rows(rows).astype(np.float32)

    return embed, reader.scaling.to_arrays()
