"""The centroids recipe's writing. It reads the release alone, so it can be redone with any generator."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from hushtune.base.arrays import Floats, Integers
from hushtune.base.files import Json
from hushtune.pipelines.text import steering
from hushtune.pipelines.text.generators import Generator
from hushtune.pipelines.text.points import Points, QuantizedEmbedder
from hushtune.pipelines.text.recipes.centroids.estimate import NoisySums, estimate_centroids
from hushtune.pipelines.text.recipes.centroids.selection import labels_by_centroid, selected
from hushtune.pipelines.text.recipes.centroids.words import Vocabulary, whole_words
from hushtune.pipelines.text.recipes.wasp.history import Tally
from hushtune.pipelines.text.settings import Settings
from hushtune.pipelines.text.steering import Examples, Guidance
from hushtune.pipelines.text.writing import written_batch

# The share of the texts so far that guides the next batch. `texts.keep` does not, so it rewrites nothing.
_GUIDING = 0.6
# How much of those texts' mean is taken off the centroid. With all of it, the words would follow the noise.
_COVERED = 0.6
_RECORDED_WORDS = 5


class GuidedWriter:
    """It writes the first batch when it is made, from the topics alone, as the centroids' prior."""

    def __init__(
        self, settings: Settings, generators: Sequence[Generator], placer: QuantizedEmbedder, noisy: NoisySums
    ) -> None:
        self._settings, self._generators, self._placer = settings, generators, placer
        self.pool = self._batch([], steering.unguided(settings), 0, settings.generate.batch)
        self._points, self._batches = placer.embed_records(self.pool), 1
        topics = placer.embedded(
            [label["topic"] or settings.data.about for label in settings.labels.values()]
        )
        self._centroids = estimate_centroids(noisy, topics.astype(np.float64), self._points)

    def write(self, size: int) -> None:
        """One more batch, with words for what each label's texts still lack."""
        texts = self._batch(self.pool, self._guidance(), self._batches, size)
        both = zip(self._points, self._placer.embed_records(texts), strict=True)
        self._points = Points._make(np.concatenate([old, new]) for old, new in both)
        self.pool, self._batches = self.pool + texts, self._batches + 1

    def kept(self, share: float, drop_strays: bool) -> list[Json]:
        """In the order of writing, each with the label that it ends with."""
        names = zip(self._settings.labels, self._selected(share, drop_strays), strict=True)
        label_of = {row: name for name, rows in names for row in rows.tolist()}
        return [self.pool[row] | {"label": label_of[row]} for row in sorted(label_of)]

    def _batch(self, pool: list[Json], guidance: Guidance, number: int, size: int) -> list[Json]:
        settings = self._settings
        texts = written_batch(settings, self._generators, pool, guidance, number, size, settings.seed)
        words = {name: list(some.words or ())[:_RECORDED_WORDS] for name, some in guidance.examples.items()}
        return [text | {"prompt_words": " ".join(words[text["label"]])} for text in texts]

    def _selected(self, share: float, drop_strays: bool) -> list[Integers]:
        labels = labels_by_centroid(self._points, self._centroids) if drop_strays else self._points.labels
        return selected(self._points, labels, self._centroids, share)

    def _guidance(self) -> Guidance:
        chosen = self._selected(_GUIDING, drop_strays=True)
        # Being chosen counts as one exact vote.
        votes = np.bincount(np.concatenate(chosen), minlength=len(self.pool))[None].astype(np.float64)
        shown = self._settings.prompts.shown
        examples = {
            name: Examples(good=[self.pool[row] for row in rows[:shown]], words=words)
            for name, rows, words in zip(self._settings.labels, chosen, self._words(chosen), strict=True)
        }
        return Guidance(steering.weights_of(self._settings, self.pool, Tally(votes, 0.0)), examples)

    def _words(self, chosen: list[Integers]) -> list[dict[str, float]]:
        if self._vocabulary is None:
            return [{} for _ in chosen]
        embeddings = self._points.embeddings
        means = np.array([embeddings[rows].sum(axis=0) / max(len(rows), 1) for rows in chosen])
        lacking: Floats = self._centroids - _COVERED * means
        # What all labels lack would give them all the same words.
        shared = lacking.mean(axis=0) if len(lacking) > 1 else 0
        return [self._vocabulary.toward(direction) for direction in lacking - shared]

    @cached_property
    def _vocabulary(self) -> Vocabulary | None:
        """An embedder that reads characters has no words."""
        rule = self._settings.prompts
        words = whole_words(self._placer.folder, rule.vocabulary) if rule.words else []
        return Vocabulary(self._placer, words) if words else None


def write_all_batches(
    settings: Settings, generators: Sequence[Generator], placer: QuantizedEmbedder, noisy: NoisySums
) -> GuidedWriter:
    writer = GuidedWriter(settings, generators, placer, noisy)
    for size in filter(None, settings.batch_sizes[1:]):
        writer.write(size)
    return writer
