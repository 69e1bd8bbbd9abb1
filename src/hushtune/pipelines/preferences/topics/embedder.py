"""Embedding prompts for the topics. Private and public prompts go through the same function."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from hushtune.pipelines.preferences.feature_models import FeatureModels
from hushtune.pipelines.preferences.reference_requests import HARMFUL, ORDINARY
from hushtune.privacy.blocks import make_slices
from hushtune.privacy.rows import normalize_rows
from hushtune.readers.dialogue import extract_user_turns

_PROMPTS_AT_ONCE = 8192


def build_prompt_embedder(models: FeatureModels) -> Callable[[Sequence[str]], NDArray[np.float32]]:
    """Load the encoder, and return a function that embeds each prompt's first turn at length 1.

    It uses the middle layer, which keeps how people ask as well as what. Much of that layer is the same for
    any text, and would use up the clipping norm, so the mean of fixed public requests is taken off.
    """
    from hushtune.models.embedding import Embedder

    model = Embedder(models.encoder, models.max_tokens, prompt=models.prompt)
    common = model.embed_at_two_depths(ORDINARY + HARMFUL)[1].mean(axis=0)

    def embed(prompts: Sequence[str]) -> NDArray[np.float32]:
        """Return the unit-length embedding of each prompt's first user turn."""
        vectors = np.empty((len(prompts), len(common)), np.float32)
        for block in make_slices(len(prompts), _PROMPTS_AT_ONCE):
            first_turns = [extract_user_turns(each)[0] for each in prompts[block]]
            vectors[block] = normalize_rows(model.embed_at_two_depths(first_turns)[1] - common)
        return vectors

    return embed
