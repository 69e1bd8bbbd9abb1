"""A cell as text, and what that text stands for. Each answer depends on its own cell alone."""

import datetime
import math
import re
import unicodedata
from contextlib import suppress
from typing import Any

from hushtune.data.cells import Label, Unusable, number_in
from hushtune.data.faults import BadRow

_ISO_DAY = re.compile(r"(\d{4}-\d\d-\d\d)([T ]\d.*)?")
_MARKERS = {"", "na", "n/a", "nan", "none", "null", "?", "-", "."}


def text_of(value: Any) -> str:
    """Empty for a missing value."""
    if isinstance(value, str):
        text = value.strip()
        # A lone surrogate could be neither stored nor hashed.
        return (
            text if text.isascii() else unicodedata.normalize("NFC", text.encode(errors="replace").decode())
        )
    if isinstance(value, Unusable):
        raise BadRow(value.cause)
    if isinstance(value, list | dict | bytes):
        raise BadRow("a cell holds a list, an object or bytes. Flatten it, or leave it out of data.schema")
    if isinstance(value, Label):
        return text_of(value.name)
    if isinstance(value, bool):
        return str(value).lower()
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def is_marker(text: str) -> bool:
    """Whether it is a usual way to write that a value is missing."""
    return text.casefold() in _MARKERS


def finite_in(text: str) -> float | None:
    with suppress(BadRow):
        if "_" not in text and (number := number_in(text, "number")) is not None and math.isfinite(number):
            return number
    return None


def date_in(text: str, form: str | None = None) -> datetime.date | None:
    """By `form`, as for strptime, or else as ISO 8601. A time of day is dropped."""
    if form:
        with suppress(ValueError):
            return datetime.datetime.strptime(text, form).date()
    with suppress(ValueError):
        return datetime.date.fromisoformat(match[1]) if (match := _ISO_DAY.fullmatch(text)) else None
    return None


def loose_key(text: str) -> str | float:
    """The same for 'Male' and 'male.', and for '1' and '1.0'."""
    number = finite_in(text)
    return unicodedata.normalize("NFKC", text).casefold().removesuffix(".") if number is None else number
