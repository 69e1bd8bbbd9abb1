"""From records to what the model is trained on. Each example follows from one record alone."""

import math
from typing import Any

import numpy as np

from hushtune.base.files import Json
from hushtune.pipelines.federate.records import parse_targets
from hushtune.pipelines.federate.settings import Model
from hushtune.pipelines.federate.tokens import Example, InputBuilder, Window

IGNORED = -100
"""A target that no loss counts."""
FILL = "fill"
"""The warm-up's objective of predicting masked words."""
DENOISE = "denoise"
"""The warm-up's objective of rewriting a passage whose sentences are shuffled and partly masked."""
TRAINED_PARTS = {
    FILL: ("encoder", "filler"),
    DENOISE: ("encoder", "decoder"),
    "classify": ("encoder", "head"),
    "answer": ("encoder", "head"),
    "summarise": ("encoder", "decoder"),
}
"""The parts of the network that each objective moves."""

# As in BERT: the share of tokens to predict, and of those the shares that are masked and replaced at random.
_PREDICTED_SHARE = 0.15
_MASKED_SHARE = 0.8
_SWAPPED_SHARE = 0.1
# As in BART: the share of tokens that denoising hides, and the mean length of a hidden span.
_HIDDEN_SHARE = 0.3
_MEAN_SPAN = 3


class ExampleBuilder(InputBuilder):
    """Makes the training examples of every objective."""

    def __init__(self, tokenizer: Any, model: Model) -> None:
        super().__init__(tokenizer, model.max_tokens)
        self._max_output = model.max_output
        self._sentence_ends = set(tokenizer.convert_tokens_to_ids(list(".?!")))

    def build_task_examples(self, task: str, record: Json, labels: list[str]) -> list[Example]:
        """Return a record's examples for a site's task: none for an unlisted label or a missing answer."""
        targets = parse_targets(record)
        if not targets or (task == "classify" and targets[0] not in labels):
            return []
        if task == "answer":
            start, end = record["start"], record["start"] + len(targets[0])
            return [_build_answer_example(window, start, end) for window in self.split_into_windows(record)]
        tokens = self.add_special_tokens(self.tokenize(record["text"]))
        if task == "classify":
            return [Example(tokens, [labels.index(targets[0])])]
        return [Example(tokens, self.add_special_tokens(self.tokenize(targets[0]), self._max_output))]

    def draw_masked_example(self, text: list[int], rng: np.random.Generator) -> Example:
        """Return a random part of a tokenized text, with some tokens masked or replaced, to be predicted."""
        tokens = _draw_excerpt(text, self._max_tokens - 2, rng)
        targets = [IGNORED] * len(tokens)
        for place in rng.permutation(len(tokens))[: math.ceil(_PREDICTED_SHARE * len(tokens))]:
            targets[place] = tokens[place]
            draw = rng.random()
            if draw < _MASKED_SHARE + _SWAPPED_SHARE:
                swapped = int(rng.integers(self._tokenizer.vocab_size))
                tokens[place] = self._tokenizer.mask_token_id if draw < _MASKED_SHARE else swapped
        return Example(self.add_special_tokens(tokens), [IGNORED, *targets, IGNORED])

    def draw_denoising_example(self, text: list[int], rng: np.random.Generator) -> Example:
        """Return a random part of a tokenized text as target, and a shuffled, masked copy as input."""
        whole = _draw_excerpt(text, min(self._max_tokens, self._max_output) - 2, rng)
        ends = [place + 1 for place, token in enumerate(whole[:-1]) if token in self._sentence_ends]
        sentences = [whole[start:end] for start, end in zip([0, *ends], [*ends, len(whole)], strict=True)]
        tokens = [token for number in rng.permutation(len(sentences)) for token in sentences[number]]
        to_hide = round(_HIDDEN_SHARE * len(tokens))
        while to_hide > 0:
            length = min(to_hide, max(1, int(rng.poisson(_MEAN_SPAN))), len(tokens))
            start = int(rng.integers(len(tokens) - length + 1))
            tokens[start : start + length] = [self._tokenizer.mask_token_id]
            to_hide -= length
        return Example(self.add_special_tokens(tokens), [self._cls, *whole, self._sep])


def _draw_excerpt(tokens: list[int], length: int, rng: np.random.Generator) -> list[int]:
    """Return up to `length` consecutive tokens, from a random place."""
    start = int(rng.integers(max(0, len(tokens) - length) + 1))
    return tokens[start : start + length]


def _build_answer_example(window: Window, start: int, end: int) -> Example:
    """Return a window's example with the places of the answer's first and last token as its targets.

    `start` and `end` are in characters. If the window lacks some of the answer, both targets are [CLS].
    """
    inside = [place for place, (left, right) in enumerate(window.offsets) if right > start and left < end]
    if not (inside and window.offsets[0][0] <= start and end <= window.offsets[-1][1]):
        return window.example._replace(targets=[0, 0])
    text_start = window.example.text_start or 0
    return window.example._replace(targets=[text_start + inside[0], text_start + inside[-1]])
