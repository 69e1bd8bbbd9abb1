"""Embeddings of a prompt with a reply. A text's embedding depends on that text alone."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from hushtune.base import context
from hushtune.base.errors import HushtuneError
from hushtune.base.files import hash_json
from hushtune.base.progress import progress_bar
from hushtune.models import hub
from hushtune.models.encoder import Encoder, Vectors
from hushtune.models.reader import Reader

# Texts are tokenized and sorted by length this many at a time, which bounds the memory for their tokens.
_WINDOW = 2**16

Text = tuple[str, str]
"""A prompt and its reply."""
EncoderType = Callable[[Path, int, str | None], Encoder | Reader]
EncoderSpec = tuple[EncoderType, str, int, str | None]
"""What a worker needs to load the same encoder."""


class Embedder:
    """Embeds texts with a local model, through the run's embedding cache and its cluster if it has them."""

    def __init__(
        self, folder: Path, max_tokens: int, kind: EncoderType = Encoder, prompt: str | None = None
    ) -> None:
        """Load the model.

        Args:
            folder: The model's files, as `hub.fetch` gives them.
            max_tokens: The most tokens of a prompt and its reply together.
            kind: `Encoder` for a sentence encoder, or `Reader` for a chat model or a reward model.
            prompt: The instruction that goes before each text, as the setting `embed.prompt` gives it.

        Raises:
            BadInput: The model's special tokens leave no room in `max_tokens`.
        """
        self._folder, self._max_tokens, self._context = folder, max_tokens, context.get_current()
        self._cluster = self._context.cluster if self._context.embeds_on_cluster else None
        self._encoder, self._prompt = kind(folder, max_tokens, prompt), prompt

    @property
    def hidden_size(self) -> int:
        """The width of one of the model's hidden states."""
        return self._encoder.hidden_size

    def embed(self, prompts: Sequence[str], replies: Sequence[str]) -> Vectors:
        """Embed each prompt together with its reply. It needs an `Encoder`.

        Args:
            prompts: One for each reply, possibly empty. A prompt that does not fit loses its start, so that
                the reply survives.
            replies: The texts that follow the prompts.

        Returns:
            A float32 row of unit length for each reply.
        """
        return self._encode(prompts, replies, with_middle_layer=False)

    def embed_at_two_depths(self, texts: Sequence[str]) -> list[Vectors]:
        """Return the texts' usual embeddings, and their means over the middle layer, at unit length."""
        return np.hsplit(
            self._encode([""] * len(texts), texts, with_middle_layer=True), [-self._encoder.hidden_size]
        )

    def read(self, prompts: Sequence[str], replies: Sequence[str]) -> Vectors:
        """Return the model's states for each reply to its prompt. It needs a `Reader`."""
        return self._encode(prompts, replies, with_middle_layer=False)

    def _encode(self, prompts: Sequence[str], replies: Sequence[str], with_middle_layer: bool) -> Vectors:
        """Return a vector for each prompt and reply, encoding each distinct text only once."""
        rows_by_text: dict[Text, list[int]] = defaultdict(list)
        for row, text in enumerate(zip(prompts, replies, strict=True)):
            rows_by_text[text].append(row)
        texts = list(rows_by_text)
        vectors = np.empty((len(prompts), self._encoder.output_width(with_middle_layer)), np.float32)
        with progress_bar("Embedding", len(texts)) as advance:
            for start in range(0, len(texts), _WINDOW):
                for text, vector in self._get_or_compute(texts[start : start + _WINDOW], with_middle_layer):
                    vectors[rows_by_text[text]] = vector
                    advance(1)
        return vectors

    def _get_or_compute(self, texts: list[Text], with_middle_layer: bool) -> Iterator[tuple[Text, Vectors]]:
        """Yield each text with its vector: from the cache, or else computed and then stored there."""
        if (cache := self._context.vectors) is None:
            for some, vectors in self._compute_shards(texts, with_middle_layer):
                yield from zip(some, vectors, strict=True)
            return
        keys = {text: hash_json([self._cache_namespace, with_middle_layer, *text]) for text in texts}
        missing = {key: text for text, key in keys.items()}
        for key, cached in cache.get_many(keys.values()):
            yield missing.pop(key), np.frombuffer(cached, np.float32)
        for some, vectors in self._compute_shards(list(missing.values()), with_middle_layer):
            cache.put_many((keys[text], vector.tobytes()) for text, vector in zip(some, vectors, strict=True))
            yield from zip(some, vectors, strict=True)

    def _compute_shards(
        self, texts: list[Text], with_middle_layer: bool
    ) -> Iterator[tuple[list[Text], Vectors]]:
        """Encode texts here or on the cluster, and yield each shard's texts with their vectors."""
        tokens: list[Any] = self._encoder.tokenize_pairs(texts)
        shards = self._encoder.shards(tokens)
        shard_texts = [[texts[number] for number in shard] for shard in shards]
        shard_tokens = [[tokens[number] for number in shard] for shard in shards]
        if self._cluster is None:
            for some_texts, some_tokens in zip(shard_texts, shard_tokens, strict=True):
                yield some_texts, self._encoder.vectors(some_tokens, with_middle_layer)
            return
        work = [
            (self._encoder_spec, self._numerics_fingerprint, some, with_middle_layer) for some in shard_tokens
        ]
        for number, vectors in self._cluster.map_unordered(_encode_on_worker, work):
            yield shard_texts[number], vectors

    @cached_property
    def _encoder_spec(self) -> EncoderSpec:
        """The arguments with which a cluster's worker loads the same encoder."""
        return type(self._encoder), hub.get_portable_name(self._folder), self._max_tokens, self._prompt

    @cached_property
    def _numerics_fingerprint(self) -> str:
        """A description of the hardware and libraries that compute the vectors, here or on the cluster."""
        if self._cluster is None:
            return self._encoder.numerics_fingerprint
        ((_, fingerprint),) = self._cluster.map_unordered(_fingerprint_on_worker, [(self._encoder_spec,)])
        return fingerprint

    @cached_property
    def _cache_namespace(self) -> str:
        """A digest of all that a vector depends on besides its text, which is part of each cache key.

        A cached vector must be the very one that would be computed now. If not, a record's features would
        tell whether another record had its text before.
        """
        kind = type(self._encoder).__name__
        return hash_json(
            [
                kind,
                hub.read_folder_revision(self._folder),
                self._max_tokens,
                self._prompt,
                self._numerics_fingerprint,
            ]
        )


@lru_cache(maxsize=1)
def _load_encoder_on_worker(spec: EncoderSpec) -> Encoder | Reader:
    """Load an encoder in a cluster's worker, or return the one that is loaded already."""
    kind, model, max_tokens, prompt = spec
    return kind(hub.fetch(model, Path()), max_tokens, prompt)


def _fingerprint_on_worker(spec: EncoderSpec) -> str:
    """Return the description of a worker's hardware and libraries that its encoder gives."""
    return _load_encoder_on_worker(spec).numerics_fingerprint


def _encode_on_worker(
    spec: EncoderSpec, fingerprint: str, texts: list[Any], with_middle_layer: bool
) -> Vectors:
    """Encode one shard in a cluster's worker. Raise `HushtuneError` if its `fingerprint` differs."""
    # Which worker gets a text depends on the other texts, so the worker must make no difference.
    encoder = _load_encoder_on_worker(spec)
    if encoder.numerics_fingerprint != fingerprint:
        raise HushtuneError(
            "The cluster's workers differ in hardware or library versions, so they would round private "
            "embeddings differently. Make them alike, or set compute.ray_private to false."
        )
    return encoder.vectors(texts, with_middle_layer)
