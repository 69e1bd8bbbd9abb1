"""How the estimate of a schema uses private rows.

Each row is a unit of its own, and adds 1 to at most one count of each column's histogram. A step over k
histograms so has L2 sensitivity √k, which `privacy.mechanisms.histograms` applies. The steps share one
allowance:

1. Types (15%): each column's cells are counted by their kind, such as text, date or whole number.
2. Values (55%): each column's texts, and its coarse ranges of numbers or dates, are kept if their noisy count
   passes a threshold. This is the one step that publishes values, and it spends the event's δ.
3. Fallbacks (3%): the cells of text columns that still have no bin are counted, at sensitivity 1.
4. Bins (the rest): the ranges are counted again in finer and finer parts, at cuts from earlier noisy counts.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from hushtune.base.arrays import Floats
from hushtune.base.files import Json
from hushtune.pipelines.tables.cells import kinds
from hushtune.pipelines.tables.cells.coding import parse_ticks
from hushtune.pipelines.tables.cells.reading import get_typed_cells
from hushtune.pipelines.tables.cells.schema import Schema, dump_schema
from hushtune.pipelines.tables.estimate import binning, widening
from hushtune.pipelines.tables.estimate.estimation import (
    TYPES_SHARE,
    VALUES_SHARE,
    NoisyColumnCounts,
    add_categories,
    build_unbounded_column,
    finish_schema,
)
from hushtune.pipelines.tables.estimate.outside import count_outside
from hushtune.privacy.mechanisms.allowance import Allowance
from hushtune.privacy.mechanisms.histograms import find_frequent_values, histogram_sigma, noisy_histograms


def estimate_schema(
    rows: Sequence[Json], names: Sequence[str], bins: int, allowance: Allowance, locale: str | None = None
) -> Schema:
    """Estimate each column's type, categories and bins from noisy counts of the rows.

    Args:
        rows: The private rows. Each must be a unit of its own.
        names: The columns, which are public.
        bins: The most bins that a column of numbers or dates may get.
        allowance: Pays for all the counts. Its event must have a `threshold_delta`.
        locale: How numbers and dates are spelt, or None to infer it.

    Returns:
        A valid schema, whatever the rows hold.
    """
    cells = [kinds.classify_cells(get_typed_cells(rows, name), locale) for name in names]
    noisy_kinds = noisy_histograms(cells, [kinds.KINDS] * len(names), allowance, TYPES_SHARE)
    kind_counts = dict(zip(names, noisy_kinds, strict=True))
    sigma_on_kinds = histogram_sigma(len(names), allowance, TYPES_SHARE)
    drafts = {name: kinds.draft_column(kind_counts[name], sigma_on_kinds, locale) for name in names}

    texts = {name: [row[name] for row in rows] for name in names}
    ticks = {
        name: parse_ticks(texts[name], build_unbounded_column(draft))
        for name, draft in drafts.items()
        if draft["type"] != "category"
    }
    coarse_ranges = [binning.assign_coarse_ranges(ticks[name], drafts[name]["type"]) for name in ticks]
    columns = [*texts.values(), *coarse_ranges]
    frequent = find_frequent_values(columns, allowance, VALUES_SHARE)
    found = NoisyColumnCounts(
        kinds=kind_counts,
        values=dict(zip(names, frequent[: len(names)], strict=True)),
        ranges=dict(zip(ticks, frequent[len(names) :], strict=True)),
        sigma_on_kinds=sigma_on_kinds,
        sigma_on_values=histogram_sigma(len(columns), allowance, VALUES_SHARE),
    )
    drafts, ranges = add_categories(drafts, found, bins)
    drafts |= _add_fallback_bins(rows, drafts, allowance)

    cuts = binning.refine_bins(partial(count_between_cuts, ticks, allowance), ranges, bins, allowance)
    return finish_schema(drafts, cuts)


def _add_fallback_bins(rows: Sequence[Json], drafts: Json, allowance: Allowance) -> Json:
    """Return the columns of texts, each with a bin for other or missing values if a noisy count shows some.

    The first counts tell only what is left over, with the noise of every listed value.
    """
    categories = finish_schema({name: d for name, d in drafts.items() if d["type"] == "category"}, {})
    texts = {name: column for name, column in categories.items() if column.holds_texts}
    if not texts:
        return {}
    wider, _ = widening.add_fallbacks(texts, count_outside(rows, texts, allowance, with_other=False), None)
    return dump_schema(wider)


def count_between_cuts(
    ticks: dict[str, Floats], allowance: Allowance, cuts: dict[str, list[float]], share: float
) -> list[Floats]:
    """Count with noise how many of each column's values lie between each two of its `cuts`."""
    # NaN sorts last, and so falls in no bin.
    columns = [np.searchsorted(cuts[name], ticks[name], side="right") - 1 for name in cuts]
    return noisy_histograms(columns, [len(some) - 1 for some in cuts.values()], allowance, share)
