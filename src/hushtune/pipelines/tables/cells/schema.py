"""A table's schema: each column's type, its categories or bounds, and so its bins. A schema is public."""

import datetime
import difflib
import math
from collections.abc import Collection
from functools import cached_property
from itertools import pairwise
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from hushtune.base.arrays import Floats
from hushtune.base.errors import BadInput
from hushtune.base.files import Json
from hushtune.base.settings import Section, redacted_repr, validate
from hushtune.pipelines.tables.cells.dates import parse_iso_date
from hushtune.pipelines.tables.cells.values import build_loose_key, cell_to_text
from hushtune.pipelines.tables.settings import LocaleName

MOST_BINS, MOST_COLUMNS, MOST_PLACES = 10_000, 500, 12

_ORDERED = {"min", "max", "bins", "edges", "locale"}
_KEYS = {
    "category": {"values", "other"},
    "integer": _ORDERED,
    "decimal": _ORDERED | {"places"},
    "date": _ORDERED | {"format"},
}


class Column(Section):
    """Numbers and dates are handled as whole ticks: ones, the last decimal place, or days."""

    type: Literal["category", "integer", "decimal", "date"]
    missing: bool | list[Any] = False
    """A list has the column's own marks of a missing value, such as -999."""
    values: list[Any] = Field(default=[], max_length=MOST_BINS)
    other: str | None = Field(default=None, min_length=1)
    min: Any = None
    max: Any = None
    bins: int = Field(default=32, ge=1, le=MOST_BINS)
    edges: list[Any] | None = Field(default=None, max_length=MOST_BINS)
    """The lowest value of each bin but the first."""
    places: int = Field(default=2, ge=1, le=MOST_PLACES)
    format: str | None = None
    locale: LocaleName = None

    @model_validator(mode="after")
    def _check(self) -> Self:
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
        return [*self.values, *([self.other] if self.other else [])]

    @property
    def holds_texts(self) -> bool:
        return self.type == "category" and all(isinstance(value, str) for value in self.values)

    @property
    def filled(self) -> int:
        """The number of bins for values. The one for missing values comes after them."""
        return len(self.labels) if self.type == "category" else len(self.cuts) - 1

    @property
    def size(self) -> int:
        return self.filled + bool(self.missing)

    @cached_property
    def marks(self) -> set[str | float]:
        return (
            {build_loose_key(cell_to_text(mark)) for mark in self.missing}
            if isinstance(self.missing, list)
            else set()
        )

    @property
    def ticks_in_one(self) -> int:
        return 10**self.places if self.type == "decimal" else 1

    @cached_property
    def cuts(self) -> Floats:
        """Bin i holds the ticks from cuts[i] up to cuts[i + 1], less one."""
        low, high = self.tick_of(self.min), self.tick_of(self.max)
        # Beyond 2^53 a float has no next whole number.
        end = max(high + 1, math.nextafter(high, math.inf))
        if self.edges is not None or high < low:
            return np.array([low, *map(self.tick_of, self.edges or ()), end])
        return np.unique(np.ceil(np.linspace(low, end, self.bins + 1)))

    def tick_of(self, bound: Any) -> float:
        if self.type == "date":
            if (day := parse_iso_date(bound) if isinstance(bound, str) else None) is None:
                raise ValueError(f"{redacted_repr(bound)} is not a date such as 2024-12-31.")
            return float(day.toordinal())
        if isinstance(bound, bool) or not isinstance(bound, int | float) or not abs(bound) <= 1e18:
            raise ValueError(f"{redacted_repr(bound)} is not a number between -1e18 and 1e18.")
        if round(bound, self.places if self.type == "decimal" else 0) != bound:
            raise ValueError(f"{bound!r} has more decimal places than the column.")
        return float(round(bound * self.ticks_in_one))

    def value_at(self, tick: float) -> int | float | datetime.date:
        if self.type == "date":
            return datetime.date.fromordinal(int(tick))
        return int(tick) / self.ticks_in_one if self.type == "decimal" else int(tick)


Schema = dict[str, Column]


def parse_schema(document: Any, source: str = "data.schema") -> Schema:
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
    """The same for two spellings of one schema."""
    return {name: column.model_dump(exclude_defaults=True) for name, column in schema.items()}


def list_bin_counts(schema: Schema) -> tuple[int, ...]:
    return tuple(column.size for column in schema.values())


def _convert_to_plain(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_convert_to_plain, value))
    return (
        value.isoformat()
        if isinstance(value, datetime.date)
        else str(value)
        if isinstance(value, str)
        else value
    )


def check_column(key: str, name: str, names: Collection[str], are_public: bool = True) -> None:
    if name not in names:
        (nearest,) = difflib.get_close_matches(name, names, n=1, cutoff=0)
        # What was taken for a header may be a record.
        hint = f"Did you mean {nearest!r}?" if are_public else "To list them: hushtune check FILE"
        raise BadInput(f"{key} names {name!r}, and there is no such column. {hint}")
