"""How many pairs `embed.model` would cut. It needs the tokenizer alone, and neither weights nor torch."""

from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from hushtune.base.errors import BadInput
from hushtune.base.files import Json
from hushtune.models import cutting, hub
from hushtune.pipelines.preferences.feature_models import has_reader
from hushtune.pipelines.preferences.settings import Embed

_BATCH = 256
# Tokenizing takes several times as long as reading.
_MOST_PAIRS = 5000


class _Limit(NamedTuple):
    """The setting that limits a text, and its value."""

    key: str
    tokens: int


class TruncationCounter:
    """Counts the prompts and replies that are longer than `embed.model` reads."""

    def __init__(self, embed: Embed) -> None:
        self._embed, self._problem = embed, ""
        self._tokenizer: Any = None
        self._waiting: list[Json] = []
        self._replies = self._prompts = self._erased = self._seen = 0

    def add(self, pair: Json) -> None:
        """Count one more pair, queueing it for the tokenizer if it could be too long."""
        self._seen += 1
        if self._seen > _MOST_PAIRS:
            return
        # A token has at least one byte, so short pairs need no tokenizer.
        if any(len(text.encode()) > self._limit.tokens - 8 for text in pair.values()):
            self._waiting.append(pair)
        if len(self._waiting) == _BATCH:
            self._count_waiting()

    def describe(self) -> str:
        """Return a sentence on how many pairs would be truncated, or on why they could not be counted."""
        self._count_waiting()
        among = f", among the first {_MOST_PAIRS:,} pairs" if self._seen > _MOST_PAIRS else ""
        return self._problem or (
            f"Truncated at {self._limit.key} {self._limit.tokens}{among}: {self._prompts} pairs' prompts "
            f"and {self._replies} pairs' replies; in {self._erased} the replies differ only after the cut."
        )

    @cached_property
    def _limit(self) -> _Limit:
        """The reader's limit if there is a reader, and otherwise the encoder's."""
        with suppress(BadInput):  # The tokenizer is then missing too, which is reported.
            if has_reader(self._embed, Path()):
                return _Limit("embed.reader_tokens", self._embed.reader_tokens)
        return _Limit("embed.max_tokens", self._embed.max_tokens)

    def _count_waiting(self) -> None:
        """Tokenize the queued pairs, and add those that would be cut to the counts."""
        pairs, self._waiting = self._waiting, []
        if not pairs or not self._load_tokenizer():
            return
        room = self._limit.tokens - 1 - self._tokenizer.num_special_tokens_to_add(False)
        prompts, chosen, rejected = (
            self._tokenize(pairs, field) for field in ("prompt", "chosen", "rejected")
        )
        self._prompts += sum(len(prompt) > room for prompt in prompts)
        for pair, one, other in zip(pairs, chosen, rejected, strict=True):
            if max(len(one), len(other)) > room:
                self._replies += 1
                self._erased += one[:room] == other[:room] and pair["chosen"] != pair["rejected"]

    def _tokenize(self, pairs: list[Json], field: str) -> list[list[int]]:
        """Return the token ids of the start of one field of each pair."""
        texts = [cutting.keep_start(pair[field], self._limit.tokens) for pair in pairs]
        return [tokens.ids for tokens in self._tokenizer.encode_batch_fast(texts, add_special_tokens=False)]

    def _load_tokenizer(self) -> bool:
        """Load the embedder's tokenizer if that has not been tried, and return whether it is there."""
        from tokenizers import Tokenizer

        if self._tokenizer is None and not self._problem:
            try:
                self._tokenizer = Tokenizer.from_buffer(
                    hub.fetch_tokenizer_file(self._embed.model, Path()).read_bytes()
                )
                self._tokenizer.no_truncation()
                self._tokenizer.no_padding()
            except (BadInput, OSError, ValueError) as error:
                self._problem = f"Truncations were not counted, for want of the embedder's tokenizer: {error}"
        return self._tokenizer is not None
