"""A cell as text, and what that text stands for. Each answer depends on its own cell alone."""

import datetime
import math
import re
import unicodedata
from contextlib import suppress
from typing import Any

from hushtune.readers.cells import ClassLabel, UnreadableValue, parse_number
from hushtune.readers.faults import BadRow

_MARKERS = {
    *("", "?", "-", "--", "\u2013", "\u2014", ".", "..", "na", "n/a", "n.a.", "<na>", "nan", "-nan", "nat"),
    *("none", "null", "(null)", "[null]", "nil", "\\n", "missing", "(missing)", "(blank)", "undefined"),
}
# A spreadsheet's errors, in any language: #N/A, #DIV/0!, #NV, #WERT!
_ERROR = re.compile(r"#(N/?[ADVB]|[^\W\d][\w/]{1,9}[!?])")


def cell_to_text(value: Any) -> str:
    """Empty for a missing value."""
    if isinstance(value, str):
        text = value.strip()
        # A lone surrogate could be neither stored nor hashed.
        return (
            text if text.isascii() else unicodedata.normalize("NFC", text.encode(errors="replace").decode())
        )
    if isinstance(value, UnreadableValue):
        if value.is_missing:
            return ""
        raise BadRow(value.cause)
    if isinstance(value, list | dict | bytes):
        raise BadRow("a cell holds a list, an object or bytes. Flatten it, or leave it out of data.schema")
    if isinstance(value, ClassLabel):
        return cell_to_text(value.name)
    if isinstance(value, bool):
        return str(value).lower()
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def is_missing_marker(text: str) -> bool:
    """Whether it is a usual way to write that a value is missing."""
    return text.casefold() in _MARKERS or _ERROR.fullmatch(text) is not None


def disambiguate_decimal(number: str) -> str:
    """For one that is known to have a decimal point, which in 1.986 could be taken to group digits."""
    return f"{number}0" if re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", number) else number


def parse_finite(text: str) -> float | None:
    with suppress(BadRow):
        if "_" not in text and (number := parse_number(text, "number")) is not None and math.isfinite(number):
            return number
    return None


def build_loose_key(text: str) -> str | float:
    """The same for 'Male' and 'male.', and for '1' and '1.0'."""
    number = parse_finite(text)
    return unicodedata.normalize("NFKC", text).casefold().removesuffix(".") if number is None else number
