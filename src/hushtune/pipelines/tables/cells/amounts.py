"""Parsing numbers as people write them: grouped, with a decimal comma, a currency or a unit."""

import math
import re
import unicodedata
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from babel import Locale
from babel.numbers import get_decimal_symbol, list_currencies, parse_decimal

POINT, COMMA = ".", ","
# Between them these have every usual grouping, once spaces and apostrophes are out.
_LOCALES = {POINT: ("en", "en_IN"), COMMA: ("de",)}
_PLAIN = re.compile(r"[+-]?(\d+|(\d*\.(\d{0,2}|\d{4,})|(0|\d{4,})?\.\d{3})|[\d.]+[eE][+-]?\d+)")
_WRITTEN = re.compile(
    r"[<>\u2264\u2265~]?=? ?(?P<sign>[+-]?) ?(?P<before>[^\d\s+,-]*?) ?(?P<inner_sign>[+-]?)"
    r"(?P<digits>[.,]?\d(?:[\d.,]*\d)?)(?P<power>[eE][+-]?\d+)?"
    r"(?:[.,]-+)? ?(?P<after>[^\d\s-]*) ?(?P<last_sign>-?)"
)
_GROUPING = re.compile(r"(?<=\d)[ '\u2019](?=\d{3}(?!\d))")
_LONGEST = 48
# Any other word may make it a code, as in 12B, or another amount, as in 12k.
_UNITS = re.compile(
    r"(?i)%|\u2030|\u00b0[cf]?|[kmu\u03bc]g|lbs?|oz|[kcm]m|mi|in|[mcd]l|km/h|mph|kcal|kwh?|bpm|mmhg|ms|"
    r"(?-i:[ghlms])|(m?g|mmol)/d?l|(sec|min|hr|hour|day|week|month|year|yr)s?"
)
_MONEY = re.compile(r"(?i)|%|kr\.?|z\u0142|k\u010d|ft|lei|s?fr\.?|rs\.?|rp|euros?|\u5143|\u5186")


class Amount(NamedTuple):
    """A parsed number with its unit. Its value may depend on which mark is the decimal one."""

    by_mark: dict[str, float]
    """Its value for each decimal mark that it could have."""
    unit: str = ""

    @property
    def is_ambiguous(self) -> bool:
        """Whether the value depends on the decimal mark, as that of 1.986 or 1,986 does."""
        return len(set(self.by_mark.values())) > 1

    @property
    def certain_mark(self) -> str | None:
        """The decimal mark, if the spelling allows only one, and else None."""
        return next(iter(self.by_mark)) if len(self.by_mark) == 1 else None

    @property
    def written_mark(self) -> str:
        """The point or comma that is written in an ambiguous amount."""
        return min(self.by_mark, key=lambda mark: abs(self.by_mark[mark]))

    def value(self, mark: str) -> float:
        """Return the number, with `mark` as the decimal mark if the spelling leaves that open."""
        return self.by_mark[self.certain_mark or mark]


def parse_amount(text: str) -> Amount | None:
    """Parse a cell as a number with an optional unit or currency, or return None if it is none.

    A percentage is the number before its sign, and a limit such as <0.5 is that limit.
    """
    if _PLAIN.fullmatch(text):
        with suppress(ValueError):
            marks = (POINT,) if POINT in text else (POINT, COMMA)
            return Amount(dict.fromkeys(marks, float(text))) if math.isfinite(float(text)) else None
    return _parse_formatted(text) if len(text) <= _LONGEST else None


@cache
def find_decimal_mark(locale: str) -> str:
    """Return the locale's decimal mark: a point or a comma."""
    return COMMA if get_decimal_symbol(locale) == COMMA else POINT


def _parse_formatted(text: str) -> Amount | None:
    """Parse a number that has digit groups, brackets, a unit or a currency, or return None."""
    text = _GROUPING.sub("", re.sub("[\u2212\u2013\u2014]", "-", unicodedata.normalize("NFKC", text)))
    # Accountants put a loss in brackets.
    text, is_loss = re.subn(r"^([^\d(]*)\((.*)\)$", r"\1\2", text)
    match = _WRITTEN.fullmatch(text)
    if not match or (match["before"] and match["after"]):
        return None
    signs = match["sign"] + match["inner_sign"] + match["last_sign"]
    if is_loss:
        signs += "-"
    # A hyphen after letters is part of a code, as in ALL-12.
    is_code = match["before"].isalpha() and match["inner_sign"] and " " not in text
    unit = match["before"] or match["after"]
    if len(signs) > 1 or is_code or not _is_unit(unit, bool(match["before"])):
        return None
    values = {mark: _normalize_digits(match["digits"], locales) for mark, locales in _LOCALES.items()}
    found = {
        mark: float(f"{signs}{digits}{match['power'] or ''}") for mark, digits in values.items() if digits
    }
    return Amount(found, unit.casefold()) if found and all(map(math.isfinite, found.values())) else None


def _normalize_digits(digits: str, locales: tuple[str, ...]) -> str | None:
    """Rewrite grouped digits as a plain decimal, by the first locale that accepts them, or return None."""
    for locale in locales:
        with suppress(ValueError, ArithmeticError):
            return f"{parse_decimal(digits, _locale(locale), strict=True):f}"
    return None


def _is_unit(word: str, is_before: bool) -> bool:
    """Tell whether the word beside a number is a currency or a known unit. Only money may come before it."""
    is_money = word in _currencies() or (len(word) < 4 and any(unicodedata.category(c) == "Sc" for c in word))
    return is_money or bool(_MONEY.fullmatch(word) or (_UNITS.fullmatch(word) and not is_before))


_currencies, _locale = cache(list_currencies), cache(Locale.parse)
