"""Which column plays which role: by its name, or as `data.columns` says. No value is looked at."""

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
    """One of the replies that stand side by side, with the columns that speak of it alone."""

    column: str
    label: str
    score: str | None = None
    rank: str | None = None
    wins: str | None = None
    model: str | None = None


@dataclass(frozen=True)
class Layout:
    kind: str
    roles: Mapping[str, str]
    replies: tuple[ReplyColumns, ...] = ()
    tool: str = ""
    """The one whose export it was found in."""

    def __str__(self) -> str:
        judged = [name for r in self.replies for name in (r.score, r.rank, r.wins) if name]
        parts = [f"{role} {column!r}" for role, column in self.roles.items()]
        parts += (
            [f"replies {', '.join(repr(reply.column) for reply in self.replies)}"] if self.replies else []
        )
        parts += (
            [f"judged by {', '.join(map(repr, judged))}"] if judged and "winner" not in self.roles else []
        )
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
    return _detect_cached(tuple(names), tuple((columns or {}).items()))


def find_prompt_columns(names: Sequence[str], mapped: Columns) -> dict[str, str]:
    """The columns that make up the prompt."""
    roles = _find_role_columns(names, mapped, "prompt", "system", "history")
    # Alpaca and Dolly keep what a task is about beside the task.
    if "input" in mapped or normalize_name(roles.get("prompt", "")) in ("instruction", "question", "query"):
        roles |= _find_role_columns(names, mapped | {"prompt": roles.get("prompt", "")}, "input")
    if roles.get("history") == roles.get("prompt"):
        roles.pop("history", None)
    media = mapped.get("media", "\n".join(filter(None, (find_column(names, name) for name in _MEDIA))))
    return roles | ({"media": media} if media else {})


def is_argilla_column(name: str) -> bool:
    return name in ("fields", "responses") or _ARGILLAS.search(name) is not None


def has_reply_column(names: Sequence[str]) -> bool:
    return find_column(names, *_NAMES["reply"], *_CHATS) is not None


@lru_cache(maxsize=256)
def find_reply_columns(names: tuple[str, ...]) -> list[str]:
    """The columns that would hold the replies, were it not for a chosen and a rejected one."""
    listed = [find_column(names, name) for name in (*_NAMES["replies"], "model_a")]
    return [column for column, _ in _find_column_series(names)] or [column for column in listed if column]


@lru_cache(maxsize=256)
def _detect_cached(names: tuple[str, ...], items: tuple[tuple[str, str], ...]) -> Layout | None:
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
    is_nested = (
        "fields" in names
        and "responses" in names
        and not _find_role_columns(names, {}, "scores", "ranks", "ranking")
    )
    is_argillas = is_nested or any(name.endswith(".responses") for name in names)
    return _match_marker_columns(names, _BY_MARKS) or (Layout(ARGILLA, {}) if is_argillas else None)


def _detect_likely_export(names: Sequence[str]) -> Layout | None:
    is_argillas = any(name.endswith("-suggestion") for name in names)
    return _match_marker_columns(names, _BY_HINTS) or (Layout(ARGILLA, {}) if is_argillas else None)


def _match_marker_columns(names: Sequence[str], marks: Mapping[str, Sequence[str]]) -> Layout | None:
    return next((Layout(k, {}) for k in marks if all(find_column(names, name) for name in marks[k])), None)


def _detect_chosen_rejected(
    names: Sequence[str], mapped: Mapping[str, str], context: dict[str, str]
) -> Layout | None:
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
    if rejected and (roles := _find_single_reply_roles(names, mapped, context)):
        chosen = roles.pop("reply")
        return Layout(SIDES, {**roles, "chosen": chosen, "rejected": rejected})
    return None


def _detect_rated(names: Sequence[str], mapped: Mapping[str, str], context: dict[str, str]) -> Layout | None:
    roles = _find_single_reply_roles(names, mapped, context) | _find_role_columns(names, mapped, "score")
    # Replies to different inputs must not be paired.
    roles |= _find_role_columns(names, {**roles, **mapped}, "input")
    return Layout(RATED, roles) if roles.keys() >= {"reply", "score"} else None


def _find_single_reply_roles(
    names: Sequence[str], mapped: Mapping[str, str], context: dict[str, str]
) -> dict[str, str]:
    """A lone reply has a column, or else ends the conversation. Empty if there is none."""
    if reply := _find_role_columns(names, mapped, "reply").get("reply") or _find_unmapped_column(
        names, mapped, *_CHATS
    ):
        return {role: column for role, column in context.items() if column != reply} | {"reply": reply}
    return {}


def _detect_side_by_side(
    names: Sequence[str], mapped: Mapping[str, str], context: dict[str, str]
) -> Layout | None:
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
    """Elsewhere such a column may hold 1 and 2, so HelpSteer must show by another of its columns."""
    column = find_column(names, "overall_preference", "preference_strength")
    marks = find_column(names, "individual_preference", "context", "preference_statement")
    is_signed = column and marks and mapped.get("winner", column) == column and "first_wins" not in mapped
    return {"winner": str(column), **_SIGNED} if is_signed and find_column(names, "response1") else {}


def _find_ranking_column(names: Sequence[str], replies: Sequence[ReplyColumns]) -> dict[str, str]:
    """Beside columns of replies, a ranking names them."""
    is_judged = any(reply.score or reply.rank or reply.wins for reply in replies)
    column = None if is_judged else find_column(names, *_NAMES["ranked"], *_NAMES["ranking"])
    return {"winner": column} if column else {}


def _find_column_series(names: Sequence[str]) -> list[tuple[str, str]]:
    """Columns such as response_a and response_b, each with its label."""
    for stem in (*STEMS, ""):
        for form in (f"{stem}_{{}}", f"{{}}_{stem}", f"model_{{}}_{stem}", f"{stem}_model_{{}}")[
            : 4 if stem else 1
        ]:
            for labels in _SERIES:
                columns = list(takewhile(bool, (find_column(names, form.format(label)) for label in labels)))
                if len(columns) > 1:
                    return list(zip(map(str, columns), labels, strict=False))
    return []


def _find_reply_details(names: Sequence[str], column: str, label: str) -> ReplyColumns:
    def about(*words: str) -> str | None:
        owners = (label, column, f"model_{label}")
        return find_column(names, *(n for w in words for o in owners for n in (f"{w}_{o}", f"{o}_{w}")))

    model = find_column(names, f"model_{label}")
    return ReplyColumns(
        column,
        label,
        about("score", "rating", "reward", "stars"),
        about("rank"),
        about("winner", "wins"),
        model,
    )


def _detect_ranked_list(
    names: Sequence[str], mapped: Mapping[str, str], context: dict[str, str]
) -> Layout | None:
    ordered_by = [role for role in ("ranked", "scores", "ranks", "order") if role in mapped]
    roles = _find_role_columns(
        names, mapped, "replies", *(ordered_by or ("ranked", "scores", "ranks", "order", "ranking"))
    )
    if not mapped and (output := find_column(names, "output")) and find_column(names, "instruction"):
        # LLaMA-Factory's earlier form.
        roles = roles or ({} if find_column(names, *_NAMES["score"]) else {"ranked": output})
    # Label Studio's Ranker, as its own template names the columns.
    if (items := find_column(names, "items")) and (order := find_column(names, "rank", "ranker")):
        roles = roles or {"replies": items, "order": order}
    if (
        "replies" not in roles
        and (ranked := roles.get("ranked") or roles.get("ranking"))
        and _find_column_series(names)
    ):
        return _detect_side_by_side(names, {"winner": ranked}, context) if mapped else None
    return Layout(LIST, context | roles) if roles.keys() & {"replies", "ranked", "ranking"} else None


def _find_role_columns(names: Sequence[str], mapped: Mapping[str, str], *roles: str) -> dict[str, str]:
    found = {
        role: mapped[role] if role in mapped else _find_unmapped_column(names, mapped, *_NAMES[role])
        for role in roles
    }
    return {role: column for role, column in found.items() if column}


def _find_unmapped_column(names: Sequence[str], mapped: Mapping[str, str], *spellings: str) -> str | None:
    """A column that the mapping has given a role gets no second one."""
    taken = {normalize_name(column) for role, column in mapped.items() if role not in VALUE_ROLES}
    return find_column(names, *(name for name in spellings if normalize_name(name) not in taken))
