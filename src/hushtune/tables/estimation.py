"""A schema from the private rows, by noisy counts: each column's type, then its values, then its bins."""

import datetime
import math
import re
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal
from itertools import pairwise
from typing import Any

import numpy as np

from hushtune.errors import BadInput
from hushtune.files import Json
from hushtune.privacy.allowance import Allowance
from hushtune.privacy.gaussian import Floats
from hushtune.tables import binning
from hushtune.tables.coding import ticks_of
from hushtune.tables.schema import MOST_BINS, MOST_PLACES, Column, Schema, schema_from
from hushtune.tables.values import date_in, finite_in, is_marker

OTHER = "(other)"
TYPES_SHARE, VALUES_SHARE = 0.15, 0.55

_EMPTY, _MARKER, _TEXT, _DATE, _WHOLE = range(5)
"""A number with n decimal places is of kind `_WHOLE + n`."""
_KINDS = _WHOLE + MOST_PLACES + 1
_PADDED = re.compile(r"0\d")


def estimated(rows: Sequence[Json], names: Sequence[str], bins: int, allowance: Allowance) -> Schema:
    """Each of `rows` must be a unit of its own. It adds 1 to one count a column, in each step."""
    texts = {name: [row[name] for row in rows] for name in names}
    kinds = noisy_kinds(list(texts.values()), allowance, TYPES_SHARE)
    sigma = allowance.sigma(TYPES_SHARE, math.sqrt(len(names)))
    drafts = {name: _typed(counts, sigma) for name, counts in zip(names, kinds, strict=True)}
    ticks = {n: ticks_of(texts[n], _unbounded(d)) for n, d in drafts.items() if d["type"] != "category"}
    tallies = [
        binning.first_tally(ticks[name], drafts[name]["type"]) if name in ticks else Counter(texts[name])
        for name in names
    ]
    found = dict(zip(names, allowance.frequent(tallies, VALUES_SHARE), strict=True))
    total = float(kinds.sum(axis=1).mean())
    for name, counts in zip(names, kinds, strict=True):
        if name not in ticks:
            drafts[name] = _category(found[name], counts, total, sigma)
    ranges = {name: binning.ranges_in(found[name], drafts[name]["type"]) for name in ticks if found[name]}
    cuts = binning.zoomed(ticks, ranges, bins, allowance)
    for name in ticks:
        drafts[name] = (
            _bounded(drafts[name], cuts[name]) if name in cuts else {"type": "category", "missing": True}
        )
    return {name: _column_from(draft) for name, draft in drafts.items()}


def _column_from(draft: Json) -> Column:
    """It must not fail: the next run would draw new noise under the same charge."""
    try:
        return schema_from({"": draft})[""]
    except BadInput:
        return Column(type="category", other=OTHER)


def noisy_kinds(columns: Sequence[Sequence[str]], allowance: Allowance, share: float) -> Floats:
    counts = np.zeros((len(columns), _KINDS))
    for tally, texts in zip(counts, columns, strict=True):
        for text, count in Counter(texts).items():
            tally[_kind_of(text)] += count
    return allowance.add_noise(counts, math.sqrt(len(columns)), share)


def _kind_of(text: str) -> int:
    if is_marker(text):
        return _MARKER if text else _EMPTY
    if date_in(text):
        return _DATE
    # A code such as 00501 is no amount.
    if (number := finite_in(text)) is None or _PADDED.match(text) or abs(number) > 2**53:
        return _TEXT
    places = -int(Decimal(repr(number)).normalize().as_tuple().exponent)
    return _WHOLE + min(max(places, 0), MOST_PLACES)


def _typed(counts: Floats, sigma: float) -> Json:
    """Whatever does not stand out from the noise is taken to be absent."""
    seen = np.where(counts > 3.5 * sigma, counts, 0)
    numbers = seen[_WHOLE:].sum()
    if seen[_TEXT] >= 0.05 * seen[_TEXT:].sum():
        return {"type": "category"}
    missing = {"missing": bool(seen[:_DATE].any())}
    if seen[_DATE] > numbers:
        return {"type": "date", **missing}
    places = int(
        np.flatnonzero((seen[_WHOLE:] > 0.02 * numbers) & (counts[_WHOLE:] > 4 * sigma)).max(initial=0)
    )
    return {"type": "decimal", "places": places, **missing} if places else {"type": "integer", **missing}


def _category(found: dict[str, float], kinds: Floats, total: float, sigma: float) -> Json:
    values = sorted(
        sorted((value for value in found if value not in ("", OTHER)), key=found.__getitem__)[-MOST_BINS:]
    )
    missing = "" in found or bool(kinds[_EMPTY] > 3.5 * sigma)
    rest = total - sum(found[value] for value in values) - missing * found.get("", kinds[_EMPTY])
    # The noise on that difference, near enough.
    has_rest = rest > 3 * sigma * math.sqrt(1 + len(values) * TYPES_SHARE / VALUES_SHARE)
    other = {"other": OTHER} if has_rest or not (values or missing) else {}
    return {"type": "category", "values": values, "missing": missing, **other}


def _unbounded(draft: Json) -> Column:
    bound = "2000-01-01" if draft["type"] == "date" else 0
    return Column(**draft, min=bound, max=bound)


def _bounded(draft: Json, cuts: Sequence[float]) -> Json:
    def bound(tick: float) -> Any:
        value = _unbounded(draft).value_at(tick)
        return value.isoformat() if isinstance(value, datetime.date) else value

    # Far from zero, neighbouring ticks are one float.
    edges = [high for low, high in pairwise(map(bound, cuts[:-1])) if low < high]
    return {**draft, "min": bound(cuts[0]), "max": bound(cuts[-1] - 1), "edges": edges}
