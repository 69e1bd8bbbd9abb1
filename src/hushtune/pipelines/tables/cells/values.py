"""Converting a cell to text, and interpreting that text. Each answer depends on its own cell alone."""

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
    """Convert a cell of any file format to normalised text, which is empty for a missing value.

    Raises:
        BadRow: The cell holds a list, an object, bytes or something else that has no text.
    """
    if isinstance(value, str):
        text = value.strip()
        if text.isascii():
            return text
        # A lone surrogate could be neither stored nor hashed.
        return unicodedata.normalize("NFC", text.encode(errors="replace").decode())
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
    """Tell whether the text is a usual way to write a missing value, such as NA, ? or nothing."""
    return text.casefold() in _MARKERS or _ERROR.fullmatch(text) is not None


def disambiguate_decimal(number: str) -> str:
    """Append a zero to a decimal such as 1.986, so that its point cannot be taken to group digits."""
    return f"{number}0" if re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", number) else number


def parse_finite(text: str) -> float | None:
    """Parse the text as a plain finite number, or return None if it is none."""
    if "_" in text:
        return None
    with suppress(BadRow):
        number = parse_number(text, "number")
        if number is not None and math.isfinite(number):
            return number
    return None


def build_loose_key(text: str) -> str | float:
    """Return a key for comparing cells that ignores case, a final full stop and number format.

    It is the same for 'Male' and 'male.', and for '1' and '1.0'.
    """
    number = parse_finite(text)
    return unicodedata.normalize("NFKC", text).casefold().removesuffix(".") if number is None else number
