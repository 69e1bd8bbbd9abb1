"""From records to what the model is trained on. Each example follows from one record alone."""

import math
from typing import Any, NamedTuple

import numpy as np

from hushtune.base.files import Json
from hushtune.pipelines.federate.records import parse_targets
from hushtune.pipelines.federate.settings import Model

IGNORED = -100
FILL, DENOISE = "fill", "denoise"

_CHOSEN, _MASKED, _SWAPPED = 0.15, 0.8, 0.1
_HIDDEN, _SPAN = 0.3, 3
# Tokens take over a hundred bytes a character.
_MOST_CHARACTERS = 1_000_000
TRAINED = {
    FILL: ("encoder", "filler"),
    DENOISE: ("encoder", "decoder"),
    "classify": ("encoder", "head"),
    "answer": ("encoder", "head"),
    "summarise": ("encoder", "decoder"),
}
"""The parts that each objective moves."""


class Example(NamedTuple):
    tokens: list[int]
    targets: list[int]
    """A label, a span's two ends, a sequence to write, or for `FILL` one for each token."""
    second: int | None = None
    """Where the text starts, after a question."""


class Window(NamedTuple):
    example: Example
    places: list[tuple[int, int]]
    """Of each of the text's tokens in it, in letters."""


class Framer:
    def __init__(self, tokenizer: Any, model: Model) -> None:
        self._tokenizer, self._most, self._most_output = tokenizer, model.max_tokens, model.max_output
        self._first, self._last = tokenizer.cls_token_id, tokenizer.sep_token_id
        self._stops = set(tokenizer.convert_tokens_to_ids(list(".?!")))

    def tokens(self, text: str) -> list[int]:
        return list(self._encoded(text).input_ids)

    def framed(self, tokens: list[int], most: int | None = None) -> list[int]:
        return [self._first, *tokens[: (most or self._most) - 2], self._last]

    def lessons(self, task: str, record: Json, labels: list[str]) -> list[Example]:
        """Empty for a row with an unlisted label, or without an answer."""
        if not (targets := parse_targets(record)) or (task == "classify" and targets[0] not in labels):
            return []
        if task == "answer":
            span = record["start"], record["start"] + len(targets[0])
            return [_pointing(window, *span) for window in self.windows(record)]
        tokens = self.framed(self.tokens(record["text"]))
        if task == "classify":
            return [Example(tokens, [labels.index(targets[0])])]
        return [Example(tokens, self.framed(self.tokens(targets[0]), self._most_output))]

    def windows(self, record: Json) -> list[Window]:
        """The question with each part of the text. Parts overlap by a third."""
        lead = self.framed(self.tokens(record["question"]), self._most // 3)
        text = self._encoded(record["text"])
        room = self._most - len(lead) - 1
        starts = range(0, max(1, len(text.input_ids) - room // 3), room - room // 3)
        return [
            Window(
                Example([*lead, *text.input_ids[start : start + room], self._last], [], len(lead)),
                text.offset_mapping[start : start + room],
            )
            for start in starts
        ]

    def filling(self, text: list[int], rng: np.random.Generator) -> Example:
        tokens = _some_part(text, self._most - 2, rng)
        targets = [IGNORED] * len(tokens)
        for place in rng.permutation(len(tokens))[: math.ceil(_CHOSEN * len(tokens))]:
            targets[place], draw = tokens[place], rng.random()
            if draw < _MASKED + _SWAPPED:
                swapped = int(rng.integers(self._tokenizer.vocab_size))
                tokens[place] = self._tokenizer.mask_token_id if draw < _MASKED else swapped
        return Example(self.framed(tokens), [IGNORED, *targets, IGNORED])

    def denoising(self, text: list[int], rng: np.random.Generator) -> Example:
        whole = _some_part(text, min(self._most, self._most_output) - 2, rng)
        ends = [place + 1 for place, token in enumerate(whole[:-1]) if token in self._stops]
        sentences = [whole[start:end] for start, end in zip([0, *ends], [*ends, len(whole)], strict=True)]
        tokens = [token for number in rng.permutation(len(sentences)) for token in sentences[number]]
        left = round(_HIDDEN * len(tokens))
        while left > 0:
            length = min(left, max(1, int(rng.poisson(_SPAN))), len(tokens))
            start = int(rng.integers(len(tokens) - length + 1))
            tokens[start : start + length] = [self._tokenizer.mask_token_id]
            left -= length
        return Example(self.framed(tokens), [self._first, *whole, self._last])

    def _encoded(self, text: str) -> Any:
        # A text that spells [SEP] stays text.
        options = {"add_special_tokens": False, "split_special_tokens": True, "verbose": False}
        return self._tokenizer(text[:_MOST_CHARACTERS], return_offsets_mapping=True, **options)


def _some_part(tokens: list[int], most: int, rng: np.random.Generator) -> list[int]:
    start = int(rng.integers(max(0, len(tokens) - most) + 1))
    return tokens[start : start + most]


def _pointing(window: Window, start: int, end: int) -> Example:
    """At the answer's ends, or at the first token if the window lacks some of the answer."""
    inside = [n for n, (left, right) in enumerate(window.places) if right > start and left < end]
    if not (inside and window.places[0][0] <= start and end <= window.places[-1][1]):
        return window.example._replace(targets=[0, 0])
    lead = window.example.second or 0
    return window.example._replace(targets=[lead + inside[0], lead + inside[-1]])
