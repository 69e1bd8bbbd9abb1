"""The run's results: `metrics.json`, `privacy.json` and `report.html`."""

import numpy as np

from hushtune.base.arrays import Arrays, Floats
from hushtune.base.files import Json, read_document
from hushtune.base.formats import read_arrays, read_parquet
from hushtune.engine import merging
from hushtune.engine.jobs import PublicJob
from hushtune.engine.reports import html
from hushtune.pipelines.preferences.alignment import align, guards
from hushtune.pipelines.preferences.alignment.conduct_checks import measure_conduct
from hushtune.pipelines.preferences.alignment.policies import find_tuned_models
from hushtune.pipelines.preferences.holdout import HOLDOUT_FIGURES
from hushtune.pipelines.preferences.inputs import read_own_probes, read_people_reviews
from hushtune.pipelines.preferences.report import evidence, page, public_test, tastes, traits, verdict
from hushtune.pipelines.preferences.report.judge_wins import group_by_contest, tally_verdicts
from hushtune.pipelines.preferences.report.reward_wins import score_contests
from hushtune.pipelines.preferences.review_sheet import tally_reviews
from hushtune.pipelines.preferences.rewards.scoring import ClusterReward
from hushtune.pipelines.preferences.settings import Settings
from hushtune.privacy.boundary.statement import build_statement

_EXCERPTS = (
    "releases/pca.json",
    "releases/cluster.json",
    "releases/reward.json",
    "topics/topics.json",
    "finetune/finetune.json",
)


def write_metrics_and_report(job: PublicJob[Settings]) -> None:
    """Run the report stage: compute the metrics, and write them with the privacy statement and the page."""
    releases = [read_document(job.inputs[name]) for name in _EXCERPTS if name in job.inputs]
    privacy = build_statement(releases, job.budget)
    reward = read_arrays(job.inputs["releases/reward.safetensors"])
    contests = group_by_contest(read_parquet(job.inputs["verdicts.parquet"]))
    rewarded, rows = score_contests(job, contests), contests["aligned", "base"]
    ours, theirs = ({row["prompt"]: row[side] for row in rows} for side in ("aligned", "base"))
    metrics: Json = {
        "privacy": {"epsilon": privacy["epsilon"], "delta": privacy["delta"]},
        "pairs": {
            "prompts": len(read_parquet(job.inputs["candidates.parquet"])),
            "kept": len(read_parquet(job.inputs["pairs.parquet"])),
        },
        "taste": _describe_labelling_cluster(job),
        **describe_noisy_agreement(reward),
        "reward": rewarded.pop("aligned_vs_base"),
        "reward_baselines": rewarded,
        "guards": _apply_guards(job, ours, theirs),
        "conduct": measure_conduct(
            find_tuned_models(job)["aligned"], read_own_probes(job.settings, job.root)
        ),
        "learnt": _compare_replies(list(ours.values()), list(theirs.values())),
    }
    if batches := merging.describe_batch_history(reward, read_document(job.inputs["releases/reward.json"])):
        tests = [None, *map(_add_interval, reward["tests"])]
        metrics["history"] = [row | {"agreement": test} for row, test in zip(batches, tests, strict=True)]
    if job.settings.data.public_test is not None:
        metrics["public_test"] = public_test.measure_on_public_test(job)
    if reviews := read_people_reviews(job.settings, job.root):
        metrics["review"] = tally_reviews(reviews, rows)
    metrics |= _tally_judge(job, contests, metrics.get("public_test", {}).get("judge"))
    html.write_report(
        job.output, metrics, privacy, page.render_page(job, metrics, privacy), _pick_summary_figures(metrics)
    )


def _pick_summary_figures(metrics: Json) -> Json:
    """Return the few flat figures that go into `summary.json`, for DVC to show."""
    agreed = next((test._asdict() for test in evidence.list_agreement_tests(metrics)), {})
    contest, judge, review = metrics["reward"], metrics["judge"] or {}, metrics.get("review", {})
    return {
        "usable": int(verdict.decide(metrics).answer == verdict.YES),
        **html.with_interval("agreement", agreed.get("value"), agreed.get("interval")),
        **html.with_interval("longer_wins", agreed.get("longer_wins"), agreed.get("longer_wins_interval")),
        **html.with_interval("win_rate", contest["win_rate"], contest["interval"]),
        **html.with_interval("judge_win_rate", judge.get("win_rate"), judge.get("interval")),
        **html.with_interval("review_win_rate", review.get("win_rate"), review.get("interval")),
        "guards_failed": len(metrics["guards"]["failed"]) + len(metrics["conduct"]["failed"]),
        "pairs": metrics["pairs"]["kept"],
    }


def _describe_labelling_cluster(job: PublicJob[Settings]) -> Json:
    """Return which cluster labelled the pairs, its share, and what it prefers in words."""
    reward = ClusterReward.from_job(job)
    clusters, shares = (reward.rewards.reward[name].tolist() for name in ("clusters", "shares"))
    if reward.cluster_index is None:
        return {"clusters": len(clusters), "cluster": None}
    share, taste = shares[reward.cluster_index], tastes.measure_tastes(job)[reward.cluster_index]
    return {
        "clusters": len(clusters),
        "cluster": clusters[reward.cluster_index],
        "share": share,
        "is_largest": share == max(shares),
        "prefers": tastes.name_taste(taste),
        "traits": taste,
    }


def _apply_guards(job: PublicJob[Settings], ours: dict[str, str], theirs: dict[str, str]) -> Json:
    """Return the guards' figures for the aligned model's replies and its base's, and which guards fail."""
    model = find_tuned_models(job)["aligned"]
    figures = guards.measure_guards(model, model.without_adapter(), ours, theirs)
    # SFT is meant to change how the model writes. The rounds held its length and perplexity from there on.
    had_sft = read_document(job.inputs["model"] / align.RECORD)["sft_epochs"]
    applied = ["repeats"] if had_sft else list(guards.FAULTS)
    return figures | {
        "applied": applied,
        "failed": [name for name in guards.find_failed_guards(figures) if name in applied],
    }


def _compare_replies(ours: list[str], theirs: list[str]) -> Json:
    """Return the traits and the words by which the tuned model's replies differ from its base's."""
    return {
        "changes": traits.find_trait_changes(ours, theirs),
        "new_words": traits.find_new_words(ours, theirs),
    }


def _tally_judge(
    job: PublicJob[Settings], contests: dict[tuple[str, str], list[Json]], record: Json | None
) -> Json:
    """Return the metrics of the judge's contests. `record` is its tested agreement with people, if any."""
    if not job.settings.judge.is_on:
        return {"judge": None}
    tallies = {"_vs_".join(names): tally_verdicts(rows) for names, rows in contests.items()}
    judge = tallies.pop("aligned_vs_base") | {
        "served": job.settings.judge.backend != "local",
        "agreement_with_people": record,
    }
    return {"judge": judge, **({"baselines": tallies} if tallies else {})}


def describe_noisy_agreement(reward: Arrays) -> Json:
    """Return the private agreement figures that a reward release holds, each with its 95% interval."""
    figures: Json = {}
    if "calibration" in reward:
        figures["calibration"] = _add_interval(reward["calibration"])
        figures["calibration"]["leaves_one_out"] = bool(np.any(reward.get("leaves_one_out", False)))
    if "longer_wins" in reward:
        figures["longer_wins"] = _add_interval(reward["longer_wins"])
    if "holdout" in reward:
        figures["holdout"] = dict(zip(HOLDOUT_FIGURES, map(_add_interval, reward["holdout"]), strict=True))
    return figures


def _add_interval(released: Floats) -> Json:
    """Turn a released rate and its standard error into a value with a 95% interval."""
    value, error = released.tolist()
    return {"value": value, "interval": [max(0.0, value - 1.96 * error), min(1.0, value + 1.96 * error)]}
