"""How the tables pipeline's releases use private rows. They reach a result only through `privacy.mechanisms`.

The claim assumes that a row's cells, kinds and bins depend on that row alone: see `reading`, `kinds`,
`coding` and `binning.first_ranges`. A file that `reading` refuses as a whole gives no release. Across
sites, `sites.site` adds the noise to `Client.total`. The exception is the `distaim` baseline, whose trusted
coordinator pools exact counts.
"""

import math
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from hushtune.base.arrays import Arrays, Floats
from hushtune.base.errors import Refused
from hushtune.base.files import Json
from hushtune.base.formats import json_array, json_in
from hushtune.engine.folding import with_batch
from hushtune.engine.forecast import whole_noise
from hushtune.engine.jobs import Earlier, ReleaseJob, SiteJob
from hushtune.engine.pipeline import PrivateFile
from hushtune.pipelines.tables import binning, kinds, queries, tails
from hushtune.pipelines.tables.coding import encoded, ticks_of
from hushtune.pipelines.tables.estimation import (
    TYPES_SHARE,
    VALUES_SHARE,
    Found,
    unbounded,
    with_bins,
    with_values,
)
from hushtune.pipelines.tables.inputs import check_names, id_columns
from hushtune.pipelines.tables.measurements import Findings, Measurement, renumbered, total_of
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


def events(settings: Settings) -> dict[str, list[GaussianEvent]]:
    privacy, share = settings.privacy, settings.estimate.share

    def at(multiplier: float) -> list[GaussianEvent]:
        if settings.data.schema is not None:
            return [AllowanceEvent("marginals", multiplier)]
        return [
            AllowanceEvent(
                "schema", multiplier / math.sqrt(share), threshold_delta=SLACK_SHARE * privacy.delta
            ),
            AllowanceEvent("marginals", multiplier / math.sqrt(1 - share)),
        ]

    return {event.name: [event] for event in calibrated(at, privacy.epsilon, privacy.delta)}


def batch_events(settings: Settings) -> dict[str, list[GaussianEvent]]:
    """A batch keeps the schema, so the marginals get it all."""
    return {"marginals": [AllowanceEvent("marginals", whole_noise(settings.privacy))]}


def ingest(settings: Settings, file: PrivateFile) -> list[Json]:
    data, users = settings.data, settings.protected_column()
    names = data.schema and list(data.schema)
    rows = read_table(file.source, names, users, id_columns(settings), notes_types=data.schema is None)
    if data.schema is None:
        check_names(settings, names_in(rows), are_public=False)
    return rows


def one_a_unit(rows: Sequence[Json]) -> list[Json]:
    """One row stands for its user. A snapshot's rows come in the order of their own hashes."""
    return list({row.get(USER, number): row for number, row in enumerate(rows)}.values())


def schema(job: ReleaseJob[Settings]) -> Arrays:
    allowance, estimate = Allowance.of(job.noise["schema"]), job.settings.estimate
    found = estimated(
        one_a_unit(job.records), names_in(job.records), estimate.bins, allowance, estimate.locale
    )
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

    return with_bins(drafts, binning.zoomed(partial(between_cuts, ticks, allowance), ranges, bins, allowance))


def between_cuts(
    ticks: dict[str, Floats], allowance: Allowance, cuts: dict[str, list[float]], share: float
) -> list[Floats]:
    # NaN sorts last, and so falls in no bin.
    columns = [np.searchsorted(cuts[name], ticks[name], side="right") - 1 for name in cuts]
    return noisy_histograms(columns, [len(some) - 1 for some in cuts.values()], allowance, share)


def counts_of(rows: Sequence[Json], schema: Schema) -> Counts:
    users = unit_numbers(row[USER] for row in rows) if rows and USER in rows[0] else None
    return Counts(encoded(rows, schema), sizes_of(schema), users)


def central(job: ReleaseJob[Settings]) -> Arrays:
    from hushtune.pipelines.tables import aim

    document = job.settings.data.schema or json_in(job.inputs["schema"]["schema"])
    settings, allowance = job.settings.with_sorted(document), Allowance.of(job.noise["marginals"])
    schema, method = schema_from(settings.data.schema), settings.marginals.method
    table = NoisyMarginals(counts_of(job.records, schema), allowance)
    if method == "independent":
        measured = aim.one_ways(table, len(schema), 1)
    else:
        candidates, megabytes = candidates_for(settings, list(schema)), settings.marginals.model_mb
        again = partial(tails.to_count_again, list(schema.values()))
        opening = with_target(settings, list(schema))
        measured = aim.run(table, sizes_of(schema), candidates, megabytes, job.rounds, again, opening)
    return _release(measured, document, method=method)


def central_batch(job: ReleaseJob[Settings], earlier: Earlier) -> Arrays:
    from hushtune.pipelines.tables import batches

    before = Findings.from_arrays(earlier.arrays)
    document = job.settings.data.schema or before.facts["schema"]
    settings, allowance = job.settings.with_sorted(document), Allowance.of(job.noise["marginals"])
    schema, method = schema_from(settings.data.schema), settings.marginals.method
    sizes, places = (
        sizes_of(schema_from(before.facts["schema"])),
        list(map(list(schema).index, before.facts["schema"])),
    )
    old = [renumbered(measurement, sizes, places) for measurement in before.measurements]
    table = NoisyMarginals(counts_of(job.records, schema), allowance)
    is_aim = method != "independent"
    search = (candidates_for(settings, list(schema)), settings.marginals.model_mb) if is_aim else ({}, 0.0)
    measured, units, share = batches.run(table, sizes_of(schema), old, *search, job.rounds)
    return _release(measured, document, method=method) | with_batch(
        earlier.arrays, total_of(old), units, share
    )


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
    return _release(measured, document, method=method, sites=federation.names, rounds=facts)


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


def _release(measured: list[Measurement], document: Json, **facts: Any) -> Arrays:
    """With the columns back in the schema's own order."""
    columns, numbers = schema_from(document), {name: number for number, name in enumerate(document)}
    sizes, places = [columns[n].size for n in sorted(document)], [numbers[n] for n in sorted(document)]
    return Findings(
        [renumbered(m, sizes, places) for m in measured], {"schema": document, **facts}
    ).to_arrays()
