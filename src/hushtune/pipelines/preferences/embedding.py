"""What the stages that embed private text share: the form of their results, and working in blocks."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from hushtune.base.arrays import Arrays, Flags, Integers
from hushtune.base.files import Json
from hushtune.pipelines.preferences.feature_models import FeatureModels
from hushtune.pipelines.preferences.holdout import split_off_holdout
from hushtune.pipelines.preferences.units import number_record_units
from hushtune.privacy.blocks import make_slices

PUBLIC = "public."
"""How the names begin of those of the embed stage's arrays that come from public text, and have no row for
each pair."""

Featurizer = Callable[[Sequence[Json]], Arrays]
"""From pairs to arrays with a row for each pair. A row must depend on its own pair alone."""
EmbedFunction = Callable[[FeatureModels, Sequence[Json], float | None], Iterable[Arrays]]
"""From the models, the pairs and the share to hold out, to blocks of the embed stage's arrays."""

_PAIRS_A_BLOCK = 2**13
# Gives an empty batch's arrays their widths. Its own row is dropped.
_BLANK = {"prompt": "a", "chosen": "b", "rejected": "c"}


def featurize_in_blocks(
    featurize: Featurizer, pairs: Sequence[Json], holdout: float | None = None
) -> Iterator[Arrays]:
    """Yield the pairs' features and unit numbers a block at a time, with any held-out units set aside."""
    units = number_record_units(pairs)
    for block in make_slices(len(pairs), _PAIRS_A_BLOCK) or [slice(0)]:
        some = pairs[block]
        arrays = {name: rows[: len(some)] for name, rows in featurize(some or [_BLANK]).items()}
        yield split_off_holdout(arrays | {"units": units[block]}, some, holdout)


def join_blocks(blocks: Iterable[Arrays]) -> Arrays:
    """Join the blocks of an embed stage in memory, as the vault does in its file."""
    parts: dict[str, list[Any]] = defaultdict(list)
    for block in blocks:
        for name, rows in block.items():
            parts[name].append(rows)
    return {name: np.concatenate(some) for name, some in parts.items()}


def select_pairs(features: Arrays, rows: Flags | Integers) -> Arrays:
    """Return the features of some of the pairs, with the public arrays whole."""
    return {name: values if name.startswith(PUBLIC) else values[rows] for name, values in features.items()}
