"""What the stages that embed private text share: their embedder's options, and working in blocks."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from hushtune.base.arrays import Arrays
from hushtune.base.files import Json
from hushtune.pipelines.preferences.holdout import split_off_holdout
from hushtune.pipelines.preferences.settings import Settings
from hushtune.pipelines.preferences.units import number_record_units
from hushtune.privacy.blocks import make_slices

EMBEDDER_KEYS = ("embed.model", "embed.max_tokens", "embed.prompt")

Featurizer = Callable[[Sequence[Json]], Arrays]
"""From pairs to arrays with a row for each pair. A row must depend on its own pair alone."""
EmbedFunction = Callable[[Settings, Sequence[Json], dict[str, Path]], Iterable[Arrays]]
"""A private stage's function: from the settings, the pairs and the models' folders, to blocks of rows."""

_PAIRS_A_BLOCK = 2**13
# Gives an empty batch's arrays their widths. Its own row is dropped.
_BLANK = {"prompt": "a", "chosen": "b", "rejected": "c"}


class EmbedderOptions(NamedTuple):
    """What is needed to load an embedder."""

    folder: Path
    max_tokens: int
    prompt: str | None


def get_embedder_options(settings: Settings, models: dict[str, Path]) -> EmbedderOptions:
    """Return the embedder's folder, token limit and prompt, from a stage's settings and fetched models."""
    return EmbedderOptions(models["embed.model"], settings.embed.max_tokens, settings.embed.prompt)


def featurize_in_blocks(
    featurize: Featurizer, pairs: Sequence[Json], holdout: float | None = None
) -> Iterator[Arrays]:
    """Yield the pairs' features and unit numbers a block at a time, with any held-out units set aside."""
    units = number_record_units(pairs)
    for block in make_slices(len(pairs), _PAIRS_A_BLOCK) or [slice(0)]:
        some = pairs[block]
        arrays = {name: rows[: len(some)] for name, rows in featurize(some or [_BLANK]).items()}
        yield split_off_holdout(arrays | {"units": units[block]}, some, holdout)
