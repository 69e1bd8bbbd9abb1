"""Building a schema's columns from noisy counts of their kinds, values and ranges. It is post-processing.

A *draft* is a column's keys as JSON, while some are still to be found.
"""

import datetime
import json
import math
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from hushtune.base.arrays import Floats
from hushtune.base.errors import BadInput
from hushtune.base.files import Json
from hushtune.pipelines.tables.cells import kinds
from hushtune.pipelines.tables.cells.coding import parse_ticks
from hushtune.pipelines.tables.cells.schema import MOST_BINS, Column, Schema, parse_schema
from hushtune.pipelines.tables.cells.values import is_missing_marker
from hushtune.pipelines.tables.estimate import binning

OTHER = "(other)"
TYPES_SHARE, VALUES_SHARE = 0.15, 0.55
_MOST_KEPT = 100


class NoisyColumnCounts(NamedTuple):
    """By column, the noisy counts of cells' kinds, and the values and ranges that passed the threshold."""

    kinds: dict[str, Floats]
    values: dict[str, dict[str, float]]
    ranges: dict[str, dict[str, float]]
    """Only for the columns that may hold numbers or dates."""
    sigma_on_kinds: float
    sigma_on_values: float


def add_categories(
    drafts: Json, found: NoisyColumnCounts, bins: int
) -> tuple[Json, dict[str, binning.InitialRanges]]:
    """Give the drafts their categories, and return them with the ranges of the columns left to be binned."""
    drafts, counts, sigma = dict(drafts), np.array(list(found.kinds.values())), found.sigma_on_kinds
    total = float(np.median(np.where(counts > 3.5 * sigma, counts, 0).sum(axis=1)))
    noise = _NoiseLevels(total, sigma, found.sigma_on_values)
    ranges = {
        name: binning.build_initial_ranges(
            keys, drafts[name]["type"], _find_spikes(found.values[name], drafts[name])
        )
        for name, keys in found.ranges.items()
        if keys
    }
    for name, common in found.values.items():
        if name not in found.ranges:
            drafts[name] = _convert_booleans(
                _draft_category(common, found.kinds[name][kinds.EMPTY], noise)[0]
            )
        elif few := _draft_few_values(common, found.kinds[name], drafts[name], bins, noise):
            drafts[name] = few
            ranges.pop(name, None)
        elif name not in ranges:
            drafts[name] = {"type": "category", "other": OTHER, "missing": drafts[name]["missing"]}
    return drafts, ranges


def _find_spikes(common: dict[str, float], draft: Json) -> list[float]:
    """Return the ticks of a column's most frequent single values, in rising order."""
    ticks = parse_ticks(sorted(common, key=common.__getitem__)[-_MOST_KEPT:], build_unbounded_column(draft))
    return sorted(ticks[np.isfinite(ticks)].tolist())


def finish_schema(drafts: Json, cuts: dict[str, list[float]]) -> Schema:
    """Turn the drafts into a schema, giving each column in `cuts` its bounds and bins."""
    return {
        name: _build_column(add_bounds(d, cuts[name]) if name in cuts else d) for name, d in drafts.items()
    }


class _NoiseLevels(NamedTuple):
    """The noisy number of rows, and the standard deviations of the noise on each kind of count."""

    total: float
    """The noisy number of rows."""
    on_kinds: float
    on_values: float


def _build_column(draft: Json) -> Column:
    """Validate a draft as a column, or fall back on a category that holds only (other).

    It must not fail: the next run would draw new noise under the same charge.
    """
    try:
        return parse_schema({"": draft})[""]
    except BadInput:
        return Column(type="category", other=OTHER)


def _draft_category(found: dict[str, float], empty: float, noise: _NoiseLevels) -> tuple[Json, float]:
    """Draft a category from the frequent values, and return it with about how many rows have none of them."""
    values = sorted(
        sorted((value for value in found if value not in ("", OTHER)), key=found.__getitem__)[-MOST_BINS:]
    )
    missing = "" in found or bool(empty > 3.5 * noise.on_kinds)
    rest = noise.total - sum(found[value] for value in values)
    if missing:
        rest -= found.get("", empty)
    # The noise on that difference, near enough.
    has_rest = rest > 3 * math.sqrt(2 * noise.on_kinds**2 + len(values) * noise.on_values**2)
    other = {"other": OTHER} if has_rest or not (values or missing) else {}
    return {"type": "category", "values": values, "missing": missing, **other}, rest


def _draft_few_values(
    found: dict[str, float], counts: Floats, draft: Json, bins: int, noise: _NoiseLevels
) -> Json | None:
    """Draft a column of numbers or dates as a category if nearly all its values are among a few.

    Bins would invent more values. Return None if the column is better binned.
    """
    # Beside 1, 2 and 3, None is an answer.
    marks = {
        text: count for text, count in found.items() if is_missing_marker(text) and text.casefold() != "none"
    }
    kept = {text: count for text, count in found.items() if text not in marks}
    category, rest = _draft_category(
        kept | ({"": sum(marks.values())} if marks else {}), counts[kinds.EMPTY], noise
    )
    ticks = parse_ticks(category["values"], build_unbounded_column(draft))
    ticks = ticks[~np.isnan(ticks)]
    if not len(ticks) or len(ticks) > _MOST_KEPT or rest > 0.15 * noise.total:
        return None
    if len(category["values"]) == 1 and not ticks[0] and rest > noise.on_kinds:
        # Only the zooms can find the rest. They are shared, so a column with no hint of any stays out.
        return None
    is_sparse = np.ptp(ticks) > 5 * len(ticks)
    if "other" in category:
        # Only for codes, such as postcodes. An amount is better binned than called (other).
        are_codes = is_sparse and draft["type"] == "integer" and len({len(str(int(t))) for t in ticks}) == 1
        return category if are_codes and ticks.min() >= 1000 else None
    return (
        category | {"values": convert_to_numbers(category["values"])}
        if is_sparse or len(ticks) <= bins
        else None
    )


def convert_to_numbers(texts: list[str]) -> list[Any]:
    """Convert the texts to sorted numbers if that changes the spelling of none, and else return them."""
    with suppress(ValueError, RecursionError):
        numbers = [json.loads(text) for text in texts]
        is_same = (
            all(type(n) in (int, float) and abs(n) < 2**53 for n in numbers)
            and list(map(str, numbers)) == texts
        )
        if is_same and len(set(numbers)) == len(numbers):
            return sorted(numbers)
    return texts


def _convert_booleans(category: Json) -> Json:
    """Return a category's draft with real booleans, if its only values are 'true' and 'false'."""
    is_boolean = set(category["values"]) <= {"true", "false"}
    return category | {"values": [text == "true" for text in category["values"]]} if is_boolean else category


def build_unbounded_column(draft: Json) -> Column:
    """Return a column with placeholder bounds, which can parse cells before the real ones are known."""
    bound = "2000-01-01" if draft["type"] == "date" else 0
    return Column(**draft, min=bound, max=bound)


def add_bounds(draft: Json, cuts: Sequence[float]) -> Json:
    """Return the draft with the `min`, `max` and `edges` that these cuts give."""

    def bound(tick: float) -> Any:
        """Convert a tick to the number or ISO date that a schema states."""
        value = build_unbounded_column(draft).from_tick(tick)
        return value.isoformat() if isinstance(value, datetime.date) else value

    # Far from zero, neighbouring ticks are one float.
    edges = [high for low, high in pairwise(map(bound, cuts[:-1])) if low < high]
    return {**draft, "min": bound(cuts[0]), "max": bound(cuts[-1] - 1), "edges": edges}
