"""How the tables pipeline's releases use private rows. They reach a result only through `privacy.mechanisms`.

The claim assumes that a row's cells, kinds and bins depend on that row alone: see `reading`, `kinds`,
`coding` and `binning.first_ranges`. `outside`, `widening` and `holdout` are handed rows too. A file that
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
from hushtune.base.formats import TYPE_NOTE, json_array, json_in
from hushtune.engine.folding import with_batch
from hushtune.engine.jobs import Earlier, ReleaseJob, SiteJob
from hushtune.engine.pipeline import PrivateFile
from hushtune.pipelines.tables import binning, holdout, kinds, queries, tails, widening
from hushtune.pipelines.tables.carrying import carry_over
from hushtune.pipelines.tables.coding import UNFIT, codes_of, encoded, ticks_of
from hushtune.pipelines.tables.estimation import (
    TYPES_SHARE,
    VALUES_SHARE,
    Found,
    unbounded,
    with_bins,
    with_values,
)
from hushtune.pipelines.tables.inputs import check_names, id_columns
from hushtune.pipelines.tables.measurements import Findings, Measurement, averaged, renumbered, total_of
from hushtune.pipelines.tables.outside import Outside, count_outside
from hushtune.pipelines.tables.reading import USER, cells_of, names_in, read_table
from hushtune.pipelines.tables.schema import Schema, document_of, schema_from, sizes_of
from hushtune.pipelines.tables.settings import Settings
from hushtune.pipelines.tables.workload import candidates_for, with_target
from hushtune.privacy.accounting import SLACK_SHARE, calibrated
from hushtune.privacy.events import AllowanceEvent, GaussianEvent
from hushtune.privacy.mechanisms.allowance import Allowance
from hushtune.privacy.mechanisms.clipping import BoundedSum
from hushtune.privacy.mechanisms.histograms import frequent_values, histogram_sigma, noisy_histograms
from hushtune.privacy.mechanisms.marginals import Clique, Counts, NoisyMarginals, stacked
from hushtune.privacy.units import unit_numbers
from hushtune.readers.faults import is_skipping


def events(settings: Settings) -> dict[str, list[GaussianEvent]]:
    if settings.data.schema is not None:
        return {"marginals": _calibrate(settings, {"marginals": 1.0})}
    share = settings.estimate.share
    for_schema, *others = _calibrate(settings, {"schema": share, "marginals": 1 - share}, "schema")
    return {"schema": [for_schema], "marginals": others}


def batch_events(settings: Settings) -> dict[str, list[GaussianEvent]]:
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

    return calibrated(at, privacy.epsilon, privacy.delta)


def ingest(settings: Settings, file: PrivateFile) -> list[Json]:
    data, users = settings.data, settings.protected_column()
    names = data.schema and list(data.schema)
    rows = read_table(file.source, names, users, id_columns(settings), notes_types=data.schema is None)
    # The first row would speak for all. A batch is checked against its paid schema instead.
    if data.schema is None and not is_skipping():
        check_names(settings, names_in(rows), are_public=False)
    return rows


def keep_paid_columns(earlier: dict[str, Arrays], rows: Iterable[Json]) -> Iterable[Json]:
    """Drops the columns that an estimated schema lacks. A given schema has done so on reading.

    A snapshot has a column for every key of every row, so one user's JSON rows could make it huge.
    """
    if "schema" not in earlier:
        return rows
    kept = {*json_in(earlier["schema"]["schema"]), USER, TYPE_NOTE}
    return ({name: cell for name, cell in row.items() if name in kept} for row in rows)


def one_a_unit(rows: Sequence[Json]) -> list[Json]:
    """One row stands for its user. A snapshot's rows come in the order of their own hashes."""
    return list({row.get(USER, number): row for number, row in enumerate(rows)}.values())


def schema(job: ReleaseJob[Settings]) -> Arrays:
    allowance, estimate = Allowance.of(job.noise["schema"]), job.settings.estimate
    rows, _ = holdout.split(job.records, job.settings.data.holdout)
    found = estimated(one_a_unit(rows), names_in(job.records), estimate.bins, allowance, estimate.locale)
    return {"schema": json_array(document_of(found))}


def estimated(
    rows: Sequence[Json], names: Sequence[str], bins: int, allowance: Allowance, locale: str | None = None
) -> Schema:
    """Each of `rows` must be a unit of its own."""
    cells = [kinds.kinds_of(cells_of(rows, name), locale) for name in names]
    noisy = noisy_histograms(cells, [kinds.KINDS] * len(names), allowance, TYPES_SHARE)
    counts, sigma = dict(zip(names, noisy, strict=True)), histogram_sigma(len(names), allowance, TYPES_SHARE)
    drafts = {name: kinds.draft_from(counts[name], sigma, locale) for name in names}

    texts = {name: [row[name] for row in rows] for name in names}
    ticks = {n: ticks_of(texts[n], unbounded(d)) for n, d in drafts.items() if d["type"] != "category"}
    columns = [*texts.values(), *(binning.first_ranges(ticks[name], drafts[name]["type"]) for name in ticks)]
    frequent = frequent_values(columns, allowance, VALUES_SHARE)
    values = dict(zip(names, frequent, strict=False))
    keys = dict(zip(ticks, frequent[len(names) :], strict=True))
    found = Found(counts, values, keys, sigma, histogram_sigma(len(columns), allowance, VALUES_SHARE))
    drafts, ranges = with_values(drafts, found, bins)
    drafts |= _with_fallbacks(rows, drafts, allowance)

    return with_bins(drafts, binning.zoomed(partial(between_cuts, ticks, allowance), ranges, bins, allowance))


def _with_fallbacks(rows: Sequence[Json], drafts: Json, allowance: Allowance) -> Json:
    """Returns the columns of texts, with a bin for other or missing values if a count of those shows some.

    The first counts tell only what is left over, with the noise of every listed value.
    """
    categories = with_bins({name: draft for name, draft in drafts.items() if draft["type"] == "category"}, {})
    texts = {name: column for name, column in categories.items() if column.holds_texts}
    if not texts:
        return {}
    wider, _ = widening.add_fallbacks(texts, count_outside(rows, texts, allowance, with_other=False), None)
    return document_of(wider)


def between_cuts(
    ticks: dict[str, Floats], allowance: Allowance, cuts: dict[str, list[float]], share: float
) -> list[Floats]:
    # NaN sorts last, and so falls in no bin.
    columns = [np.searchsorted(cuts[name], ticks[name], side="right") - 1 for name in cuts]
    return noisy_histograms(columns, [len(some) - 1 for some in cuts.values()], allowance, share)


def counts_of(rows: Sequence[Json], schema: Schema) -> Counts:
    users = unit_numbers(row[USER] for row in rows) if rows and USER in rows[0] else None
    return Counts(encoded(rows, schema), sizes_of(schema), users)


def counts_of_fitting(rows: Sequence[Json], schema: Schema) -> Counts:
    """Counts the rows whose cells all have a bin. Any other is left out, and not given a made-up value."""
    codes, units = _code_fitting(rows, schema)
    return Counts(codes, sizes_of(schema), units)


def _code_fitting(rows: Sequence[Json], schema: Schema) -> tuple[Integers, Integers]:
    """Returns the bin numbers of the rows whose cells all have a bin, and the numbers of their units."""
    codes = codes_of(rows, schema)
    fits = (codes != UNFIT).all(axis=0)
    return codes[:, fits], unit_numbers(row.get(USER) for row in compress(rows, fits))


def central(job: ReleaseJob[Settings]) -> Arrays:
    from hushtune.pipelines.tables import aim

    document = job.settings.data.schema or json_in(job.inputs["schema"]["schema"])
    settings, allowance = job.settings.with_sorted(document), Allowance.of(job.noise["marginals"])
    schema, method = schema_from(settings.data.schema), settings.marginals.method
    rows, held = holdout.split(job.records, settings.data.holdout)
    table = NoisyMarginals(counts_of(rows, schema), allowance)
    if method == "independent":
        measured = aim.one_ways(table, len(schema), 1)
    else:
        candidates, megabytes = candidates_for(settings, list(schema)), settings.marginals.model_mb
        again = partial(tails.to_count_again, list(schema.values()))
        opening = with_target(settings, list(schema))
        measured = aim.run(table, sizes_of(schema), candidates, megabytes, job.rounds, again, opening)
    return _release(measured, document, method=method).to_arrays() | _count_holdout(
        job, held, measured, document
    )


def central_batch(job: ReleaseJob[Settings], earlier: Earlier) -> Arrays:
    """Folds a batch into the earlier marginals, after widening the schema to it if that was estimated."""
    from hushtune.pipelines.tables import aim, batches

    before = Findings.from_arrays(earlier.arrays)
    document = job.settings.data.schema or before.facts["schema"]
    settings, allowance = job.settings.with_sorted(document), Allowance.of(job.noise["marginals"])
    narrow, method = schema_from(settings.data.schema), settings.marginals.method
    old = _in_sorted_order(before)
    rows, held = holdout.split(job.records, settings.data.holdout)
    outside_before = Outside.from_json(before.facts["outside"]) if "outside" in before.facts else None
    candidates, megabytes = {}, 0.0
    if method != "independent":
        candidates, megabytes = candidates_for(settings, list(narrow)), settings.marginals.model_mb

    def first_round() -> Findings:
        wide, outside = _survey(job, rows, narrow, old, outside_before, allowance)
        table = NoisyMarginals(counts_of_fitting(rows, wide), allowance)
        cliques = [measurement.clique for measurement in averaged(old)]
        again = batches.measure_again(table, sizes_of(wide), cliques, megabytes, searches=bool(candidates))
        return Findings(again, {"schema": document_of(wide), "outside": outside.to_json()})

    # An earlier version may have stored this round, with neither of those facts.
    first = aim.paid(job.rounds, allowance, first_round)
    if job.settings.data.schema is None and "schema" in first.facts:
        document = {name: first.facts["schema"][name] for name in document}
    facts: Json = {"method": method}
    if "outside" in first.facts:
        summed = Outside.from_json(first.facts["outside"]).added_to(outside_before)
        facts |= {"outside_last": first.facts["outside"], "outside": summed.to_json()}

    wide = schema_from(dict(sorted(document.items())))
    table, carried = (
        NoisyMarginals(counts_of_fitting(rows, wide), allowance),
        carry_over(old, narrow, wide),
    )
    measured, units, share = batches.fold_in(
        table, sizes_of(wide), carried, first.measurements, candidates, megabytes, job.rounds
    )
    return (
        _release(measured, document, **facts).to_arrays()
        | with_batch(earlier.arrays, total_of(old), units, share)
        | _count_holdout(job, held, measured, document, earlier)
    )


def _survey(
    job: ReleaseJob[Settings],
    rows: Sequence[Json],
    schema: Schema,
    measured: list[Measurement],
    outside: Outside | None,
    allowance: Allowance,
) -> tuple[Schema, Outside]:
    """Returns the schema for a batch, and noisy counts of the batch's cells that are outside it."""
    units = one_a_unit(rows)
    if job.settings.data.schema is not None:
        return schema, count_outside(units, schema, allowance, with_other=False)
    one_ways = {
        name: counts
        for number, name in enumerate(schema)
        if (counts := tails.one_way(measured, number, sizes_of(schema)))
    }
    first_schema = schema_from(json_in(job.inputs["schema"]["schema"]))
    return widening.widen(units, schema, widening.Earlier(first_schema, one_ways, outside), allowance)


def _count_holdout(
    job: ReleaseJob[Settings],
    rows: Sequence[Json],
    measured: list[Measurement],
    document: Json,
    earlier: Earlier | None = None,
) -> Arrays:
    """Returns the holdout's part of the release. `measured` has the marginals of the other rows."""
    if job.settings.data.holdout is None:
        return {}
    schema = schema_from(dict(sorted(document.items())))
    held = holdout.Holdout(*_code_fitting(rows, schema), schema, Allowance.of(job.noise["holdout"]))
    if earlier is None:
        found = held.count_first(job.settings, measured)
    else:
        before = Findings.from_arrays(earlier.arrays, holdout.PREFIX)
        found = held.count_batch(job.settings, measured, Findings(_in_sorted_order(before), before.facts))
    return _release(found.measurements, document, **found.facts).to_arrays(holdout.PREFIX)


def across_sites(job: ReleaseJob[Settings]) -> Arrays:
    from hushtune.pipelines.tables import distaim, flaim

    allowance, method = Allowance.of(job.noise["marginals"]), job.settings.marginals.method
    settings = job.settings.with_sorted(document := job.settings.data.schema)
    if method == "distaim":
        federation = job.sites.begin(job.records, allowance, trusted=True)
        rounds = distaim.run(settings, federation, allowance, job.rounds)
    else:
        federation = job.sites.begin(job.records, allowance, settings.federation.colluders)
        run = flaim.independent if method == "independent" else flaim.run
        rounds = run(settings, federation, job.rounds)
    measured = [measurement for found in rounds for measurement in found.measurements]
    facts = [found.facts for found in rounds]
    return _release(measured, document, method=method, sites=federation.names, rounds=facts).to_arrays()


class Client:
    """A site's part. The site adds the noise to `total`."""

    def __init__(self, job: SiteJob[Settings]) -> None:
        settings = job.settings.with_sorted(job.settings.data.schema)
        self._settings, self._counts = settings, counts_of(job.records, schema_from(settings.data.schema))

    def total(self, query: Arrays) -> BoundedSum:
        return stacked(self._counts, queries.named_in(query))

    def answer(self, query: Arrays, allowance: Allowance, share: float) -> Arrays:
        from hushtune.pipelines.tables.picking import picks_of

        if not self._settings.marginals.method.endswith("flaim"):
            raise Refused("Under this method, a site sends nothing but its part of a sum.")
        table, asked = NoisyMarginals(self._counts, allowance), queries.Picking.from_arrays(query)
        steps = self._settings.federation.local_steps
        return queries.naming(picks_of(table, self._counts.sizes, asked, self._candidates, steps, share))

    @cached_property
    def _candidates(self) -> dict[Clique, float]:
        return candidates_for(self._settings, list(self._settings.data.schema))


def _release(measured: list[Measurement], document: Json, **facts: Any) -> Findings:
    """With the columns back in the schema's own order."""
    columns, numbers = schema_from(document), {name: number for number, name in enumerate(document)}
    sizes, places = [columns[n].size for n in sorted(document)], [numbers[n] for n in sorted(document)]
    return Findings([renumbered(m, sizes, places) for m in measured], {"schema": document, **facts})


def _in_sorted_order(release: Findings) -> list[Measurement]:
    """Returns the release's measurements with the columns numbered by name, as the rounds number them."""
    document = release.facts["schema"]
    sizes, places = sizes_of(schema_from(document)), [sorted(document).index(name) for name in document]
    return [renumbered(measurement, sizes, places) for measurement in release.measurements]
