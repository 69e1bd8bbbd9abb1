"""The figures and files of the report that both recipes share. Each recipe's `report.py` adds its own."""

import math
from collections import Counter
from itertools import groupby
from operator import itemgetter

import numpy as np

from hushtune.base.arrays import Floats
from hushtune.base.files import Json
from hushtune.base.settings import dump_settings
from hushtune.engine.jobs import PublicJob
from hushtune.engine.reports import html
from hushtune.pipelines.text.output import read_ledger_excerpt
from hushtune.pipelines.text.points import Points, QuantizedEmbedder
from hushtune.pipelines.text.quality import compute_frechet_distance, measure_accuracy
from hushtune.pipelines.text.records import join_fields
from hushtune.pipelines.text.settings import Settings
from hushtune.pipelines.text.steering import Examples
from hushtune.privacy.boundary.statement import AMONG_SITES, build_statement

EXAMPLES_SHOWN = 3
"""How many of a label's nearest texts the report quotes, and how many of its furthest."""

_NOT_PROTECTED = (
    "The labels, their quotas and data.about, which are settings. Unless data.other_labels is skip, that no "
    "text has another label. What a generator or the embedder learnt in its own training."
)
_SUMMARY_FIGURES = ("texts", "signal_to_noise", "accuracy", "distance")
# How far out of the noise a release must stand, in its standard errors.
_CLEAR_STANDARD_ERRORS = 3


def save_report(
    job: PublicJob[Settings], metrics: Json, weights: list[list[float]], labels: list[Json]
) -> None:
    """Write `metrics.json`, `summary.json`, `privacy.json` and `report.html`.

    Args:
        job: The `report` stage's job.
        metrics: The figures. Their `recipe` names the folder whose template gives the recipe's own wording.
        weights: The generators' shares of each batch but the last.
        labels: For each label, what `describe_label` returns and whatever the recipe's template reads.
    """
    limits = [*AMONG_SITES, _NOT_PROTECTED] if "federation" in metrics else [_NOT_PROTECTED]
    privacy = build_statement([read_ledger_excerpt(job)], job.budget, limits)
    page = html.render_report(
        "hushtune.pipelines.text", metrics=metrics, privacy=privacy, weights=weights, labels=labels
    )
    html.write_report(job.output, metrics, privacy, page, dump_settings(metrics, _SUMMARY_FIGURES))


def build_overview(settings: Settings, recipe: str, texts: list[Json], weights: list[float]) -> Json:
    """Return the metrics of the recipe, the number of texts, and each generator's texts and last share."""
    counts = Counter(text["generator"] for text in texts)
    return {
        "recipe": recipe,
        "texts": len(texts),
        "generators": {
            generator.model: {"texts": counts[generator.model], "weight": weight}
            for generator, weight in zip(settings.generators, weights, strict=True)
        },
    }


def measure_signal(noisy: Floats, sigma: float) -> Json:
    """Estimate a noisy release's signal-to-noise ratio, and whether it stands out from noise of `sigma`."""
    # Noise alone gives a mean square of sigma^2.
    excess = float(np.mean((noisy / sigma) ** 2)) - 1
    return {
        "noise_sigma": sigma,
        "signal_to_noise": math.sqrt(max(excess, 0)),
        "votes_are_clear": excess > _CLEAR_STANDARD_ERRORS * math.sqrt(2 / noisy.size),
    }


def split_by_batch(texts: list[Json]) -> list[list[Json]]:
    """Split texts that are in the order of writing into a list for each batch."""
    return [list(batch) for _, batch in groupby(texts, itemgetter("batch"))]


def compare_with_test(
    settings: Settings, embedder: QuantizedEmbedder, texts: list[Json], test: list[Json]
) -> Json:
    """Return the synthetic texts' accuracy on the public test and distance to it, in all and by batch."""
    test_points = embedder.embed_records(test)
    batches = [_score_texts(settings, embedder, batch, test, test_points) for batch in split_by_batch(texts)]
    overall = _score_texts(settings, embedder, texts, test, test_points)
    return overall | {"test_texts": len(test), "batches": batches}


def _score_texts(
    settings: Settings, embedder: QuantizedEmbedder, texts: list[Json], test: list[Json], test_points: Points
) -> Json:
    """Return how many texts there are, the test accuracy that they teach, and their distance to the test."""
    return {
        "texts": len(texts),
        "accuracy": measure_accuracy(texts, test, settings.data.fields) if settings.data.labels else None,
        "distance": compute_frechet_distance(embedder.embed_records(texts), test_points),
    }


def summarize_traffic(rounds: list[Json]) -> Json:
    """Add up the bytes, lost sums and dropped sites in each round's facts. It is empty without sites."""
    if "sites" not in rounds[0]:
        return {}
    return {
        "federation": {
            "sites": rounds[0]["sites"],
            "bytes_sent": sum(facts["bytes_from_sites"] + facts["bytes_to_sites"] for facts in rounds),
            "lost_sums": sum(facts["lost_sums"] for facts in rounds),
            "dropped": sorted({name for facts in rounds for name in facts["dropped"]}),
        }
    }


def describe_label(settings: Settings, name: str, texts: list[Json], examples: Examples) -> Json:
    """Return a label's row of the report: its name, its number of texts, and its good and bad examples."""
    return {
        "name": name,
        "texts": sum(text["label"] == name for text in texts),
        "good": [join_fields(text, settings.data.fields) for text in examples.good],
        "bad": [join_fields(text, settings.data.fields) for text in examples.bad],
    }
