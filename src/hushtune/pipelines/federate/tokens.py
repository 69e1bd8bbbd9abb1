"""From text to the token ids that a BERT-like encoder reads, for either recipe."""

from typing import Any, NamedTuple

from hushtune.base.files import Json

# Tokens take over a hundred bytes a character.
_MOST_CHARACTERS = 1_000_000


class Example(NamedTuple):
    """One input of the encoder, and what the model should make of it."""

    tokens: list[int]
    targets: list[int]
    """A label, a span's two ends, a sequence to write, or one for each token that is to be filled in."""
    text_start: int | None = None
    """The place of the text's first token, after a question."""


class Window(NamedTuple):
    """A question with as much of its text as the encoder can read at once."""

    example: Example
    offsets: list[tuple[int, int]]
    """Where each of the window's text tokens starts and ends in the whole text, in characters."""


class InputBuilder:
    """Tokenizes texts, and cuts them to what the encoder reads at once."""

    def __init__(self, tokenizer: Any, max_tokens: int) -> None:
        self._tokenizer = tokenizer
        self._max_tokens = max_tokens
        self._cls = tokenizer.cls_token_id
        self._sep = tokenizer.sep_token_id

    def tokenize(self, text: str) -> list[int]:
        """Return a text's token ids, without special tokens."""
        return list(self._encode(text).input_ids)

    def add_special_tokens(self, tokens: list[int], max_tokens: int | None = None) -> list[int]:
        """Put the tokens between [CLS] and [SEP], cut so that the whole has at most `max_tokens`."""
        return [self._cls, *tokens[: (max_tokens or self._max_tokens) - 2], self._sep]

    def split_into_windows(self, record: Json) -> list[Window]:
        """Return a record's question with each part of its text. The parts overlap by a third."""
        question = self.add_special_tokens(self.tokenize(record["question"]), self._max_tokens // 3)
        text = self._encode(record["text"])
        room = self._max_tokens - len(question) - 1
        windows = []
        for start in range(0, max(1, len(text.input_ids) - room // 3), room - room // 3):
            tokens = [*question, *text.input_ids[start : start + room], self._sep]
            windows.append(
                Window(Example(tokens, [], len(question)), text.offset_mapping[start : start + room])
            )
        return windows

    def _encode(self, text: str) -> Any:
        """Run the tokenizer on a text, and return its token ids and their offsets."""
        return self._tokenizer(
            text[:_MOST_CHARACTERS],
            return_offsets_mapping=True,
            add_special_tokens=False,
            # A text that spells [SEP] stays text.
            split_special_tokens=True,
            verbose=False,
        )
