"""What the paper recipe's rewards see of a reply: one embedding of it together with its prompt."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hushtune.base.arrays import Arrays, Floats
from hushtune.base.files import Json
from hushtune.pipelines.preferences.agreement import Scorer
from hushtune.pipelines.preferences.embedding import Featurizer
from hushtune.pipelines.preferences.recipes.projection import project_rows
from hushtune.pipelines.preferences.units import number_record_units
from hushtune.readers.layouts.pairs import flatten_pairs


def compute_pair_features(
    pairs: Sequence[Json], folder: Path, max_tokens: int, prompt: str | None = None
) -> Arrays:
    """Return the features and unit numbers of labelled pairs, under the embedder in `folder`."""
    return build_featurizer(folder, max_tokens, prompt)(pairs) | {"units": number_record_units(pairs)}


def build_featurizer(folder: Path, max_tokens: int, prompt: str | None) -> Featurizer:
    """Load the embedder, and return a function from pairs to the replies' embeddings and their difference."""
    embed = _load_embedder(folder, max_tokens, prompt)

    def featurize_pairs(pairs: Sequence[Json]) -> Arrays:
        """Return the embeddings of each pair's chosen and rejected reply, and their difference."""
        chosen, rejected = np.split(embed(*flatten_pairs(pairs)), 2)
        return {"chosen": chosen, "rejected": rejected, "differences": chosen - rejected}

    return featurize_pairs


def compute_margins(features: Arrays, pca: Arrays, weights: Floats) -> Floats:
    """Return each pair's chosen reward minus its rejected reward, with a column a cluster."""
    chosen = project_rows(features["chosen"], pca["basis"])
    rejected = project_rows(features["rejected"], pca["basis"])
    return np.einsum("np,kp->nk", chosen - rejected, weights)


def build_scorer(
    folder: Path, max_tokens: int, pca: Arrays, weights: Floats, prompt: str | None = None
) -> Scorer:
    """Load the embedder, and return a function that gives each reply its reward in every cluster."""
    embed = _load_embedder(folder, max_tokens, prompt)
    return lambda prompts, replies: project_rows(embed(prompts, replies), pca["basis"]) @ weights.T


def _load_embedder(
    folder: Path, max_tokens: int, prompt: str | None
) -> Callable[[Sequence[str], Sequence[str]], Any]:
    """Return a function that embeds each prompt together with its reply."""
    from hushtune.models.embedding import Embedder

    return Embedder(folder, max_tokens, prompt=prompt).embed
