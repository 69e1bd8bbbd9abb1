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
    """Some replies to one prompt, with the score that one judgement gave to each."""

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
    def from_row(
        cls, row: Json, roles: Mapping[str, str], replies: Sequence[Any], scores: Sequence[Any]
    ) -> "Vote":
        """Build a vote on these replies, with the prompt, system prompt and history from a row's columns."""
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
        """The number of pairs of replies that have equal scores."""
        equal = Counter(score for score in self.scores if score is not None)
        return sum(count * (count - 1) // 2 for count in equal.values())

    @property
    def is_judged(self) -> bool:
        """Whether at least two replies have a score."""
        return sum(score is not None for score in self.scores) > 1

    def build_full_prompt(self, prompt: str) -> str:
        """Return a prompt with the vote's system prompt and earlier turns before it."""
        return to_plain_prompt(dialogue.prepend_context(prompt, self.system, list(self.history)))

    def build_pair(self, chosen: Any, rejected: Any) -> Json:
        """Return a preference pair of plain texts, from the vote's prompt and two of its replies."""
        prompt, chosen, rejected = render_pair_texts(self.prompt, chosen, rejected)
        return {"prompt": self.build_full_prompt(prompt), "chosen": chosen, "rejected": rejected}


def expand_to_pairs(votes: Sequence[Vote]) -> list[tuple[Vote, Json]]:
    """Pair each reply with those that scored lower, for all votes of one record. Each comes with its vote."""
    pairs, characters = [], 0
    for vote in votes:
        scored = zip(vote.scores, vote.replies, strict=True)
        judged = [(-score, reply) for score, reply in scored if score is not None]
        judged.sort(key=lambda item: (item[0], str(item[1]) if len(judged) > 2 else ""))
        places = [place for place, _ in judged]
        for place, chosen in judged:
            first_lower = bisect_right(places, place)
            for _, rejected in judged[first_lower : first_lower + _BELOW]:
                pair = vote.build_pair(chosen, rejected)
                # A sheet's row of totals has scores, and no text at all.
                if any(pair.values()):
                    pairs.append((vote, pair))
                # A pair takes room even if its texts are short.
                characters += 1000 + sum(map(len, pair.values()))
                limits.check_pairs_size(characters)
    return pairs


def normalize_line_ends(pair: Json) -> Json:
    """Return a pair with every line end as a newline, since line ends change with the editor."""
    return pair | {field: pair[field].replace("\r\n", "\n").replace("\r", "\n") for field in FIELDS}


def render_pair_texts(prompt: str | None, chosen: Any, rejected: Any) -> tuple[str, str, str]:
    """Return the prompt as a transcript, and both replies as plain text.

    If `prompt` is None, it is the conversation that the two replies start with.
    """
    sides = to_transcript(chosen, "'chosen' field"), to_transcript(rejected, "'rejected' field")
    if prompt is None:
        prompt, *replies = dialogue.split_transcripts(*sides)
    else:
        replies = list(sides)
    first, second = (strip_template_tokens(reply).removeprefix(ASSISTANT).strip() for reply in replies)
    return prompt, first, second


def split_side_replies(sides: Sequence[Any]) -> list[list[Any]]:
    """Return the chosen and the rejected side each as a list of replies, since a side may list several.

    Cells of a CSV file or a sheet count as lists only if both sides spell one.
    """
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
    """Tell whether text spells a list of strings as JSON does, and not as Python does."""
    with suppress(ValueError, TypeError):
        return all(isinstance(reply, str) for reply in json.loads(side))
    return False


def _is_reply_list(side: Any) -> bool:
    """Tell whether a value is a list of replies, each a text or a list of chat messages."""
    return isinstance(side, list) and bool(side) and all(isinstance(r, str) or _is_chat(r) for r in side)


def _is_chat(reply: Any) -> bool:
    """Tell whether a value is a list of chat messages."""
    return isinstance(reply, list) and bool(reply) and all(isinstance(message, dict) for message in reply)


def build_summary_prompt(*parts: Any) -> str:
    """Join texts into a prompt that asks for their summary.

    The request comes last, because a long prompt loses its start.
    """
    texts = [require_text(part, "text to summarise").strip() for part in parts if not is_blank(part)]
    if not texts:
        raise BadRow("a row has no text to summarise")
    return "\n\n".join([*texts, "Summarize the text above."])


def has_question(side: Any) -> bool:
    """Tell whether a side is chat messages that start before the assistant's reply.

    Such messages hold the whole conversation, whatever the prompt says.
    """
    turns = parse_turns(side, "reply")
    return bool(turns and turns[0][0] != ASSISTANT)


def _find_whole_conversations(replies: Sequence[Any], row: Json, roles: Mapping[str, str]) -> Sequence[Any]:
    """Return the replies if each holds the whole conversation, and else none.

    Other columns then add nothing to the conversation.
    """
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
    """Return a row's prompt as text, with its `input` after it, or None if it has no prompt."""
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
    """Parse earlier turns that are given as chat messages, as [question, answer] lists, or as text."""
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
