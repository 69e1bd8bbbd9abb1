"""`data.columns`: the roles that a column can be given."""

from collections.abc import Mapping
from typing import Any

from hushtune.base.errors import BadInput
from hushtune.readers.cells import normalize_word

Columns = dict[str, str]
"""Role to column, or to '' for none. `VALUE_ROLES` have values of the winner's column, one a line."""

VALUE_ROLES = ("first_wins", "second_wins", "tie")
OPTIONAL_ROLES = ("input", "system", "history", "media")
SIDE_ROLES = ("chosen", "rejected")
NUMBERED_ROLES = ("first", "second", "winner", "first_score", "second_score", *VALUE_ROLES)
LIST_ROLES = ("replies", "ranked", "scores", "ranks", "order")
RATED_ROLES = ("reply", "score")
ROLES = ("prompt", *OPTIONAL_ROLES, *SIDE_ROLES, *NUMBERED_ROLES, *LIST_ROLES, *RATED_ROLES)
VERDICT_ROLES = ("winner", "first_score", "second_score", "order", "score")


def validate_columns(columns: Any, setting: str) -> Columns | None:
    """Return a mapping from role to column with its values as text, or None if it is empty.

    Raise `BadInput`, which names `setting`, for a mapping that is wrong whatever the file.
    """
    if columns is None or columns == {}:
        return None
    named = {}
    if isinstance(columns, Mapping):
        named = {str(role): _format_column_name(role, name) for role, name in columns.items()}
    if not named or None in named.values():
        raise BadInput(f"{setting} must give a column for each role, as in {{prompt: ask, chosen: kept}}.")
    checked = {role: str(name) for role, name in named.items()}
    if problem := _find_problem(checked):
        raise BadInput(f"{setting} {problem}.")
    return checked


def _format_column_name(role: str, name: Any) -> str | None:
    """Return what a role is mapped to as text, with a line for each value, or None if it is not allowed."""
    if name in (None, ""):
        return "" if role in OPTIONAL_ROLES else None
    names = name if isinstance(name, list) and role in VALUE_ROLES else [name]
    return "\n".join(map(str, names)) if all(isinstance(one, str | int | float) for one in names) else None


def _find_problem(columns: Columns) -> str | None:
    """Return what is wrong with a mapping of roles, as the end of a sentence, or None."""
    if unknown := [role for role in columns if role not in ROLES]:
        return f"has no role {unknown[0]!r}. The roles are {', '.join(ROLES)}"
    if mixes_layouts(columns):
        return "mixes the roles of different layouts: chosen and rejected; first and second; a list; a reply"
    for one, other in (("first", "second"), ("first_wins", "second_wins"), ("first_score", "second_score")):
        if (one in columns) != (other in columns):
            return f"needs both {one} and {other}, or neither"
    names = [name for role, name in columns.items() if name and role not in VALUE_ROLES]
    values = [normalize_word(value) for role in VALUE_ROLES for value in columns.get(role, "").splitlines()]
    if len(set(names)) < len(names) or len(set(values)) < len(values):
        return "gives two roles the same name"
    return None


def mixes_layouts(columns: Columns) -> bool:
    """Tell whether a mapping has roles of more than one layout, such as `chosen` and `winner`."""
    groups = (SIDE_ROLES, NUMBERED_ROLES, LIST_ROLES, RATED_ROLES)
    used = [group for group in groups if not columns.keys().isdisjoint(group)]
    return len(used) > 1
