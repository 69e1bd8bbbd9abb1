"""Tuning a model toward the released reward: SFT if it is called for, then rounds of DPO."""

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
from hushtune.pipelines.preferences.alignment.anchors import Anchoring
from hushtune.pipelines.preferences.alignment.pairs import NO_CHOICE, pair_best_with_worst
from hushtune.pipelines.preferences.alignment.policies import Policy
from hushtune.pipelines.preferences.alignment.training import Training
from hushtune.pipelines.preferences.inputs import read_own_probes
from hushtune.pipelines.preferences.rewards.scoring import ClusterReward
from hushtune.pipelines.preferences.settings import Settings

RECORD = "rounds.json"


def train_aligned_model(job: PublicJob[Settings]) -> None:
    """Run the align stage: tune `align.model` on the synthetic pairs, and write its adapter and losses."""
    pairs, reward = read_parquet(job.inputs["pairs.parquet"]), ClusterReward.from_job(job)
    losses = _tune(job, pairs, reward.score, job.output / "model")
    (job.output / "plots").mkdir()
    for phase, steps in losses.items():
        (job.output / "plots" / f"{phase}.json").write_text(json.dumps(steps, indent=1))


def _tune(job: PublicJob[Settings], pairs: list[Json], score: Scorer, adapter: Path) -> dict[str, list[Json]]:
    """Train an adapter by any SFT and then rounds of DPO, save it, and return each phase's loss by step.

    `score` labels the candidates of later rounds. The record of the rounds is saved with the adapter.
    """
    settings, candidates = job.settings.align, read_parquet(job.inputs["candidates.parquet"])
    prompts = [row["prompt"] for row in candidates]
    prompts, held_out = (prompts, []) if settings.max_drift is None else rounds.split_prompts(prompts)
    pairs = [pair for pair in pairs if pair["prompt"] not in held_out] or pairs
    training = Training(job.checkpoints)
    model = Policy(job, hub.resolve_revision(settings.model, job.root))
    anchoring = Anchoring(training, read_own_probes(job.settings, job.root))
    epochs = choose_sft_epochs(job.settings)
    if epochs:
        model = training.train_sft(model, pairs, epochs)
        model = model if settings.max_drift is None else anchoring.anchor(model, pairs)
    else:
        pairs = rounds.mark_cut_off_replies(pairs, candidates)
    alignment = rounds.Rounds(training, anchoring, score, model, held_out)
    if settings.dpo_epochs:
        model = alignment.train(pairs, prompts)
    training.save(model, adapter)
    write_document(
        adapter / RECORD, {"sft_epochs": epochs, "held_out": len(held_out), "checks": alignment.log}
    )
    return training.losses


def choose_sft_epochs(settings: Settings) -> int:
    """Return `align.sft_epochs`, or if that is null, 1 where another model wrote the candidates, else 0.

    A model learns nothing from copying its own replies, and much from a better model's.
    """
    if settings.align.sft_epochs is not None:
        return settings.align.sft_epochs
    return int(settings.candidates.backend != "local" or settings.candidates.model != settings.align.model)


def train_control_model(job: PublicJob[Settings]) -> None:
    """Run the control stage: tune a baseline on the same candidates with random labels, and no vote."""
    seed = job.settings.seed
    pairs = label_at_random(read_parquet(job.inputs["candidates.parquet"]), seed)
    _tune(job, pairs, partial(_score_at_random, seed), job.output / "control/model")


def label_at_random(candidates: list[Json], seed: int) -> list[Json]:
    """Make a pair from each prompt's candidates, with the chosen and the rejected reply picked at random."""
    drawn = (
        pair_best_with_worst(
            row, _score_at_random(seed, [row["prompt"]] * len(row["replies"]), row["replies"])
        )
        for row in candidates
    )
    pairs = [pair for pair in drawn if pair]
    if not pairs:
        raise BadInput(NO_CHOICE)
    return pairs


def _score_at_random(seed: int, prompts: Sequence[str], replies: Sequence[str]) -> Floats:
    """Return a pseudo-random score from 0 to 1 for each reply. Like a reward, it is the same each time."""
    return np.array(
        [int(hash_json([seed, *texts]), 16) / 2**256 for texts in zip(prompts, replies, strict=True)]
    )
