"""Finding a row's columns and parsing its values, in whatever form the file format left them."""

import ast
import json
import math
import re
import unicodedata
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from hushtune.base.files import Json
from hushtune.readers import limits
from hushtune.readers.faults import BadFile, BadRow

_LONGEST_NAME = 500
_MISSING = {"", "na", "n/a", "nan", "none", "null"}
# Python's parser takes about a hundred times the text's size in memory.
_LITERAL_CHARACTERS = 2_000_000
_STRING = r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+\""""
_NUMPY_WORD = re.compile(rf"({_STRING})|\b(?:array|np\.\w+)(?=\()|,\s*dtype=\w+|\b(nan)\b")
_NUMPY_ITEM = re.compile(rf"""({_STRING}|[\d.}}\])]|None)(\s+(?=['"\d{{\[(N-]))?""")


class Cell(str):
    """Text from a CSV file or a sheet, where it may stand for a number or a list."""


class NumberCell(Cell):
    """A sheet's cell that holds a number."""


class ClassLabel(int):
    """A class's number in a Hugging Face data set."""

    name: str


@dataclass(frozen=True)
class UnreadableValue:
    """A value that cannot be read, which is an error only if its column is used."""

    cause: str
    is_missing: bool = False
    """Whether a table may take it for a missing value, as it does #N/A."""


class Header(dict[str, Any]):
    """A file's columns, as a row with no values. A column that cannot be read has an `UnreadableValue`."""

    inner_names: frozenset[str] = frozenset()
    """The fields inside its nested columns, where the container declares them."""


def normalize_name(name: str) -> str:
    """Reduce a name to its letters and digits in lower case, so that 'Response A' equals 'response_a'."""
    return _fold_name(name[:_LONGEST_NAME])


@lru_cache(maxsize=2**16)
def _fold_name(name: str) -> str:
    """Case-fold a name and drop all but its letters, marks and digits, through a cache."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    return "".join(letter for letter in folded if unicodedata.category(letter)[0] in "LMN")


def find_column(columns: Iterable[str], *names: str) -> str | None:
    """Return the column that matches the earliest of `names`, ignoring case and punctuation, or None.

    An exact spelling goes before others. Raise `BadRow` if several columns match and none exactly.
    """
    by_key = _group_by_normalized_name(tuple(columns))
    for name in names:
        found = by_key.get(normalize_name(name), [])
        if name in found or len(found) == 1:
            return name if name in found else found[0]
        if found:
            raise BadRow("two columns differ only by letter case or spaces. Rename one")
    return None


def get_value(row: Json, name: str | None) -> Any:
    """Return a row's value in the column with this name, in any spelling, or None if there is none.

    A path such as 'meta.user' finds a field inside a column. Raise `BadRow` if the value cannot be read.
    """
    if name is None:
        return None
    column = name if name in row else find_column(row, name)
    if column is None:
        outer, dot, inner = name.partition(".")
        nested = parse_if_cell(get_value(row, outer)) if dot else None
        return get_value(nested, inner) if isinstance(nested, dict) else None
    value = row[column]
    if isinstance(value, UnreadableValue):
        raise BadRow(value.cause)
    return value


def require_column(header: Header, names: Sequence[str], setting: str) -> None:
    """Raise `BadRow` unless a header has a readable column by one of `names`, which may be dotted paths."""
    column = find_column(header, *names, *(name.partition(".")[0] for name in names))
    if column is None:
        raise BadRow(f"it has no column {names[0]!r}. Name yours in {setting}")
    get_value(header, column)


def is_blank(value: Any) -> bool:
    """Tell whether a value is None or only white space."""
    return value is None or (isinstance(value, str) and not value.strip())


def holds_nothing(value: Any) -> bool:
    """Tell whether a value says "none", as in a column of attachments: blank, NaN, [], "no", "-" and such."""
    value = parse_if_cell(value)
    if isinstance(value, str):
        return value.strip().lower() in (*_MISSING, "no", "false", "0", "-")
    return not value or value != value


def parse_if_cell(value: Any) -> Any:
    """Parse the list or object that a CSV or sheet cell spells. Return any other value as it is."""
    return parse_structure(value) if isinstance(value, Cell) else value


def parse_structure(text: str) -> Any:
    """Parse text that spells a list or an object, as JSON or as pandas writes it. Else return the text."""
    if not text.lstrip().startswith(("[", "{")):
        return text
    for parse in (json.loads, parse_python_literal):
        try:
            value = parse(text.strip())
            limits.check_size_and_depth(value, "")
            return value
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError, BadFile):
            continue
    return text


def parse_number(value: Any, what: str) -> float | None:
    """Parse a number, which may have a decimal comma or a percent sign. Return None for a missing value.

    Raise `BadRow`, which calls the value `what`, if it is no number or is ambiguous.
    """
    if value is None or (isinstance(value, str) and value.strip().lower() in _MISSING):
        return None
    if isinstance(value, str):
        value = unicodedata.normalize("NFKC", value).strip().replace("\u2212", "-")
        if re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", value):
            raise BadRow(f"a row's {what} has a comma that may mark decimals or thousands. Use a point")
        if value.endswith("%"):
            return (parse_number(value.rstrip("% "), what) or 0) / 100
        value = value.replace(",", ".")
    try:
        number = float(value)
    except (ValueError, TypeError, OverflowError):
        raise BadRow(f"a row's {what} is not a number") from None
    return None if math.isnan(number) else number


def normalize_word(value: Any) -> str:
    """Return a value as text to compare, in which 1, 1.0 and '1' are equal, and so are 'Left' and ' left'."""
    try:
        return f"{float(str(value)):g}"
    except ValueError:
        return " ".join(str(value)[:200].casefold().split())


def parse_flag(value: Any, what: str) -> bool:
    """Parse true, yes or 1 as True, and false, no, 0 or a blank as False. Raise `BadRow` for all else."""
    word = value.strip().lower() if isinstance(value, str) else None
    if word in ("true", "yes", "false", "no"):
        return word in ("true", "yes")
    number = parse_number(value, what)
    if number not in (None, 0, 1):
        raise BadRow(f"a row's {what} is neither 0 nor 1")
    return number == 1


@lru_cache(maxsize=256)
def _group_by_normalized_name(columns: tuple[str, ...]) -> dict[str, list[str]]:
    """Return the columns that share each normalized name."""
    by_key: dict[str, list[str]] = {}
    for column in columns:
        by_key.setdefault(normalize_name(str(column)), []).append(column)
    return by_key


def parse_python_literal(text: str, counts_strings: bool = True) -> Any:
    """Parse a list or a dict as Python or NumPy prints it.

    NumPy leaves out the commas between items, and Python would join such strings into one, so they are put
    back first. Without `counts_strings`, only what lies outside strings is held to the limit on its length.
    """
    if len(text if counts_strings else re.sub(_STRING, "''", text)) > _LITERAL_CHARACTERS:
        raise ValueError
    with_commas = _NUMPY_ITEM.sub(
        lambda item: item[1] + ("," if item[2] else ""), _NUMPY_WORD.sub(_replace_numpy_word, text)
    )
    with warnings.catch_warnings(action="ignore"):
        value = ast.literal_eval(with_commas)
    if not isinstance(value, list | dict):
        raise ValueError
    return value


def _replace_numpy_word(match: re.Match[str]) -> str:
    """Return what replaces a match of `_NUMPY_WORD`: a string stays, nan becomes None, and wrappers go."""
    return match[1] or ("None" if match[2] else "")
