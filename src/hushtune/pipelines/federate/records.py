"""A site's rows as a snapshot holds them: a text, the accepted outputs, and for answering a question."""

import json
import math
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
    """Read a source's rows as records for a site's task.

    Rows of every label are kept, listed or not: a refusal here would tell a stage whether a label occurs.

    Args:
        source: The file, folder or data set to read.
        site: The site's settings, which give its task and any columns of its own.
        user_column: The column of the users, if each record is to have its `user`.
        on_file: Is called with each file and the name of its format.

    Returns:
        A record for each row, with `text` and `targets`. For answering it also has the `question`, and the
        first answer's `start` in the text.

    Raises:
        BadInput: If the source cannot be read, lacks a column or holds no rows.
    """
    return read_flat_records(
        source,
        build_header_test(site),
        lambda row: _parse_row(row, site),
        user_column,
        on_file,
        require_columns=lambda header: _require_columns(header, site),
        cause_if_empty="it holds no rows",
    )


def build_header_test(site: Member) -> HeaderFilter:
    """Return the test by which a reader recognises the header of a site's file: it has the text's column."""
    return match_header(*_list_column_names(site, "text"))


def parse_text(row: Json, site: Member, role: Role = "text") -> str:
    """Return the text in a row's column for a role, or raise `BadRow`. A list of sentences is one text."""
    value = _get_cell(row, site, role)
    held = parse_if_cell(value)
    if isinstance(held, list) and all(isinstance(part, str) for part in held):
        text = " ".join(_parse_text_list(held, role))
    else:
        text = _parse_plain_cell(value, role)
    if not text:
        raise BadRow(f"a row has no {role}")
    return text


def parse_targets(record: Json) -> list[str]:
    """Return a record's accepted outputs. Training uses the first, and an unanswered question has none."""
    return list(json.loads(record["targets"]))


def _require_columns(header: Header, site: Member) -> None:
    """Raise an error if a file's header lacks a column that the site's task needs."""
    for role in _COLUMNS[site["task"]]:
        require_column(header, _list_column_names(site, role), f"the site's columns, as {{{role}: NAME}}")


def _parse_row(row: Json, site: Member) -> Json:
    """Turn a row into a record for the site's task, or raise `BadRow` if it lacks a part."""
    record: Json = {"text": parse_text(row, site)}
    if site["task"] == "classify":
        targets = [
            parse_label(_get_cell(row, site, "label"), "a row has no label, as text or a whole number")
        ]
    elif site["task"] == "summarise":
        targets = _parse_text_list(_get_cell(row, site, "summary"), "summary")
        if not targets:
            raise BadRow("a row has no summary")
    else:
        answers = _get_cell(row, site, "answer")
        targets = _parse_text_list(answers, "answer")
        start = _find_answer_start(targets[0], record["text"], answers) if targets else -1
        record |= {"question": parse_text(row, site, "question"), "start": start}
    return record | {"targets": json.dumps(targets, ensure_ascii=False)}


def _list_column_names(site: Member, role: Role) -> tuple[str, ...]:
    """Return the names that a role's column may have: the site's own, or else the usual ones."""
    own = site.get("columns", {}).get(role)
    return (own,) if own else _COLUMNS[site["task"]][role]


def _get_cell(row: Json, site: Member, role: Role) -> Any:
    """Return a row's value in the column for a role, or raise `BadRow` if it has no such column."""
    names = _list_column_names(site, role)
    column = find_column(row, *names)
    value = get_value(row, column or names[0])
    if value is None and column is None:
        raise BadRow(
            f"a row has no column {names[0]!r}. Name yours in the site's columns, as {{{role}: NAME}}"
        )
    return value


def _parse_text_list(value: Any, role: str) -> list[str]:
    """Return the texts in a cell: one, a list, or SQuAD's list of objects or object of lists."""
    held = parse_if_cell(value)
    if isinstance(held, dict) and "text" in held:
        return _parse_text_list(held["text"], role)
    if isinstance(held, list) and all(isinstance(part, str | dict) for part in held):
        return [text for part in held for text in _parse_text_list(part, role)]
    text = _parse_plain_cell(value, role)
    return [text] if text else []


def _parse_plain_cell(value: Any, role: str) -> str:
    """Return a cell as trimmed text. A number is spelt out, and a blank or NaN gives an empty text."""
    if isinstance(value, float) and math.isnan(value):
        return ""
    if isinstance(value, int | float) and not isinstance(value, bool):
        return str(value)
    return "" if is_blank(value) else require_text(value, role).strip()


def _find_answer_start(answer: str, text: str, answers: Any) -> int:
    """Return where an answer starts in its text, or raise `BadRow` if it is not there.

    It takes the occurrence nearest to the `answer_start` in the cell `answers`, which trimming the text may
    have moved.
    """
    given = parse_if_cell(answers)
    while isinstance(given, list | dict):
        given = given.get("answer_start") if isinstance(given, dict) else next(iter(given), None)
    near = given if isinstance(given, int) and not isinstance(parse_if_cell(answers), int) else 0
    after, before = text.find(answer, near), text.rfind(answer, 0, near + len(answer))
    places = [place for place in (after, before) if place >= 0]
    if not places:
        raise BadRow("an answer is not a part of its text, word for word")
    return min(places, key=lambda place: abs(place - near))
