"""A site's rows as a snapshot holds them: a text, the accepted outputs, and for answering a question."""

import json
from typing import Any

from hushtune.base.files import Json
from hushtune.pipelines.federate.settings import Member, Role
from hushtune.readers.cells import Header, find_column, get_value, is_blank, parse_if_cell, require_column
from hushtune.readers.dialogue import parse_label, require_text
from hushtune.readers.faults import BadRow
from hushtune.readers.flat_records import match_header, read_flat_records
from hushtune.readers.grids import HeaderFilter
from hushtune.readers.rows import OnFile
from hushtune.readers.sources import Source

_COLUMNS: dict[str, dict[Role, tuple[str, ...]]] = {
    "classify": {"text": ("text", "sentence"), "label": ("label",)},
    "answer": {"text": ("context", "text"), "question": ("question",), "answer": ("answers", "answer")},
    "summarise": {
        "text": ("document", "article", "source", "text"),
        "summary": ("summary", "highlights", "target"),
    },
}


def read_records(
    source: Source,
    site: Member,
    user_column: str | None = None,
    on_file: OnFile = lambda file, kind: None,
) -> list[Json]:
    """Rows of every label, listed or not: a refusal here would tell a stage whether a label occurs."""
    wanted = header_of(site)
    return read_flat_records(
        source,
        wanted,
        lambda row: _record(row, site),
        user_column,
        on_file,
        require_columns=lambda header: _require_columns(header, site),
        cause_if_empty="it holds no rows",
    )


def header_of(site: Member) -> HeaderFilter:
    return match_header(*_names(site, "text"))


def text_in(row: Json, site: Member) -> str:
    return _text(row, site, "text")


def parse_targets(record: Json) -> list[str]:
    """Training uses the first. A question without an answer has none."""
    return list(json.loads(record["targets"]))


def _require_columns(header: Header, site: Member) -> None:
    for role in _COLUMNS[site["task"]]:
        require_column(header, _names(site, role), f"the site's columns, as {{{role}: NAME}}")


def _record(row: Json, site: Member) -> Json:
    record: Json = {"text": _text(row, site, "text")}
    if site["task"] == "classify":
        targets = [parse_label(_cell(row, site, "label"), "a row has no label, as text or a whole number")]
    elif site["task"] == "summarise":
        if not (targets := _texts(_cell(row, site, "summary"), "summary")):
            raise BadRow("a row has no summary")
    else:
        targets = _texts(answers := _cell(row, site, "answer"), "answer")
        start = _start_of(targets[0], record["text"], answers) if targets else -1
        record |= {"question": _text(row, site, "question"), "start": start}
    return record | {"targets": json.dumps(targets, ensure_ascii=False)}


def _names(site: Member, role: Role) -> tuple[str, ...]:
    own = site.get("columns", {}).get(role)
    return (own,) if own else _COLUMNS[site["task"]][role]


def _cell(row: Json, site: Member, role: Role) -> Any:
    names = _names(site, role)
    column = find_column(row, *names)
    if (value := get_value(row, column or names[0])) is None and column is None:
        raise BadRow(
            f"a row has no column {names[0]!r}. Name yours in the site's columns, as {{{role}: NAME}}"
        )
    return value


def _text(row: Json, site: Member, role: Role) -> str:
    """A list of sentences is one text."""
    value = _cell(row, site, role)
    sentences = isinstance(held := parse_if_cell(value), list) and all(isinstance(part, str) for part in held)
    if not (text := " ".join(_texts(held, role)) if sentences else _plain(value, role)):
        raise BadRow(f"a row has no {role}")
    return text


def _texts(value: Any, role: str) -> list[str]:
    """One text or a list, also in SQuAD's two shapes: a list of objects, or an object of lists."""
    held = parse_if_cell(value)
    if isinstance(held, dict) and "text" in held:
        return _texts(held["text"], role)
    if isinstance(held, list) and all(isinstance(part, str | dict) for part in held):
        return [text for part in held for text in _texts(part, role)]
    return [text] if (text := _plain(value, role)) else []


def _plain(value: Any, role: str) -> str:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return "" if value != value else str(value)
    return "" if is_blank(value) else require_text(value, role).strip()


def _start_of(answer: str, text: str, answers: Any) -> int:
    """The occurrence nearest to the given place, which trimming the text may have moved."""
    given = parse_if_cell(answers)
    while isinstance(given, list | dict):
        given = given.get("answer_start") if isinstance(given, dict) else next(iter(given), None)
    near = given if isinstance(given, int) and not isinstance(parse_if_cell(answers), int) else 0
    places = [
        place for place in (text.find(answer, near), text.rfind(answer, 0, near + len(answer))) if place >= 0
    ]
    if not places:
        raise BadRow("an answer is not a part of its text, word for word")
    return min(places, key=lambda place: abs(place - near))
