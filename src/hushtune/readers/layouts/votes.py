"""A vote: some replies to one prompt, and how someone placed them. Every layout is read into votes."""

import json
from bisect import bisect_right
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from hushtune.base.files import Json
from hushtune.readers import dialogue, limits
from hushtune.readers.cells import (
    find_column,
    get_value,
    holds_nothing,
    is_blank,
    parse_if_cell,
    parse_structure,
)
from hushtune.readers.dialogue import ASSISTANT, HUMAN, SYSTEM, require_text, to_plain_prompt
from hushtune.readers.faults import BadRow
from hushtune.readers.layouts.messages import (
    build_media_error,
    parse_system_prompt,
    parse_turns,
    to_transcript,
)
from hushtune.readers.layouts.templates import remove_chat_template, strip_template_tokens

FIELDS = ("prompt", "chosen", "rejected")
# A reply is set against at most this many below it, so that a long ranking gives no flood of pairs.
_BELOW = 15


@dataclass(frozen=True)
class Vote:
    prompt: str | None
    """None if the replies hold the conversation."""
    replies: Sequence[Any]
    """Text or messages."""
    scores: Sequence[float | None]
    """Higher is better. None for a reply that was not judged."""
    row: Json
    """Where a user's id is looked for."""
    system: str = ""
    history: Sequence[tuple[str, str]] = ()

    @classmethod
    def of(cls, row: Json, roles: Mapping[str, str], replies: Sequence[Any], scores: Sequence[Any]) -> "Vote":
        system = parse_system_prompt(get_value(row, roles.get("system")))
        for column in roles.get("media", "").splitlines():
            if not holds_nothing(get_value(row, column)):
                raise build_media_error(column, "prompt")
        if transcripts := _find_whole_conversations(replies, row, roles):
            return cls(None, transcripts, scores, row, system)
        history = _parse_history(get_value(row, roles.get("history")))
        return cls(_read_prompt(row, roles), replies, scores, row, system, history)

    @property
    def ties(self) -> int:
        """The comparisons that came out equal."""
        equal = Counter(score for score in self.scores if score is not None)
        return sum(count * (count - 1) // 2 for count in equal.values())

    @property
    def is_judged(self) -> bool:
        return sum(score is not None for score in self.scores) > 1

    def build_full_prompt(self, prompt: str) -> str:
        return to_plain_prompt(dialogue.prepend_context(prompt, self.system, list(self.history)))

    def pair(self, chosen: Any, rejected: Any) -> Json:
        prompt, chosen, rejected = render_pair_texts(self.prompt, chosen, rejected)
        return {"prompt": self.build_full_prompt(prompt), "chosen": chosen, "rejected": rejected}


def expand_to_pairs(votes: Sequence[Vote]) -> list[tuple[Vote, Json]]:
    """Each reply against those that scored lower, for all the votes of one record."""
    pairs, characters = [], 0
    for vote in votes:
        judged = [(-s, reply) for s, reply in zip(vote.scores, vote.replies, strict=True) if s is not None]
        judged.sort(key=lambda item: (item[0], str(item[1]) if len(judged) > 2 else ""))
        places = [place for place, _ in judged]
        for place, chosen in judged:
            for _, rejected in judged[(lower := bisect_right(places, place)) : lower + _BELOW]:
                # A sheet's row of totals has scores, and no text at all.
                if any((pair := vote.pair(chosen, rejected)).values()):
                    pairs.append((vote, pair))
                # A pair takes room even if its texts are short.
                limits.check_pairs_size(characters := characters + 1000 + sum(map(len, pair.values())))
    return pairs


def normalize_line_ends(pair: Json) -> Json:
    """Line ends change with the editor."""
    return pair | {field: pair[field].replace("\r\n", "\n").replace("\r", "\n") for field in FIELDS}


def render_pair_texts(prompt: str | None, chosen: Any, rejected: Any) -> tuple[str, str, str]:
    """The prompt as a transcript, and both replies as plain text."""
    sides = to_transcript(chosen, "'chosen' field"), to_transcript(rejected, "'rejected' field")
    if prompt is None:
        prompt, *replies = dialogue.split_transcripts(*sides)
    else:
        replies = list(sides)
    first, second = (strip_template_tokens(reply).removeprefix(ASSISTANT).strip() for reply in replies)
    return prompt, first, second


def split_side_replies(sides: Sequence[Any]) -> list[list[Any]]:
    """Each side's replies, where a side may list several. In cells, both sides must."""
    spelt = list(map(parse_if_cell, sides))
    if not all(map(_is_reply_list, spelt)):
        return [side if _is_reply_list(side) else [side] for side in sides]
    if all(map(_is_json_text_list, sides)):
        raise BadRow(
            "a row's chosen and rejected may each be a list of replies, or one reply that is JSON. Save the "
            "file as JSONL or Parquet, which tell the two apart"
        )
    return spelt


def _is_json_text_list(side: Any) -> bool:
    """And not as Python writes a list."""
    with suppress(ValueError, TypeError):
        return all(isinstance(reply, str) for reply in json.loads(side))
    return False


def _is_reply_list(side: Any) -> bool:
    return isinstance(side, list) and bool(side) and all(isinstance(r, str) or _is_chat(r) for r in side)


def _is_chat(reply: Any) -> bool:
    return isinstance(reply, list) and bool(reply) and all(isinstance(message, dict) for message in reply)


def build_summary_prompt(*parts: Any) -> str:
    """The request comes last, because a long prompt loses its start."""
    texts = [require_text(part, "text to summarise").strip() for part in parts if not is_blank(part)]
    if not texts:
        raise BadRow("a row has no text to summarise")
    return "\n\n".join([*texts, "Summarize the text above."])


def has_question(side: Any) -> bool:
    """Messages that start before the reply hold the whole conversation, whatever the prompt says."""
    turns = parse_turns(side, "reply")
    return bool(turns and turns[0][0] != ASSISTANT)


def _find_whole_conversations(replies: Sequence[Any], row: Json, roles: Mapping[str, str]) -> Sequence[Any]:
    """The replies if each holds the conversation, and else none. Other columns then add nothing to it."""
    if all(map(has_question, replies)):
        return replies
    texts = [remove_chat_template(reply) if isinstance(reply, str) else "" for reply in replies]
    # A sheet trims the blank lines that an HH transcript starts with.
    if not all(
        text.lstrip().startswith((HUMAN.lstrip(), SYSTEM.lstrip())) and ASSISTANT in text for text in texts
    ):
        return ()
    # A reply may be a script. It is not, if it starts with the prompt. Beside HH's, a column such as
    # `context` may be about something else.
    prompt = get_value(row, roles.get("prompt"))
    is_asked = isinstance(prompt, str) and (find_column(row, "prompt") or texts != list(replies))
    asked = to_plain_prompt(remove_chat_template(prompt)) if is_asked else ""
    return list(map(dialogue.as_transcript, texts)) if all(asked in text for text in texts) else ()


def _read_prompt(row: Json, roles: Mapping[str, str]) -> str | None:
    prompt, subject = (get_value(row, roles.get(role)) for role in ("prompt", "input"))
    if prompt is None:
        return None
    turns = parse_turns(prompt, "'prompt' field")
    if turns is None:
        text = remove_chat_template(require_text(prompt, "'prompt' field"))
        return text if is_blank(subject) else f"{text.strip()}\n\n{to_transcript(subject, 'input').strip()}"
    # A whole conversation ends with its answer, which is no part of the question.
    answered = roles["prompt"] != "prompt" and len(turns) > 1 and turns[-1][0] == ASSISTANT
    return dialogue.join_turns(turns[:-1] if answered else turns)


def _parse_history(history: Any) -> list[tuple[str, str]]:
    """Messages, LLaMA-Factory's [question, answer] lists, or text."""
    history = parse_structure(history) if isinstance(history, str) else history
    if isinstance(history, str) and history.strip():
        return dialogue.split_turns(require_text(history, "history"))
    if not isinstance(history, list):
        return []
    if all(isinstance(turn, list | tuple) and len(turn) == 2 for turn in history):
        spoken = (pair for turn in history for pair in zip((HUMAN, ASSISTANT), turn, strict=True))
        return [(speaker, require_text(text or "", "history")) for speaker, text in spoken]
    try:
        return parse_turns(history, "history") or []
    except BadRow:
        raise BadRow(
            "a row's history is not a list of turns. To ignore it, set data.columns: {history: null}"
        ) from None
