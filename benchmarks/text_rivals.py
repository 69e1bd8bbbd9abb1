"""Two other ways to spend the text pipeline's budget, which texts.py sets beside the default."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
from sklearn.cluster import KMeans

from hushtune.base.arrays import Floats, Integers
from hushtune.base.files import Json
from hushtune.models import chat
from hushtune.models.lines import LineWriter
from hushtune.models.replies import Sampling
from hushtune.models.tuning import Phase, Tuner
from hushtune.pipelines.text.generators import LocalGenerator
from hushtune.pipelines.text.points import Points, QuantizedEmbedder
from hushtune.pipelines.text.recipes.centroids.estimate import NoisySums, estimate_centroids
from hushtune.pipelines.text.settings import Settings
from hushtune.privacy.mechanisms.allowance import Allowance
from hushtune.privacy.mechanisms.histograms import noisy_histograms
from hushtune.privacy.rows import normalize_rows

CLUSTERS = 4
ROUNDS, DRAFTS, PAIRS, LEARNING_RATE, BETA = 4, 20, 4, 5e-4, 0.1


def by_cluster_votes(pool: Points, voters: Points, allowance: Allowance, seed: int) -> Integers:
    """Each private text votes for the nearest cluster of its label's candidates. A candidate is then drawn
    as often as its cluster's noisy votes say."""
    cluster, vote = np.zeros(len(pool.labels), np.int64), np.zeros(len(voters.labels), np.int64)
    for label in np.unique(pool.labels):
        own, theirs = pool.labels == label, voters.labels == label
        means = KMeans(CLUSTERS, random_state=seed).fit(pool.embeddings[own])
        cluster[own] = label * CLUSTERS + means.labels_
        vote[theirs] = label * CLUSTERS + means.predict(voters.embeddings)[theirs]
    votes = np.maximum(noisy_histograms([vote], [cluster.max() + 1], allowance, 1)[0], 0)
    weights = votes[cluster] / np.bincount(cluster)[cluster] + 1e-9
    # Every label keeps its number of texts.
    weights *= (np.bincount(pool.labels) / np.bincount(pool.labels, weights))[pool.labels]
    return np.repeat(np.arange(len(weights)), np.diff(np.rint(weights.cumsum()), prepend=0).astype(int))


class Tuned(LocalGenerator):
    def __init__(self, name: str, folder: Path, adapter: Path | None) -> None:
        super().__init__(name, folder, cache=None)
        self._adapter = adapter

    @cached_property
    def _writer(self) -> LineWriter:
        writer = LineWriter(self._folder)
        writer._model = chat.load_model(self._folder, self._adapter)
        return writer


def popri(settings: Settings, folder: Path, placer: QuantizedEmbedder, noisy: NoisySums, work: Path) -> Tuned:
    """The first generator after rounds of DPO on its own lines (Hou et al., ICML 2025).

    POPri's score is a line's mean cosine to the private texts. That is its product with their centroid,
    so one noisy sum scores every round.
    """
    name, topics = settings.generators[0].model, [label["topic"] for label in settings.labels.values()]
    prompts = [f"Write {settings.data.about} about {topic}." for topic in topics]
    adapter, centroids = None, None
    for number in range(ROUNDS):
        sampling = Sampling(
            settings.generate.max_tokens, DRAFTS, 1.0, seed := settings.seed * ROUNDS + number
        )
        drafts = Tuned(name, folder, adapter)._writer.batches(prompts, sampling)
        lines = {prompt: sorted(set(some) - {""}) for batch in drafts for prompt, some in batch.items()}
        labelled = zip(settings.labels, prompts, strict=True)
        points = placer.embed_records([{"text": line, "label": n} for n, p in labelled for line in lines[p]])
        if centroids is None:
            centroids = normalize_rows(
                estimate_centroids(noisy, placer.embed_texts(topics).astype(np.float64), points)
            )
        scores = (points.embeddings * centroids[points.labels]).sum(axis=1)
        pairs = [p for n, q in enumerate(prompts) for p in pairs_of(q, lines[q], scores[points.labels == n])]
        tuner = Tuner(folder, lora_rank=16, batch_size=8, max_tokens=256, seed=seed, start=adapter)
        tuner.train_dpo(pairs, Phase(1, LEARNING_RATE), BETA)
        tuner.save(adapter := work / str(number), name, "main")
    return Tuned(name, folder, adapter)


def pairs_of(prompt: str, lines: Sequence[str], scores: Floats) -> list[Json]:
    """The best against the middling, as in the paper. A line ends at its closing quotation mark."""
    ranked = [f'"{lines[row]}"' for row in np.argsort(-scores)]
    sides = zip(ranked[: min(PAIRS, len(ranked) // 2)], ranked[len(ranked) // 2 :], strict=False)
    return [{"prompt": prompt, "chosen": a, "rejected": b, "cut_off": [True, True]} for a, b in sides]
