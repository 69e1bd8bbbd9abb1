"""How `aim` and its baseline use private rows: from rows to bin numbers, and from there to the mechanisms.

The rounds are handed a `NoisyMarginals`, which gives only noisy results. `holdout` and `tables.estimate` are
handed rows, and pass them to `privacy.mechanisms` too. A file that is refused as a whole gives no release.
The modules that load JAX are imported where they are used.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress

from hushtune.base.arrays import Arrays, Integers
from hushtune.base.files import Json
from hushtune.base.formats import array_to_json, json_to_array
from hushtune.engine.jobs import BaseRelease, ReleaseJob
from hushtune.engine.merging import extend_batch_history
from hushtune.pipelines.tables.cells.coding import NO_BIN, compute_bin_codes, encode_rows
from hushtune.pipelines.tables.cells.reading import USER, get_column_names, select_one_row_per_unit
from hushtune.pipelines.tables.cells.schema import Schema, dump_schema, list_bin_counts, parse_schema
from hushtune.pipelines.tables.estimate import widening
from hushtune.pipelines.tables.estimate.outside import OutsideCounts, count_outside
from hushtune.pipelines.tables.estimate.private import estimate_schema
from hushtune.pipelines.tables.forecast import Events
from hushtune.pipelines.tables.marginals import tails
from hushtune.pipelines.tables.marginals.carrying import carry_over
from hushtune.pipelines.tables.marginals.measurements import (
    Measurement,
    MeasurementSet,
    average_repeats,
    estimate_row_count,
)
from hushtune.pipelines.tables.marginals.releases import HOLDOUT_PREFIX, build_release, renumber_by_name
from hushtune.pipelines.tables.marginals.workload import build_candidates, list_target_pairs
from hushtune.pipelines.tables.recipes.aim import holdout
from hushtune.pipelines.tables.settings import Settings
from hushtune.privacy.accounting import SLACK_SHARE, calibrate_events
from hushtune.privacy.events import AllowanceEvent, GaussianEvent
from hushtune.privacy.mechanisms.allowance import Allowance
from hushtune.privacy.mechanisms.marginals import Clique, ExactMarginals, NoisyMarginals
from hushtune.privacy.units import number_units


def calibrate_release_events(settings: Settings) -> Events:
    """Return the allowances of a first release, by stage, with the noise that `privacy.epsilon` buys."""
    if settings.data.schema is not None:
        return {"marginals": _divide_budget(settings, {"marginals": 1.0})}
    share = settings.estimate.share
    for_schema, *others = _divide_budget(settings, {"schema": share, "marginals": 1 - share}, "schema")
    return {"schema": [for_schema], "marginals": others}


def calibrate_batch_events(settings: Settings) -> Events:
    """Return the allowances of a batch. That of its marginals also pays for widening an estimated schema."""
    thresholded = "marginals" if settings.data.schema is None else None
    return {"marginals": _divide_budget(settings, {"marginals": 1.0}, thresholded)}


def _divide_budget(
    settings: Settings, shares: dict[str, float], thresholded: str | None = None
) -> list[GaussianEvent]:
    """Divide the budget into an allowance for each share of the precision, and a last one for any holdout.

    The one named `thresholded` may publish values that are not public, for which it gets a part of δ.
    """
    privacy = settings.privacy
    if settings.data.holdout is not None:
        shares = {name: share * (1 - holdout.SHARE) for name, share in shares.items()}
        shares["holdout"] = holdout.SHARE

    def build_events(multiplier: float) -> list[GaussianEvent]:
        """Return allowances that together are one Gaussian mechanism with this noise multiplier."""
        return [
            AllowanceEvent(
                name,
                multiplier / math.sqrt(share),
                threshold_delta=SLACK_SHARE * privacy.delta if name == thresholded else 0.0,
            )
            for name, share in shares.items()
        ]

    return calibrate_events(build_events, privacy.epsilon, privacy.delta)


def count_marginals(rows: Sequence[Json], schema: Schema) -> ExactMarginals:
    """Return the exact marginals of the rows, in which all the rows of one user weigh 1 together."""
    users = number_units(row.get(USER) for row in rows) if any(USER in row for row in rows) else None
    return ExactMarginals(encode_rows(rows, schema), list_bin_counts(schema), users)


def count_fitting_rows(rows: Sequence[Json], schema: Schema) -> ExactMarginals:
    """Return the exact marginals of the rows whose cells all have a bin. No other gets a made-up value."""
    codes, units = _encode_fitting_rows(rows, schema)
    return ExactMarginals(codes, list_bin_counts(schema), units)


def _encode_fitting_rows(rows: Sequence[Json], schema: Schema) -> tuple[Integers, Integers]:
    """Return the bin numbers of the rows whose cells all have a bin, and the numbers of their units."""
    codes = compute_bin_codes(rows, schema)
    fits = (codes != NO_BIN).all(axis=0)
    return codes[:, fits], number_units(row.get(USER) for row in compress(rows, fits))


def release_schema(job: ReleaseJob[Settings]) -> Arrays:
    """Run the `schema` stage: estimate a schema, with noise, from one row of each unit not held out."""
    allowance, estimate = Allowance.of(job.noise["schema"]), job.settings.estimate
    rows, _ = holdout.split_rows(job.records, job.settings.data.holdout)
    units, names = select_one_row_per_unit(rows), get_column_names(job.records)
    schema = estimate_schema(units, names, estimate.bins, allowance, estimate.locale)
    return {"schema": json_to_array(dump_schema(schema))}


def release_marginals(job: ReleaseJob[Settings]) -> Arrays:
    """Run the `marginals` stage of `aim`: select and measure marginals until the allowance is spent."""
    from hushtune.pipelines.tables.recipes.aim.algorithm import run_aim

    def measure(table: NoisyMarginals, schema: Schema) -> list[Measurement]:
        """Run AIM's rounds on the table, with the workload of the settings."""
        return run_aim(
            table,
            list_bin_counts(schema),
            build_candidates(job.settings, list(schema)),
            job.settings.marginals.model_mb,
            job.rounds,
            choose_recount=partial(tails.choose_column_to_recount, list(schema.values())),
            opening=list_target_pairs(job.settings, list(schema)),
        )

    return _release_whole_file(job, measure)


def release_independent(job: ReleaseJob[Settings]) -> Arrays:
    """Run the `marginals` stage of `independent`: spend the whole allowance on each column alone."""
    from hushtune.pipelines.tables.marginals.steps import measure_one_ways

    return _release_whole_file(job, lambda table, schema: measure_one_ways(table, len(schema), 1))


def _release_whole_file(
    job: ReleaseJob[Settings], measure: Callable[[NoisyMarginals, Schema], list[Measurement]]
) -> Arrays:
    """Release what `measure` finds in the units that are not held out, and the holdout's noisy counts."""
    document = job.settings.data.schema or array_to_json(job.inputs["schema"]["schema"])
    schema = _parse_in_name_order(document)
    rows, held = holdout.split_rows(job.records, job.settings.data.holdout)
    table = NoisyMarginals(count_marginals(rows, schema), Allowance.of(job.noise["marginals"]))
    measured = measure(table, schema)
    release = build_release(measured, document, method=job.settings.marginals.method)
    return release.to_arrays() | _count_holdout(job, held, measured, document)


def release_batch(job: ReleaseJob[Settings], earlier: BaseRelease) -> Arrays:
    """Add a batch of new units to a release of `aim`: measure its marginals again, and look for new ones."""
    names = sorted(job.settings.data.schema or MeasurementSet.from_arrays(earlier.arrays).facts["schema"])
    return _add_batch(job, earlier, build_candidates(job.settings, names), job.settings.marginals.model_mb)


def release_independent_batch(job: ReleaseJob[Settings], earlier: BaseRelease) -> Arrays:
    """Add a batch of new units to a release of `independent`: measure each column again."""
    return _add_batch(job, earlier, candidates={}, megabytes=0.0)


def _add_batch(
    job: ReleaseJob[Settings], earlier: BaseRelease, candidates: dict[Clique, float], megabytes: float
) -> Arrays:
    """Measure a batch with noise and merge it into the earlier release, widening an estimated schema first.

    New marginals are looked for among `candidates`, for as long as the model stays within `megabytes`.
    """
    from hushtune.pipelines.tables.marginals.steps import draw_or_replay_round
    from hushtune.pipelines.tables.recipes.aim import batches

    before = MeasurementSet.from_arrays(earlier.arrays)
    document = job.settings.data.schema or before.facts["schema"]
    narrow, old = _parse_in_name_order(document), renumber_by_name(before)
    outside_before = OutsideCounts.from_json(before.facts["outside"]) if "outside" in before.facts else None
    rows, held = holdout.split_rows(job.records, job.settings.data.holdout)
    allowance = Allowance.of(job.noise["marginals"])

    def draw_first_round() -> MeasurementSet:
        """Settle the batch's schema, and measure the earlier marginals on the batch."""
        wide, outside = _widen_for_batch(job, rows, narrow, old, outside_before, allowance)
        table = NoisyMarginals(count_fitting_rows(rows, wide), allowance)
        cliques = [measurement.clique for measurement in average_repeats(old)]
        sizes = list_bin_counts(wide)
        again = batches.measure_again(table, sizes, cliques, megabytes, searches=bool(candidates))
        return MeasurementSet(again, {"schema": dump_schema(wide), "outside": outside.to_json()})

    # An earlier version may have stored this round, with neither of those facts.
    first = draw_or_replay_round(job.rounds, allowance, draw_first_round)
    if job.settings.data.schema is None and "schema" in first.facts:
        document = {name: first.facts["schema"][name] for name in document}
    facts: Json = {"method": job.settings.marginals.method}
    if "outside" in first.facts:
        outside_so_far = OutsideCounts.from_json(first.facts["outside"]).add_earlier(outside_before)
        facts |= {"outside_last": first.facts["outside"], "outside": outside_so_far.to_json()}

    wide = _parse_in_name_order(document)
    table = NoisyMarginals(count_fitting_rows(rows, wide), allowance)
    carried = carry_over(old, narrow, wide)
    measured, units, share = batches.search_and_merge(
        table, list_bin_counts(wide), carried, first.measurements, candidates, megabytes, job.rounds
    )
    return (
        build_release(measured, document, **facts).to_arrays()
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
    """Return the schema for a batch, widened if it was estimated, and noisy counts of the cells outside."""
    units = select_one_row_per_unit(rows)
    if job.settings.data.schema is not None:
        return schema, count_outside(units, schema, allowance, with_other=False)
    one_ways = {}
    for number, name in enumerate(schema):
        if counts := tails.estimate_one_way(measured, number, list_bin_counts(schema)):
            one_ways[name] = counts
    first_schema = parse_schema(array_to_json(job.inputs["schema"]["schema"]))
    earlier = widening.EarlierReleases(first_schema, one_ways, outside)
    return widening.widen_schema(units, schema, earlier, allowance)


def _count_holdout(
    job: ReleaseJob[Settings],
    rows: Sequence[Json],
    measured: list[Measurement],
    document: Json,
    earlier: BaseRelease | None = None,
) -> Arrays:
    """Count the held-out `rows` with noise, and return their arrays of the release. No holdout gives none.

    `measured` has the noisy marginals of the other rows.
    """
    if job.settings.data.holdout is None:
        return {}
    schema = _parse_in_name_order(document)
    held = holdout.Holdout(*_encode_fitting_rows(rows, schema), schema, Allowance.of(job.noise["holdout"]))
    if earlier is None:
        found = held.count_first(job.settings, measured)
    else:
        before = MeasurementSet.from_arrays(earlier.arrays, HOLDOUT_PREFIX)
        renumbered = MeasurementSet(renumber_by_name(before), before.facts)
        found = held.count_batch(job.settings, measured, renumbered)
    return build_release(found.measurements, document, **found.facts).to_arrays(HOLDOUT_PREFIX)


def _parse_in_name_order(document: Json) -> Schema:
    """Parse a schema with its columns sorted by name, which is how the rounds number them.

    A release's key ignores the columns' order, so it may change before a resume.
    """
    return parse_schema(dict(sorted(document.items())))
