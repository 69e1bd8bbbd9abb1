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
from hushtune.pipelines.preferences.alignment.policies import Policy, find_tuned_models
from hushtune.pipelines.preferences.feature_models import get_model_names
from hushtune.pipelines.preferences.inputs import read_public_test_pairs
from hushtune.pipelines.preferences.report.judge import build_judge, measure_judge_agreement
from hushtune.pipelines.preferences.rewards.evaluation import evaluate_rewards
from hushtune.pipelines.preferences.rewards.scoring import Rewards
from hushtune.pipelines.preferences.settings import Settings
from hushtune.readers.layouts.pairs import flatten_pairs

_MAX_TOKENS = 256


def measure_on_public_test(job: PublicJob[Settings]) -> Json:
    """Return how well the rewards, each tuned model and any local judge agree with the public test pairs."""
    pairs = read_public_test_pairs(job.settings, job.root)
    figures = _test_rewards(job, pairs)
    some = sorted(pairs, key=hash_json)[: job.settings.judge.max_test_pairs]
    if not some:
        return figures
    figures["implicit_reward"] = {}
    for name, model in find_tuned_models(job).items():
        points = tabulate_agreement(
            _compute_implicit_margins(model, some)[:, None], np.ones(1), measure_reply_lengths(some)
        )
        figures["implicit_reward"][name] = asdict(summarize_agreement(points))
    # An API's judge is left out: that would send it the test pairs, and cost money.
    if job.settings.judge.backend == "local" and job.settings.judge.is_on:
        figures["judge"] = asdict(measure_judge_agreement(build_judge(job), job.cache, some))
    return figures


def _compute_implicit_margins(model: Policy, pairs: list[Json]) -> Floats:
    """Return how much more tuning raised each chosen reply's log-likelihood than the rejected one's."""

    def compute(folder: Path, adapter: Path | None) -> list[float]:
        """Return the log-likelihood of every chosen and rejected reply under one model."""
        from hushtune.models.likelihood import compute_likelihoods

        return compute_likelihoods(folder, adapter, *flatten_pairs(pairs), _MAX_TOKENS)

    tuned = model.get_or_compute("likelihoods", [_MAX_TOKENS, pairs], compute)
    base = model.without_adapter().get_or_compute("likelihoods", [_MAX_TOKENS, pairs], compute)
    return np.subtract(*np.split(np.subtract(tuned, base), 2))


def _test_rewards(job: PublicJob[Settings], pairs: list[Json]) -> Json:
    """Return the released rewards' and the synthetic pairs' agreement with the test pairs. It is cached."""

    def compute() -> Json:
        """Evaluate the rewards on the test pairs, and return the figures as JSON values."""
        rewards, synthetic = Rewards.from_files(job.inputs), read_parquet(job.inputs["pairs.parquet"])
        score = evaluate_rewards(rewards, pairs, synthetic, get_model_names(job.settings), job.root)
        # As it will come back from the cache.
        return dict(json.loads(json.dumps(asdict(score))))

    made_from = [hash_path(job.inputs[name]) for name in ("releases/reward.json", "pairs.parquet")]
    return job.cache.get_or_compute(["public_test", made_from, pairs], compute)
