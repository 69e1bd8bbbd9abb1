"""The tables pipeline on Adult at epsilon 1.

    python benchmarks/adult.py DATA central|federated|holdout [--validate]

It runs the real releases, sites, fit and sampling, with no vault. The seed settles the workload, the split
and the sampling; the noise is always fresh. --validate tests on a tenth of the training file, for tuning.
"""

import argparse
import random
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from unittest.mock import patch

import numpy as np

from hushtune.base.arrays import Arrays
from hushtune.base.files import Json, random_id
from hushtune.base.settings import parse_yaml, set_value, validate
from hushtune.engine.jobs import ReleaseJob, SiteJob
from hushtune.engine.stage import Stage
from hushtune.pipelines.tables import splitting
from hushtune.pipelines.tables.cells.coding import encode_rows
from hushtune.pipelines.tables.cells.reading import read_table
from hushtune.pipelines.tables.cells.schema import parse_schema
from hushtune.pipelines.tables.cells.values import cell_to_text
from hushtune.pipelines.tables.evaluation import holdout_figures, quality
from hushtune.pipelines.tables.generation import fitting, synthesis
from hushtune.pipelines.tables.marginals.measurements import MeasurementSet, estimate_at_one_site
from hushtune.pipelines.tables.marginals.releases import HOLDOUT_PREFIX
from hushtune.pipelines.tables.recipes.aim import private
from hushtune.pipelines.tables.recipes.choice import choose_recipe
from hushtune.pipelines.tables.recipes.flaim import coordinator, scaling
from hushtune.pipelines.tables.settings import Fit, Settings
from hushtune.privacy.mechanisms.gaussian import spending
from hushtune.privacy.noise import Noise
from hushtune.sites.links import InProcessLink
from hushtune.sites.roster import Sites
from hushtune.sites.site import Site

DOCUMENT = parse_yaml(Path(__file__).with_name("adult_schema.yaml").read_text(), "adult_schema.yaml")
SCHEMA, TARGET, SEEDS = parse_schema(DOCUMENT), "income", range(3)

CENTRAL = {
    "aim": {},
    "aim, default workload": {"marginals.workload": None},
    "aim, default workload, estimated schema": {"marginals.workload": None, "data.schema": None},
    "independent": {"marginals.method": "independent"},
}
PAPER = {"federation.measured_by": "pickers"}
FEDERATED = {
    "naive-flaim, pickers": {"marginals.method": "naive-flaim", **PAPER},
    "flaim, pickers": {"marginals.method": "flaim", **PAPER},
    "flaim, pickers, skew not subtracted": {"marginals.method": "flaim", **PAPER},
    "naive-flaim": {"marginals.method": "naive-flaim"},
    "flaim": {"marginals.method": "flaim"},
    "flaim, defaults": {"marginals.method": "flaim", "marginals.workload": None, "federation.colluders": 1},
    "distaim": {"marginals.method": "distaim"},
}
AS_IN_THE_PAPER = ["naive-flaim, pickers", "flaim, pickers"]
SPLITS = {
    "clustered": list(FEDERATED),
    "label": [*AS_IN_THE_PAPER, "naive-flaim", "flaim"],
    "iid": AS_IN_THE_PAPER,
}


def workload(seed: int) -> list[tuple[int, ...]]:
    """The paper's: 64 marginals of three columns, at random."""
    return random.Random(seed).sample(list(combinations(range(len(SCHEMA)), 3)), 64)


def settings_with(changes: Json, seed: int) -> Settings:
    params = {
        "data": {"name": "adult", "private": "none", "schema": DOCUMENT, "target": TARGET},
        "privacy": {"epsilon": 1},
        "marginals": {"workload": [[list(SCHEMA)[column] for column in clique] for clique in workload(seed)]},
        # As in the paper, no site is taken to work against the others.
        "federation": {"rate": 0.1, "colluders": 0},
    }
    for key, value in changes.items():
        set_value(params, key, value)
    return validate(Settings, params)


def find_marginals_stage(settings: Settings) -> Stage:
    return next(stage for stage in choose_recipe(settings).stages(settings) if stage.name == "marginals")


def central(settings: Settings, rows: list[Json]) -> Arrays:
    job = ReleaseJob(settings, {}, {}, rows)
    if settings.data.schema is None:
        job.inputs["schema"] = released("schema", private.release_schema, job)
    return released("marginals", find_marginals_stage(settings).run, job)


def federated(settings: Settings, parts: list[list[Json]]) -> Arrays:
    stage = find_marginals_stage(settings)

    def worker(records: list[Json]) -> object:
        return stage.at_sites.worker(SiteJob(settings, records))

    each = {f"site-{number}": Site(part.copy, worker, {}) for number, part in enumerate(parts)}
    sites = Sites(list(each), InProcessLink(each), random_id())
    return released("marginals", stage.run, ReleaseJob(settings, {}, {}, sites.identify(), sites=sites))


def released(stage: str, run: Callable[[ReleaseJob], Arrays], job: ReleaseJob) -> Arrays:
    return spending(
        choose_recipe(job.settings).events(job.settings)[stage],
        Noise(),
        lambda noise: run(replace(job, noise=noise)),
    )


def synthetic(release: MeasurementSet, seed: int, count: int | None = None) -> list[Json]:
    estimator = estimate_at_one_site
    if "sites" in release.facts:
        is_naive = release.facts["method"] == "naive-flaim"
        estimator = scaling.estimate_naively if is_naive else scaling.estimate_with_corrections
    columns = synthesis.sample_rows(fitting.fit_model(release, Fit().steps, estimator), count, seed)
    return [
        dict(zip(columns, map(cell_to_text, row), strict=True)) for row in zip(*columns.values(), strict=True)
    ]


def scores(arrays: Arrays, train: list[Json], test: list[Json], seed: int) -> list[float]:
    """The AUC, the workload error against the training rows, and the megabytes sent."""
    rows = synthetic(release := MeasurementSet.from_arrays(arrays), seed)
    error = quality.compute_workload_error(
        encode_rows(rows, SCHEMA), encode_rows(train, SCHEMA), workload(seed)
    )
    sent = sum(r["bytes_from_sites"] + r["bytes_to_sites"] for r in release.facts.get("rounds", ()))
    return [
        quality.compute_auc(rows, test, parse_schema(release.facts["schema"]), TARGET, seed),
        error,
        sent / 1e6,
    ]


def central_rows(train: list[Json], test: list[Json]) -> Iterator[tuple[str, list[list[float]]]]:
    yield "the real rows", [[quality.compute_auc(train, test, SCHEMA, TARGET, seed), 0, 0] for seed in SEEDS]
    for name, changes in CENTRAL.items():
        yield (
            name,
            [scores(central(settings_with(changes, seed), train), train, test, seed) for seed in SEEDS],
        )


def federated_rows(train: list[Json], test: list[Json]) -> Iterator[tuple[str, list[list[float]]]]:
    for by, names in SPLITS.items():
        dealt = [
            splitting.deal_rows(train, 100, by, TARGET, 0.1, np.random.default_rng(seed)) for seed in SEEDS
        ]
        for name in names:
            changes = FEDERATED[name]
            corrections = replace(coordinator.ALL_CORRECTIONS, subtracts_skew="not subtracted" not in name)
            with patch.object(coordinator, "ALL_CORRECTIONS", corrections):
                released = [federated(settings_with(changes, seed), dealt[seed]) for seed in SEEDS]
            yield f"{by}: {name}", [scores(released[seed], train, test, seed) for seed in SEEDS]


def compare_holdout(train: list[Json], test: list[Json]) -> None:
    """Prints what a holdout of a fifth reports, beside the AUC of boosted trees on the test file."""
    for seed in SEEDS:
        arrays = central(settings_with({"marginals.workload": None, "data.holdout": 0.2}, seed), train)
        rows, held = (
            synthetic(MeasurementSet.from_arrays(arrays), seed),
            MeasurementSet.from_arrays(arrays, HOLDOUT_PREFIX),
        )
        found = holdout_figures.compare_with_holdout(held, private.count_marginals(rows, SCHEMA), len(rows))
        tested = quality.compute_auc(rows, test, SCHEMA, TARGET, seed)
        low, high = found["auc"]["interval"]
        print(
            f"error {found['error']:.3f}, expected {found['expected']:.3f}, AUC {found['auc']['value']:.3f} "
            f"({low:.3f} to {high:.3f}); trees on the test file {tested:.3f}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("part", choices=("central", "federated", "holdout"))
    parser.add_argument("--validate", action="store_true")
    arguments = parser.parse_args()
    train = read_table(arguments.data / "tables/adult_train.csv.gz", list(SCHEMA))
    if arguments.validate:
        train, test = [row for number, row in enumerate(train) if number % 10], train[::10]
    else:
        test = read_table(arguments.data / "tables/adult_test.csv.gz", list(SCHEMA))
    if arguments.part == "holdout":
        compare_holdout(train, test)
        return
    for name, figures in (central_rows if arguments.part == "central" else federated_rows)(train, test):
        (auc, error, sent), spread = np.mean(figures, axis=0), np.std(figures, axis=0, ddof=1)
        print(
            f"{name:<50} AUC {auc:.3f} ± {spread[0]:.3f}  error {error:.3f} ± {spread[1]:.3f}  {sent:.2f} MB",
            flush=True,
        )


if __name__ == "__main__":
    main()
