"""Tuning a model toward the served taste: SFT if it is called for, then rounds of DPO."""

import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from hushtune.base.arrays import Floats
from hushtune.base.errors import BadInput
from hushtune.base.files import Json, hash_json, write_document
from hushtune.base.formats import read_parquet
from hushtune.engine.jobs import PublicJob
from hushtune.models import hub
from hushtune.pipelines.preferences.agreement import Scorer
from hushtune.pipelines.preferences.alignment import rounds
from hushtune.pipelines.preferences.alignment.pairs import NO_CHOICE, pair_best_with_worst
from hushtune.pipelines.preferences.alignment.policies import Policy
from hushtune.pipelines.preferences.alignment.training import Training
from hushtune.pipelines.preferences.rewards.scoring import ClusterReward
from hushtune.pipelines.preferences.settings import Settings

RECORD = "rounds.json"


def run(job: PublicJob[Settings]) -> None:
    pairs, taste = read_parquet(job.inputs["pairs.parquet"]), ClusterReward.served_by(job)
    losses = tune(job, pairs, taste.scores, job.output / "model")
    (job.output / "plots").mkdir()
    for phase, steps in losses.items():
        (job.output / "plots" / f"{phase}.json").write_text(json.dumps(steps, indent=1))


def tune(job: PublicJob[Settings], pairs: list[Json], score: Scorer, adapter: Path) -> dict[str, list[Json]]:
    """Saves the adapter with the record of its rounds, and returns each phase's loss by step."""
    settings, candidates = job.settings.align, read_parquet(job.inputs["candidates.parquet"])
    prompts = [row["prompt"] for row in candidates]
    prompts, held_out = (prompts, []) if settings.max_drift is None else rounds.split(prompts)
    pairs = [pair for pair in pairs if pair["prompt"] not in held_out] or pairs
    training = Training(job.checkpoints)
    model = Policy(job, hub.resolve_revision(settings.model, job.root))
    if epochs := choose_sft_epochs(job.settings):
        model = training.train_sft(model, pairs, epochs)
    else:
        pairs = rounds.with_ends(pairs, candidates)
    alignment = rounds.Rounds(training, score, model, held_out)
    if settings.dpo_epochs:
        model = alignment.run(pairs, prompts)
    training.save(model, adapter)
    write_document(
        adapter / RECORD, {"sft_epochs": epochs, "held_out": len(held_out), "checks": alignment.log}
    )
    return training.losses


def choose_sft_epochs(settings: Settings) -> int:
    """A model learns nothing from copying its own replies, and much from a better model's."""
    if settings.align.sft_epochs is not None:
        return settings.align.sft_epochs
    return int(settings.candidates.backend != "local" or settings.candidates.model != settings.align.model)


def control(job: PublicJob[Settings]) -> None:
    """The same tuning on the same candidates, with random labels. No vote reaches it."""
    seed = job.settings.seed
    pairs = label_at_random(read_parquet(job.inputs["candidates.parquet"]), seed)
    tune(job, pairs, partial(random_scores, seed), job.output / "control/model")


def label_at_random(candidates: list[Json], seed: int) -> list[Json]:
    drawn = (
        pair_best_with_worst(row, random_scores(seed, [row["prompt"]] * len(row["replies"]), row["replies"]))
        for row in candidates
    )
    if pairs := [pair for pair in drawn if pair]:
        return pairs
    raise BadInput(NO_CHOICE)


def random_scores(seed: int, prompts: Sequence[str], replies: Sequence[str]) -> Floats:
    """Uniform from 0 to 1. Like a reward, it gives one reply the same score each time."""
    return np.array(
        [int(hash_json([seed, *texts]), 16) / 2**256 for texts in zip(prompts, replies, strict=True)]
    )
