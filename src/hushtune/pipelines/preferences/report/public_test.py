"""All that is measured against `data.public_test`. Its pairs are public, so the figures are exact."""

import json
from dataclasses import asdict
from pathlib import Path

import numpy as np

from hushtune.base.arrays import Floats
from hushtune.base.files import Json, digest_of, digest_of_path
from hushtune.base.formats import read_parquet
from hushtune.engine.jobs import PublicJob
from hushtune.pipelines.preferences.alignment.policies import Policy, base_of, tuned_models
from hushtune.pipelines.preferences.inputs import public_test_pairs
from hushtune.pipelines.preferences.report.judge import agreement_with_people, judge_for
from hushtune.pipelines.preferences.rewards.agreement import agreement_of, lengths_of, points_of
from hushtune.pipelines.preferences.rewards.evaluation import evaluate
from hushtune.pipelines.preferences.rewards.scoring import Rewards
from hushtune.pipelines.preferences.settings import Settings
from hushtune.readers.layouts.pairs import both_sides

_MAX_TOKENS = 256


def measure(job: PublicJob[Settings]) -> Json:
    pairs = public_test_pairs(job.settings, job.root)
    figures = _rewards(job, pairs)
    if not (some := sorted(pairs, key=digest_of)[: job.settings.judge.max_test_pairs]):
        return figures
    figures["implicit_reward"] = {
        name: asdict(
            agreement_of(points_of(implicit_margins(model, some)[:, None], np.ones(1), lengths_of(some)))
        )
        for name, model in tuned_models(job).items()
    }
    # An API's judge is left out: that would send it the test pairs, and cost money.
    if job.settings.judge.backend == "local" and job.settings.judge.is_on:
        figures["judge"] = asdict(agreement_with_people(judge_for(job), job.cache, some))
    return figures


def implicit_margins(model: Policy, pairs: list[Json]) -> Floats:
    """How much more the tuning raised the chosen reply's log-likelihood than the rejected one's."""

    def likelihoods(folder: Path, adapter: Path | None) -> list[float]:
        from hushtune.models.likelihood import likelihoods_under

        return likelihoods_under(folder, adapter, *both_sides(pairs), _MAX_TOKENS)

    tuned, base = (
        m.recall("likelihoods", [_MAX_TOKENS, pairs], likelihoods) for m in (model, base_of(model))
    )
    return np.subtract(*np.split(np.subtract(tuned, base), 2))


def _rewards(job: PublicJob[Settings], pairs: list[Json]) -> Json:
    def compute() -> Json:
        rewards, synthetic = Rewards.from_files(job.inputs), read_parquet(job.inputs["pairs.parquet"])
        score = evaluate(rewards, pairs, synthetic, job.settings.embed.model, job.root)
        # As it will come back from the cache.
        return dict(json.loads(json.dumps(asdict(score))))

    made_from = [digest_of_path(job.inputs[name]) for name in ("releases/reward.json", "pairs.parquet")]
    return job.cache.recall(["public_test", made_from, pairs], compute)
