"""All that is measured against `data.public_test`. Its pairs are public, so the figures are exact."""

import json
from dataclasses import asdict
from pathlib import Path

import numpy as np

from hushtune.base.arrays import Floats
from hushtune.base.files import Json, hash_json, hash_path
from hushtune.base.formats import read_parquet
from hushtune.engine.jobs import PublicJob
from hushtune.pipelines.preferences.agreement import (
    measure_reply_lengths,
    summarize_agreement,
    tabulate_agreement,
)
from hushtune.pipelines.preferences.alignment.policies import Policy, base_of, find_tuned_models
from hushtune.pipelines.preferences.inputs import read_public_test_pairs
from hushtune.pipelines.preferences.report.judge import build_judge, measure_judge_agreement
from hushtune.pipelines.preferences.rewards.evaluation import evaluate_rewards
from hushtune.pipelines.preferences.rewards.scoring import Rewards
from hushtune.pipelines.preferences.settings import Settings
from hushtune.readers.layouts.pairs import flatten_pairs

_MAX_TOKENS = 256


def measure(job: PublicJob[Settings]) -> Json:
    pairs = read_public_test_pairs(job.settings, job.root)
    figures = _rewards(job, pairs)
    if not (some := sorted(pairs, key=hash_json)[: job.settings.judge.max_test_pairs]):
        return figures
    figures["implicit_reward"] = {
        name: asdict(
            summarize_agreement(
                tabulate_agreement(
                    implicit_margins(model, some)[:, None], np.ones(1), measure_reply_lengths(some)
                )
            )
        )
        for name, model in find_tuned_models(job).items()
    }
    # An API's judge is left out: that would send it the test pairs, and cost money.
    if job.settings.judge.backend == "local" and job.settings.judge.is_on:
        figures["judge"] = asdict(measure_judge_agreement(build_judge(job), job.cache, some))
    return figures


def implicit_margins(model: Policy, pairs: list[Json]) -> Floats:
    """How much more the tuning raised the chosen reply's log-likelihood than the rejected one's."""

    def likelihoods(folder: Path, adapter: Path | None) -> list[float]:
        from hushtune.models.likelihood import compute_likelihoods

        return compute_likelihoods(folder, adapter, *flatten_pairs(pairs), _MAX_TOKENS)

    tuned, base = (
        m.get_or_compute("likelihoods", [_MAX_TOKENS, pairs], likelihoods) for m in (model, base_of(model))
    )
    return np.subtract(*np.split(np.subtract(tuned, base), 2))


def _rewards(job: PublicJob[Settings], pairs: list[Json]) -> Json:
    def compute() -> Json:
        rewards, synthetic = Rewards.from_files(job.inputs), read_parquet(job.inputs["pairs.parquet"])
        score = evaluate_rewards(rewards, pairs, synthetic, job.settings.embed.model, job.root)
        # As it will come back from the cache.
        return dict(json.loads(json.dumps(asdict(score))))

    made_from = [hash_path(job.inputs[name]) for name in ("releases/reward.json", "pairs.parquet")]
    return job.cache.get_or_compute(["public_test", made_from, pairs], compute)
