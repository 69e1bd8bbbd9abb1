"""The `report` stage of the `centroids` recipe. It reads the release, the texts and the public test."""

from collections import Counter

import numpy as np

from hushtune.base.files import Json
from hushtune.engine.jobs import PublicJob
from hushtune.pipelines.text import output, report
from hushtune.pipelines.text.inputs import read_test_texts
from hushtune.pipelines.text.points import Points
from hushtune.pipelines.text.recipes.centroids.estimate import NoisySums
from hushtune.pipelines.text.settings import Settings
from hushtune.pipelines.text.steering import Examples
from hushtune.privacy.rows import normalize_rows

_LABEL_METRICS = ("texts", "noisy_count", "words")
_WORDS_SHOWN = 5


def write_report(job: PublicJob[Settings]) -> None:
    """Run the `report` stage: measure the release's signal and the texts' quality, and save the report."""
    settings = job.settings
    noisy = NoisySums.from_arrays(output.read_release(job))
    texts = output.read_saved_texts(job)
    embedder = output.load_release_embedder(job)
    test = read_test_texts(settings, job.root)
    shares = [_count_generator_shares(settings, batch) for batch in report.split_by_batch(texts)]

    metrics = report.build_overview(settings, "centroids", texts, shares[-1])
    metrics |= report.measure_signal(noisy.sums, noisy.sigma)
    metrics |= {"rounds": 1, "count_sigma": noisy.count_sigma, **report.summarize_traffic([noisy.facts])}
    if test and len(settings.labels) > 1:
        metrics["centroid_accuracy"] = _measure_centroid_accuracy(noisy, embedder.embed_records(test))
    labels = _describe_labels(settings, noisy, texts, embedder.embed_records(texts))
    metrics["labels"] = {label["name"]: {key: label[key] for key in _LABEL_METRICS} for label in labels}
    if test:
        metrics |= report.compare_with_test(settings, embedder, texts, test)
    report.save_report(job, metrics, shares[:-1], labels)


def _count_generator_shares(settings: Settings, texts: list[Json]) -> list[float]:
    """Return the share of these texts that each generator wrote."""
    counts = Counter(text["generator"] for text in texts)
    return [counts[generator.model] / len(texts) for generator in settings.generators]


def _measure_centroid_accuracy(noisy: NoisySums, test: Points) -> float:
    """Return the share of the test texts whose nearest noisy sum is that of their own label."""
    nearest = (test.embeddings @ normalize_rows(noisy.sums).T).argmax(axis=1)
    return float(np.mean(nearest == test.labels))


def _describe_labels(settings: Settings, noisy: NoisySums, texts: list[Json], points: Points) -> list[Json]:
    """Return each label's row of the report: its nearest and furthest texts, noisy count and prompt words."""
    similarity = np.einsum("nd,nd->n", points.embeddings, noisy.sums[points.labels])
    order = np.argsort(-similarity, kind="stable")
    shown = report.EXAMPLES_SHOWN
    labels = []
    for number, name in enumerate(settings.labels):
        nearest_first = [texts[row] for row in order[points.labels[order] == number]]
        examples = Examples(good=nearest_first[:shown], bad=nearest_first[shown:][::-1][:shown])
        words = Counter(word for text in nearest_first for word in text["prompt_words"].split())
        label = report.describe_label(settings, name, nearest_first, examples)
        label["noisy_count"] = round(float(noisy.counts[number]))
        label["words"] = [word for word, _ in words.most_common(_WORDS_SHOWN)]
        labels.append(label)
    return labels
