"""How the tables pipeline's releases use private rows. They reach a result only through `privacy.mechanisms`.

The claim assumes that a row's cells, kinds and bins depend on that row alone: see `reading`, `kinds`,
`coding` and `binning.assign_coarse_ranges`. `outside`, `widening` and `holdout` are handed rows too. A file that
`reading` refuses as a whole gives no release. Across sites, `sites.site` adds the noise to `Client.total`.
The exception is the `distaim` baseline, whose trusted coordinator pools exact counts.
"""

import math
from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from itertools import compress
from typing import Any

import numpy as np

from hushtune.base.arrays import Arrays, Floats, Integers
from hushtune.base.errors import Refused
from hushtune.base.files import Json
from hushtune.base.formats import TYPE_NOTE, array_to_json, json_to_array
from hushtune.engine.jobs import BaseRelease, ReleaseJob, SiteJob
from hushtune.engine.merging import extend_batch_history
from hushtune.engine.pipeline import PrivateFile
from hushtune.pipelines.tables.cells import kinds
from hushtune.pipelines.tables.cells.coding import NO_BIN, compute_bin_codes, encode_rows, parse_ticks
from hushtune.pipelines.tables.cells.reading import USER, get_column_names, get_typed_cells, read_table
from hushtune.pipelines.tables.cells.schema import Schema, dump_schema, list_bin_counts, parse_schema
from hushtune.pipelines.tables.estimate import binning, widening
from hushtune.pipelines.tables.estimate.estimation import (
    TYPES_SHARE,
    VALUES_SHARE,
    NoisyColumnCounts,
    add_categories,
    build_unbounded_column,
    finish_schema,
)
from hushtune.pipelines.tables.estimate.outside import OutsideCounts, count_outside
from hushtune.pipelines.tables.inputs import check_named_columns, list_id_columns
from hushtune.pipelines.tables.marginals import tails
from hushtune.pipelines.tables.marginals.carrying import carry_over
from hushtune.pipelines.tables.marginals.measurements import (
    Measurement,
    MeasurementSet,
    average_repeats,
    estimate_row_count,
    renumber_columns,
)
from hushtune.pipelines.tables.marginals.workload import build_candidates, list_target_pairs
from hushtune.pipelines.tables.recipes.aim import holdout
from hushtune.pipelines.tables.recipes.flaim import queries
from hushtune.pipelines.tables.settings import Settings
from hushtune.privacy.accounting import SLACK_SHARE, calibrate_events
from hushtune.privacy.events import AllowanceEvent, GaussianEvent
from hushtune.privacy.mechanisms.allowance import Allowance
from hushtune.privacy.mechanisms.clipping import BoundedSum
from hushtune.privacy.mechanisms.histograms import find_frequent_values, histogram_sigma, noisy_histograms
from hushtune.privacy.mechanisms.marginals import Clique, ExactMarginals, NoisyMarginals, stack_marginals
from hushtune.privacy.units import number_units
from hushtune.readers.faults import is_skipping_faulty_rows


def calibrate_release_events(settings: Settings) -> dict[str, list[GaussianEvent]]:
    if settings.data.schema is not None:
        return {"marginals": _calibrate(settings, {"marginals": 1.0})}
    share = settings.estimate.share
    for_schema, *others = _calibrate(settings, {"schema": share, "marginals": 1 - share}, "schema")
    return {"schema": [for_schema], "marginals": others}


def calibrate_batch_events(settings: Settings) -> dict[str, list[GaussianEvent]]:
    """Returns a batch's events. Its marginals' allowance also pays for widening an estimated schema."""
    thresholded = "marginals" if settings.data.schema is None else None
    return {"marginals": _calibrate(settings, {"marginals": 1.0}, thresholded)}


def _calibrate(
    settings: Settings, shares: dict[str, float], thresholded: str | None = None
) -> list[GaussianEvent]:
    """Divides the budget into an allowance for each share, and a last one for any holdout.

    The one named `thresholded` may publish values that are not public.
    """
    privacy = settings.privacy
    if settings.data.holdout is not None:
        shares = {name: share * (1 - holdout.SHARE) for name, share in shares.items()}
        shares["holdout"] = holdout.SHARE

    def at(multiplier: float) -> list[GaussianEvent]:
        return [
            AllowanceEvent(
                name,
                multiplier / math.sqrt(share),
                threshold_delta=SLACK_SHARE * privacy.delta if name == thresholded else 0.0,
            )
            for name, share in shares.items()
        ]

    return calibrate_events(at, privacy.epsilon, privacy.delta)


def read_private_table(settings: Settings, file: PrivateFile) -> list[Json]:
    data, users = settings.data, settings.protected_column()
    names = data.schema and list(data.schema)
    rows = read_table(file.source, names, users, list_id_columns(settings), notes_types=data.schema is None)
    # The first row would speak for all. A batch is checked against its paid schema instead.
    if data.schema is None and not is_skipping_faulty_rows():
        check_named_columns(settings, get_column_names(rows), are_public=False)
    return rows


def keep_paid_columns(earlier: dict[str, Arrays], rows: Iterable[Json]) -> Iterable[Json]:
    """Drops the columns that an estimated schema lacks. A given schema has done so on reading.

    A snapshot has a column for every key of every row, so one user's JSON rows could make it huge.
    """
    if "schema" not in earlier:
        return rows
    kept = {*array_to_json(earlier["schema"]["schema"]), USER, TYPE_NOTE}
    return ({name: cell for name, cell in row.items() if name in kept} for row in rows)


def select_one_row_per_unit(rows: Sequence[Json]) -> list[Json]:
    """One row stands for its user. A snapshot's rows come in the order of their own hashes."""
    return list({row.get(USER, number): row for number, row in enumerate(rows)}.values())


def release_schema(job: ReleaseJob[Settings]) -> Arrays:
    allowance, estimate = Allowance.of(job.noise["schema"]), job.settings.estimate
    rows, _ = holdout.split_rows(job.records, job.settings.data.holdout)
    found = estimate_schema(
        select_one_row_per_unit(rows),
        get_column_names(job.records),
        estimate.bins,
        allowance,
        estimate.locale,
    )
    return {"schema": json_to_array(dump_schema(found))}


def estimate_schema(
    rows: Sequence[Json], names: Sequence[str], bins: int, allowance: Allowance, locale: str | None = None
) -> Schema:
    """Each of `rows` must be a unit of its own."""
    cells = [kinds.classify_cells(get_typed_cells(rows, name), locale) for name in names]
    noisy = noisy_histograms(cells, [kinds.KINDS] * len(names), allowance, TYPES_SHARE)
    counts, sigma = dict(zip(names, noisy, strict=True)), histogram_sigma(len(names), allowance, TYPES_SHARE)
    drafts = {name: kinds.draft_column(counts[name], sigma, locale) for name in names}

    texts = {name: [row[name] for row in rows] for name in names}
    ticks = {
        n: parse_ticks(texts[n], build_unbounded_column(d))
        for n, d in drafts.items()
        if d["type"] != "category"
    }
    columns = [
        *texts.values(),
        *(binning.assign_coarse_ranges(ticks[name], drafts[name]["type"]) for name in ticks),
    ]
    frequent = find_frequent_values(columns, allowance, VALUES_SHARE)
    values = dict(zip(names, frequent, strict=False))
    keys = dict(zip(ticks, frequent[len(names) :], strict=True))
    found = NoisyColumnCounts(
        counts, values, keys, sigma, histogram_sigma(len(columns), allowance, VALUES_SHARE)
    )
    drafts, ranges = add_categories(drafts, found, bins)
    drafts |= _add_fallback_bins(rows, drafts, allowance)

    return finish_schema(
        drafts, binning.refine_bins(partial(count_between_cuts, ticks, allowance), ranges, bins, allowance)
    )


def _add_fallback_bins(rows: Sequence[Json], drafts: Json, allowance: Allowance) -> Json:
    """Returns the columns of texts, with a bin for other or missing values if a count of those shows some.

    The first counts tell only what is left over, with the noise of every listed value.
    """
    categories = finish_schema(
        {name: draft for name, draft in drafts.items() if draft["type"] == "category"}, {}
    )
    texts = {name: column for name, column in categories.items() if column.holds_texts}
    if not texts:
        return {}
    wider, _ = widening.add_fallbacks(texts, count_outside(rows, texts, allowance, with_other=False), None)
    return dump_schema(wider)


def count_between_cuts(
    ticks: dict[str, Floats], allowance: Allowance, cuts: dict[str, list[float]], share: float
) -> list[Floats]:
    # NaN sorts last, and so falls in no bin.
    columns = [np.searchsorted(cuts[name], ticks[name], side="right") - 1 for name in cuts]
    return noisy_histograms(columns, [len(some) - 1 for some in cuts.values()], allowance, share)


def count_marginals(rows: Sequence[Json], schema: Schema) -> ExactMarginals:
    users = number_units(row[USER] for row in rows) if rows and USER in rows[0] else None
    return ExactMarginals(encode_rows(rows, schema), list_bin_counts(schema), users)


def count_fitting_rows(rows: Sequence[Json], schema: Schema) -> ExactMarginals:
    """Counts the rows whose cells all have a bin. Any other is left out, and not given a made-up value."""
    codes, units = _encode_fitting_rows(rows, schema)
    return ExactMarginals(codes, list_bin_counts(schema), units)


def _encode_fitting_rows(rows: Sequence[Json], schema: Schema) -> tuple[Integers, Integers]:
    """Returns the bin numbers of the rows whose cells all have a bin, and the numbers of their units."""
    codes = compute_bin_codes(rows, schema)
    fits = (codes != NO_BIN).all(axis=0)
    return codes[:, fits], number_units(row.get(USER) for row in compress(rows, fits))


def release_marginals(job: ReleaseJob[Settings]) -> Arrays:
    from hushtune.pipelines.tables.recipes.aim import algorithm

    document = job.settings.data.schema or array_to_json(job.inputs["schema"]["schema"])
    settings, allowance = job.settings.with_sorted(document), Allowance.of(job.noise["marginals"])
    schema, method = parse_schema(settings.data.schema), settings.marginals.method
    rows, held = holdout.split_rows(job.records, settings.data.holdout)
    table = NoisyMarginals(count_marginals(rows, schema), allowance)
    if method == "independent":
        measured = algorithm.one_ways(table, len(schema), 1)
    else:
        candidates, megabytes = build_candidates(settings, list(schema)), settings.marginals.model_mb
        again = partial(tails.choose_column_to_recount, list(schema.values()))
        opening = list_target_pairs(settings, list(schema))
        measured = algorithm.run_aim(
            table, list_bin_counts(schema), candidates, megabytes, job.rounds, again, opening
        )
    return _build_release(measured, document, method=method).to_arrays() | _count_holdout(
        job, held, measured, document
    )


def release_batch(job: ReleaseJob[Settings], earlier: BaseRelease) -> Arrays:
    """Folds a batch into the earlier marginals, after widening the schema to it if that was estimated."""
    from hushtune.pipelines.tables.recipes.aim import algorithm, batches

    before = MeasurementSet.from_arrays(earlier.arrays)
    document = job.settings.data.schema or before.facts["schema"]
    settings, allowance = job.settings.with_sorted(document), Allowance.of(job.noise["marginals"])
    narrow, method = parse_schema(settings.data.schema), settings.marginals.method
    old = _renumber_by_name(before)
    rows, held = holdout.split_rows(job.records, settings.data.holdout)
    outside_before = OutsideCounts.from_json(before.facts["outside"]) if "outside" in before.facts else None
    candidates, megabytes = {}, 0.0
    if method != "independent":
        candidates, megabytes = build_candidates(settings, list(narrow)), settings.marginals.model_mb

    def first_round() -> MeasurementSet:
        wide, outside = _widen_for_batch(job, rows, narrow, old, outside_before, allowance)
        table = NoisyMarginals(count_fitting_rows(rows, wide), allowance)
        cliques = [measurement.clique for measurement in average_repeats(old)]
        again = batches.measure_again(
            table, list_bin_counts(wide), cliques, megabytes, searches=bool(candidates)
        )
        return MeasurementSet(again, {"schema": dump_schema(wide), "outside": outside.to_json()})

    # An earlier version may have stored this round, with neither of those facts.
    first = algorithm.draw_or_replay_round(job.rounds, allowance, first_round)
    if job.settings.data.schema is None and "schema" in first.facts:
        document = {name: first.facts["schema"][name] for name in document}
    facts: Json = {"method": method}
    if "outside" in first.facts:
        summed = OutsideCounts.from_json(first.facts["outside"]).added_to(outside_before)
        facts |= {"outside_last": first.facts["outside"], "outside": summed.to_json()}

    wide = parse_schema(dict(sorted(document.items())))
    table, carried = (
        NoisyMarginals(count_fitting_rows(rows, wide), allowance),
        carry_over(old, narrow, wide),
    )
    measured, units, share = batches.fold_in(
        table, list_bin_counts(wide), carried, first.measurements, candidates, megabytes, job.rounds
    )
    return (
        _build_release(measured, document, **facts).to_arrays()
        | extend_batch_history(earlier.arrays, estimate_row_count(old), units, share)
        | _count_holdout(job, held, measured, document, earlier)
    )


def _widen_for_batch(
    job: ReleaseJob[Settings],
    rows: Sequence[Json],
    schema: Schema,
    measured: list[Measurement],
    outside: OutsideCounts | None,
    allowance: Allowance,
) -> tuple[Schema, OutsideCounts]:
    """Returns the schema for a batch, and noisy counts of the batch's cells that are outside it."""
    units = select_one_row_per_unit(rows)
    if job.settings.data.schema is not None:
        return schema, count_outside(units, schema, allowance, with_other=False)
    one_ways = {
        name: counts
        for number, name in enumerate(schema)
        if (counts := tails.estimate_one_way(measured, number, list_bin_counts(schema)))
    }
    first_schema = parse_schema(array_to_json(job.inputs["schema"]["schema"]))
    return widening.widen_schema(
        units, schema, widening.EarlierReleases(first_schema, one_ways, outside), allowance
    )


def _count_holdout(
    job: ReleaseJob[Settings],
    rows: Sequence[Json],
    measured: list[Measurement],
    document: Json,
    earlier: BaseRelease | None = None,
) -> Arrays:
    """Returns the holdout's part of the release. `measured` has the marginals of the other rows."""
    if job.settings.data.holdout is None:
        return {}
    schema = parse_schema(dict(sorted(document.items())))
    held = holdout.Holdout(*_encode_fitting_rows(rows, schema), schema, Allowance.of(job.noise["holdout"]))
    if earlier is None:
        found = held.count_first(job.settings, measured)
    else:
        before = MeasurementSet.from_arrays(earlier.arrays, holdout.PREFIX)
        found = held.count_batch(
            job.settings, measured, MeasurementSet(_renumber_by_name(before), before.facts)
        )
    return _build_release(found.measurements, document, **found.facts).to_arrays(holdout.PREFIX)


def release_across_sites(job: ReleaseJob[Settings]) -> Arrays:
    from hushtune.pipelines.tables.recipes.flaim import coordinator, distaim

    allowance, method = Allowance.of(job.noise["marginals"]), job.settings.marginals.method
    settings = job.settings.with_sorted(document := job.settings.data.schema)
    if method == "distaim":
        federation = job.sites.begin(job.records, allowance, trusted=True)
        rounds = distaim.run_distaim(settings, federation, allowance, job.rounds)
    else:
        federation = job.sites.begin(job.records, allowance, settings.federation.colluders)
        run = coordinator.run_independent if method == "independent" else coordinator.run_flaim
        rounds = run(settings, federation, job.rounds)
    measured = [measurement for found in rounds for measurement in found.measurements]
    facts = [found.facts for found in rounds]
    return _build_release(measured, document, method=method, sites=federation.names, rounds=facts).to_arrays()


class SiteWorker:
    """A site's part. The site adds the noise to `total`."""

    def __init__(self, job: SiteJob[Settings]) -> None:
        settings = job.settings.with_sorted(job.settings.data.schema)
        self._settings, self._counts = (
            settings,
            count_marginals(job.records, parse_schema(settings.data.schema)),
        )

    def total(self, query: Arrays) -> BoundedSum:
        return stack_marginals(self._counts, queries.decode_cliques(query))

    def answer(self, query: Arrays, allowance: Allowance, share: float) -> Arrays:
        from hushtune.pipelines.tables.recipes.flaim.picking import pick_marginals

        if not self._settings.marginals.method.endswith("flaim"):
            raise Refused("Under this method, a site sends nothing but its part of a sum.")
        table, asked = NoisyMarginals(self._counts, allowance), queries.PickRequest.from_arrays(query)
        steps = self._settings.federation.local_steps
        return queries.encode_cliques(
            pick_marginals(table, self._counts.sizes, asked, self._candidates, steps, share)
        )

    @cached_property
    def _candidates(self) -> dict[Clique, float]:
        return build_candidates(self._settings, list(self._settings.data.schema))


def _build_release(measured: list[Measurement], document: Json, **facts: Any) -> MeasurementSet:
    """With the columns back in the schema's own order."""
    columns, numbers = parse_schema(document), {name: number for number, name in enumerate(document)}
    sizes, places = [columns[n].size for n in sorted(document)], [numbers[n] for n in sorted(document)]
    return MeasurementSet(
        [renumber_columns(m, sizes, places) for m in measured], {"schema": document, **facts}
    )


def _renumber_by_name(release: MeasurementSet) -> list[Measurement]:
    """Returns the release's measurements with the columns numbered by name, as the rounds number them."""
    document = release.facts["schema"]
    sizes, places = (
        list_bin_counts(parse_schema(document)),
        [sorted(document).index(name) for name in document],
    )
    return [renumber_columns(measurement, sizes, places) for measurement in release.measurements]
