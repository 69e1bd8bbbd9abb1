"""Detecting which column plays which role, by its name or by `data.columns`. No value is looked at."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import takewhile

from hushtune.readers.cells import find_column, normalize_name
from hushtune.readers.layouts.mapping import (
    LIST_ROLES,
    NUMBERED_ROLES,
    RATED_ROLES,
    SIDE_ROLES,
    VALUE_ROLES,
    Columns,
)

STEMS = (
    *("response", "reply", "answer", "completion", "output", "conversation", "generation"),
    *("candidate", "summary", "option", "text", "human_ref", "messages"),
)
_NAMES = {
    "prompt": (
        *("prompt", "conversations", "conversation", "messages", "question", "instruction", "query"),
        *("user_prompt", "prompt_text", "prompt_messages", "user_message", "input", "context", "history"),
    ),
    "system": ("system", "system_prompt", "system_message"),
    "history": ("history",),
    "input": ("input", "context"),
    "winner": (
        *("winner", "better_response_id", "preference", "preferred", "choice", "chosen", "selected"),
        *("vote", "better", "best", "verdict", "human_preference", "label", "comparison", "pairwise", "pw"),
        *(
            f"{word}_{stem}"
            for word in ("preferred", "better", "best", "winning", "chosen")
            for stem in STEMS[:3]
        ),
    ),
    "replies": (
        *("responses", "replies", "answers", "completions", "candidates", "outputs", "generations"),
        "summaries",
    ),
    "ranked": ("ranked_responses", "ranked_replies", "ranked_answers", "ranked_completions", "ranked"),
    "scores": ("scores", "ratings", "rewards"),
    "ranks": ("ranks",),
    # A column of this name may be the order of display, so it has to be mapped.
    "order": (),
    "ranking": ("ranking", "rankings"),
    "reply": (
        *STEMS[:5],
        "generation",
        *(
            f"{who}_{stem}"
            for who in ("assistant", "model", "ai", "bot")
            for stem in (*STEMS[:2], "output", "message")
        ),
    ),
    "score": (
        *(
            "kto_tag",
            "rating",
            "stars",
            "thumbs",
            "thumbs_up",
            "thumb",
            "liked",
            "user_rating",
            "helpfulness",
        ),
        *("label", "vote", "score", "reward", "feedback", "user_feedback"),
    ),
}
_MEDIA = tuple(
    f"{side}{kind}{end}"
    for side in ("", "rejected_")
    for kind in ("image", "video", "audio")
    for end in ("", "s", "_url", "_path")
)
_CHATS = ("messages", "conversations", "conversation")
# HelpSteer's verdict runs from -3, for the first reply, to 3.
_SIGNED = {"first_wins": "<0", "second_wins": ">0", "tie": "0"}
_OPPOSITES = (
    *(("chosen", "rejected"), ("preferred", "non_preferred"), ("preferred", "dispreferred")),
    *(("preferred", "rejected"), ("accepted", "rejected"), ("winner", "loser"), ("winning", "losing")),
    *(("better", "worse"), ("best", "worst"), ("good", "bad"), ("positive", "negative")),
)
_ARGILLAS = re.compile(r"\.responses(\.users|\.status)?$|[.-]suggestion([.-]\w+)?$")
_SERIES = ("abcdefghij", "0123456789", "123456789", ("left", "right"), ("first", "second"))


@dataclass(frozen=True)
class ReplyColumns:
    """The column of one of the replies that stand side by side, and the columns that speak of it alone."""

    column: str
    label: str
    score: str | None = None
    rank: str | None = None
    wins: str | None = None
    model: str | None = None


@dataclass(frozen=True)
class Layout:
    """How a row holds preference data: the kind of layout, and the column that plays each role."""

    kind: str
    roles: Mapping[str, str]
    replies: tuple[ReplyColumns, ...] = ()
    tool: str = ""
    """The labelling tool in whose export it was found, if any."""

    def __str__(self) -> str:
        parts = [f"{role} {column!r}" for role, column in self.roles.items()]
        if self.replies:
            parts.append(f"replies {', '.join(repr(reply.column) for reply in self.replies)}")
        judged_by = [name for reply in self.replies for name in (reply.score, reply.rank, reply.wins) if name]
        if judged_by and "winner" not in self.roles:
            parts.append(f"judged by {', '.join(map(repr, judged_by))}")
        kind = f"{self.tool}, with {self.kind}" if self.tool else self.kind
        return f"{kind} ({'; '.join(parts)})" if parts else kind


SIDES, SIDE_BY_SIDE, LIST = "chosen and rejected", "replies side by side", "a ranked list"
RATED, ARGILLA = "rated replies", "Argilla records"
FEEDBACK, CHAT = "Open WebUI feedback", "Open WebUI chats"
TREE, MESSAGE = "OpenAssistant trees", "OpenAssistant messages"
TASK, TLDR = "Label Studio tasks", "TL;DR comparisons"
_BY_MARKS = {
    TREE: ("message_tree_id", "prompt"),
    MESSAGE: ("message_tree_id", "message_id", "role", "text"),
    TASK: ("data", "annotations"),
    TLDR: ("info", "summaries", "choice"),
}
# A plain table may have these columns too.
_BY_HINTS = {FEEDBACK: ("data", "meta", "snapshot"), CHAT: ("chat", "title")}


def detect_layout(names: Sequence[str], columns: Columns | None = None) -> Layout | None:
    """Return the layout of rows with these column names, or None if it is unknown.

    `columns` is the user's mapping from role to column. Other roles are found by their usual names.
    """
    return _detect_cached(tuple(names), tuple((columns or {}).items()))


def find_prompt_columns(names: Sequence[str], mapped: Columns) -> dict[str, str]:
    """Return by role the columns that make up the prompt: itself, system, history, input and media."""
    roles = _find_role_columns(names, mapped, "prompt", "system", "history")
    # Alpaca and Dolly keep what a task is about beside the task.
    if "input" in mapped or normalize_name(roles.get("prompt", "")) in ("instruction", "question", "query"):
        roles |= _find_role_columns(names, mapped | {"prompt": roles.get("prompt", "")}, "input")
    if roles.get("history") == roles.get("prompt"):
        roles.pop("history", None)
    media = mapped.get("media", "\n".join(filter(None, (find_column(names, name) for name in _MEDIA))))
    return roles | ({"media": media} if media else {})


def is_argilla_column(name: str) -> bool:
    """Tell whether Argilla's export adds a column of this name, for responses or suggestions."""
    return name in ("fields", "responses") or _ARGILLAS.search(name) is not None


def has_reply_column(names: Sequence[str]) -> bool:
    """Tell whether one of the columns is named like a single reply or a conversation."""
    return find_column(names, *_NAMES["reply"], *_CHATS) is not None


@lru_cache(maxsize=256)
def find_reply_columns(names: tuple[str, ...]) -> list[str]:
    """Return the columns that hold several replies, side by side or as a list, going by their names.

    A chosen and a rejected column do not count, since they may only name those replies.
    """
    listed = [find_column(names, name) for name in (*_NAMES["replies"], "model_a")]
    return find_side_by_side_columns(names) or [column for column in listed if column]


@lru_cache(maxsize=256)
def find_side_by_side_columns(names: tuple[str, ...]) -> list[str]:
    """Return the columns that each hold one of several replies, such as response_a and response_b."""
    return [column for column, _ in _find_column_series(names)]


@lru_cache(maxsize=256)
def _detect_cached(names: tuple[str, ...], items: tuple[tuple[str, str], ...]) -> Layout | None:
    """Try each layout on these column names in order of precedence, and return the first that fits."""
    mapped = dict(items)
    context = find_prompt_columns(names, mapped)
    if set(SIDE_ROLES) & set(mapped):
        return _detect_chosen_rejected(names, mapped, context)
    marked = _detect_tool_export(names)
    for group, find in (
        (NUMBERED_ROLES, _detect_side_by_side),
        (LIST_ROLES, _detect_ranked_list),
        (RATED_ROLES, _detect_rated),
    ):
        if set(group) & set(mapped):
            return marked if marked and marked.kind in (TASK, ARGILLA) else find(names, mapped, context)
    if find_column(names, "chosen") and find_column(names, "rejected"):
        return _detect_chosen_rejected(names, mapped, context)
    found = (
        find(names, mapped, context)
        for find in (_detect_side_by_side, _detect_chosen_rejected, _detect_ranked_list, _detect_rated)
    )
    return marked or next(filter(None, found), None) or _detect_likely_export(names)


def _detect_tool_export(names: Sequence[str]) -> Layout | None:
    """Return the layout of an export whose columns are unmistakable, such as OpenAssistant's, or None."""
    is_nested = (
        "fields" in names
        and "responses" in names
        and not _find_role_columns(names, {}, "scores", "ranks", "ranking")
    )
    is_argillas = is_nested or any(name.endswith(".responses") for name in names)
    return _match_marker_columns(names, _BY_MARKS) or (Layout(ARGILLA, {}) if is_argillas else None)


def _detect_likely_export(names: Sequence[str]) -> Layout | None:
    """Return the layout of an export whose columns a plain table may have too, or None."""
    is_argillas = any(name.endswith("-suggestion") for name in names)
    return _match_marker_columns(names, _BY_HINTS) or (Layout(ARGILLA, {}) if is_argillas else None)


def _match_marker_columns(names: Sequence[str], marks: Mapping[str, Sequence[str]]) -> Layout | None:
    """Return the first kind of layout in `marks` whose columns are all among `names`, or None."""
    for kind, markers in marks.items():
        if all(find_column(names, marker) for marker in markers):
            return Layout(kind, {})
    return None


def _detect_chosen_rejected(
    names: Sequence[str], mapped: Mapping[str, str], context: dict[str, str]
) -> Layout | None:
    """Return the layout with a chosen and a rejected column, in any usual wording, or None."""
    forms = ["{}", *(form for stem in STEMS for form in (f"{{}}_{stem}", f"{stem}_{{}}"))]
    spellings = [[form.format(word) for word in words] for words in _OPPOSITES for form in forms]
    # Stack Exchange Paired ranks j above k.
    for words in [*spellings, ["response_j", "response_k"]]:
        sides = [
            mapped.get(role) or _find_unmapped_column(names, mapped, word)
            for role, word in zip(SIDE_ROLES, words, strict=True)
        ]
        if sides[0] and sides[1]:
            return Layout(SIDES, {**context, "chosen": sides[0], "rejected": sides[1]})
    # In ms-swift, the chosen reply is the ordinary one.
    rejected = mapped.get("rejected") or find_column(names, "rejected_response", "rejected_messages")
    roles = _find_single_reply_roles(names, mapped, context) if rejected else {}
    if rejected and roles:
        chosen = roles.pop("reply")
        return Layout(SIDES, {**roles, "chosen": chosen, "rejected": rejected})
    return None


def _detect_rated(names: Sequence[str], mapped: Mapping[str, str], context: dict[str, str]) -> Layout | None:
    """Return the layout in which each row has one reply and its rating, or None."""
    roles = _find_single_reply_roles(names, mapped, context) | _find_role_columns(names, mapped, "score")
    # Replies to different inputs must not be paired.
    roles |= _find_role_columns(names, {**roles, **mapped}, "input")
    return Layout(RATED, roles) if roles.keys() >= {"reply", "score"} else None


def _find_single_reply_roles(
    names: Sequence[str], mapped: Mapping[str, str], context: dict[str, str]
) -> dict[str, str]:
    """Return the prompt's roles plus `reply`, for rows with one reply, or no roles if they have none.

    The reply has a column, or else ends the conversation.
    """
    reply = _find_role_columns(names, mapped, "reply").get("reply")
    reply = reply or _find_unmapped_column(names, mapped, *_CHATS)
    if reply:
        return {role: column for role, column in context.items() if column != reply} | {"reply": reply}
    return {}


def _detect_side_by_side(
    names: Sequence[str], mapped: Mapping[str, str], context: dict[str, str]
) -> Layout | None:
    """Return the layout with a column for each reply and a winner, flags, scores or ranks, or None."""
    series = _find_column_series(names)
    if "first" in mapped:
        labels = {normalize_name(column): label for column, label in series}
        series = [
            (mapped[role], labels.get(normalize_name(mapped[role]), role)) for role in ("first", "second")
        ]
    replies = [_find_reply_details(names, column, label) for column, label in series]
    roles = {**context, **{role: mapped[role] for role in VALUE_ROLES if role in mapped}}
    if "first_score" in mapped:
        scores = mapped["first_score"], mapped["second_score"]
        replies = [ReplyColumns(r.column, r.label, score) for r, score in zip(replies, scores, strict=False)]
    else:
        roles |= (
            _find_signed_winner(names, mapped)
            or _find_role_columns(names, mapped, "winner")
            or _find_ranking_column(names, replies)
        )
    judged = "winner" in roles or any(
        all(getattr(r, by) for r in replies) for by in ("wins", "score", "rank")
    )
    return Layout(SIDE_BY_SIDE, roles, tuple(replies)) if replies and judged else None


def _find_signed_winner(names: Sequence[str], mapped: Mapping[str, str]) -> dict[str, str]:
    """Return the roles for HelpSteer's verdict, whose sign tells the winner, or none for other data.

    Elsewhere such a column may hold 1 and 2, so HelpSteer must show by another of its columns.
    """
    column = find_column(names, "overall_preference", "preference_strength")
    marks = find_column(names, "individual_preference", "context", "preference_statement")
    is_signed = column and marks and mapped.get("winner", column) == column and "first_wins" not in mapped
    return {"winner": str(column), **_SIGNED} if is_signed and find_column(names, "response1") else {}


def _find_ranking_column(names: Sequence[str], replies: Sequence[ReplyColumns]) -> dict[str, str]:
    """Return a column that ranks side-by-side replies as the `winner` role, unless each has its own score."""
    is_judged = any(reply.score or reply.rank or reply.wins for reply in replies)
    column = None if is_judged else find_column(names, *_NAMES["ranked"], *_NAMES["ranking"])
    return {"winner": column} if column else {}


def _find_column_series(names: Sequence[str]) -> list[tuple[str, str]]:
    """Return a series of reply columns, such as response_a and response_b, each with its label."""
    for stem in (*STEMS, ""):
        forms = [f"{stem}_{{}}"]
        if stem:
            forms += [f"{{}}_{stem}", f"model_{{}}_{stem}", f"{stem}_model_{{}}"]
        for form in forms:
            for labels in _SERIES:
                columns = list(takewhile(bool, (find_column(names, form.format(label)) for label in labels)))
                if len(columns) > 1:
                    return list(zip(map(str, columns), labels, strict=False))
    return []


def _find_reply_details(names: Sequence[str], column: str, label: str) -> ReplyColumns:
    """Return a reply's column together with those of its score, rank, winner flag and model."""
    owners = (label, column, f"model_{label}")

    def find_detail(*words: str) -> str | None:
        """Return the column that joins one of these words to the reply's name, in either order."""
        spellings = []
        for word in words:
            for owner in owners:
                spellings += [f"{word}_{owner}", f"{owner}_{word}"]
        return find_column(names, *spellings)

    model = find_column(names, f"model_{label}")
    return ReplyColumns(
        column,
        label,
        score=find_detail("score", "rating", "reward", "stars"),
        rank=find_detail("rank"),
        wins=find_detail("winner", "wins"),
        model=model,
    )


def _detect_ranked_list(
    names: Sequence[str], mapped: Mapping[str, str], context: dict[str, str]
) -> Layout | None:
    """Return the layout with all replies in one list, which is ranked or has scores beside it, or None."""
    ordered_by = [role for role in ("ranked", "scores", "ranks", "order") if role in mapped]
    roles = _find_role_columns(
        names, mapped, "replies", *(ordered_by or ("ranked", "scores", "ranks", "order", "ranking"))
    )
    # LLaMA-Factory's earlier form.
    output = None if mapped else find_column(names, "output")
    if output and find_column(names, "instruction") and not (roles or find_column(names, *_NAMES["score"])):
        roles = {"ranked": output}
    # Label Studio's Ranker, as its own template names the columns.
    items = find_column(names, "items")
    order = find_column(names, "rank", "ranker") if items else None
    if items and order and not roles:
        roles = {"replies": items, "order": order}
    ranked = roles.get("ranked") or roles.get("ranking")
    if "replies" not in roles and ranked and _find_column_series(names):
        return _detect_side_by_side(names, {"winner": ranked}, context) if mapped else None
    return Layout(LIST, context | roles) if roles.keys() & {"replies", "ranked", "ranking"} else None


def _find_role_columns(names: Sequence[str], mapped: Mapping[str, str], *roles: str) -> dict[str, str]:
    """Return the column of each of these roles that has one: the mapped one, or else one by a usual name."""
    found = {
        role: mapped[role] if role in mapped else _find_unmapped_column(names, mapped, *_NAMES[role])
        for role in roles
    }
    return {role: column for role, column in found.items() if column}


def _find_unmapped_column(names: Sequence[str], mapped: Mapping[str, str], *spellings: str) -> str | None:
    """Return the first column with one of these names that the mapping has not given a role, or None."""
    taken = {normalize_name(column) for role, column in mapped.items() if role not in VALUE_ROLES}
    return find_column(names, *(name for name in spellings if normalize_name(name) not in taken))
