"""Each task as a choice among options: a label, an answer's two ends, or a sentence.

A row's options and target follow from that row and the frozen encoder alone. Stored heads are weights on
these very features, so a change to them needs a new version of the stages.
"""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np
from scipy.special import softmax

from hushtune.base.arrays import Floats
from hushtune.base.cache import Cache
from hushtune.base.errors import BadInput
from hushtune.base.files import Json
from hushtune.models.embedding import Embedder
from hushtune.pipelines.federate.recipes.heads import spans
from hushtune.pipelines.federate.records import parse_targets
from hushtune.pipelines.federate.settings import Settings, labels_of

_SENTENCE_END = re.compile(r"(?<=[.!?])\s+(?=[^a-z\s])|(?<=[\u3002\uff01\uff1f])|\n")
_MOST_SENTENCES, _MOST_CHARACTERS, _PLACES = 64, 100_000, 6


class Options(NamedTuple):
    features: Floats
    """A row for each option. To classify, there is one row, and the head has a row for each label."""
    parts: Sequence[tuple[int, int]] = ()
    """Where each option lies in the text."""


class Steps(NamedTuple):
    reach: float
    """How far all the steps together move the weights, for a mean gradient as long as the clipping norm."""
    most_noise: float
    """The standard deviation that the noise may give a weight."""
    l2_clip_norm: float = 0.5


class Task:
    axis: ClassVar[int] = 0
    """Of the scores, along which they compete."""

    def __init__(
        self, folder: Path, max_tokens: int, labels: Sequence[str] = (), cache: Cache | None = None
    ) -> None:
        """`cache` must be as private as the rows."""
        self._cache = cache
        self.folder, self.max_tokens, self.labels = folder, max_tokens, sorted(labels)

    @property
    def steps(self) -> Steps:
        raise NotImplementedError

    def subject(self, record: Json) -> str:
        """The text that tells the row's domain."""
        return str(record["text"])

    def options(self, records: Sequence[Json]) -> list[Options]:
        raise NotImplementedError

    def target(self, record: Json, options: Options) -> Floats | None:
        """Shaped as the scores are. None for a row that teaches nothing."""
        raise NotImplementedError

    def centred(self, features: Floats, centre: Floats) -> Floats:
        return features

    def start(self, centre: Floats) -> Floats:
        """The untrained head."""
        raise NotImplementedError

    def output(self, record: Json, options: Options, scores: Floats) -> str:
        raise NotImplementedError

    def gradient(self, features: Floats, target: Floats, head: Floats) -> Floats:
        """Of the cross-entropy."""
        rows = features.astype(np.float64)
        return (softmax(rows @ head.T, self.axis) - target).T @ rows

    def try_out(self) -> int:
        """On a made-up row that fills the encoder. Returns the width of an embedding."""
        text = "rain " * self.max_tokens
        try:
            self.options([{"text": text, "question": "Does it?"}])
            self.start(centre := self.embedded([text])[0])
        except (IndexError, RuntimeError, TypeError):
            raise BadInput(
                f"heads.encoder cannot do this task on {self.max_tokens} tokens (heads.max_tokens)."
            ) from None
        return len(centre)

    def embedded(self, texts: Sequence[str]) -> Floats:
        return self._embedder.embed([""] * len(texts), texts).astype(np.float64)

    @cached_property
    def _embedder(self) -> Embedder:
        return Embedder(self.folder, self.max_tokens, prompt="auto")


class Classify(Task):
    axis, _START, _BIAS = 1, 10.0, 0.1

    @property
    def steps(self) -> Steps:
        return Steps(reach=1000 * len(self.labels) ** 0.5, most_noise=1.3)

    def options(self, records: Sequence[Json]) -> list[Options]:
        return [Options(row[None]) for row in self.embedded([record["text"] for record in records])]

    def centred(self, features: Floats, centre: Floats) -> Floats:
        """What all of a domain's texts have in common would use up the clipping norm."""
        return np.append(spans.unit_length(features - centre), self._BIAS)[None]

    def target(self, record: Json, options: Options) -> Floats | None:
        own = parse_targets(record)[0]
        target = np.array([[label == own for label in self.labels]], np.float64)
        return target if target.any() else None

    def start(self, centre: Floats) -> Floats:
        """A label's name, which is public, says where its texts lie. A number or a code says nothing."""
        names = [re.sub(r"[\W_]+", " ", label) for label in self.labels]
        vectors = self.embedded(names)
        speaks = np.array([re.search(r"[^\W\d]{3}", name) is not None for name in names])[:, None]
        return self._START * np.pad((vectors - vectors.mean(axis=0)) * speaks, ((0, 0), (0, 1)))

    def output(self, record: Json, options: Options, scores: Floats) -> str:
        return self.labels[int(scores.argmax())]


class Answer(Task):
    @property
    def steps(self) -> Steps:
        return Steps(reach=300, most_noise=0.6)

    def subject(self, record: Json) -> str:
        return str(record["question"])

    def options(self, records: Sequence[Json]) -> list[Options]:
        return [Options(*self._reader.tokens_of(record)) for record in records]

    def target(self, record: Json, options: Options) -> Floats | None:
        if not ((targets := parse_targets(record)) and options.parts):
            return None
        (left, right), start = np.array(options.parts).T, record["start"]
        ends = np.column_stack([(left <= at) & (at < right) for at in (start, start + len(targets[0]) - 1)])
        return ends / ends.sum(axis=0) if ends.any(axis=0).all() else None

    def start(self, centre: Floats) -> Floats:
        return np.zeros((2, self._reader.width))

    def output(self, record: Json, options: Options, scores: Floats) -> str:
        return str(record["text"][spans.likeliest(scores, options.parts)])

    @cached_property
    def _reader(self) -> spans.Reader:
        return spans.Reader(self.folder, self.max_tokens, self._cache)


class Summarise(Task):
    """It chooses one sentence."""

    _SHARPNESS = 20

    @property
    def steps(self) -> Steps:
        return Steps(reach=100, most_noise=0.25)

    def subject(self, record: Json) -> str:
        return str(record["text"][slice(*_sentences(record["text"])[0])])

    def options(self, records: Sequence[Json]) -> list[Options]:
        parts = [_sentences(record["text"]) for record in records]
        texts = [[r["text"][slice(*part)] for part in own] for r, own in zip(records, parts, strict=True)]
        vectors = iter(self.embedded([sentence for own in texts for sentence in own]))
        return [
            Options(_of_sentences(own, np.array([next(vectors) for _ in own])), places)
            for own, places in zip(texts, parts, strict=True)
        ]

    def target(self, record: Json, options: Options) -> Floats | None:
        summary = _words(parse_targets(record)[0][:_MOST_CHARACTERS])
        sentences = (_words(record["text"][slice(*part)]) for part in options.parts)
        overlaps = [2 * (own & summary).total() / max(own.total() + summary.total(), 1) for own in sentences]
        return softmax(self._SHARPNESS * np.array(overlaps))[:, None]

    def start(self, centre: Floats) -> Floats:
        """It takes the first sentence."""
        return np.eye(1, 2 * _PLACES + 3 + len(centre)) / 2

    def output(self, record: Json, options: Options, scores: Floats) -> str:
        return str(record["text"][slice(*options.parts[int(scores.argmax())])])


TASKS: dict[str, type[Task]] = {"classify": Classify, "answer": Answer, "summarise": Summarise}


def task_of(settings: Settings, site: str, folder: Path, cache: Cache | None = None) -> Task:
    member = settings.sites[site]
    return TASKS[member["task"]](folder, settings.heads.max_tokens, labels_of(member), cache)


def _sentences(text: str) -> list[tuple[int, int]]:
    text = text[:_MOST_CHARACTERS]
    breaks = [match.span() for match in _SENTENCE_END.finditer(text)]
    parts = zip([0, *(end for _, end in breaks)], [*(start for start, _ in breaks), len(text)], strict=True)
    return [part for part in parts if text[slice(*part)].strip()][:_MOST_SENTENCES] or [(0, len(text))]


def _of_sentences(sentences: list[str], vectors: Floats) -> Floats:
    """Its place from either end, its length, how central it is, and what sets its meaning apart."""
    places, mean = np.eye(len(sentences), _PLACES), vectors.mean(axis=0)
    lengths = np.log([len(sentence) / 150 + 0.1 for sentence in sentences])
    cues = [places / 2, places[::-1] / 2, lengths / 2, np.minimum(lengths**2, 2) / 2, 2 * vectors @ mean]
    return np.column_stack([*cues, vectors - mean]).astype(np.float16)


def _words(text: str) -> Counter[str]:
    return Counter(re.findall(r"\w+", text.lower()))
