"""The control: the same tuning on the same candidates, with random labels. No private data reaches it."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from hushtune.base.arrays import Floats
from hushtune.base.errors import BadInput
from hushtune.base.files import Json, digest_of
from hushtune.base.formats import read_parquet
from hushtune.engine.jobs import PublicJob
from hushtune.pipelines.preferences.alignment.align import tune
from hushtune.pipelines.preferences.alignment.pairs import NO_CHOICE, best_against_worst
from hushtune.pipelines.preferences.settings import Settings


def run(job: PublicJob[Settings]) -> None:
    seed = job.settings.seed
    pairs = random_pairs(read_parquet(job.inputs["candidates.parquet"]), seed)
    tune(job, pairs, partial(random_scores, seed), job.output / "control/model")


def random_pairs(candidates: list[Json], seed: int) -> list[Json]:
    drawn = (
        best_against_worst(row, random_scores(seed, [row["prompt"]] * len(row["replies"]), row["replies"]))
        for row in candidates
    )
    if pairs := [pair for pair in drawn if pair]:
        return pairs
    raise BadInput(NO_CHOICE)


def random_scores(seed: int, prompts: Sequence[str], replies: Sequence[str]) -> Floats:
    """Uniform from 0 to 1. Like a reward, it gives one reply the same score each time."""
    return np.array(
        [int(digest_of([seed, *texts]), 16) / 2**256 for texts in zip(prompts, replies, strict=True)]
    )
