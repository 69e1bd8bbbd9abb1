"""The report stage: `metrics.json`, `privacy.json` and `report.html`, from releases and public rows alone."""

from collections import Counter
from typing import Any

import numpy as np

from hushtune.base.arrays import Integers
from hushtune.base.files import Json, read_document
from hushtune.base.formats import json_in, read_arrays, read_parquet
from hushtune.base.settings import values_of
from hushtune.engine import folding
from hushtune.engine.jobs import PublicJob
from hushtune.engine.reports import html
from hushtune.pipelines.tables import comparison, holdout, holdout_figures, outside, quality
from hushtune.pipelines.tables.coding import bin_names, encoded
from hushtune.pipelines.tables.comparison import Binned
from hushtune.pipelines.tables.measurements import Findings, Measurement, expected_noise
from hushtune.pipelines.tables.reading import read_table
from hushtune.pipelines.tables.scaling import whole_table
from hushtune.pipelines.tables.schema import Column, Schema, schema_from, sizes_of
from hushtune.pipelines.tables.settings import TRUSTED, Settings
from hushtune.pipelines.tables.summary import caution_lines, lost_lines, outside_lines
from hushtune.pipelines.tables.values import text_of, unambiguous
from hushtune.pipelines.tables.workload import workload_of
from hushtune.privacy.boundary.statement import AMONG_SITES, statement
from hushtune.privacy.mechanisms.marginals import Counts
from hushtune.readers.sources import located

_FIGURES = ("rows", "marginals", "measurement_error", "expected_noise", "workload_error", "auc")
_EXAMPLES, _MOST_BARS = 8, 24
_NAMES = "The columns' names and order, which are read from the header as they are."
_SCHEMA = (
    "The schema, which was given as public. If it was estimated in an earlier run, that run's cost adds."
)


def run(job: PublicJob[Settings]) -> None:
    release = Findings.from_arrays(arrays := read_arrays(job.inputs["releases/marginals.safetensors"]))
    schema, test_name = schema_from(release.facts["schema"]), job.settings.data.public_test
    typed = read_parquet(job.inputs["rows.parquet"])
    rows = [{name: _as_read(value, schema[name]) for name, value in row.items()} for row in typed]
    # Rows that were drawn for a condition are not meant to be like the whole table.
    given = job.settings.rows.given
    test = read_table(located(test_name, job.root), list(schema)) if test_name and not given else None
    codes, is_estimated = encoded(rows, schema), "schema/schema.json" in job.inputs
    raw = (
        {n: ([row[n] for row in rows], [row[n] for row in test], c) for n, c in schema.items()}
        if test
        else {}
    )
    bins = {name: comparison.binned(*sides) for name, sides in raw.items()}
    estimates, total = whole_table(release)
    counts = Counts(codes, sizes_of(schema))
    measured = [_compared(measurement, total, counts, list(schema)) for measurement in estimates]
    metrics = _overview(release, len(rows), total, measured) | {
        "lost_columns": _lost(schema, rows, given or {})
    }
    is_batch = folding.HISTORY in arrays
    if is_batch:
        metrics["outside"] = _describe_outside(release, schema)
    if is_batch and is_estimated:
        first = json_in(read_arrays(job.inputs["schema/schema.safetensors"])["schema"])
        metrics["widened"] = [name for name in first if first[name] != release.facts["schema"][name]]
    job.notes += lost_lines(metrics) + outside_lines(metrics)
    if f"{holdout.PREFIX}about" in arrays and not given:
        held = Findings.from_arrays(arrays, holdout.PREFIX)
        metrics["holdout"] = holdout_figures.compare(held, counts, total)
    if batches := folding.history(arrays, read_document(job.inputs["releases/marginals.json"])):
        metrics["history"] = batches
    if test:
        coded = _in_real_bins(raw) if is_estimated else (codes, encoded(test, schema))
        metrics |= _against_test(job.settings, schema, rows, test, *coded) | _of_numbers(raw)
    metrics |= {"given": given} if given else {}
    privacy = _statement(job, release)
    page = html.render(
        "hushtune.pipelines.tables",
        metrics=metrics,
        privacy=privacy,
        target=job.settings.data.target,
        trusted=TRUSTED if metrics["method"] == "distaim" else None,
        is_estimated=is_estimated,
        columns=_beside_real(schema, bins) if test else _beside_noisy(schema, counts, estimates),
        measured=[row for row in measured if len(row["columns"]) > 1],
        rounds=release.facts.get("rounds", []),
        examples=[{name: text_of(value) for name, value in row.items()} for row in typed[:_EXAMPLES]],
        lost=lost_lines(metrics),
        cautions=caution_lines(metrics) + outside_lines(metrics),
    )
    figures = values_of(metrics, _FIGURES) | {"lost_columns": len(metrics["lost_columns"])}
    if "holdout" in metrics:
        judged: Json = metrics["holdout"]
        figures["holdout_error"] = judged["error"]
        figures["holdout_auc"] = judged["auc"]["value"] if judged["auc"] else None
    html.write_report(job.output, metrics, privacy, page, figures)


def _as_read(value: Any, column: Column) -> str:
    """Whatever the column's locale."""
    return unambiguous(text_of(value)) if column.type == "decimal" else text_of(value)


def _lost(schema: Schema, rows: list[Json], given: Json) -> dict[str, str]:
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


def _describe_outside(release: Findings, schema: Schema) -> list[Json]:
    """Lists the cases in which batches clearly had cells outside the schema, with what became of them."""
    described = []
    for name, counts in outside.list_clear(release.facts).items():
        for case, cells in counts.items():
            counted_as = None
            if case in ("below", "above"):
                counted_as = "bound"
            elif case == "unknown" and schema[name].missing:
                counted_as = "missing"
            described.append({"column": name, "case": case, "noisy_cells": cells, "counted_as": counted_as})
    return described


def _overview(release: Findings, rows: int, total: float, measured: list[Json]) -> Json:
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


def _against_test(
    settings: Settings,
    schema: Schema,
    rows: list[Json],
    test: list[Json],
    codes: Integers,
    test_codes: Integers,
) -> Json:
    target = settings.data.target
    workload = workload_of(list(schema), settings.marginals.workload, target)
    return {
        "test_rows": len(test),
        "workload_error": quality.workload_error(codes, test_codes, workload),
        "auc": quality.auc(rows, test, schema, target, settings.seed) if target else None,
        "real_auc": quality.own_auc(test, schema, target, settings.seed) if target else None,
    }


def _in_real_bins(raw: dict[str, tuple[list[str], list[str], Column]]) -> tuple[Integers, Integers]:
    synthetic, real = zip(*(comparison.code_by_real(*sides) for sides in raw.values()), strict=True)
    return np.array(synthetic), np.array(real)


def _of_numbers(raw: dict[str, tuple[list[str], list[str], Column]]) -> Json:
    found = {name: both for name, sides in raw.items() if (both := comparison.statistics(*sides))}
    return {"numbers": found, "drifted": [name for name in found if comparison.has_drifted(found[name])]}


def _compared(measurement: Measurement, total: float, counts: Counts, names: list[str]) -> Json:
    synthetic = counts[measurement.clique]
    return {
        "columns": [names[column] for column in measurement.clique],
        "cells": synthetic.size,
        "sigma": measurement.sigma,
        "error": float(np.abs(synthetic / synthetic.sum() - measurement.counts / total).sum()),
        "noise": expected_noise(measurement.sigma, synthetic.size) / total,
    }


def _statement(job: PublicJob[Settings], release: Findings) -> Json:
    excerpts = [
        read_document(job.inputs[n])
        for n in ("schema/schema.json", "releases/marginals.json")
        if n in job.inputs
    ]
    limits = [TRUSTED] * (release.facts["method"] == "distaim") + [_NAMES if len(excerpts) > 1 else _SCHEMA]
    return statement(excerpts, job.budget, [*(AMONG_SITES if "sites" in release.facts else ()), *limits])


def _beside_real(schema: Schema, bins: dict[str, Binned]) -> list[Json]:
    return [
        _bars(name, schema[name], labels, *(np.bincount(codes, minlength=len(labels)) for codes in sides))
        for name, (labels, *sides) in bins.items()
    ]


def _beside_noisy(schema: Schema, counts: Counts, estimates: list[Measurement]) -> list[Json]:
    references = {m.clique: np.maximum(m.counts, 0) for m in estimates}
    return [
        _bars(
            name, column, bin_names(column), counts[number,], references.get((number,), np.zeros(column.size))
        )
        for number, (name, column) in enumerate(schema.items())
    ]


def _bars(name: str, column: Column, labels: list[str], synthetic: Any, reference: Any) -> Json:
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
