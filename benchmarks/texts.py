"""The text pipeline against controls with no private data: python benchmarks/texts.py DATA DOMAIN

It runs the real writing and noise at epsilon 4, with no vault. The seed settles the private sample, the
prompts and the sampling, and the noise is always fresh. Tune on `tuning` alone.
"""

import argparse
import gzip
import json
import random
import tempfile
from collections import Counter
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import text_rivals
from scipy import stats

from hushtune.base.cache import Cache
from hushtune.base.context import Context, activate
from hushtune.base.files import Json
from hushtune.base.settings import parse_overrides, set_value, validate
from hushtune.engine.jobs import draw_without_storing
from hushtune.models import hub
from hushtune.pipelines.text.generators import Generator, LocalGenerator
from hushtune.pipelines.text.points import Points, QuantizedEmbedder
from hushtune.pipelines.text.quality import compute_frechet_distance, measure_accuracy
from hushtune.pipelines.text.recipes.centroids import guided
from hushtune.pipelines.text.recipes.centroids.estimate import NoisySums
from hushtune.pipelines.text.recipes.centroids.private import release_label_sums
from hushtune.pipelines.text.recipes.wasp import private
from hushtune.pipelines.text.recipes.wasp.evolution import run_voting_rounds, write_next_batch
from hushtune.pipelines.text.recipes.wasp.history import Round, collect_pool, find_latest_tally
from hushtune.pipelines.text.recipes.wasp.selection import find_strays
from hushtune.pipelines.text.settings import UNLABELLED, Settings
from hushtune.privacy.mechanisms.allowance import Allowance
from hushtune.privacy.noise import Noise
from hushtune.privacy.rows import normalize_rows

MODELS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "google/flan-t5-small"]
CONTROLS = ("topics", "public")
ROWS = (*CONTROLS, "real", "classifier:1000", "centroids:1000")
HELP = """topics: prompts with the topics alone. public: the centroids recipe with no private text.
With :N for so many private texts: centroids, wasp, clusters (votes on clusters of candidates), popri
(centroids, with a generator tuned by DPO), classifier (the nearest noisy centroid), real (those texts, with
no privacy)."""


class Domain(NamedTuple):
    about: str
    train: list[Json]
    test: list[Json]


def rows_of(path: Path) -> list[Json]:
    with gzip.open(path) as lines:
        return list(map(json.loads, lines))


def banking(data: Path, tuning: bool) -> Domain:
    """Twenty intents, drawn once among those that have 120 texts. Tuning takes others, and no test text."""
    train, test = (rows_of(data / f"text/banking77_{part}.jsonl.gz") for part in ("train", "test"))
    large = sorted(name for name, count in Counter(text["label"] for text in train).items() if count >= 120)
    intents = random.Random(0).sample(large, 20)
    if not tuning:
        intents = random.Random(0).sample([name for name in large if name not in intents], 20)
    train, test = ([text for text in texts if text["label"] in intents] for texts in (train, test))
    if tuning:
        train, test = [text for n, text in enumerate(train) if n % 3], train[::3]
    return Domain("a customer's question to a bank", train, test)


def squad(data: Path) -> Domain:
    """Questions, by their article. Those on every fourth passage are the test."""
    rows = [row for part in ("train", "test") for row in rows_of(data / f"text/squad2_{part}.jsonl.gz")]
    aside = set(list(dict.fromkeys(row["context"] for row in rows))[::4])
    train, test = (
        [{"text": r["question"], "label": r["title"]} for r in rows if (r["context"] in aside) == is_test]
        for is_test in (False, True)
    )
    return Domain("a quiz question", train, test)


class Study:
    def __init__(self, domain: Domain, cache: Cache | None, changes: Json) -> None:
        labels = sorted({text["label"] for text in domain.train})
        params = {
            "data": {"name": "study", "private": "none", "labels": labels, "about": domain.about},
            "privacy": {"epsilon": 4, "delta": 1e-5},
            "generators": MODELS,
            "generate": {"batch": 200, "max_tokens": 24},
            "prompts": {"shown": 2, "per_label": 1},
        }
        for key, value in changes.items():
            set_value(params, key, value)
        self.settings, self.train, self.test = validate(Settings, params), domain.train, domain.test
        if not self.settings.data.labels:
            self.train, self.test = ([t | {"label": UNLABELLED} for t in some] for some in domain[1:])
        self.generators = [
            LocalGenerator(g.model, hub.fetch(g.model, Path()), cache) for g in self.settings.generators
        ]
        with activate(replace(Context(), vectors=cache)):
            self.placer = QuantizedEmbedder(self.settings, hub.fetch(self.settings.embed.model, Path()))
        self.real = self.placer.embed_records(self.test)

    def run(self, row: str, seed: int) -> list[float]:
        """The accuracy, the distance and the count of texts."""
        method, _, size = row.partition(":")
        sample = random.Random(seed).sample(self.train, int(size or 1000))
        settings, voters = self.settings.model_copy(update={"seed": seed}), self.placer.embed_records(sample)
        if method == "classifier":
            nearest = (self.real.embeddings @ normalize_rows(self.sums(voters).sums).T).argmax(axis=1)
            return [100 * np.mean(nearest == self.real.labels), np.nan, 0]
        write = {"topics": self.topics, "public": self.public, "centroids": self.centroids, "wasp": self.wasp}
        write |= {"clusters": self.clusters, "popri": self.popri}
        texts = sample if method == "real" else write[method](settings, voters)
        distance = compute_frechet_distance(self.placer.embed_records(texts), self.real)
        return [100 * measure_accuracy(texts, self.test, ["text"]), distance, len(texts)]

    def allowance(self) -> Allowance:
        return Allowance(private.calibrate_release_events(self.settings)["votes"][0], Noise())

    def sums(self, voters: Points) -> NoisySums:
        return release_label_sums(voters, len(self.settings.labels), self.allowance())

    def topics(self, settings: Settings, _: Points) -> list[Json]:
        rounds: list[Round] = []
        for size in settings.batch_sizes:
            rounds.append(
                Round(write_next_batch(settings, self.generators, rounds, size, settings.seed)[0], [], None)
            )
        return collect_pool(rounds)

    def public(self, settings: Settings, voters: Points) -> list[Json]:
        """With no count, a centroid is its public guess."""
        labels, width = len(settings.labels), voters.vectors.shape[1]
        return self.guided(settings, NoisySums(np.zeros((labels, width)), np.zeros(labels), 1, 1, {}))

    def centroids(self, settings: Settings, voters: Points) -> list[Json]:
        return self.guided(settings, self.sums(voters))

    def clusters(self, settings: Settings, voters: Points) -> list[Json]:
        pool = self.topics(settings, voters)
        rows = text_rivals.by_cluster_votes(
            self.placer.embed_records(pool), voters, self.allowance(), settings.seed
        )
        return [pool[row] for row in rows]

    def popri(self, settings: Settings, voters: Points) -> list[Json]:
        noisy, folder = self.sums(voters), hub.fetch(settings.generators[0].model, Path())
        with tempfile.TemporaryDirectory() as work:
            tuned = text_rivals.popri(settings, folder, self.placer, noisy, Path(work))
            return self.guided(settings, noisy, [tuned, *self.generators[1:]])

    def guided(
        self, settings: Settings, noisy: NoisySums, tuned: list[Generator] | None = None
    ) -> list[Json]:
        writer = guided.write_all_batches(settings, tuned or self.generators, self.placer, noisy)
        return writer.select_texts(settings.texts.keep, settings.texts.drop_strays)

    def wasp(self, settings: Settings, voters: Points) -> list[Json]:
        voting, place = (
            private.CentralVoters(voters, settings.votes, self.allowance()),
            self.placer.embed_records,
        )
        rounds = run_voting_rounds(
            settings, self.generators, place, voting, draw_without_storing, settings.seed
        )
        last, _ = write_next_batch(settings, self.generators, rounds, settings.batch_sizes[-1], settings.seed)
        written = collect_pool(rounds) + last
        return list(compress(written, ~find_strays(place(written), find_latest_tally(rounds))))


def interval(gains: np.ndarray) -> str:
    """Student's, over the seeds."""
    half = stats.t.ppf(0.975, len(gains) - 1) * stats.sem(gains)
    return f"{gains.mean():+.1f} ({gains.mean() - half:+.1f} to {gains.mean() + half:+.1f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("domain", choices=["banking", "squad", "tuning"])
    parser.add_argument("rows", nargs="*", default=ROWS, help=HELP)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--cache", type=Path, help="a folder that keeps texts and embeddings between runs")
    parser.add_argument("--set", action="append", default=[])
    arguments = parser.parse_args()
    data, name, scores = arguments.data, arguments.domain, {}
    domain = squad(data) if name == "squad" else banking(data, name == "tuning")
    study = Study(domain, arguments.cache and Cache(arguments.cache), parse_overrides(arguments.set))
    for row in arguments.rows:
        scores[row], distances, texts = np.array([study.run(row, seed) for seed in range(arguments.seeds)]).T
        controls = [each for each in CONTROLS if each in scores and each != row and arguments.seeds > 1]
        print(
            f"{row}: accuracy {scores[row].mean():.1f} {scores[row].round(1)}, "
            f"distance {distances.mean():.3f} {distances.round(3)}, {texts.mean():.0f} texts",
            *(f"over {each} {interval(scores[row] - scores[each])}" for each in controls),
            sep=", ",
            flush=True,
        )


if __name__ == "__main__":
    main()
