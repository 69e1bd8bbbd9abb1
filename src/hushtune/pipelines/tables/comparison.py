"""Synthetic and real columns side by side, as they are written. The real ones here are public.

The release's own bins would hide what it has lost: a tail beyond its bounds, or a value that it lacks.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from hushtune.base.arrays import Floats, Integers
from hushtune.base.files import Json
from hushtune.pipelines.tables.coding import bins_of, is_missing, ticks_of
from hushtune.pipelines.tables.schema import Column
from hushtune.pipelines.tables.values import loose_key, text_of

MISSING = "(missing)"
_QUANTILES = (*np.linspace(0, 1, 11)[1:-1], 0.95, 0.99, 0.999)
_SPIKE, _MOST_UNLISTED = 0.05, 100
_FAR_OFF = 0.2


class Binned(NamedTuple):
    labels: list[str]
    synthetic: Integers
    real: Integers


def binned(synthetic: Sequence[str], real: Sequence[str], column: Column) -> Binned:
    """In bins that the real values settle."""
    if column.type == "category":
        return _by_value(synthetic, real, column)
    ours, theirs = (_ticks(texts, column) for texts in (synthetic, real))
    cuts = _cuts(theirs[~np.isnan(theirs)], np.concatenate([ours, theirs]))
    ends = ((column.value_at(low), column.value_at(end - 1)) for low, end in pairwise(cuts))
    labels = [f"{low}" if low == high else f"{low} to {high}" for low, high in ends]
    # NaN sorts last.
    return Binned([*labels, MISSING], *(np.searchsorted(cuts[1:], t, side="right") for t in (ours, theirs)))


def _ticks(texts: Sequence[str], column: Column) -> Floats:
    return np.clip(ticks_of(texts, column), -(2.0**52), 2.0**52)


def _cuts(real: Floats, both: Floats) -> Floats:
    if np.isnan(both).all():
        return np.zeros(1)
    values, counts = np.unique(real, return_counts=True)
    spikes = values[counts > _SPIKE * len(real)]
    inner = [*np.quantile(real, _QUANTILES, method="lower"), real.min(), real.max() + 1] if len(real) else []
    return np.unique([np.nanmin(both), *inner, *spikes, *(spikes + 1), np.nanmax(both) + 1])


def _by_value(synthetic: Sequence[str], real: Sequence[str], column: Column) -> Binned:
    listed = {loose_key(text_of(label)) for label in column.labels}
    unlisted = Counter(t for t in real if loose_key(t) not in listed and not is_missing(t, column))
    values = [*column.values, *(text for text, _ in unlisted.most_common(_MOST_UNLISTED))]
    wider = column.model_copy(update={"values": values, "other": column.other or "(other)", "missing": True})
    codes = (bins_of(texts, wider) % wider.size for texts in (synthetic, real))
    return Binned([*map(text_of, wider.labels), MISSING], *codes)


def statistics(synthetic: Sequence[str], real: Sequence[str], column: Column) -> Json | None:
    """Of a column of numbers, on each side."""
    is_numeric = column.type != "category" or all(type(v) in (int, float) for v in column.values or [""])
    if column.type == "date" or not is_numeric:
        return None
    reader = Column(type="decimal", min=0, max=0, places=6) if column.type == "category" else column
    sides = [_ticks(texts, reader) / reader.ticks_in_one for texts in (synthetic, real)]
    if any(np.isnan(values).all() for values in sides):
        return None
    return dict(zip(("synthetic", "real"), map(_described, sides), strict=True))


def _described(values: Floats) -> Json:
    filled = values[~np.isnan(values)]
    quantiles = np.quantile(filled, [0, 0.5, 0.99, 1], method="lower").tolist()
    moments = {"mean": float(filled.mean()), "sd": float(filled.std()), "count": len(filled)}
    named = dict(zip(("min", "median", "p99", "max"), quantiles, strict=True))
    return moments | named | {"missing": 1 - len(filled) / len(values)}


def has_drifted(found: Json) -> bool:
    """Whether the means differ by a fifth, and by more than the two samples' own error."""
    gap = abs(found["synthetic"]["mean"] - found["real"]["mean"])
    error = sum(side["sd"] ** 2 / side["count"] for side in found.values()) ** 0.5
    return bool(gap > max(_FAR_OFF * abs(found["real"]["mean"]), 3 * error))
