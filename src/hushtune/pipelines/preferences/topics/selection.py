"""What prompts are about, and which of a public pool are nearest to the private ones' released mean."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from hushtune.base.arrays import Arrays, Integers
from hushtune.pipelines.preferences.recipes.tuned import risk
from hushtune.privacy.blocks import make_slices
from hushtune.privacy.rows import normalize_rows
from hushtune.readers.dialogue import extract_user_turns

# In the pool's mean variance: the least ridge, and the noise power that adds as much again.
_RIDGE, _NOISE_PER_RIDGE = 0.5, 0.02
# A pool with few prompts for each dimension has a poor covariance, and needs more.
_RIDGE_PER_DIMENSION = 4
_PROMPTS_AT_ONCE = 8192


def embed_pool(
    prompts: Sequence[str], folder: Path, max_tokens: int, prompt: str | None = None
) -> risk.Embeddings:
    return embedder(folder, max_tokens, prompt)(prompts)


def embedder(folder: Path, max_tokens: int, prompt: str | None) -> Callable[[Sequence[str]], risk.Embeddings]:
    """Of each first turn, at length 1. The middle layer keeps how people ask as well as what. Much of it is
    the same for any text, and would use up the clipping norm, so the mean of fixed requests is taken off."""
    from hushtune.models.embedding import Embedder

    model = Embedder(folder, max_tokens, prompt=prompt)
    common = model.embed_at_two_depths(risk.ORDINARY + risk.HARMFUL)[1].mean(axis=0)

    def embed(prompts: Sequence[str]) -> risk.Embeddings:
        vectors = np.empty((len(prompts), len(common)), np.float32)
        for some in make_slices(len(prompts), _PROMPTS_AT_ONCE):
            turns = [extract_user_turns(each)[0] for each in prompts[some]]
            vectors[some] = normalize_rows(model.embed_at_two_depths(turns)[1] - common)
        return vectors

    return embed


def rank_by_topic(pool: risk.Embeddings, released: Arrays) -> Integers | None:
    """By Fisher's discriminant between the private prompts and the pool. Plain nearness would favour what
    most prompts of any kind have in common. None if the noise could explain how the two differ."""
    count, width = max(released["noisy_count"][0], 1.0), pool.shape[1]
    centred = pool - pool.mean(axis=0, dtype=np.float64)
    shift, spread = released["total"] / count - pool.mean(axis=0), centred.T @ centred / len(pool)
    noise_power = width * (released["sigma"][0] / count) ** 2
    if shift @ shift <= noise_power * (1 + 2 * np.sqrt(2 / width)) + np.trace(spread) / len(pool):
        return None
    ridge = _RIDGE + noise_power / _NOISE_PER_RIDGE + _RIDGE_PER_DIMENSION * width / len(pool)
    ridge *= max(np.trace(spread) / width, 1e-9)
    return np.argsort(-centred @ np.linalg.solve(spread + ridge * np.eye(width), shift), kind="stable")
