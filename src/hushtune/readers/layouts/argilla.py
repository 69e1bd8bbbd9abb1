"""Argilla's exports: those of version 2, flat or nested, and version 1's records and data sets."""

from collections.abc import Iterator
from typing import Any

from hushtune.base.files import Json
from hushtune.readers.cells import Cell, Header, get_value, is_blank, parse_if_cell
from hushtune.readers.faults import BadRow, RowGuard
from hushtune.readers.layouts.annotations import Annotation, require_objects
from hushtune.readers.layouts.roles import is_argilla_column
from hushtune.readers.shared_rows import parse_shared_cell

_RESPONSES = "an Argilla record's responses"
_RESPONSE_FIELDS = {"user_id", "value", "status"}


def has_responses(row: Json) -> bool:
    """Tell whether a row has a column of Argilla responses, which version 1 marks by its content alone."""
    return any(map(_are_responses, row.values()))


def may_have_responses(header: Header) -> bool:
    """Tell from the header alone whether a file may be Argilla 1's. A CSV file declares no inner fields."""
    return header.inner_names >= _RESPONSE_FIELDS or "external_id" in header


def read_annotations(row: Json, guard: RowGuard) -> list[Annotation]:
    """Return each rater's submitted answers to an Argilla record.

    How one rater's answers are read must not depend on another's, so each is read under its own guard.
    """
    by_rater: dict[str, Json] = {}
    for question, response in _iter_responses(row):
        rater = str(response.get("user_id") or "")
        with guard.for_part(_build_rater_columns(row, rater, {})):
            if _is_submitted(response, row) and response.get("value") is not None:
                by_rater.setdefault(rater, {})[question] = response["value"]
    fields = {name: value for name, value in row.items() if _is_field(name, row)} | _get_nested_object(
        row, "fields"
    )
    return [
        Annotation(fields, answers, _build_rater_columns(row, rater, answers))
        for rater, answers in by_rater.items()
    ]


def _is_submitted(response: Json, row: Json) -> bool:
    """Tell whether a response was submitted, and is no draft. Raise `BadRow` if the export does not say."""
    if not response.get("status") and row.get("status") == "pending":
        raise BadRow(
            "a pending Argilla record has answers, and this export does not say whether they were "
            "submitted. Export with flatten=True, or only the completed records"
        )
    return (response.get("status") or "submitted") == "submitted"


def _is_field(name: str, row: Json) -> bool:
    """Tell whether a column is a field of the record, and not a question or Argilla's own."""
    is_question = (
        f"{name}-suggestion" in row or _are_responses(row[name]) or parse_if_cell(row[name]) in ([], None)
    )
    return not (is_question or is_argilla_column(name))


def _build_rater_columns(row: Json, rater: str, answers: Json) -> Json:
    """Return the row as one rater's: with their id, the metadata, and no other rater's answers.

    A column `user_id` stands, since it may say whose conversation this is.
    """
    others = _get_nested_object(row, "metadata") | {"user_id": rater, "annotator": rater} | row
    # Under these names the row has all raters' answers.
    others |= {name: None for name in row if name.endswith(".responses") or _are_responses(row[name])}
    others["responses"] = answers
    for question, answer in answers.items():
        others |= {f"{question}.responses": answer, f"{question}.responses.users": rater}
    return others


def _iter_responses(row: Json) -> Iterator[tuple[str, Json]]:
    """Yield each (question, response) of an Argilla record, in any of its export forms."""
    for name, value in row.items():
        if name.endswith(".responses"):
            parts = {"value": value, "user_id": row.get(f"{name}.users"), "status": row.get(f"{name}.status")}
            yield from ((name.removesuffix(".responses"), response) for response in _to_response_list(parts))
        elif name == "responses" and "fields" in row:
            yield from _iter_nested_responses(parse_shared_cell(value))
        elif _are_responses(value):
            yield from ((name, response) for response in _to_response_list(parse_shared_cell(value)))


def _iter_nested_responses(responses: Any) -> Iterator[tuple[str, Json]]:
    """Yield each (question, response) of a nested `responses` column, keyed by question or by rater."""
    if isinstance(responses, dict):
        yield from (
            (question, each) for question, some in responses.items() for each in _to_response_list(some)
        )
        return
    for response in _to_response_list(responses):
        for question, answer in _get_nested_object(response, "values").items():
            yield question, response | answer if isinstance(answer, dict) else response


def _to_response_list(responses: Any) -> list[Json]:
    """Return responses as a list of objects, also where `datasets` stored them as an object of lists."""
    if not isinstance(responses, dict):
        return [] if is_blank(responses) else require_objects(responses, _RESPONSES)
    lists = {key: parse_shared_cell(values) for key, values in responses.items() if not is_blank(values)}
    if (
        not all(isinstance(values, list) for values in lists.values())
        or len(set(map(len, lists.values()))) > 1
    ):
        raise BadRow(f"{_RESPONSES} are damaged")
    return [dict(zip(lists, values, strict=True)) for values in zip(*lists.values(), strict=True)]


def _are_responses(value: Any) -> bool:
    """Tell whether a value is an Argilla 1 response or a list of them, going by its keys."""
    if isinstance(value, Cell) and "user_id" in value:
        value = parse_shared_cell(value)
    first = value[0] if isinstance(value, list) and value else value
    return isinstance(first, dict) and first.keys() >= _RESPONSE_FIELDS


def _get_nested_object(row: Json, name: str) -> Json:
    """Return the JSON object in a row's column, or an empty one if it holds none."""
    value = parse_if_cell(get_value(row, name))
    return value if isinstance(value, dict) else {}
