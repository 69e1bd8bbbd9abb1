"""Each task as a choice among options: a label, an answer's two ends, or a sentence.

A row's options and target follow from that row and the frozen encoder alone. Stored heads are weights on
these very features, so a change to them needs a new version of the stages.
"""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np
from scipy.special import softmax

from hushtune.base.arrays import Floats
from hushtune.base.cache import Cache
from hushtune.base.errors import BadInput
from hushtune.base.files import Json
from hushtune.pipelines.federate.recipes.heads.spans import TokenFeaturizer, find_best_span, normalize_rows
from hushtune.pipelines.federate.records import parse_targets
from hushtune.pipelines.federate.settings import Settings, list_labels

if TYPE_CHECKING:
    from hushtune.models.embedding import Embedder

_SENTENCE_END = re.compile(r"(?<=[.!?])\s+(?=[^a-z\s])|(?<=[\u3002\uff01\uff1f])|\n")
_MOST_SENTENCES = 64
_MOST_CHARACTERS = 100_000
# So many sentences from either end of a text have a feature for their place.
_PLACES = 6


class Options(NamedTuple):
    """What a head chooses among for one record."""

    features: Floats
    """A row for each option. To classify, there is one row, and the head has a row for each label."""
    offsets: Sequence[tuple[int, int]] = ()
    """Where each option starts and ends in the text, in characters."""


class StepLimits(NamedTuple):
    """How far training may move a head."""

    reach: float
    """How far all the steps together move the weights, for a mean gradient as long as the clipping norm."""
    most_noise: float
    """The standard deviation that the noise may give a weight."""


class Task(ABC):
    """Turns records into options that a linear head scores, and the scores into outputs."""

    softmax_axis: ClassVar[int] = 0
    """The axis of the scores along which they compete."""

    def __init__(
        self, folder: Path, max_tokens: int, labels: Sequence[str] = (), cache: Cache | None = None
    ) -> None:
        """Set up the task on the encoder in `folder`. `cache` must be as private as the rows."""
        self.folder = folder
        self.max_tokens = max_tokens
        self.labels = sorted(labels)
        self._cache = cache

    @property
    @abstractmethod
    def step_limits(self) -> StepLimits:
        """How far training may move this task's head."""

    @abstractmethod
    def list_options(self, records: Sequence[Json]) -> list[Options]:
        """Return each record's options, with their features from the frozen encoder."""

    @abstractmethod
    def build_target(self, record: Json, options: Options) -> Floats | None:
        """Return the right choice as probabilities shaped like the scores, or None if there is none."""

    @abstractmethod
    def get_head_shape(self, embedding_width: int) -> tuple[int, int]:
        """Return the shape of this task's head, on an encoder whose embeddings have this width."""

    @abstractmethod
    def build_initial_head(self, centre: Floats) -> Floats:
        """Return the untrained head, given the centre of the domain's embeddings."""

    @abstractmethod
    def choose_output(self, record: Json, options: Options, scores: Floats) -> str:
        """Return the label, answer or summary that the options' scores favour."""

    def get_domain_text(self, record: Json) -> str:
        """Return the part of a record whose embedding tells its domain: by default, its text."""
        return str(record["text"])

    def centre_features(self, features: Floats, centre: Floats) -> Floats:
        """Return the features as the head sees them, given the domain's centre: by default, unchanged."""
        return features

    def compute_gradient(self, features: Floats, target: Floats, head: Floats) -> Floats:
        """Return the gradient of one row's cross-entropy with respect to the head."""
        rows = features.astype(np.float64)
        return (softmax(rows @ head.T, self.softmax_axis) - target).T @ rows

    def check_encoder(self) -> int:
        """Run the task on a made-up row that fills the encoder, and return the width of an embedding.

        Raises:
            BadInput: If the encoder cannot do the task on so many tokens.
        """
        text = "rain " * self.max_tokens
        try:
            self.list_options([{"text": text, "question": "Does it?"}])
            embedding = self.embed_texts([text])[0]
            self.build_initial_head(embedding)
        except (IndexError, RuntimeError, TypeError):
            raise BadInput(
                f"heads.encoder cannot do this task on {self.max_tokens} tokens (heads.max_tokens)."
            ) from None
        return len(embedding)

    def embed_texts(self, texts: Sequence[str]) -> Floats:
        """Return the encoder's unit-length embedding of each text."""
        return self._embedder.embed([""] * len(texts), texts).astype(np.float64)

    @cached_property
    def _embedder(self) -> "Embedder":
        """The encoder as a sentence embedder, which is loaded on first use."""
        from hushtune.models.embedding import Embedder

        return Embedder(self.folder, self.max_tokens, prompt="auto")


class Classify(Task):
    """Chooses a label, from the text's embedding."""

    softmax_axis = 1
    _INITIAL_SCALE = 10.0
    _BIAS_FEATURE = 0.1

    @property
    def step_limits(self) -> StepLimits:
        """How far training may move the head: further with more labels."""
        return StepLimits(reach=1000 * len(self.labels) ** 0.5, most_noise=1.3)

    def list_options(self, records: Sequence[Json]) -> list[Options]:
        """Return each record's embedding, as its one row of features."""
        return [Options(row[None]) for row in self.embed_texts([record["text"] for record in records])]

    def centre_features(self, features: Floats, centre: Floats) -> Floats:
        """Return the embedding's direction from the domain's centre, and a constant for the bias.

        What all of a domain's texts have in common would use up the clipping norm.
        """
        return np.append(normalize_rows(features - centre), self._BIAS_FEATURE)[None]

    def build_target(self, record: Json, options: Options) -> Floats | None:
        """Return the record's label as a one-hot row, or None if it has no label that is listed."""
        own = parse_targets(record)[:1]
        target = np.array([[label in own for label in self.labels]], np.float64)
        return target if target.any() else None

    def get_head_shape(self, embedding_width: int) -> tuple[int, int]:
        """Return a row for each label, with a weight for each coordinate and one for the bias."""
        return len(self.labels), embedding_width + 1

    def build_initial_head(self, centre: Floats) -> Floats:
        """Return a head that picks the label whose name is nearest to the text.

        A label's name, which is public, says where its texts lie. A number or a code says nothing.
        """
        names = [re.sub(r"[\W_]+", " ", label) for label in self.labels]
        vectors = self.embed_texts(names)
        has_word = np.array([re.search(r"[^\W\d]{3}", name) is not None for name in names])
        weights = (vectors - vectors.mean(axis=0)) * has_word[:, None]
        return self._INITIAL_SCALE * np.pad(weights, ((0, 0), (0, 1)))

    def choose_output(self, record: Json, options: Options, scores: Floats) -> str:
        """Return the label with the highest score."""
        return self.labels[int(scores.argmax())]


class Answer(Task):
    """Chooses the first and the last token of the answer to a question."""

    @property
    def step_limits(self) -> StepLimits:
        """How far training may move the head."""
        return StepLimits(reach=300, most_noise=0.6)

    def get_domain_text(self, record: Json) -> str:
        """Return the record's question, whose embedding tells its domain."""
        return str(record["question"])

    def list_options(self, records: Sequence[Json]) -> list[Options]:
        """Return the tokens of each record's text, with their features."""
        return [Options(*self._featurizer.featurize(record)) for record in records]

    def build_target(self, record: Json, options: Options) -> Floats | None:
        """Return two columns that mark the answer's first and last token, or None if either is lacking.

        Where windows overlap, a token's copies share its mark.
        """
        targets = parse_targets(record)
        if not targets or not options.offsets:
            return None
        left, right = np.array(options.offsets).T
        first, last = record["start"], record["start"] + len(targets[0]) - 1
        ends = np.column_stack([(left <= place) & (place < right) for place in (first, last)])
        return ends / ends.sum(axis=0) if ends.any(axis=0).all() else None

    def get_head_shape(self, embedding_width: int) -> tuple[int, int]:
        """Return a row for the answer's start and one for its end, with a weight for each token feature."""
        return 2, self._featurizer.width

    def build_initial_head(self, centre: Floats) -> Floats:
        """Return a head of zeros."""
        return np.zeros(self.get_head_shape(len(centre)))

    def choose_output(self, record: Json, options: Options, scores: Floats) -> str:
        """Return the short span of the text whose two ends score highest."""
        return str(record["text"][find_best_span(scores, options.offsets)])

    @cached_property
    def _featurizer(self) -> TokenFeaturizer:
        """The encoder as a source of token features, which is loaded on first use."""
        return TokenFeaturizer(self.folder, self.max_tokens, self._cache)


class Summarise(Task):
    """Chooses one sentence of a text as its summary."""

    _SHARPNESS = 20

    @property
    def step_limits(self) -> StepLimits:
        """How far training may move the head."""
        return StepLimits(reach=100, most_noise=0.25)

    def get_domain_text(self, record: Json) -> str:
        """Return the text's first sentence, whose embedding tells its domain."""
        start, end = find_sentences(record["text"])[0]
        return str(record["text"][start:end])

    def list_options(self, records: Sequence[Json]) -> list[Options]:
        """Return the sentences of each record's text, with their features."""
        all_offsets = [find_sentences(record["text"]) for record in records]
        all_sentences = [
            [record["text"][start:end] for start, end in offsets]
            for record, offsets in zip(records, all_offsets, strict=True)
        ]
        vectors = iter(self.embed_texts([sentence for sentences in all_sentences for sentence in sentences]))
        options = []
        for sentences, offsets in zip(all_sentences, all_offsets, strict=True):
            own_vectors = np.array([next(vectors) for _ in sentences])
            options.append(Options(_featurize_sentences(sentences, own_vectors), offsets))
        return options

    def build_target(self, record: Json, options: Options) -> Floats | None:
        """Return a probability for each sentence, highest for those that share the summary's words.

        A record with no summary gives None.
        """
        targets = parse_targets(record)
        if not targets:
            return None
        summary = _count_words(targets[0][:_MOST_CHARACTERS])
        overlaps = []
        for start, end in options.offsets:
            sentence = _count_words(record["text"][start:end])
            overlaps.append(2 * (sentence & summary).total() / max(sentence.total() + summary.total(), 1))
        return softmax(self._SHARPNESS * np.array(overlaps))[:, None]

    def get_head_shape(self, embedding_width: int) -> tuple[int, int]:
        """Return one row, with a weight for each of a sentence's cues and for each coordinate."""
        return 1, 2 * _PLACES + 3 + embedding_width

    def build_initial_head(self, centre: Floats) -> Floats:
        """Return a head that picks the first sentence."""
        return np.eye(*self.get_head_shape(len(centre))) / 2

    def choose_output(self, record: Json, options: Options, scores: Floats) -> str:
        """Return the sentence with the highest score."""
        start, end = options.offsets[int(scores.argmax())]
        return str(record["text"][start:end])


TASKS: dict[str, type[Task]] = {"classify": Classify, "answer": Answer, "summarise": Summarise}


def build_task(settings: Settings, site: str, folder: Path, cache: Cache | None = None) -> Task:
    """Return the `Task` that a site's settings name, on the encoder in `folder`."""
    member = settings.sites[site]
    return TASKS[member["task"]](folder, settings.heads.max_tokens, list_labels(member), cache)


def find_sentences(text: str) -> list[tuple[int, int]]:
    """Return where each of a text's first sentences starts and ends. There is always at least one."""
    text = text[:_MOST_CHARACTERS]
    breaks = [match.span() for match in _SENTENCE_END.finditer(text)]
    starts = [0, *(end for _, end in breaks)]
    ends = [*(start for start, _ in breaks), len(text)]
    sentences = [(start, end) for start, end in zip(starts, ends, strict=True) if text[start:end].strip()]
    return sentences[:_MOST_SENTENCES] or [(0, len(text))]


def _featurize_sentences(sentences: list[str], vectors: Floats) -> Floats:
    """Return each sentence's place from either end, length, centrality and embedding less the mean."""
    places = np.eye(len(sentences), _PLACES)
    mean = vectors.mean(axis=0)
    lengths = np.log([len(sentence) / 150 + 0.1 for sentence in sentences])
    cues = [places / 2, places[::-1] / 2, lengths / 2, np.minimum(lengths**2, 2) / 2, 2 * vectors @ mean]
    return np.column_stack([*cues, vectors - mean]).astype(np.float16)


def _count_words(text: str) -> Counter[str]:
    """Count how often each word occurs in a text, ignoring case."""
    return Counter(re.findall(r"\w+", text.lower()))
