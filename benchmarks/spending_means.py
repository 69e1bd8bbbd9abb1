"""Means on a table that no default was chosen on: python benchmarks/spending_means.py FILE [--rows N]

FILE holds the RAND Health Insurance Experiment's yearly spending. It is datasets/randhie/src/randhie.csv in
statsmodels. Each draw is a release at epsilon 2, with no schema and the default settings.
"""

import argparse
import random
from pathlib import Path

import numpy as np
from adult import central

from hushtune.base.settings import validate
from hushtune.pipelines.tables.cells.reading import read_table
from hushtune.pipelines.tables.generation import fitting, synthesis
from hushtune.pipelines.tables.marginals.measurements import MeasurementSet
from hushtune.pipelines.tables.settings import Settings

NUMBERS = ["income", "xage", "mdvis", "outpdol", "drugdol", "inpdol", "meddol"]
COLUMNS = ["site", "coins", "female", *NUMBERS]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--draws", type=int, default=3)
    parser.add_argument("--rows", type=int, help="take only so many rows, at random")
    arguments = parser.parse_args()
    rows = read_table(arguments.file, COLUMNS)
    rows = random.Random(0).sample(rows, arguments.rows or len(rows))
    settings = validate(Settings, {"data": {"name": "rand", "private": "none"}, "privacy": {"epsilon": 2}})
    real = {name: np.mean([float(row[name]) for row in rows]) for name in NUMBERS}
    for seed in range(arguments.draws):
        model = fitting.fit_model(MeasurementSet.from_arrays(central(settings, rows)), settings.fit.steps)
        columns = synthesis.sample_rows(model, None, seed)
        means = {n: np.mean([float(v) for v in columns[n] if v not in (None, "(other)")]) for n in NUMBERS}
        nulls = sum(values.count(None) for values in columns.values())
        others = [name for name, values in columns.items() if "(other)" in values]
        errors = " ".join(f"{name} {means[name] / real[name] - 1:+.1%}" for name in NUMBERS)
        print(f"{errors}; {nulls} nulls; (other) in {others}", flush=True)


if __name__ == "__main__":
    main()
