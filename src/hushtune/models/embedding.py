"""Embeddings of a prompt with a reply. A text's embedding depends on that text alone."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np

from hushtune.base import context
from hushtune.base.errors import HushtuneError
from hushtune.base.files import hash_json
from hushtune.base.progress import progress_bar
from hushtune.models import hub
from hushtune.models.encoder import Encoder, Tokens, Vectors

# Texts are tokenized and sorted by length this many at a time, which bounds the memory for their tokens.
_WINDOW = 2**16

Text = tuple[str, str]
Kind = Callable[[Path, int, str | None], Encoder]
Remote = tuple[Kind, str, int, str | None]
"""What a worker needs to load the same encoder."""


class Embedder:
    def __init__(
        self, folder: Path, max_tokens: int, kind: Kind = Encoder, prompt: str | None = None
    ) -> None:
        self._folder, self._max_tokens, self._context = folder, max_tokens, context.get_current()
        self._cluster = self._context.cluster if self._context.embeds_on_cluster else None
        self._encoder, self._prompt = kind(folder, max_tokens, prompt), prompt

    def embed(self, prompts: Sequence[str], replies: Sequence[str]) -> Vectors:
        """Unit-length rows. A prompt that does not fit loses its start, so that the reply survives."""
        return self._pooled(prompts, replies, middle=False)

    def embed_at_two_depths(self, texts: Sequence[str]) -> list[Vectors]:
        """The usual embeddings, and the mean over tokens of the middle layer. Both have unit length."""
        return np.hsplit(self._pooled([""] * len(texts), texts, middle=True), [-self._encoder.hidden_size])

    def classify(self, prompts: Sequence[str], replies: Sequence[str]) -> list[Vectors]:
        """For the kind `Classifier`: the logits, and the hidden state that they come from."""
        return np.hsplit(self._pooled(prompts, replies, middle=True), [-self._encoder.hidden_size])

    def _pooled(self, prompts: Sequence[str], replies: Sequence[str], middle: bool) -> Vectors:
        rows_of: dict[Text, list[int]] = defaultdict(list)
        for row, text in enumerate(zip(prompts, replies, strict=True)):
            rows_of[text].append(row)
        texts, vectors = list(rows_of), np.empty((len(prompts), self._encoder.width(middle)), np.float32)
        with progress_bar("Embedding", len(texts)) as advance:
            for start in range(0, len(texts), _WINDOW):
                for text, vector in self._kept_or_new(texts[start : start + _WINDOW], middle):
                    vectors[rows_of[text]] = vector
                    advance(1)
        return vectors

    def _kept_or_new(self, texts: list[Text], middle: bool) -> Iterator[tuple[Text, Vectors]]:
        if (cache := self._context.vectors) is None:
            for some, vectors in self._new(texts, middle):
                yield from zip(some, vectors, strict=True)
            return
        keys = {text: hash_json([self._identity, middle, *text]) for text in texts}
        lacking = {key: text for text, key in keys.items()}
        for key, kept in cache.get_many(keys.values()):
            yield lacking.pop(key), np.frombuffer(kept, np.float32)
        for some, vectors in self._new(list(lacking.values()), middle):
            cache.put_many((keys[text], vector.tobytes()) for text, vector in zip(some, vectors, strict=True))
            yield from zip(some, vectors, strict=True)

    def _new(self, texts: list[Text], middle: bool) -> Iterator[tuple[list[Text], Vectors]]:
        """Shard by shard."""
        tokens = dict(zip(texts, self._encoder.tokens_of(texts), strict=True))
        shards = [[texts[number] for number in some] for some in self._encoder.shards(list(tokens.values()))]
        if (cluster := self._cluster) is None:
            return (
                (shard, self._encoder.vectors([tokens[text] for text in shard], middle)) for shard in shards
            )
        work = [
            (self._remotely, self._arithmetic, [tokens[text] for text in shard], middle) for shard in shards
        ]
        return (
            (shards[number], vectors) for number, vectors in cluster.map_unordered(_vectors_on_worker, work)
        )

    @cached_property
    def _remotely(self) -> Remote:
        return type(self._encoder), hub.get_portable_name(self._folder), self._max_tokens, self._prompt

    @cached_property
    def _arithmetic(self) -> str:
        if self._cluster is None:
            return self._encoder.numerics_fingerprint
        ((_, arithmetic),) = self._cluster.map_unordered(_arithmetic_on_worker, [(self._remotely,)])
        return arithmetic

    @cached_property
    def _identity(self) -> str:
        """A kept vector must be the very one that would be computed now. If not, a record's features would
        tell whether another record had its text before."""
        kind = type(self._encoder).__name__
        return hash_json(
            [kind, hub.read_folder_revision(self._folder), self._max_tokens, self._prompt, self._arithmetic]
        )


@lru_cache(maxsize=1)
def _encoder_on_worker(remote: Remote) -> Encoder:
    kind, model, max_tokens, prompt = remote
    return kind(hub.fetch(model, Path()), max_tokens, prompt)


def _arithmetic_on_worker(remote: Remote) -> str:
    return _encoder_on_worker(remote).numerics_fingerprint


def _vectors_on_worker(remote: Remote, arithmetic: str, texts: list[Tokens], middle: bool) -> Vectors:
    # Which worker gets a text depends on the other texts, so the worker must make no difference.
    if (encoder := _encoder_on_worker(remote)).numerics_fingerprint != arithmetic:
        raise HushtuneError(
            "The cluster's workers differ in hardware or library versions, so they would round private "
            "embeddings differently. Make them alike, or set compute.ray_private to false."
        )
    return encoder.vectors(texts, middle)
