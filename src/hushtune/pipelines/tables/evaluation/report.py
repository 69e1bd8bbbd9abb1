"""The report stage: `metrics.json`, `privacy.json` and `report.html`, from releases and public rows alone."""

from collections import Counter
from typing import Any

import numpy as np

from hushtune.base.arrays import Integers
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
from hushtune.pipelines.tables.evaluation.comparison import Binned
from hushtune.pipelines.tables.evaluation.summary import (
    describe_lost_columns,
    describe_outside_cells,
    list_cautions,
)
from hushtune.pipelines.tables.marginals.measurements import (
    Measurement,
    MeasurementSet,
    compute_expected_noise,
)
from hushtune.pipelines.tables.marginals.workload import build_workload
from hushtune.pipelines.tables.recipes.aim import holdout
from hushtune.pipelines.tables.recipes.flaim.scaling import estimate_whole_table
from hushtune.pipelines.tables.settings import TRUSTED, Settings
from hushtune.privacy.boundary.statement import AMONG_SITES, build_statement
from hushtune.privacy.mechanisms.marginals import ExactMarginals
from hushtune.readers.sources import resolve_source

_FIGURES = ("rows", "marginals", "measurement_error", "expected_noise", "workload_error", "auc")
_EXAMPLES, _MOST_BARS = 8, 24
_NAMES = "The columns' names and order, which are read from the header as they are."
_SCHEMA = (
    "The schema, which was given as public. If it was estimated in an earlier run, that run's cost adds."
)


def run_report_stage(job: PublicJob[Settings]) -> None:
    release = MeasurementSet.from_arrays(arrays := read_arrays(job.inputs["releases/marginals.safetensors"]))
    schema, test_name = parse_schema(release.facts["schema"]), job.settings.data.public_test
    typed = read_parquet(job.inputs["rows.parquet"])
    rows = [{name: _format_as_cell(value, schema[name]) for name, value in row.items()} for row in typed]
    # Rows that were drawn for a condition are not meant to be like the whole table.
    given = job.settings.rows.given
    test = read_table(resolve_source(test_name, job.root), list(schema)) if test_name and not given else None
    codes, is_estimated = encode_rows(rows, schema), "schema/schema.json" in job.inputs
    raw = (
        {n: ([row[n] for row in rows], [row[n] for row in test], c) for n, c in schema.items()}
        if test
        else {}
    )
    bins = {name: comparison.bin_both_sides(*sides) for name, sides in raw.items()}
    estimates, total = estimate_whole_table(release)
    counts = ExactMarginals(codes, list_bin_counts(schema))
    measured = [
        _compare_with_measurement(measurement, total, counts, list(schema)) for measurement in estimates
    ]
    metrics = _summarize_release(release, len(rows), total, measured) | {
        "lost_columns": _find_lost_columns(schema, rows, given or {})
    }
    is_batch = merging.HISTORY in arrays
    if is_batch:
        metrics["outside"] = _describe_outside(release, schema)
    if is_batch and is_estimated:
        first = array_to_json(read_arrays(job.inputs["schema/schema.safetensors"])["schema"])
        metrics["widened"] = [name for name in first if first[name] != release.facts["schema"][name]]
    job.notes += describe_lost_columns(metrics) + describe_outside_cells(metrics)
    if f"{holdout.PREFIX}about" in arrays and not given:
        held = MeasurementSet.from_arrays(arrays, holdout.PREFIX)
        metrics["holdout"] = holdout_figures.compare_with_holdout(held, counts, total)
    if batches := merging.describe_batch_history(
        arrays, read_document(job.inputs["releases/marginals.json"])
    ):
        metrics["history"] = batches
    if test:
        coded = _encode_in_real_bins(raw) if is_estimated else (codes, encode_rows(test, schema))
        metrics |= _compare_with_test(job.settings, schema, rows, test, *coded) | _compare_numeric_columns(
            raw
        )
    metrics |= {"given": given} if given else {}
    privacy = _build_statement(job, release)
    page = html.render_report(
        "hushtune.pipelines.tables",
        metrics=metrics,
        privacy=privacy,
        target=job.settings.data.target,
        trusted=TRUSTED if metrics["method"] == "distaim" else None,
        is_estimated=is_estimated,
        columns=_chart_against_test(schema, bins)
        if test
        else _chart_against_noisy(schema, counts, estimates),
        measured=[row for row in measured if len(row["columns"]) > 1],
        rounds=release.facts.get("rounds", []),
        examples=[{name: cell_to_text(value) for name, value in row.items()} for row in typed[:_EXAMPLES]],
        lost=describe_lost_columns(metrics),
        cautions=list_cautions(metrics) + describe_outside_cells(metrics),
    )
    figures = dump_settings(metrics, _FIGURES) | {"lost_columns": len(metrics["lost_columns"])}
    if "holdout" in metrics:
        judged: Json = metrics["holdout"]
        figures["holdout_error"] = judged["error"]
        figures["holdout_auc"] = judged["auc"]["value"] if judged["auc"] else None
    html.write_report(job.output, metrics, privacy, page, figures)


def _format_as_cell(value: Any, column: Column) -> str:
    """Whatever the column's locale."""
    return disambiguate_decimal(cell_to_text(value)) if column.type == "decimal" else cell_to_text(value)


def _find_lost_columns(schema: Schema, rows: list[Json], given: Json) -> dict[str, str]:
    """The columns whose synthetic values say next to nothing, and why."""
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
    """Lists the cases in which batches clearly had cells outside the schema, with what became of them."""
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
    rounds = release.facts.get("rounds", [])
    sent = {
        key: sum(facts[key] for facts in rounds)
        for key in ("bytes_from_sites", "bytes_to_sites", "lost_sums")
    }
    dropped = sorted({name for facts in rounds for name in facts["dropped"]})
    return {
        "method": release.facts["method"],
        "rows": rows,
        "noisy_rows": round(total),
        "marginals": len(measured),
        "measurement_error": float(np.mean([row["error"] for row in measured])) if measured else None,
        "expected_noise": float(np.mean([row["noise"] for row in measured])) if measured else None,
        "bytes_sent": sent["bytes_from_sites"] + sent["bytes_to_sites"],
        **(
            {"federation": {"sites": len(release.facts["sites"]), **sent, "dropped": dropped}}
            if rounds
            else {}
        ),
    }


def _compare_with_test(
    settings: Settings,
    schema: Schema,
    rows: list[Json],
    test: list[Json],
    codes: Integers,
    test_codes: Integers,
) -> Json:
    target = settings.data.target
    workload = build_workload(list(schema), settings.marginals.workload, target)
    return {
        "test_rows": len(test),
        "workload_error": quality.compute_workload_error(codes, test_codes, workload),
        "auc": quality.compute_auc(rows, test, schema, target, settings.seed) if target else None,
        "real_auc": quality.cross_validate_auc(test, schema, target, settings.seed) if target else None,
    }


def _encode_in_real_bins(raw: dict[str, tuple[list[str], list[str], Column]]) -> tuple[Integers, Integers]:
    synthetic, real = zip(*(comparison.encode_in_real_bins(*sides) for sides in raw.values()), strict=True)
    return np.array(synthetic), np.array(real)


def _compare_numeric_columns(raw: dict[str, tuple[list[str], list[str], Column]]) -> Json:
    found = {name: both for name, sides in raw.items() if (both := comparison.compare_statistics(*sides))}
    return {"numbers": found, "drifted": [name for name in found if comparison.has_drifted(found[name])]}


def _compare_with_measurement(
    measurement: Measurement, total: float, counts: ExactMarginals, names: list[str]
) -> Json:
    synthetic = counts[measurement.clique]
    return {
        "columns": [names[column] for column in measurement.clique],
        "cells": synthetic.size,
        "sigma": measurement.sigma,
        "error": float(np.abs(synthetic / synthetic.sum() - measurement.counts / total).sum()),
        "noise": compute_expected_noise(measurement.sigma, synthetic.size) / total,
    }


def _build_statement(job: PublicJob[Settings], release: MeasurementSet) -> Json:
    excerpts = [
        read_document(job.inputs[n])
        for n in ("schema/schema.json", "releases/marginals.json")
        if n in job.inputs
    ]
    limits = [TRUSTED] * (release.facts["method"] == "distaim") + [_NAMES if len(excerpts) > 1 else _SCHEMA]
    return build_statement(
        excerpts, job.budget, [*(AMONG_SITES if "sites" in release.facts else ()), *limits]
    )


def _chart_against_test(schema: Schema, bins: dict[str, Binned]) -> list[Json]:
    return [
        _build_bar_chart(
            name, schema[name], labels, *(np.bincount(codes, minlength=len(labels)) for codes in sides)
        )
        for name, (labels, *sides) in bins.items()
    ]


def _chart_against_noisy(schema: Schema, counts: ExactMarginals, estimates: list[Measurement]) -> list[Json]:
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
    """Categories by size, and numbers in their order. A long list loses its smallest bins."""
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
