"""A table's schema: each column's type, its categories or bounds, and so its bins. A schema is public."""

import datetime
import difflib
import math
from collections.abc import Collection
from functools import cached_property
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

import numpy as np
from babel import Locale, UnknownLocaleError
from pydantic import AfterValidator, Field, model_validator

from hushtune.base.arrays import Floats
from hushtune.base.errors import BadInput
from hushtune.base.files import Json
from hushtune.base.settings import Section, redacted_repr, validate
from hushtune.pipelines.tables.cells.dates import parse_iso_date
from hushtune.pipelines.tables.cells.values import build_loose_key, cell_to_text

MOST_BINS, MOST_COLUMNS, MOST_PLACES = 10_000, 500, 12

_ORDERED = {"min", "max", "bins", "edges", "locale"}
_KEYS = {
    "category": {"values", "other"},
    "integer": _ORDERED,
    "decimal": _ORDERED | {"places"},
    "date": _ORDERED | {"format"},
}


def _normalize_locale(name: str | None) -> str | None:
    """Return a locale's name in its standard spelling. Raise `ValueError` if there is no such locale."""
    try:
        return name and str(Locale.parse(name.replace("-", "_")))
    except (UnknownLocaleError, ValueError):
        raise ValueError(
            f"{redacted_repr(name)} is not a locale. Use one such as en_US, en_GB or de."
        ) from None


LocaleName = Annotated[str | None, AfterValidator(_normalize_locale)]


class Column(Section):
    """One column of a schema: its type, and the bins that its values fall in.

    Numbers and dates are handled as whole *ticks*: ones for an integer, the last decimal place for a decimal,
    and days for a date.
    """

    type: Literal["category", "integer", "decimal", "date"]
    """What the column holds."""
    missing: bool | list[Any] = False
    """Whether a cell may be empty. A list allows that too, and gives the column's own codes for a missing
    value, such as -999.
    """
    values: list[Any] = Field(default=[], max_length=MOST_BINS)
    """The categories, which are read literally."""
    other: str | None = Field(default=None, min_length=1)
    """A name for all values that are not listed. With null, they count as missing."""
    min: Any = None
    """The least number or date, which is included."""
    max: Any = None
    """The greatest number or date, which is included."""
    bins: int = Field(default=32, ge=1, le=MOST_BINS)
    """The number of equal bins between `min` and `max`, if `edges` is null."""
    edges: list[Any] | None = Field(default=None, max_length=MOST_BINS)
    """The lowest value of each bin but the first. Null gives equal bins."""
    places: int = Field(default=2, ge=1, le=MOST_PLACES)
    """The decimal places of a column of type decimal."""
    format: str | None = None
    """How dates are read and written, as for `strptime`, or `excel` for days as numbers. Null reads any
    common spelling, and writes ISO dates.
    """
    locale: LocaleName = None
    """The locale that settles the decimal mark and the order of day and month, such as de or en_US. With
    null, the bounds and each cell's spelling settle them.
    """

    @model_validator(mode="after")
    def _check(self) -> Self:
        """Raise `ValueError` unless the keys suit the column's type and agree with each other."""
        if strays := self.model_fields_set - _KEYS[self.type] - {"type", "missing"}:
            raise ValueError(f"a column of type {self.type} takes no {sorted(strays)[0]}.")
        if isinstance(self.missing, list) and not all(isinstance(m, str | int | float) for m in self.missing):
            raise ValueError("missing must be true, false, or a list of texts and numbers.")
        if self.type == "category":
            self._check_values()
        elif self.min is None or self.max is None:
            raise ValueError(f"a column of type {self.type} needs min and max.")
        elif any(low >= high for low, high in pairwise(self.cuts)) or len(self.cuts) < 2:
            raise ValueError("min, the edges and max must rise in that order.")
        return self

    def _check_values(self) -> None:
        """Raise `ValueError` unless a category has values, and they are distinct and not empty."""
        if not all(isinstance(value, str | int | float) and cell_to_text(value) for value in self.values):
            raise ValueError(
                "values must be texts, numbers, true or false. For empty cells, set missing: true."
            )
        if not self.size:
            raise ValueError("a column of type category needs values.")
        if len(set(map(cell_to_text, self.labels))) < len(self.labels):
            raise ValueError("a value is listed twice.")

    @property
    def labels(self) -> list[Any]:
        """A category's values, followed by its name for all other values if it has one."""
        return [*self.values, *([self.other] if self.other else [])]

    @property
    def holds_texts(self) -> bool:
        """Whether it is a category whose values are all strings."""
        return self.type == "category" and all(isinstance(value, str) for value in self.values)

    @property
    def value_bins(self) -> int:
        """The number of bins for values. The one for missing values comes after them."""
        return len(self.labels) if self.type == "category" else len(self.cuts) - 1

    @property
    def size(self) -> int:
        """The number of bins, with the one for missing values if the column allows those."""
        return self.value_bins + bool(self.missing)

    @cached_property
    def missing_keys(self) -> set[str | float]:
        """The column's own codes for a missing value, as loose keys to compare cells with."""
        if not isinstance(self.missing, list):
            return set()
        return {build_loose_key(cell_to_text(code)) for code in self.missing}

    @property
    def ticks_in_one(self) -> int:
        """How many ticks make 1: a power of ten for a decimal column, and else 1."""
        return 10**self.places if self.type == "decimal" else 1

    @cached_property
    def cuts(self) -> Floats:
        """The edges of the bins, in ticks. Bin i holds the ticks from cuts[i] up to cuts[i + 1], less one."""
        low, high = self.to_tick(self.min), self.to_tick(self.max)
        # Beyond 2^53 a float has no next whole number.
        end = max(high + 1, math.nextafter(high, math.inf))
        if self.edges is not None or high < low:
            return np.array([low, *map(self.to_tick, self.edges or ()), end])
        return np.unique(np.ceil(np.linspace(low, end, self.bins + 1)))

    def to_tick(self, bound: Any) -> float:
        """Convert a number or ISO date to whole ticks. Raise `ValueError` if the column cannot hold it."""
        if self.type == "date":
            day = parse_iso_date(bound) if isinstance(bound, str) else None
            if day is None:
                raise ValueError(f"{redacted_repr(bound)} is not a date such as 2024-12-31.")
            return float(day.toordinal())
        if isinstance(bound, bool) or not isinstance(bound, int | float) or not abs(bound) <= 1e18:
            raise ValueError(f"{redacted_repr(bound)} is not a number between -1e18 and 1e18.")
        if round(bound, self.places if self.type == "decimal" else 0) != bound:
            raise ValueError(f"{bound!r} has more decimal places than the column.")
        return float(round(bound * self.ticks_in_one))

    def from_tick(self, tick: float) -> int | float | datetime.date:
        """Convert whole ticks back to the column's integer, decimal or date."""
        if self.type == "date":
            return datetime.date.fromordinal(int(tick))
        return int(tick) / self.ticks_in_one if self.type == "decimal" else int(tick)


Schema = dict[str, Column]


def parse_schema(document: Any, source: str = "data.schema") -> Schema:
    """Validate a schema as YAML or JSON gives it, and return its columns by name.

    Args:
        document: A mapping from each column's name to its keys.
        source: What to call the schema in a message.

    Raises:
        BadInput: The document or one of its columns is not valid.
    """
    if not (isinstance(document, dict) and 0 < len(document) <= MOST_COLUMNS):
        raise BadInput(f"{source} must map 1 to {MOST_COLUMNS} column names to their types.")
    schema = {}
    for name, column in document.items():
        if not isinstance(column, dict):
            raise BadInput(f"{source}, column {name!r}: it must hold keys and values, such as type.")
        try:
            schema[str(name)] = validate(
                Column, {key: _convert_to_plain(value) for key, value in column.items()}
            )
        except BadInput as error:
            raise BadInput(f"{source}, column {name!r}: {error}") from None
    return schema


def dump_schema(schema: Schema) -> Json:
    """Convert a schema to JSON without its defaults, so that two spellings of it give one document."""
    return {name: column.model_dump(exclude_defaults=True) for name, column in schema.items()}


def list_bin_counts(schema: Schema) -> tuple[int, ...]:
    """Return each column's number of bins, in the schema's order."""
    return tuple(column.size for column in schema.values())


def _convert_to_plain(value: Any) -> Any:
    """Convert a value from YAML to JSON's types: a date to ISO text, and a subclass of `str` to `str`."""
    if isinstance(value, list):
        return list(map(_convert_to_plain, value))
    if isinstance(value, datetime.date):
        return value.isoformat()
    return str(value) if isinstance(value, str) else value


def check_column(key: str, name: str, names: Collection[str], are_public: bool = True) -> None:
    """Raise `BadInput` unless `name`, which the setting `key` gives, is among the columns `names`.

    The message suggests the nearest column only if the names are public.
    """
    if name not in names:
        (nearest,) = difflib.get_close_matches(name, names, n=1, cutoff=0)
        # What was taken for a header may be a record.
        hint = f"Did you mean {nearest!r}?" if are_public else "To list them: hushtune check FILE"
        raise BadInput(f"{key} names {name!r}, and there is no such column. {hint}")
