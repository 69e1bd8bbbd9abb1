"""The run's results: `metrics.json`, `privacy.json` and `report.html`."""

import numpy as np

from hushtune.base.arrays import Arrays, Floats
from hushtune.base.files import Json, read_document
from hushtune.base.formats import read_arrays, read_parquet
from hushtune.engine import merging
from hushtune.engine.jobs import PublicJob
from hushtune.engine.reports import html
from hushtune.pipelines.preferences.alignment import align, guards
from hushtune.pipelines.preferences.alignment.policies import base_of, find_tuned_models
from hushtune.pipelines.preferences.recipes.tuned import calibration
from hushtune.pipelines.preferences.report import headline, page, public_test, traits
from hushtune.pipelines.preferences.report.judge_wins import group_by_contest, tally_verdicts
from hushtune.pipelines.preferences.report.reward_wins import score_contests
from hushtune.pipelines.preferences.rewards.scoring import ClusterReward, score_candidates
from hushtune.pipelines.preferences.settings import Settings
from hushtune.privacy.boundary.statement import build_statement

_EXCERPTS = (
    "releases/pca.json",
    "releases/cluster.json",
    "releases/reward.json",
    "topics/topics.json",
    "finetune/finetune.json",
)


def run(job: PublicJob[Settings]) -> None:
    releases = [read_document(job.inputs[name]) for name in _EXCERPTS if name in job.inputs]
    privacy, reward = (
        build_statement(releases, job.budget),
        read_arrays(job.inputs["releases/reward.safetensors"]),
    )
    contests = group_by_contest(read_parquet(job.inputs["verdicts.parquet"]))
    rewarded, rows = score_contests(job, contests), contests["aligned", "base"]
    ours, theirs = ({row["prompt"]: row[side] for row in rows} for side in ("aligned", "base"))
    metrics: Json = {
        "privacy": {"epsilon": privacy["epsilon"], "delta": privacy["delta"]},
        "pairs": {
            name: len(read_parquet(job.inputs[file]))
            for name, file in (("prompts", "candidates.parquet"), ("kept", "pairs.parquet"))
        },
        "taste": _served(job),
        **noisy_figures(reward),
        "reward": rewarded.pop("aligned_vs_base"),
        "reward_baselines": rewarded,
        "guards": _guards(job, ours, theirs),
        "learnt": _learnt(list(ours.values()), list(theirs.values())),
    }
    if batches := merging.describe_batch_history(reward, read_document(job.inputs["releases/reward.json"])):
        tests = [None, *map(_estimate, reward["tests"])]
        metrics["history"] = [row | {"agreement": test} for row, test in zip(batches, tests, strict=True)]
    if job.settings.data.public_test is not None:
        metrics["public_test"] = public_test.measure(job)
    metrics |= _judged(job, contests, metrics.get("public_test", {}).get("judge"))
    html.write_report(job.output, metrics, privacy, page.render(job, metrics, privacy), _figures(metrics))


def _figures(metrics: Json) -> Json:
    agreed, contest, judge = headline.pick_agreement(metrics) or {}, metrics["reward"], metrics["judge"] or {}
    return {
        **html.with_interval("agreement", agreed.get("value"), agreed.get("interval")),
        **html.with_interval("win_rate", contest["win_rate"], contest["interval"]),
        **html.with_interval("judge_win_rate", judge.get("win_rate"), judge.get("interval")),
        "guards_failed": len(metrics["guards"]["failed"]),
        "pairs": metrics["pairs"]["kept"],
    }


def _served(job: PublicJob[Settings]) -> Json:
    taste = ClusterReward.served_by(job)
    clusters, shares = (taste.rewards.reward[name].tolist() for name in ("clusters", "shares"))
    if taste.slot is None:
        return {"clusters": len(clusters), "cluster": None}
    share, candidates = shares[taste.slot], read_parquet(job.inputs["candidates.parquet"])
    return {
        "clusters": len(clusters),
        "cluster": clusters[taste.slot],
        "share": share,
        "is_largest": share == max(shares),
        "prefers": page.likes_of(candidates, score_candidates(job)[..., taste.slot])["prefers"],
    }


def _guards(job: PublicJob[Settings], ours: dict[str, str], theirs: dict[str, str]) -> Json:
    model = find_tuned_models(job)["aligned"]
    figures = guards.measure_guards(model, base_of(model), ours, theirs)
    # SFT is meant to change how the model writes. The rounds held its length and perplexity from there on.
    applied = (
        ["repeats"]
        if read_document(job.inputs["model"] / align.RECORD)["sft_epochs"]
        else list(guards.FAULTS)
    )
    return figures | {
        "applied": applied,
        "failed": [name for name in guards.find_failed_guards(figures) if name in applied],
    }


def _learnt(ours: list[str], theirs: list[str]) -> Json:
    return {
        "changes": traits.find_trait_changes(ours, theirs),
        "new_words": traits.find_new_words(ours, theirs),
    }


def _judged(
    job: PublicJob[Settings], contests: dict[tuple[str, str], list[Json]], record: Json | None
) -> Json:
    if not job.settings.judge.is_on:
        return {"judge": None}
    tallies = {"_vs_".join(names): tally_verdicts(rows) for names, rows in contests.items()}
    judge = tallies.pop("aligned_vs_base") | {
        "served": job.settings.judge.backend != "local",
        "agreement_with_people": record,
    }
    return {"judge": judge, **({"baselines": tallies} if tallies else {})}


def noisy_figures(reward: Arrays) -> Json:
    figures: Json = {}
    if "calibration" in reward:
        figures["calibration"] = _estimate(reward["calibration"])
        figures["calibration"]["leaves_one_out"] = bool(np.any(reward.get("leaves_one_out", False)))
    if "holdout" in reward:
        figures["holdout"] = dict(
            zip(calibration.HOLDOUT_FIGURES, map(_estimate, reward["holdout"]), strict=True)
        )
    return figures


def _estimate(released: Floats) -> Json:
    value, error = released.tolist()
    return {"value": value, "interval": [max(0.0, value - 1.96 * error), min(1.0, value + 1.96 * error)]}
