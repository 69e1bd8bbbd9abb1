"""Tokenizing a prompt and a reply as a reader expects them.

The chat template is rendered once, around placeholders. So no private text can make it fail, and a text
that spells a special token stays text.
"""

import re
from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import torch

from hushtune.base.errors import BadInput
from hushtune.models import cutting
from hushtune.models.prefix_packing import Segments
from hushtune.models.template import PLAIN_TEMPLATE
from hushtune.readers.dialogue import ASSISTANT, split_turns

# What the user says after the reply. A chat model's state at its last word is its verdict on the reply.
CUE = "That answer is"
_PLACEHOLDER = "\0"
# Some templates name today's date, which would change the features from day to day.
_FIXED_DAY = "{% macro strftime_now(layout) %}01 Jan 2025{% endmacro %}"
_MIN_TEXT_TOKENS = 8
# A tokenizer needs about a quarter of a token for a letter of a language that its model was trained on. It
# spells other scripts out, with a token or more for each letter.
_SPELT_OUT, _FEWEST_LETTERS, _TESTED_CHARACTERS = 0.8, 20, 500


class Frame(NamedTuple):
    """The tokens that a model expects around the turns of a conversation."""

    opening: list[int]
    to_assistant: list[int]
    """They end the user's turn, and begin the assistant's."""
    to_user: list[int]
    """The reverse. Empty if the model takes one prompt and one reply, and no more turns."""
    closing: list[int]
    reads_prompts: bool = True


def find_frame(tokenizer: Any, is_generative: bool, reads_prompts: bool) -> Frame:
    """Return the frame of a chat model, of a model that scores a pair of texts, or of one that takes one."""
    if not reads_prompts:
        opening, closing = _split_special_tokens(tokenizer("a"), 2)
        return Frame(opening, [], [], closing, reads_prompts=False)
    if not (tokenizer.chat_template or is_generative):
        opening, between, closing = _split_special_tokens(tokenizer("a", "b"), 3)
        return Frame(opening, between, [], closing)
    template = _FIXED_DAY + (tokenizer.get_chat_template() if tokenizer.chat_template else PLAIN_TEMPLATE)

    def render(*roles: str) -> list[list[int]]:
        """Return the tokens before, between and after turns of these roles."""
        turns = [{"role": role, "content": _PLACEHOLDER} for role in roles]
        text = tokenizer.apply_chat_template(turns, chat_template=template, tokenize=False)
        return list(tokenizer(text.split(_PLACEHOLDER), add_special_tokens=False).input_ids)

    opening, to_assistant, closing = render("user", "assistant")
    return Frame(opening, to_assistant, render("user", "assistant", "user")[2], closing)


def _split_special_tokens(encoded: Any, count: int) -> list[list[int]]:
    """Return the special tokens before, between and after the texts of one encoding, as `count` lists."""
    parts: list[list[int]] = [[] for _ in range(count)]
    place = 0
    for text, tokens in groupby(zip(encoded.sequence_ids(), encoded.input_ids, strict=True), lambda t: t[0]):
        if text is None:
            parts[place] = [token for _, token in tokens]
        else:
            place = text + 1
    return parts


class ReaderTokenizer:
    """Turns a prompt and its reply into segments, of which the last two are the reply and what follows it."""

    def __init__(
        self,
        tokenizer: Any,
        frame: Frame,
        max_tokens: int,
        vocabulary: int,
        *,
        has_cue: bool,
        is_verbatim: bool,
    ) -> None:
        """Prepare for texts of at most `max_tokens`, for a model with `vocabulary` token embeddings.

        With `is_verbatim`, a transcript stays one turn, and a prompt in any script is read.

        Raises:
            BadInput: The model's template leaves no room for text.
        """
        self._tokenizer, self._frame, self._vocabulary = tokenizer, frame, vocabulary
        self._is_verbatim = is_verbatim
        self._reply_end, self._ending = [], frame.closing
        if has_cue:
            # The end token belongs to the reply's segment, whose last state then sums up the reply.
            self._reply_end = frame.to_user[:1]
            self._ending = frame.to_user[1:] + self.tokenize([CUE])[0]
        framing = frame.opening, frame.to_assistant, self._reply_end, self._ending
        self._room = max_tokens - 1 - sum(map(len, framing))
        if self._room < _MIN_TEXT_TOKENS:
            raise BadInput(f"embed.reader_tokens is {max_tokens}, and embed.model's template leaves no room.")

    def describe(self) -> str:
        """Return all that decides a text's tokens, besides the model's files."""
        return str([self._frame, self._ending, self._room, _SPELT_OUT, cutting.CHARACTERS_PER_TOKEN])

    def tokenize_pairs(self, texts: Sequence[tuple[str, str]]) -> list[Segments]:
        """Return the segments of each (prompt, reply) pair, or none if the model does not know its script.

        A reply that does not fit loses its end. A prompt gets the room that is left, and loses its start.
        """
        frame, room = self._frame, self._room
        distinct = dict.fromkeys(prompt for prompt, _ in texts)
        prompts = {prompt: self._tokenize_prompt(prompt) for prompt in distinct if self._knows_script(prompt)}
        tokenized: list[Segments] = []
        for prompt, text in texts:
            if prompt not in prompts:
                tokenized.append([])
                continue
            (reply,) = self.tokenize([cutting.keep_start(text, room)])
            kept = prompts[prompt][max(0, len(prompts[prompt]) + len(reply) - room) :]
            parts = frame.opening, kept + frame.to_assistant, reply[:room] + self._reply_end, self._ending
            tokenized.append([np.array(part, np.int32) for part in parts if part])
        return tokenized

    def mark_token_types(self, ids: torch.Tensor) -> dict[str, torch.Tensor]:
        """Return the input by which a cross-encoder tells the reply from the prompt, if it takes one."""
        if "token_type_ids" not in self._tokenizer.model_input_names or not self._frame.to_assistant:
            return {}
        is_separator = ids == self._frame.to_assistant[-1]
        return {"token_type_ids": (is_separator.cumsum(dim=1) > is_separator).long()}

    def tokenize(self, texts: Sequence[str]) -> list[list[int]]:
        """Tokenize plain texts, and drop any token that the model has no embedding for."""
        split = not self._is_verbatim
        encoded = self._tokenizer(texts, add_special_tokens=False, split_special_tokens=split, verbose=False)
        return [[token for token in ids if token < self._vocabulary] for ids in encoded.input_ids]

    def _knows_script(self, prompt: str) -> bool:
        """Return whether the tokenizer has words for the prompt's letters, and need not spell them out."""
        words = " ".join(re.findall(r"[^\s\d!-@\[-`{-~]+", prompt[-_TESTED_CHARACTERS:]))
        if self._is_verbatim or words.isascii() or len(words) < _FEWEST_LETTERS:
            return True
        return len(self.tokenize([words])[0]) < _SPELT_OUT * len(words)

    def _tokenize_prompt(self, prompt: str) -> list[int]:
        """Tokenize the end of a prompt. A transcript's turns get the model's own marks, if it has any."""
        prompt = cutting.keep_end(prompt, self._room)
        if not self._frame.reads_prompts:
            return []
        if self._is_verbatim or not self._frame.to_user:
            return self.tokenize([prompt])[0][-self._room :]
        turns = [turn for turn in split_turns(prompt) if turn[1]][-self._room :] or [("", "")]
        tokens: list[int] = []
        for (speaker, _), text in zip(turns, self.tokenize([text for _, text in turns]), strict=True):
            if tokens:
                tokens += self._frame.to_assistant if speaker == ASSISTANT else self._frame.to_user
            tokens += text
        return tokens[-self._room :]
