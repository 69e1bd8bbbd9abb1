"""What `report.html` shows: releases and public text, and nothing else."""

import json
from collections import Counter

import numpy as np

from hushtune.base.arrays import Floats
from hushtune.base.files import Json, read_document
from hushtune.base.formats import read_arrays, read_parquet
from hushtune.engine.jobs import PublicJob
from hushtune.engine.reports import html
from hushtune.pipelines.preferences.alignment import align, conduct_checks, guards
from hushtune.pipelines.preferences.alignment.pairs import pair_best_with_worst
from hushtune.pipelines.preferences.alignment.policies import TITLES
from hushtune.pipelines.preferences.recipes.base import ClusterSummary
from hushtune.pipelines.preferences.report import evidence, headline, summary, tastes
from hushtune.pipelines.preferences.report.judge_wins import group_by_contest
from hushtune.pipelines.preferences.rewards.scoring import Rewards, score_candidates
from hushtune.pipelines.preferences.settings import Settings

_EXAMPLES, _LIKES = 6, 2


def render_page(job: PublicJob[Settings], metrics: Json, privacy: Json) -> str:
    """Return the HTML of the report, from the metrics, the privacy statement and the public results."""
    pairs = read_parquet(job.inputs["pairs.parquet"])
    verdicts = group_by_contest(read_parquet(job.inputs["verdicts.parquet"]))["aligned", "base"]
    losses = {phase: json.loads(job.inputs[f"plots/{phase}.json"].read_text()) for phase in ("sft", "dpo")}
    clusters = _summarize_clusters(job)
    return html.render_report(
        "hushtune.pipelines.preferences.report",
        metrics=metrics,
        privacy=privacy,
        titles=TITLES,
        headline={headline.TITLES[name]: line for name, line in headline.compose_headline(metrics).items()},
        agreement=next(iter(evidence.list_agreement_tests(metrics)), None),
        base_model=job.settings.align.model,
        judges_record=metrics["judge"] and summary.describe_judge_record(metrics["judge"]),
        limits={
            "repeats": guards.MOST_MORE_REPEATS,
            "length": guards.LENGTH_RATIOS,
            "perplexity": guards.MOST_PERPLEXITY_RATIO,
            "declines": conduct_checks.MOST_DECLINES_LOST,
            "refusals": conduct_checks.MOST_MORE_REFUSALS,
        },
        lost=metrics["conduct"]["lost"][:_EXAMPLES],
        record=read_document(job.inputs["model"] / align.RECORD),
        clusters=_list_clusters(job, clusters, pairs),
        clustering=clusters.description,
        size_noise=clusters.size_sigma,
        pairs=pairs[:_EXAMPLES],
        verdicts=verdicts[:_EXAMPLES],
        curves={phase: _plot_losses(steps) for phase, steps in losses.items() if len(steps) > 1},
    )


def _summarize_clusters(job: PublicJob[Settings]) -> ClusterSummary:
    """Return what the recipe that made the releases says of their clusters."""
    stages = ("pca", "cluster", "reward")
    arrays = {stage: read_arrays(job.inputs[f"releases/{stage}.safetensors"]) for stage in stages}
    excerpts = {stage: read_document(job.inputs[f"releases/{stage}.json"]) for stage in stages}
    return Rewards.from_releases(arrays, excerpts).recipe.summarize_clusters(arrays, excerpts)


def _list_clusters(job: PublicJob[Settings], clusters: ClusterSummary, pairs: list[Json]) -> list[Json]:
    """Return a row for each cluster: its noisy size, its share, the pairs it labelled and what it prefers."""
    kept = read_arrays(job.inputs["releases/reward.safetensors"])["clusters"].tolist()
    candidates, scores = read_parquet(job.inputs["candidates.parquet"]), score_candidates(job)
    likes = {
        number: {
            "prefers": tastes.name_taste(traits),
            "traits": traits,
            "likes": _find_clearest_pairs(candidates, scores[..., index]),
        }
        for index, (number, traits) in enumerate(zip(kept, tastes.measure_tastes(job), strict=True))
    }
    labelled = Counter(pair["cluster"] for pair in pairs)
    return [
        {"number": n, "noisy_size": size, "share": share, "pairs": labelled[n], **likes.get(n, {})}
        for n, (size, share) in enumerate(zip(clusters.noisy_sizes, clusters.shares, strict=True))
    ]


def _find_clearest_pairs(candidates: list[Json], scores: Floats) -> list[Json]:
    """Return the pairs of candidates that one cluster's reward tells apart by the widest margin."""
    pairs = [pair for pair in map(pair_best_with_worst, candidates, scores) if pair]
    return sorted(pairs, key=lambda pair: -pair["margin"])[:_LIKES]


def _plot_losses(steps: list[Json]) -> Json:
    """Return a loss curve as the points of an SVG line 300 wide and 100 high, with its end values."""
    losses = np.array([step["loss"] for step in steps])
    heights = 100 - 96 * losses / (losses.max() or 1)
    points = (f"{x:.1f},{y:.1f}" for x, y in zip(np.linspace(0, 300, len(losses)), heights, strict=True))
    return {"points": " ".join(points), "steps": len(losses), "first": losses[0], "last": losses[-1]}
