"""What analysts look at, on all of Adult with no schema: python benchmarks/adult_means.py DATA [--draws N]

Each draw is a release at epsilon 2, with the default settings and two rules. With --develop the two files
change places.
"""

import argparse
from pathlib import Path

import numpy as np
from adult import SCHEMA, TARGET, central, settings_with

from hushtune.base.files import Json
from hushtune.pipelines.tables.cells.reading import read_table
from hushtune.pipelines.tables.cells.values import cell_to_text
from hushtune.pipelines.tables.evaluation import quality
from hushtune.pipelines.tables.generation import fitting, synthesis
from hushtune.pipelines.tables.marginals.measurements import MeasurementSet
from hushtune.pipelines.tables.settings import Fit, Rule

NUMBERS = [name for name, column in SCHEMA.items() if column.type != "category"]
RULES = [
    Rule(never={"relationship": "Husband", "sex": "Female"}),
    Rule(column="education-num", follows=["education"]),
]


def described(rows: list[Json], private: list[Json], test: list[Json], seed: int) -> str:
    def mean(some: list[Json], name: str) -> float:
        return np.mean([float(row[name]) for row in some if row[name] not in ("", "(other)")])

    errors = " ".join(f"{name} {mean(rows, name) / mean(private, name) - 1:+.1%}" for name in NUMBERS)
    nulls = sum(not cell for row in rows for cell in row.values())
    others = sorted({name for row in rows for name in row if row[name] == "(other)"})
    husbands = sum((row["relationship"], row["sex"]) == ("Husband", "Female") for row in rows)
    grades = len({(row["education"], row["education-num"]) for row in rows})
    auc = quality.compute_auc(rows, test, SCHEMA, TARGET, seed)
    return (
        f"AUC {auc:.4f}; {errors}; {nulls} nulls; (other) in "
        f"{others}; {husbands} female husbands; {grades} pairs of education and its number"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--develop", action="store_true")
    parser.add_argument("--rows", type=int, help="take only the first so many private rows")
    arguments = parser.parse_args()
    files = [read_table(arguments.data / f"tables/adult_{n}.csv.gz", list(SCHEMA)) for n in ("train", "test")]
    private, test = files[::-1] if arguments.develop else files
    private = private[: arguments.rows]
    changes = {"marginals.workload": None, "data.schema": None, "privacy.epsilon": 2}
    for seed in range(arguments.draws):
        release = MeasurementSet.from_arrays(central(settings_with(changes, seed), private))
        columns = synthesis.sample_rows(fitting.fit_model(release, Fit().steps), None, seed, RULES)
        rows = [
            dict(zip(columns, map(cell_to_text, r), strict=True)) for r in zip(*columns.values(), strict=True)
        ]
        print(described(rows, private, test, seed), flush=True)


if __name__ == "__main__":
    main()
