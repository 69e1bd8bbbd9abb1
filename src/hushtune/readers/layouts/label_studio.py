"""Label Studio's JSON export. Its flat exports are plain tables, with a column for each control."""

from collections import Counter
from typing import Any

from hushtune.base.files import Json
from hushtune.readers.cells import column_among, structured, value_in
from hushtune.readers.faults import BadRow, RowGuard
from hushtune.readers.layouts.annotations import Annotation, objects_in
from hushtune.readers.layouts.mapping import VERDICT_ROLES, Columns
from hushtune.readers.layouts.roles import other_replies
from hushtune.readers.layouts.verdicts import unwrapped

_KINDS = ("pairwise", "ranker", "choices", "rating", "number")


def annotations_in(task: Json, columns: Columns | None, guard: RowGuard) -> list[Annotation]:
    """Reads each rater's annotation under `guard`, so that a fault in it leaves the others as they are."""
    data, annotations = (structured(value_in(task, name)) for name in ("data", "annotations"))
    objects_in([data], "a Label Studio task's data")
    named = [name for role, name in (columns or {}).items() if role in VERDICT_ROLES]
    found = []
    for annotation in objects_in(annotations, "a Label Studio task's annotations"):
        if not annotation.get("was_cancelled"):
            others = _with_rater(task, annotation)
            with guard.for_part(others):
                found.append(Annotation(*_fields_and_answers(data, annotation, named), others))
    return found


def _with_rater(task: Json, annotation: Json) -> Json:
    rater = annotation.get("completed_by")
    rater = rater.get("id") if isinstance(rater, dict) else rater
    return task | {"completed_by": rater, "annotator": rater}


def _fields_and_answers(data: Json, annotation: Json, named: list[str]) -> tuple[Json, Json]:
    results = objects_in(annotation.get("result") or [], "a Label Studio annotation's results")
    results = [r for r in results if r.get("from_name") in named] if named else _verdicts_among(results, data)
    answers = {_name_of(result, results, data, bool(named)): result.get("value") for result in results}
    lists = (_ranked_list(data, unwrapped(r.get("value"))) for r in results if r.get("type") == "ranker")
    fields = data | ({"responses": items} if (items := next(filter(None, lists), None)) else {})
    return fields, answers


def _verdicts_among(results: list[Json], data: Json) -> list[Json]:
    """One choice may name the best reply. Beside stars, other choices are about something else."""
    by_kind = {kind: [result for result in results if result.get("type") == kind] for kind in _KINDS}
    choices, stars = by_kind["choices"], by_kind["rating"] or by_kind["number"]
    names_a_reply = len(choices) == 1 and other_replies(tuple(data))
    found = by_kind["pairwise"] or by_kind["ranker"] or (choices if names_a_reply else stars or choices)
    if len(found) > 1 and found is not stars and not all(_is_thumb(each, found, data) for each in found):
        raise BadRow(
            "a Label Studio annotation has several comparisons. Name one by its from_name, as in "
            "data.columns: {winner: NAME}, or two as first_score and second_score"
        )
    return found


def _is_thumb(choice: Json, choices: list[Json], data: Json) -> bool:
    """A yes or no could answer any question."""
    answer = str(unwrapped(choice.get("value"))).lower()
    return answer not in ("yes", "no", "true", "false") and _is_about_a_field(choice, choices, data)


def _name_of(result: Json, results: list[Json], data: Json, is_named: bool) -> str:
    """A rating goes by the text that it is attached to, if that tells the ratings apart."""
    if len(results) > 1 and not is_named and _is_about_a_field(result, results, data):
        return f"{result['to_name']}_rating"
    return str(result.get("from_name", "winner"))


def _is_about_a_field(result: Json, results: list[Json], data: Json) -> bool:
    subjects = Counter(str(each.get("to_name")) for each in results)
    return max(subjects.values()) == 1 and column_among(data, str(result.get("to_name"))) is not None


def _ranked_list(data: Json, ids: Any) -> list[Json] | None:
    """The field whose items have those ids."""
    for items in map(structured, data.values()) if isinstance(ids, list) else ():
        if isinstance(items, list) and any(
            isinstance(item, dict) and item.get("id") in ids for item in items
        ):
            return items
    return None
