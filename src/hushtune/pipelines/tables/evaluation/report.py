"""The report stage: `metrics.json`, `privacy.json` and `report.html`, from releases and public rows alone."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from hushtune.base.arrays import Arrays, Integers
from hushtune.base.files import Json, read_document
from hushtune.base.formats import array_to_json, read_arrays, read_parquet
from hushtune.base.settings import dump_settings
from hushtune.engine import merging
from hushtune.engine.jobs import PublicJob
from hushtune.engine.reports import html
from hushtune.pipelines.tables.cells.coding import encode_rows, list_bin_names
from hushtune.pipelines.tables.cells.reading import read_table
from hushtune.pipelines.tables.cells.schema import Column, Schema, list_bin_counts, parse_schema
from hushtune.pipelines.tables.cells.values import cell_to_text, disambiguate_decimal
from hushtune.pipelines.tables.estimate import outside
from hushtune.pipelines.tables.evaluation import comparison, holdout_figures, quality
from hushtune.pipelines.tables.evaluation.summary import (
    describe_lost_columns,
    describe_outside_cells,
    list_cautions,
)
from hushtune.pipelines.tables.marginals.measurements import (
    Estimator,
    Measurement,
    MeasurementSet,
    compute_expected_noise,
)
from hushtune.pipelines.tables.marginals.releases import HOLDOUT_PREFIX
from hushtune.pipelines.tables.marginals.workload import build_workload
from hushtune.pipelines.tables.settings import Settings
from hushtune.privacy.boundary.statement import build_statement
from hushtune.privacy.mechanisms.marginals import ExactMarginals
from hushtune.readers.sources import resolve_source

_FIGURES = ("rows", "marginals", "measurement_error", "expected_noise", "workload_error", "auc")
_EXAMPLES, _MOST_BARS = 8, 24
_NAMES = "The columns' names and order, which are read from the header as they are."
_SCHEMA = (
    "The schema, which was given as public. If it was estimated in an earlier run, that run's cost adds."
)

_Sides = dict[str, tuple[list[str], list[str], Column]]
"""By name, each column's synthetic cells, its test cells, and its schema."""


def run_report_stage(
    job: PublicJob[Settings], estimator: Estimator, not_covered: Sequence[str], caution: str | None
) -> None:
    """Compare the synthetic rows with the noisy counts, any holdout and any test rows, and write the report.

    The other arguments are the recipe's, as `stages.build_public_stages` describes them.
    """
    arrays = read_arrays(job.inputs["releases/marginals.safetensors"])
    release = MeasurementSet.from_arrays(arrays)
    schema = parse_schema(release.facts["schema"])
    is_estimated = "schema/schema.json" in job.inputs
    typed = read_parquet(job.inputs["rows.parquet"])
    rows = [{name: _format_as_cell(value, schema[name]) for name, value in row.items()} for row in typed]
    codes = encode_rows(rows, schema)
    counts = ExactMarginals(codes, list_bin_counts(schema))

    estimates, total = estimator(release)
    measured = [_compare_with_measurement(each, total, counts, list(schema)) for each in estimates]
    given = job.settings.rows.given
    metrics = _summarize_release(release, len(rows), total, measured)
    metrics["lost_columns"] = _find_lost_columns(schema, rows, given or {})
    if merging.HISTORY in arrays:
        metrics["outside"] = _describe_outside(release, schema)
        if is_estimated:
            metrics["widened"] = _list_widened_columns(
                read_arrays(job.inputs["schema/schema.safetensors"]), release
            )
    job.notes += describe_lost_columns(metrics) + describe_outside_cells(metrics)

    # Rows that were drawn for a condition are not meant to be like the holdout or the test rows.
    if f"{HOLDOUT_PREFIX}about" in arrays and not given:
        held = MeasurementSet.from_arrays(arrays, HOLDOUT_PREFIX)
        metrics["holdout"] = holdout_figures.compare_with_holdout(held, counts, total)
    if batches := merging.describe_batch_history(
        arrays, read_document(job.inputs["releases/marginals.json"])
    ):
        metrics["history"] = batches
    test_name = job.settings.data.public_test
    if test_name and not given:
        test = read_table(resolve_source(test_name, job.root), list(schema))
        sides = {
            name: ([row[name] for row in rows], [row[name] for row in test], column)
            for name, column in schema.items()
        }
        coded = _encode_in_real_bins(sides) if is_estimated else (codes, encode_rows(test, schema))
        metrics |= _compare_with_test(job.settings, schema, rows, test, *coded)
        metrics |= _compare_numeric_columns(sides)
        charts = _chart_against_test(sides)
    else:
        charts = _chart_against_noisy(schema, counts, estimates)
    if given:
        metrics["given"] = given

    privacy = _build_statement(job, not_covered)
    page = html.render_report(
        "hushtune.pipelines.tables.evaluation",
        metrics=metrics,
        privacy=privacy,
        target=job.settings.data.target,
        recipe_caution=caution,
        is_estimated=is_estimated,
        columns=charts,
        measured=[row for row in measured if len(row["columns"]) > 1],
        rounds=release.facts.get("rounds", []),
        examples=[{name: cell_to_text(value) for name, value in row.items()} for row in typed[:_EXAMPLES]],
        lost=describe_lost_columns(metrics),
        cautions=list_cautions(metrics) + describe_outside_cells(metrics),
    )
    html.write_report(job.output, metrics, privacy, page, _select_figures(metrics))


def _select_figures(metrics: Json) -> Json:
    """Return the few figures that tell runs apart, for `summary.json`."""
    figures = dump_settings(metrics, _FIGURES) | {"lost_columns": len(metrics["lost_columns"])}
    if "holdout" in metrics:
        judged: Json = metrics["holdout"]
        figures["holdout_error"] = judged["error"]
        figures["holdout_auc"] = judged["auc"]["value"] if judged["auc"] else None
    return figures


def _list_widened_columns(schema_release: Arrays, release: MeasurementSet) -> list[str]:
    """List the columns that batches have changed since the schema was first estimated."""
    first = array_to_json(schema_release["schema"])
    return [name for name in first if first[name] != release.facts["schema"][name]]


def _format_as_cell(value: Any, column: Column) -> str:
    """Convert a synthetic value to text that is read back as that value, whatever the column's locale."""
    return disambiguate_decimal(cell_to_text(value)) if column.type == "decimal" else cell_to_text(value)


def _find_lost_columns(schema: Schema, rows: list[Json], given: Json) -> dict[str, str]:
    """Find the columns whose synthetic values are mostly (other), empty or constant, each with which."""
    lost = {}
    for name, column in ((name, column) for name, column in schema.items() if name not in given):
        counts = Counter(row[name] for row in rows)
        filled = len(rows) - counts.pop("", 0)
        if column.other and counts[column.other] > filled / 2:
            lost[name] = f"mostly {column.other}"
        elif filled <= len(rows) / 100:
            lost[name] = "empty"
        elif len(counts) == 1 and filled == len(rows):
            lost[name] = "constant"
    return lost


def _describe_outside(release: MeasurementSet, schema: Schema) -> list[Json]:
    """List the cases in which batches clearly had cells outside the schema, with what became of them."""
    described = []
    for name, counts in outside.list_clear_counts(release.facts).items():
        for case, cells in counts.items():
            counted_as = None
            if case in ("below", "above"):
                counted_as = "bound"
            elif case == "unknown" and schema[name].missing:
                counted_as = "missing"
            described.append({"column": name, "case": case, "noisy_cells": cells, "counted_as": counted_as})
    return described


def _summarize_release(release: MeasurementSet, rows: int, total: float, measured: list[Json]) -> Json:
    """Return the metrics that need no real rows: the sizes, the error against noisy counts, and traffic."""
    rounds = release.facts.get("rounds", [])
    sent = {
        key: sum(facts[key] for facts in rounds)
        for key in ("bytes_from_sites", "bytes_to_sites", "lost_sums")
    }
    metrics = {
        "method": release.facts["method"],
        "rows": rows,
        "noisy_rows": round(total),
        "marginals": len(measured),
        "measurement_error": float(np.mean([row["error"] for row in measured])) if measured else None,
        "expected_noise": float(np.mean([row["noise"] for row in measured])) if measured else None,
        "bytes_sent": sent["bytes_from_sites"] + sent["bytes_to_sites"],
    }
    if rounds:
        dropped = sorted({name for facts in rounds for name in facts["dropped"]})
        metrics["federation"] = {"sites": len(release.facts["sites"]), **sent, "dropped": dropped}
    return metrics


def _compare_with_test(
    settings: Settings,
    schema: Schema,
    rows: list[Json],
    test: list[Json],
    codes: Integers,
    test_codes: Integers,
) -> Json:
    """Return the workload error against the test rows, and the AUCs on them if there is a target."""
    target = settings.data.target
    workload = build_workload(list(schema), settings.marginals.workload, target)
    return {
        "test_rows": len(test),
        "workload_error": quality.compute_workload_error(codes, test_codes, workload),
        "auc": quality.compute_auc(rows, test, schema, target, settings.seed) if target else None,
        "real_auc": quality.cross_validate_auc(test, schema, target, settings.seed) if target else None,
    }


def _encode_in_real_bins(sides: _Sides) -> tuple[Integers, Integers]:
    """Return the synthetic and the test table as bin numbers, in bins that the test rows settle."""
    synthetic, real = zip(*(comparison.encode_in_real_bins(*each) for each in sides.values()), strict=True)
    return np.array(synthetic), np.array(real)


def _compare_numeric_columns(sides: _Sides) -> Json:
    """Return both sides' statistics for each column of numbers, and the columns whose means are far apart."""
    found = {}
    for name, each in sides.items():
        if statistics := comparison.compare_statistics(*each):
            found[name] = statistics
    return {"numbers": found, "drifted": [name for name in found if comparison.has_drifted(found[name])]}


def _compare_with_measurement(
    measurement: Measurement, total: float, counts: ExactMarginals, names: list[str]
) -> Json:
    """Return the synthetic rows' L1 error on one noisy marginal, beside what its noise alone would give."""
    synthetic = counts[measurement.clique]
    return {
        "columns": [names[column] for column in measurement.clique],
        "cells": synthetic.size,
        "sigma": measurement.sigma,
        "error": float(np.abs(synthetic / synthetic.sum() - measurement.counts / total).sum()),
        "noise": compute_expected_noise(measurement.sigma, synthetic.size) / total,
    }


def _build_statement(job: PublicJob[Settings], not_covered: Sequence[str]) -> Json:
    """Build the privacy statement from the releases' records, with the recipe's limits and the schema's."""
    excerpts = [
        read_document(job.inputs[name])
        for name in ("schema/schema.json", "releases/marginals.json")
        if name in job.inputs
    ]
    return build_statement(excerpts, job.budget, [*not_covered, _NAMES if len(excerpts) > 1 else _SCHEMA])


def _chart_against_test(sides: _Sides) -> list[Json]:
    """Return a bar chart for each column, of the synthetic rows beside the test rows."""
    charts = []
    for name, (synthetic, real, column) in sides.items():
        labels, *both_codes = comparison.bin_both_sides(synthetic, real, column)
        ours, theirs = (np.bincount(codes, minlength=len(labels)) for codes in both_codes)
        charts.append(_build_bar_chart(name, column, labels, ours, theirs))
    return charts


def _chart_against_noisy(schema: Schema, counts: ExactMarginals, estimates: list[Measurement]) -> list[Json]:
    """Return a bar chart for each column, of the synthetic rows beside its noisy counts."""
    references = {m.clique: np.maximum(m.counts, 0) for m in estimates}
    return [
        _build_bar_chart(
            name,
            column,
            list_bin_names(column),
            counts[number,],
            references.get((number,), np.zeros(column.size)),
        )
        for number, (name, column) in enumerate(schema.items())
    ]


def _build_bar_chart(name: str, column: Column, labels: list[str], synthetic: Any, reference: Any) -> Json:
    """Return the data of one column's bar chart: each bin's share of the synthetic and reference counts.

    Categories go by size, and numbers in their order. A long list loses its smallest bins.
    """
    shares = np.array([synthetic / synthetic.sum(), reference / max(reference.sum(), 1)]).T
    largest = np.argsort(-shares.max(axis=1), kind="stable")[: shares.any(axis=1).sum()]
    shown = largest[:_MOST_BARS] if column.type == "category" else np.sort(largest[: 2 * _MOST_BARS])
    bars = [(labels[number], *shares[number]) for number in shown]
    return {
        "name": name,
        "type": column.type,
        "bars": bars,
        "peak": shares.max(),
        "hidden": len(largest) - len(shown),
    }
