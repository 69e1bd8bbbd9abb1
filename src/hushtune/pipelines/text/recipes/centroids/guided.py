"""The centroids recipe's writing. It reads the release alone, so it can be redone with any generator."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from hushtune.base.arrays import Floats, Integers
from hushtune.base.files import Json
from hushtune.engine.jobs import PublicJob
from hushtune.pipelines.text import output
from hushtune.pipelines.text.generators import Generator
from hushtune.pipelines.text.points import Points, QuantizedEmbedder
from hushtune.pipelines.text.recipes.centroids.estimate import NoisySums, estimate_centroids
from hushtune.pipelines.text.recipes.centroids.selection import relabel_strays, select_by_label
from hushtune.pipelines.text.recipes.centroids.words import Vocabulary, list_whole_words
from hushtune.pipelines.text.settings import Settings
from hushtune.pipelines.text.steering import (
    Examples,
    Guidance,
    Tally,
    build_initial_guidance,
    compute_generator_weights,
)
from hushtune.pipelines.text.writing import write_batch

# The share of the texts so far that guides the next batch. `texts.keep` does not, so it rewrites nothing.
_GUIDING_SHARE = 0.6
# How much of those texts' mean is taken off the centroid. With all of it, the words would follow the noise.
_COVERED_SHARE = 0.6
_RECORDED_WORDS = 5


def write_texts(job: PublicJob[Settings]) -> None:
    """Run the `texts` stage: write batches toward the noisy centroids, select among them, and save them."""
    settings = job.settings
    noisy = NoisySums.from_arrays(output.read_release(job))
    generators = output.fetch_generators(job)
    writer = write_all_batches(settings, generators, output.load_release_embedder(job), noisy)
    texts = writer.select_texts(settings.texts.keep, settings.texts.drop_strays)
    output.note_missing_texts(job, writer.pool)
    job.notes.append(f"Kept {len(texts):,} of the {len(writer.pool):,} texts that were written.")
    output.save_texts(job, texts)


def write_all_batches(
    settings: Settings, generators: Sequence[Generator], embedder: QuantizedEmbedder, noisy: NoisySums
) -> "GuidedWriter":
    """Write every batch that the settings ask for, and return the writer that holds the texts."""
    writer = GuidedWriter(settings, generators, embedder, noisy)
    for size in settings.batch_sizes[1:]:
        if size:
            writer.add_batch(size)
    return writer


class GuidedWriter:
    """Grows a pool of synthetic texts toward each label's centroid.

    It writes the first batch when it is made, from the topics alone, as the centroids' prior.
    """

    def __init__(
        self,
        settings: Settings,
        generators: Sequence[Generator],
        embedder: QuantizedEmbedder,
        noisy: NoisySums,
    ) -> None:
        self._settings = settings
        self._generators = generators
        self._embedder = embedder
        self._batches = 0
        self.pool: list[Json] = []
        self._points = self._extend_pool(build_initial_guidance(settings), settings.generate.batch)
        topics = [label["topic"] or settings.data.about for label in settings.labels.values()]
        topic_embeddings = embedder.embed_texts(topics).astype(np.float64)
        self._centroids = estimate_centroids(noisy, topic_embeddings, self._points)

    def add_batch(self, size: int) -> None:
        """Write one more batch into the pool, prompting with words for what each label's texts still lack."""
        new_points = self._extend_pool(self._build_guidance(), size)
        self._points = Points._make(
            np.concatenate([old, new]) for old, new in zip(self._points, new_points, strict=True)
        )

    def select_texts(self, share: float, drop_strays: bool) -> list[Json]:
        """Return the texts that best match the centroids, in the order of writing, with their final labels.

        Args:
            share: The most that a label keeps, as a share of the texts that were written for it.
            drop_strays: Whether to drop or relabel a text that is nearer to another label's centroid.
        """
        selected = zip(self._settings.labels, self._select_rows(share, drop_strays), strict=True)
        labels = {row: name for name, rows in selected for row in rows.tolist()}
        return [self.pool[row] | {"label": labels[row]} for row in sorted(labels)]

    def _extend_pool(self, guidance: Guidance, size: int) -> Points:
        """Write a batch, add it to the pool with the best words of its prompts, and return its points."""
        settings = self._settings
        texts = write_batch(
            settings, self._generators, self.pool, guidance, self._batches, size, settings.seed
        )
        for text in texts:
            words = list(guidance.examples[text["label"]].words or ())
            text["prompt_words"] = " ".join(words[:_RECORDED_WORDS])
        self.pool += texts
        self._batches += 1
        return self._embedder.embed_records(texts)

    def _select_rows(self, share: float, drop_strays: bool) -> list[Integers]:
        """Return the numbers of the pool's texts that each label keeps."""
        labels = relabel_strays(self._points, self._centroids) if drop_strays else self._points.labels
        return select_by_label(self._points, labels, self._centroids, share)

    def _build_guidance(self) -> Guidance:
        """Return the next batch's generator shares, examples and words, from the best texts so far."""
        chosen = self._select_rows(_GUIDING_SHARE, drop_strays=True)
        shown = self._settings.prompts.shown
        examples = {}
        for name, rows, words in zip(self._settings.labels, chosen, self._find_words(chosen), strict=True):
            examples[name] = Examples(good=[self.pool[row] for row in rows[:shown]], words=words)
        # Being chosen counts as one exact vote for a text's generator.
        votes = np.bincount(np.concatenate(chosen), minlength=len(self.pool))[None].astype(np.float64)
        return Guidance(compute_generator_weights(self._settings, self.pool, Tally(votes, 0.0)), examples)

    def _find_words(self, chosen: list[Integers]) -> list[dict[str, float]]:
        """Return each label's words and their chances, for what its chosen texts lack of its centroid."""
        if self._vocabulary is None:
            return [{} for _ in chosen]
        embeddings = self._points.embeddings
        means = np.array([embeddings[rows].sum(axis=0) / max(len(rows), 1) for rows in chosen])
        lacking: Floats = self._centroids - _COVERED_SHARE * means
        if len(lacking) > 1:
            # What all labels lack would give them all the same words.
            lacking = lacking - lacking.mean(axis=0)
        return [self._vocabulary.find_nearest_words(direction) for direction in lacking]

    @cached_property
    def _vocabulary(self) -> Vocabulary | None:
        """The words that prompts may ask for. None if they ask for none, or the embedder reads characters."""
        rule = self._settings.prompts
        words = list_whole_words(self._embedder.folder, rule.vocabulary) if rule.words else []
        return Vocabulary(self._embedder, words) if words else None
