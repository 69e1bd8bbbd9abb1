"""What `report.html` shows: releases and public text, and nothing else."""

import json
from collections import Counter

import numpy as np

from hushtune.base.arrays import Floats
from hushtune.base.files import Json, read_document
from hushtune.base.formats import read_arrays, read_parquet
from hushtune.engine.jobs import PublicJob
from hushtune.engine.reports import html
from hushtune.pipelines.preferences.alignment import align, guards
from hushtune.pipelines.preferences.alignment.pairs import pair_best_with_worst
from hushtune.pipelines.preferences.alignment.policies import TITLES
from hushtune.pipelines.preferences.recipes.tuned.batch_weights import Evidence
from hushtune.pipelines.preferences.report import headline, summary, traits
from hushtune.pipelines.preferences.report.judge_wins import group_by_contest
from hushtune.pipelines.preferences.rewards.scoring import score_candidates
from hushtune.pipelines.preferences.settings import Settings

_EXAMPLES, _LIKES, _TRAITS = 6, 2, 4


def render(job: PublicJob[Settings], metrics: Json, privacy: Json) -> str:
    pairs = read_parquet(job.inputs["pairs.parquet"])
    verdicts = group_by_contest(read_parquet(job.inputs["verdicts.parquet"]))["aligned", "base"]
    losses = {phase: json.loads(job.inputs[f"plots/{phase}.json"].read_text()) for phase in ("sft", "dpo")}
    return html.render_report(
        "hushtune.pipelines.preferences.report",
        metrics=metrics,
        privacy=privacy,
        titles=TITLES,
        recipe=read_document(job.inputs["releases/reward.json"])["settings"]["reward.recipe"],
        headline={headline.TITLES[name]: line for name, line in headline.compose_headline(metrics).items()},
        agreement=headline.pick_agreement(metrics),
        judges_record=metrics["judge"] and summary.judges_record(metrics["judge"]),
        limits={
            "repeats": guards.MOST_MORE_REPEATS,
            "length": guards.LENGTH_RATIOS,
            "perplexity": guards.MOST_PERPLEXITY_RATIO,
        },
        record=read_document(job.inputs["model"] / align.RECORD),
        clusters=_clusters(job, pairs),
        size_noise=_size_noise(job),
        pairs=pairs[:_EXAMPLES],
        verdicts=verdicts[:_EXAMPLES],
        curves={phase: _curve(steps) for phase, steps in losses.items() if len(steps) > 1},
    )


def _clusters(job: PublicJob[Settings], pairs: list[Json]) -> list[Json]:
    release = read_arrays(job.inputs["releases/cluster.safetensors"])
    kept = (reward := read_arrays(job.inputs["releases/reward.safetensors"]))["clusters"].tolist()
    if "evidence" in reward:
        release = {"noisy_sizes": Evidence(*reward["evidence"]).sizes, "shares": reward["shares"]}
    candidates, scores = read_parquet(job.inputs["candidates.parquet"]), score_candidates(job)
    likes = {number: likes_of(candidates, scores[..., slot]) for slot, number in enumerate(kept)}
    labelled = Counter(pair["cluster"] for pair in pairs)
    return [
        {"number": n, "noisy_size": size, "share": share, "pairs": labelled[n], **likes.get(n, {})}
        for n, (size, share) in enumerate(zip(release["noisy_sizes"], release["shares"], strict=True))
    ]


def likes_of(candidates: list[Json], scores: Floats) -> Json:
    """What sets the cluster's best candidates apart, and the prompts on which it feels most strongly."""
    pairs = [pair for pair in map(pair_best_with_worst, candidates, scores) if pair]
    changes = (
        traits.find_trait_changes(*([pair[side] for pair in pairs] for side in ("chosen", "rejected")))
        if pairs
        else []
    )
    return {
        "prefers": headline.join_with_and([change["in_words"] for change in changes[:_TRAITS]])
        if changes
        else None,
        "likes": sorted(pairs, key=lambda pair: -pair["margin"])[:_LIKES],
    }


def _size_noise(job: PublicJob[Settings]) -> float:
    """The standard deviation of the noise on a cluster's size. A lone cluster's size is the count of all."""
    events = [
        e for name in ("pca", "cluster") for e in read_document(job.inputs[f"releases/{name}.json"])["events"]
    ]
    noise = {event["name"]: event["noise_multiplier"] for event in events}
    if "follows" in (reward := read_document(job.inputs["releases/reward.json"])):
        last = next(event["noise_multiplier"] for event in reward["events"] if event["name"] == "histogram")
        return float(last * np.sqrt(1 + len(reward["earlier_charges"])))
    alone = len(read_arrays(job.inputs["releases/cluster.safetensors"])["shares"]) == 1
    return float(noise["unit_count" if alone and "unit_count" in noise else "histogram"])


def _curve(steps: list[Json]) -> Json:
    """Points for a drawing 300 wide and 100 high."""
    losses = np.array([step["loss"] for step in steps])
    heights = 100 - 96 * losses / (losses.max() or 1)
    points = (f"{x:.1f},{y:.1f}" for x, y in zip(np.linspace(0, 300, len(losses)), heights, strict=True))
    return {"points": " ".join(points), "steps": len(losses), "first": losses[0], "last": losses[-1]}
