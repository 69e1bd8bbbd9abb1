"""Parsing dates as people write them. The names of months and a locale's order come from the Unicode CLDR."""

import datetime
import re
from contextlib import suppress
from functools import cache
from typing import Literal, NamedTuple

from babel.dates import get_date_format, get_day_names, get_month_names

DAY_FIRST, MONTH_FIRST, YEAR_FIRST = "dmy", "mdy", "ymd"
EXCEL = "excel"
"""The format of a day's number, which a sheet leaves in a cell that is not formatted as a date."""
_EXCELS_ZERO, _SERIAL = datetime.date(1899, 12, 30), re.compile(r"\d{5}([.,]\d+)?")
# No name is one month in one of these and another in the next.
_LANGUAGES = ("en", "en_GB", "de", "de_AT", "fr", "es", "it", "pt", "nl", "sv", "da")
_WIDTHS: tuple[Literal["wide", "abbreviated"], ...] = ("wide", "abbreviated")
_ISO = re.compile(r"(\d{4}-\d\d-\d\d)([T ]\d.*)?")
_TIME = re.compile(r"(?:,? +(?:at |um |- )?|T)\d{1,2}:\d\d.*")
_NUMERIC = re.compile(r"(\d{4}|\d\d?) ?([-/.]) ?(\d\d?) ?\2 ?(\d{4}|\d\d?)\.?")
_CJK = re.compile(r"(\d{4}) ?[\u5e74\ub144] ?(\d\d?) ?[\u6708\uc6d4] ?(\d\d?) ?[\u65e5\uc77c]?")
_FILLERS = {"st", "nd", "rd", "th", "er", "of", "de", "\u0433"}
_LONGEST = 64


class ParsedDate(NamedTuple):
    """The days that a written date could mean, which depend on the order of day, month and year."""

    by_order: dict[str, datetime.date]
    """The day for each order of its parts that gives one."""
    lacks_century: bool = False

    @property
    def only_day(self) -> datetime.date | None:
        """The day that is meant, or None if day and month could be the other way round."""
        days = {day for order, day in self.by_order.items() if order != YEAR_FIRST}
        return days.pop() if len(days) == 1 else None

    @property
    def is_sure(self) -> bool:
        """Whether the date means the same day in every locale."""
        return self.by_order.keys() >= {DAY_FIRST, MONTH_FIRST} and self.only_day is not None


def parse_iso_date(text: str) -> datetime.date | None:
    """Parse a date such as 2024-12-31, dropping any time of day, or return None."""
    if match := _ISO.fullmatch(text):
        with suppress(ValueError):
            return datetime.date.fromisoformat(match[1])
    return None


def parse_with_format(text: str, form: str) -> ParsedDate | None:
    """Parse a date by a `strptime` format, or as a spreadsheet's day number, or return None."""
    if form == EXCEL:
        return (
            _build_unambiguous(_EXCELS_ZERO + datetime.timedelta(int(text[:5])))
            if _SERIAL.fullmatch(text)
            else None
        )
    for spelling in (text, _TIME.sub("", text)):
        with suppress(ValueError, re.error):
            return _build_unambiguous(datetime.datetime.strptime(spelling, form).date(), "%y" in form)
    return None


def parse_date(text: str, locale: str | None = None) -> ParsedDate | None:
    """Parse a date in any common spelling, or return None. `locale` adds its own names of months."""
    if day := parse_iso_date(text):
        return _build_unambiguous(day)
    if not 6 <= len(text) <= _LONGEST:
        return None
    text = _TIME.sub("", text)
    if not re.search(r"\d", text):
        return None
    if text.isdecimal():
        return _parse_compact(text.zfill(8)) if len(text) in (7, 8) else None
    if match := _CJK.fullmatch(text):
        return _parse_in_order(YEAR_FIRST, *match.groups())
    if match := _NUMERIC.fullmatch(text):
        # No locale puts the month first with points.
        return _parse_numeric(match[1], match[3], match[4], may_be_month_first=match[2] != ".")
    return _parse_with_month_name(text, locale)


@cache
def find_date_order(locale: str) -> str:
    """Return the order in which the locale writes day, month and year, such as 'dmy'."""
    fields = re.findall("[dmy]", re.sub("'.*?'", "", get_date_format("short", locale).pattern).lower())
    return "".join(dict.fromkeys(fields))


def choose_century(day: datetime.date, first: float, last: float) -> datetime.date | None:
    """Move a date whose year had two digits to the century that puts it nearest to the bounds.

    The bounds are ordinals. Return None if two centuries put the date inside them.
    """
    distances = {}
    for century in range(max(1, int(first / 36525)) - 1, int(last / 36524) + 2):
        with suppress(ValueError):
            moved = day.replace(year=100 * century + day.year % 100)
            distances[moved] = max(first - moved.toordinal(), moved.toordinal() - last, 0)
    if list(distances.values()).count(0) > 1:
        return None
    return min(distances, key=distances.__getitem__, default=None)


def _build_unambiguous(day: datetime.date, lacks_century: bool = False) -> ParsedDate:
    """Return a `ParsedDate` that means this day under every order of day, month and year."""
    return ParsedDate(dict.fromkeys((DAY_FIRST, MONTH_FIRST, YEAR_FIRST), day), lacks_century)


def _parse_compact(digits: str) -> ParsedDate | None:
    """Parse eight digits with no separator, such as 20240403 or 03042024, or return None."""
    if digits[:2] in ("19", "20"):
        year_first = _parse_in_order(YEAR_FIRST, digits[:4], digits[4:6], digits[6:])
        if year_first:
            return year_first
    if digits[4:6] in ("19", "20"):
        return _parse_numeric(digits[:2], digits[2:4], digits[4:], may_be_month_first=True)
    return None


def _parse_numeric(first: str, second: str, third: str, may_be_month_first: bool) -> ParsedDate | None:
    """Parse three numbers as a date in each order that they could have, or return None if none fits."""
    if len(first) == 4:
        return _parse_in_order(YEAR_FIRST, first, second, third)
    orders, lacks_century = [DAY_FIRST], len(third) == 2
    if may_be_month_first:
        orders.append(MONTH_FIRST)
    if lacks_century:
        orders.append(YEAR_FIRST)
    days = {}
    for order in orders:
        if day := _build_date(order, first, second, third):
            days[order] = day
    return ParsedDate(days, lacks_century) if days else None


def _parse_with_month_name(text: str, locale: str | None) -> ParsedDate | None:
    """Parse a date that names its month, such as 3 April 2024, or return None."""
    months, weekdays = _load_calendar_names(locale)
    words = [word for word in re.findall(r"\d+|[^\d\s.,/'-]+", text.casefold()) if word not in _FILLERS]
    words = words[1:] if len(words) == 4 and words[0] in weekdays else words
    if len(words) != 3 or sum(word in months for word in words[:2]) != 1:
        return None
    order = MONTH_FIRST if words[0] in months else YEAR_FIRST if len(words[0]) == 4 else DAY_FIRST
    return _parse_in_order(order, *(str(months.get(word, word)) for word in words))


def _parse_in_order(order: str, *parts: str) -> ParsedDate | None:
    """Parse three numbers whose order is known, such as 'ymd', or return None if they are no date."""
    day = _build_date(order, *parts)
    if day is None:
        return None
    return _build_unambiguous(day, lacks_century=len(parts[order.index("y")]) == 2)


def _build_date(order: str, *parts: str) -> datetime.date | None:
    """Return the date that three numbers give in an order such as 'dmy', or None if it does not exist."""
    form = "/".join(f"%{field}" for field in order)
    with suppress(ValueError):
        return datetime.datetime.strptime(
            "/".join(parts), form if len(parts[order.index("y")]) == 2 else form.replace("y", "Y")
        ).date()
    return None


@cache
def _load_calendar_names(locale: str | None) -> tuple[dict[str, int], set[str]]:
    """Return each month name with its number, and the weekday names, in common languages and the locale's."""
    months, weekdays = dict[str, int](), set[str]()
    for language in (*_LANGUAGES, *filter(None, [locale])):
        for width in _WIDTHS:
            weekdays |= {
                name.casefold().rstrip(".") for name in get_day_names(width, locale=language).values()
            }
            for names in (
                get_month_names(width, "format", language),
                get_month_names(width, "stand-alone", language),
            ):
                months |= {name.casefold().rstrip("."): number for number, name in names.items()}
    return months, weekdays
