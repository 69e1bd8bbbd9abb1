"""The report stage: `metrics.json`, `privacy.json` and `report.html`, from the release and public texts."""

import math
from collections import Counter
from itertools import groupby
from operator import itemgetter

import numpy as np

from hushtune.base.arrays import Floats
from hushtune.base.files import Json, read_document
from hushtune.base.formats import read_arrays, read_parquet
from hushtune.base.settings import dump_settings
from hushtune.engine.jobs import PublicJob
from hushtune.engine.reports import html
from hushtune.pipelines.text import steering
from hushtune.pipelines.text.inputs import test_texts
from hushtune.pipelines.text.output import EXCERPT, RELEASE, placer_of
from hushtune.pipelines.text.points import Points, QuantizedEmbedder
from hushtune.pipelines.text.quality import compute_frechet_distance, measure_accuracy
from hushtune.pipelines.text.recipes.centroids.estimate import NoisySums
from hushtune.pipelines.text.recipes.wasp.history import collect_pool, decode_rounds, find_latest_tally
from hushtune.pipelines.text.records import joined
from hushtune.pipelines.text.settings import UNLABELLED, Settings
from hushtune.pipelines.text.steering import Examples
from hushtune.privacy.boundary.statement import AMONG_SITES, build_statement
from hushtune.privacy.rows import normalize_rows

_PUBLIC = (
    "The labels, their quotas and data.about, which are settings. Unless data.other_labels is skip, that no "
    "text has another label. What a generator or the embedder learnt in its own training."
)
_FIGURES = ("texts", "signal_to_noise", "accuracy", "distance")
_OF_LABEL = ("texts", "noisy_count", "words")
_NO_SIGNAL = {"noise_sigma": None, "signal_to_noise": 0.0, "votes_are_clear": False}
_EXAMPLES, _WORDS = 3, 5
# How far out of the noise a release must stand, in its standard errors.
_CLEAR = 3


def of_centroids(job: PublicJob[Settings]) -> None:
    settings, noisy, texts = (
        job.settings,
        NoisySums.from_arrays(read_arrays(job.inputs[RELEASE])),
        _texts(job),
    )
    placer, test = placer_of(job), test_texts(settings, job.root)
    weights = [_shares(settings, batch) for batch in _by_batch(texts)]
    metrics = _overview(settings, "centroids", texts, weights[-1]) | _signal(noisy.sums, noisy.sigma)
    metrics |= {"rounds": 1, "count_sigma": noisy.count_sigma, **_traffic([noisy.facts])}
    if test and len(settings.labels) > 1:
        real = placer.embed_records(test)
        nearest = (real.embeddings @ normalize_rows(noisy.sums).T).argmax(axis=1)
        metrics["centroid_accuracy"] = float(np.mean(nearest == real.labels))
    labels = _around_centroids(settings, noisy, texts, placer.embed_records(texts))
    metrics["labels"] = {each["name"]: {key: each[key] for key in _OF_LABEL} for each in labels}
    _write(job, metrics | _against_test(settings, placer, texts, test), weights[:-1], labels)


def of_votes(job: PublicJob[Settings]) -> None:
    settings, rounds, texts = job.settings, decode_rounds(read_arrays(job.inputs[RELEASE])), _texts(job)
    pool, tally = collect_pool(rounds), find_latest_tally(rounds)
    metrics = _overview(settings, "wasp", texts, steering.weights_of(settings, pool, tally).tolist())
    metrics |= _signal(tally.votes[0], tally.sigma) if tally else _NO_SIGNAL
    metrics |= {"rounds": len(rounds), **_traffic([played.facts for played in rounds])}
    if test := test_texts(settings, job.root):
        metrics |= _against_test(settings, placer_of(job), texts, test)
    labels = [
        _of_label(settings, name, texts, steering.examples_of(name, pool, tally, _EXAMPLES))
        for name in settings.labels
    ]
    _write(job, metrics, [played.weights for played in rounds], labels)


def _texts(job: PublicJob[Settings]) -> list[Json]:
    return [{"label": UNLABELLED, **text} for text in read_parquet(job.inputs["texts.parquet"])]


def _write(job: PublicJob[Settings], metrics: Json, weights: list[list[float]], labels: list[Json]) -> None:
    limits = [*(AMONG_SITES if "federation" in metrics else ()), _PUBLIC]
    privacy = build_statement([read_document(job.inputs[EXCERPT])], job.budget, limits)
    page = html.render_report(
        "hushtune.pipelines.text", metrics=metrics, privacy=privacy, weights=weights, labels=labels
    )
    html.write_report(job.output, metrics, privacy, page, dump_settings(metrics, _FIGURES))


def _overview(settings: Settings, recipe: str, texts: list[Json], weights: list[float]) -> Json:
    written = Counter(text["generator"] for text in texts)
    return {
        "recipe": recipe,
        "texts": len(texts),
        "generators": {
            generator.model: {"texts": written[generator.model], "weight": weight}
            for generator, weight in zip(settings.generators, weights, strict=True)
        },
    }


def _signal(noisy: Floats, sigma: float) -> Json:
    # Noise alone gives a mean square of sigma^2.
    excess = float(np.mean((noisy / sigma) ** 2)) - 1
    return {
        "noise_sigma": sigma,
        "signal_to_noise": math.sqrt(max(excess, 0)),
        "votes_are_clear": excess > _CLEAR * math.sqrt(2 / noisy.size),
    }


def _by_batch(texts: list[Json]) -> list[list[Json]]:
    return [list(batch) for _, batch in groupby(texts, itemgetter("batch"))]


def _shares(settings: Settings, texts: list[Json]) -> list[float]:
    written = Counter(text["generator"] for text in texts)
    return [written[generator.model] / len(texts) for generator in settings.generators]


def _against_test(settings: Settings, placer: QuantizedEmbedder, texts: list[Json], test: list[Json]) -> Json:
    if not test:
        return {}
    real = placer.embed_records(test)

    def figures(some: list[Json]) -> Json:
        return {
            "texts": len(some),
            "accuracy": measure_accuracy(some, test, settings.data.fields) if settings.data.labels else None,
            "distance": compute_frechet_distance(placer.embed_records(some), real),
        }

    return figures(texts) | {"test_texts": len(test), "batches": list(map(figures, _by_batch(texts)))}


def _traffic(facts: list[Json]) -> Json:
    if "sites" not in facts[0]:
        return {}
    return {
        "federation": {
            "sites": facts[0]["sites"],
            "bytes_sent": sum(f["bytes_from_sites"] + f["bytes_to_sites"] for f in facts),
            "lost_sums": sum(f["lost_sums"] for f in facts),
            "dropped": sorted({name for f in facts for name in f["dropped"]}),
        }
    }


def _around_centroids(settings: Settings, noisy: NoisySums, texts: list[Json], points: Points) -> list[Json]:
    likeness, labels = np.einsum("nd,nd->n", points.embeddings, noisy.sums[points.labels]), []
    order = np.argsort(-likeness, kind="stable")
    for number, name in enumerate(settings.labels):
        own = [texts[row] for row in order[points.labels[order] == number]]
        words = Counter(word for text in own for word in text["prompt_words"].split()).most_common(_WORDS)
        examples = Examples(own[:_EXAMPLES], own[_EXAMPLES:][::-1][:_EXAMPLES])
        facts = {"noisy_count": round(float(noisy.counts[number])), "words": [word for word, _ in words]}
        labels.append(_of_label(settings, name, own, examples) | facts)
    return labels


def _of_label(settings: Settings, name: str, texts: list[Json], examples: Examples) -> Json:
    good, bad = ([joined(t, settings.data.fields) for t in some] for some in (examples.good, examples.bad))
    return {"name": name, "texts": sum(text["label"] == name for text in texts), "good": good, "bad": bad}
