"""Label Studio's JSON export. Its flat exports are plain tables, with a column for each control."""

from collections import Counter
from typing import Any

from hushtune.base.files import Json
from hushtune.readers.cells import find_column, get_value, parse_if_cell
from hushtune.readers.faults import BadRow, RowGuard
from hushtune.readers.layouts.annotations import Annotation, require_objects
from hushtune.readers.layouts.mapping import VERDICT_ROLES, Columns
from hushtune.readers.layouts.roles import find_reply_columns
from hushtune.readers.layouts.verdicts import unwrap_answer
from hushtune.readers.shared_rows import parse_shared_cell

_KINDS = ("pairwise", "ranker", "choices", "rating", "number")


def read_annotations(task: Json, columns: Columns | None, guard: RowGuard) -> list[Annotation]:
    """Return each rater's annotation of a Label Studio task, but for those that were cancelled.

    Each is read under `guard`, so that a fault in it leaves the others as they are.
    """
    data = parse_if_cell(get_value(task, "data"))
    annotations = parse_shared_cell(get_value(task, "annotations"))
    require_objects([data], "a Label Studio task's data")
    named = [name for role, name in (columns or {}).items() if role in VERDICT_ROLES]
    found = []
    for annotation in require_objects(annotations, "a Label Studio task's annotations"):
        if not annotation.get("was_cancelled"):
            others = _add_rater_id(task, annotation)
            with guard.for_part(others):
                found.append(Annotation(*_extract_fields_and_answers(data, annotation, named), others))
    return found


def _add_rater_id(task: Json, annotation: Json) -> Json:
    """Return a task with the id of an annotation's rater as `completed_by` and `annotator`."""
    rater = annotation.get("completed_by")
    rater = rater.get("id") if isinstance(rater, dict) else rater
    return task | {"completed_by": rater, "annotator": rater}


def _extract_fields_and_answers(data: Json, annotation: Json, named: list[str]) -> tuple[Json, Json]:
    """Return a task's fields, and one annotation's verdicts by name.

    `named` lists the controls that `data.columns` names. Without any, the verdicts are found by their kind.
    """
    results = require_objects(annotation.get("result") or [], "a Label Studio annotation's results")
    if named:
        results = [result for result in results if result.get("from_name") in named]
    else:
        results = _select_verdicts(results, data)
    answers = {_name_answer(result, results, data, bool(named)): result.get("value") for result in results}
    fields = dict(data)
    for result in results:
        if result.get("type") == "ranker":
            items = _find_ranked_items(data, unwrap_answer(result.get("value")))
            if items:
                fields["responses"] = items
                break
    return fields, answers


def _select_verdicts(results: list[Json], data: Json) -> list[Json]:
    """Return the results of an annotation that judge the replies: a comparison, a ranking or ratings.

    One choice may name the best reply. Beside stars, other choices are about something else.
    """
    by_kind = {kind: [result for result in results if result.get("type") == kind] for kind in _KINDS}
    choices, stars = by_kind["choices"], by_kind["rating"] or by_kind["number"]
    names_a_reply = len(choices) == 1 and find_reply_columns(tuple(data))
    found = by_kind["pairwise"] or by_kind["ranker"] or (choices if names_a_reply else stars or choices)
    if len(found) > 1 and found is not stars and not all(_is_thumb(each, found, data) for each in found):
        raise BadRow(
            "a Label Studio annotation has several comparisons. Name one by its from_name, as in "
            "data.columns: {winner: NAME}, or two as first_score and second_score"
        )
    return found


def _is_thumb(choice: Json, choices: list[Json], data: Json) -> bool:
    """Tell whether a choice rates one field, as a thumb does. A yes or no could answer any question."""
    answer = str(unwrap_answer(choice.get("value"))).lower()
    return answer not in ("yes", "no", "true", "false") and _is_about_a_field(choice, choices, data)


def _name_answer(result: Json, results: list[Json], data: Json, is_named: bool) -> str:
    """Return the column name for a result: its control's name, or that of the text which it rates.

    A rating goes by the text that it is attached to only if that tells the ratings apart.
    """
    if len(results) > 1 and not is_named and _is_about_a_field(result, results, data):
        return f"{result['to_name']}_rating"
    return str(result.get("from_name", "winner"))


def _is_about_a_field(result: Json, results: list[Json], data: Json) -> bool:
    """Tell whether a result is attached to a field of the task, and no two results share a target."""
    subjects = Counter(str(each.get("to_name")) for each in results)
    return max(subjects.values()) == 1 and find_column(data, str(result.get("to_name"))) is not None


def _find_ranked_items(data: Json, ids: Any) -> list[Json] | None:
    """Return the task's list of items that a Ranker's ids refer to, or None if no field has them."""
    if not isinstance(ids, list):
        return None
    for items in map(parse_if_cell, data.values()):
        if not isinstance(items, list):
            continue
        if any(isinstance(item, dict) and item.get("id") in ids for item in items):
            return items
    return None
