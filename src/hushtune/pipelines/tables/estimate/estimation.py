"""A schema from noisy counts: each column's type, then its values, then its bins. It is post-processing."""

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
    """The noisy results of the first two steps, by column."""

    kinds: dict[str, Floats]
    values: dict[str, dict[str, float]]
    ranges: dict[str, dict[str, float]]
    """Only for the columns that may hold numbers or dates."""
    sigma_on_kinds: float
    sigma_on_values: float


def add_categories(
    drafts: Json, found: NoisyColumnCounts, bins: int
) -> tuple[Json, dict[str, binning.InitialRanges]]:
    """The drafts with their categories, and the ranges of the columns that are left to be binned."""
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
    ticks = parse_ticks(sorted(common, key=common.__getitem__)[-_MOST_KEPT:], build_unbounded_column(draft))
    return sorted(ticks[np.isfinite(ticks)].tolist())


def finish_schema(drafts: Json, cuts: dict[str, list[float]]) -> Schema:
    return {
        name: _build_column(add_bounds(d, cuts[name]) if name in cuts else d) for name, d in drafts.items()
    }


class _NoiseLevels(NamedTuple):
    total: float
    """The noisy number of rows."""
    on_kinds: float
    on_values: float


def _build_column(draft: Json) -> Column:
    """It must not fail: the next run would draw new noise under the same charge."""
    try:
        return parse_schema({"": draft})[""]
    except BadInput:
        return Column(type="category", other=OTHER)


def _draft_category(found: dict[str, float], empty: float, noise: _NoiseLevels) -> tuple[Json, float]:
    """The column, and about how many rows have none of its values."""
    values = sorted(
        sorted((value for value in found if value not in ("", OTHER)), key=found.__getitem__)[-MOST_BINS:]
    )
    missing = "" in found or bool(empty > 3.5 * noise.on_kinds)
    rest = noise.total - sum(found[value] for value in values) - missing * found.get("", empty)
    # The noise on that difference, near enough.
    has_rest = rest > 3 * math.sqrt(2 * noise.on_kinds**2 + len(values) * noise.on_values**2)
    other = {"other": OTHER} if has_rest or not (values or missing) else {}
    return {"type": "category", "values": values, "missing": missing, **other}, rest


def _draft_few_values(
    found: dict[str, float], counts: Floats, draft: Json, bins: int, noise: _NoiseLevels
) -> Json | None:
    """The column as a category, if nearly all of its values are among a few. Bins would invent more."""
    # Beside 1, 2 and 3, None is an answer.
    marks = {
        text: count for text, count in found.items() if is_missing_marker(text) and text.casefold() != "none"
    }
    kept = {text: count for text, count in found.items() if text not in marks}
    category, rest = _draft_category(
        kept | ({"": sum(marks.values())} if marks else {}), counts[kinds.EMPTY], noise
    )
    ticks = parse_ticks(category["values"], build_unbounded_column(draft))
    if not len(ticks := ticks[~np.isnan(ticks)]) or len(ticks) > _MOST_KEPT or rest > 0.15 * noise.total:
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
    """If that changes the spelling of none."""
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
    is_boolean = set(category["values"]) <= {"true", "false"}
    return category | {"values": [text == "true" for text in category["values"]]} if is_boolean else category


def build_unbounded_column(draft: Json) -> Column:
    bound = "2000-01-01" if draft["type"] == "date" else 0
    return Column(**draft, min=bound, max=bound)


def add_bounds(draft: Json, cuts: Sequence[float]) -> Json:
    def bound(tick: float) -> Any:
        value = build_unbounded_column(draft).value_at(tick)
        return value.isoformat() if isinstance(value, datetime.date) else value

    # Far from zero, neighbouring ticks are one float.
    edges = [high for low, high in pairwise(map(bound, cuts[:-1])) if low < high]
    return {**draft, "min": bound(cuts[0]), "max": bound(cuts[-1] - 1), "edges": edges}
