"""How the topics release uses private prompts. They reach it only through `privacy.mechanisms`."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from hushtune.base.arrays import Arrays
from hushtune.base.files import Json
from hushtune.engine.jobs import BaseRelease, ReleaseJob
from hushtune.engine.merging import NoisyTotal, merge_totals
from hushtune.pipelines.preferences.embedding import featurize_in_blocks
from hushtune.pipelines.preferences.feature_models import FeatureModels
from hushtune.pipelines.preferences.settings import Settings
from hushtune.pipelines.preferences.topics.embedder import build_prompt_embedder
from hushtune.privacy.mechanisms.sums import noisy_sums

# Beside an embedding of length 1. The count need not be as exact as the direction.
_COUNT_WEIGHT = 0.25


def embed_prompts(settings: Settings, pairs: Sequence[Json], models: dict[str, Path]) -> Iterator[Arrays]:
    """Yield the embedding of each private pair's prompt and its unit, in blocks, for the vault."""
    embed = build_prompt_embedder(FeatureModels.from_job(settings, models))
    return featurize_in_blocks(lambda some: {"vectors": embed([pair["prompt"] for pair in some])}, pairs)


def release_mean_prompt(job: ReleaseJob[Settings]) -> Arrays:
    """Release the noisy total of the private prompts' embeddings, their noisy count, and the noise's scale.

    One noisy sum gives both the total and the count. It sees no public prompt.
    """
    vectors, units = job.inputs["embed_prompts"]["vectors"], job.inputs["embed_prompts"]["units"]
    rows = np.column_stack([vectors, np.full(len(vectors), _COUNT_WEIGHT, vectors.dtype)])
    mechanism, l2_clip_norm = job.noise["topics"], math.hypot(1, _COUNT_WEIGHT)
    (noisy,) = noisy_sums(rows, np.zeros_like(units), units, 1, l2_clip_norm, mechanism)
    sigma = np.array([mechanism.event.noise_multiplier * l2_clip_norm])
    return {"total": noisy[:-1], "noisy_count": noisy[-1:] / _COUNT_WEIGHT, "sigma": sigma}


def update_mean_prompt(job: ReleaseJob[Settings], earlier: BaseRelease) -> Arrays:
    """Measure the mean prompt of a batch of new units, and merge it with the earlier release by precision."""
    old, new = _to_total(earlier.arrays), _to_total(release_mean_prompt(job))
    (total, sigma, count), _ = merge_totals(old, new, spread=1 / len(old.values))
    return {"total": total, "noisy_count": np.array([count]), "sigma": np.array([sigma])}


def _to_total(released: Arrays) -> NoisyTotal:
    """Convert a topics release to the engine's record of a noisy sum."""
    return NoisyTotal(released["total"], released["sigma"][0], released["noisy_count"][0])
