"""What is lost when the same records come in batches, at epsilon 2.

    python benchmarks/batches.py DATA CACHE preferences|tables|drift

For preferences, DATA holds hh_helpful.jsonl.gz, and CACHE keeps its embeddings. The fold was chosen by
cross-validation, so the fifth that was set aside is scored too. For tables, DATA is as for adult.py.
drift makes up its own table, whose later batches have later dates and a new ward.
"""

import argparse
import datetime
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from splits import conversations, fetch_quick_models

from hushtune.base.arrays import Arrays
from hushtune.base.files import Json
from hushtune.base.formats import encode_arrays, read_arrays
from hushtune.engine.forecast import with_epsilon
from hushtune.engine.jobs import BaseRelease, ReleaseJob
from hushtune.pipelines.preferences.agreement import margins_to_points
from hushtune.pipelines.preferences.benchmark import trials
from hushtune.pipelines.preferences.benchmark.sweep import compute_benchmark_features
from hushtune.pipelines.preferences.recipes.tuned import reply_features
from hushtune.pipelines.tables.settings import Settings
from hushtune.privacy.accounting import calibrate_whole_budget, gaussian_epsilon
from hushtune.privacy.mechanisms.gaussian import spending
from hushtune.privacy.noise import Noise

SETTINGS = trials.build_trial_settings({"privacy": {"epsilon": 2, "delta": 1e-5}})
RNG = np.random.default_rng(0)


def part(features: Arrays, rows: np.ndarray) -> Arrays:
    return {name: values[rows] for name, values in features.items()}


def rewards(batches: list[Arrays]) -> Iterator[Arrays]:
    """After each batch."""
    yield (made := trials.draw_releases(SETTINGS, batches[0], Noise()))["reward"]
    for batch in batches[1:]:
        yield (made := trials.draw_batch_update(SETTINGS, made, batch, Noise()))["reward"]


def dealt(features: Arrays, rows: np.ndarray, count: int) -> list[Arrays]:
    return [part(features, some) for some in np.array_split(RNG.permutation(np.flatnonzero(rows)), count)]


def points(reward: Arrays, test: Arrays) -> np.ndarray:
    return margins_to_points(reply_features.compute_margins(test, {}, reward["weights"]))[:, 0]


def with_error(figures: list[float]) -> str:
    return f"{100 * np.mean(figures):.2f} +-{100 * np.std(figures, ddof=1) / len(figures) ** 0.5:.2f}"


def preferences(folder: Path, cache: Path, draws: int) -> None:
    data = conversations(folder / "hh_helpful.jsonl.gz")
    if not (path := cache / "tuned HH helpful.safetensors").exists():
        path.write_bytes(encode_arrays(compute_benchmark_features("tuned", data.pairs, fetch_quick_models())))
    features, known = read_arrays(path), ~data.aside
    folds = [(known & (data.folds != fold), known & (data.folds == fold)) for fold in range(5)]
    every = [(data.folds != fold, data.folds == fold) for fold in range(5)]
    # Six batches add six times the noise to the same sums, so no way of folding should beat this by much.
    sixth = with_epsilon(
        SETTINGS,
        gaussian_epsilon(
            1 / calibrate_whole_budget(SETTINGS.privacy.epsilon, SETTINGS.privacy.delta) / 6**0.5, 1e-5
        ),
    )
    for name, splits in (("all", every), ("chosen on", folds), ("set aside", [(known, data.aside)])):
        runs = [
            [trials.score_held_out(sixth, part(features, a | b), b[a | b]) for a, b in splits]
            for _ in range(draws)
        ]
        print(
            f"{name}, one run with the noise of six:",
            with_error([np.concatenate(r)[:, 0].mean() for r in runs]),
        )
        for count in (1, 6, 12):
            firsts, lasts = [], []
            for _ in range(draws):
                made = [
                    (list(rewards(dealt(features, train, count))), part(features, test))
                    for train, test in splits
                ]
                for figures, place in ((firsts, 0), (lasts, -1)):
                    figures.append(np.concatenate([points(each[place], test) for each, test in made]).mean())
            print(
                f"{name}, {count} batches: the first {with_error(firsts)}, all {with_error(lasts)}",
                flush=True,
            )
    # From the fourth batch on, people vote the other way.
    opposite, curves = features | {"differences": -features["differences"]}, []
    for _ in range(draws):
        batches = dealt(features, known, 6)
        batches[3:] = [batch | {"differences": -batch["differences"]} for batch in batches[3:]]
        curves.append([points(reward, part(opposite, data.aside)).mean() for reward in rewards(batches)])
    print("agreement with the opposite taste, after each batch:", np.round(100 * np.mean(curves, axis=0), 1))


def table_releases(settings: Settings, batches: list[list[Json]]) -> Iterator[Arrays]:
    """Yields the marginals release after each batch."""
    import adult

    from hushtune.pipelines.tables.recipes.aim import private

    first = ReleaseJob(settings, {}, {}, batches[0])
    if settings.data.schema is None:
        first.inputs["schema"] = adult.released("schema", private.release_schema, first)
    made = adult.released("marginals", private.release_marginals, first)
    yield made
    for rows in batches[1:]:
        job, earlier = replace(first, records=rows), BaseRelease(made, [])
        made = spending(
            private.calibrate_batch_events(settings)["marginals"],
            Noise(),
            lambda noise, job=job, earlier=earlier: private.release_batch(replace(job, noise=noise), earlier),
        )
        yield made


def tables(folder: Path, draws: int) -> None:
    import adult

    from hushtune.pipelines.tables.cells.reading import read_table

    train, test = (
        read_table(folder / f"tables/adult_{n}.csv.gz", list(adult.SCHEMA)) for n in ("train", "test")
    )
    for seed in range(draws):
        for kind, changes in (("given", {}), ("estimated", {"data.schema": None})):
            settings = adult.settings_with({"privacy.epsilon": 2, **changes}, seed)
            first, *_, last = table_releases(settings, [train[start::6] for start in range(6)])
            results = {"one run": adult.central(settings, train), "the first of six": first, "all six": last}
            for name, arrays in results.items():
                auc, error, _ = adult.scores(arrays, train, test, seed)
                print(f"seed {seed}, {kind}, {name}: AUC {auc:.3f}, workload error {error:.3f}", flush=True)


def patients(count: int, first_day: datetime.date, days: int, wards: list[str]) -> list[Json]:
    """Makes up patients who are admitted evenly over the days, and to the wards."""
    rows = []
    for _ in range(count):
        age = int(RNG.integers(20, 80))
        rows.append(
            {
                "admitted": str(first_day + datetime.timedelta(int(RNG.integers(days)))),
                "ward": str(RNG.choice(wards)),
                "age": str(age),
                "sex": str(RNG.choice(["female", "male"])),
                "ill": "yes" if (age >= 60) != (RNG.random() < 0.1) else "no",
            }
        )
    return rows


def drift(draws: int) -> None:
    """5,000 patients of 2025, then about as many of 2026, half of them in a new ward."""
    import adult

    from hushtune.pipelines.tables.cells.schema import parse_schema
    from hushtune.pipelines.tables.marginals.measurements import MeasurementSet

    changes = {"privacy.epsilon": 2, "data.schema": None, "data.target": "ill", "marginals.workload": None}
    old_wards, new_year = ["east", "west", "north"], datetime.date(2026, 1, 1)
    for seed in range(draws):
        for count, rows, days in ((1, 5000, 365), (12, 417, 30), (52, 96, 7)):
            batches = [patients(5000, datetime.date(2025, 1, 1), 365, old_wards)]
            for number in range(count):
                first_day = new_year + datetime.timedelta(number * days)
                batches.append(patients(rows, first_day, days, old_wards + ["oncology"] * 3))
            *_, last = table_releases(adult.settings_with(changes, seed), batches)
            release = MeasurementSet.from_arrays(last)
            made = adult.synthetic(release, seed)
            later = [row for row in made if row["admitted"] >= "2026"]
            december = sum(row["admitted"].startswith("2025-12") for row in made)
            new_ward = [sum(row["ward"] == "oncology" for row in some) for some in (made, later)]
            dates = parse_schema(release.facts["schema"])["admitted"]
            print(
                f"{count} batches: {len(made)} rows, {len(later)} of 2026, {december} of December 2025, "
                f"{new_ward[0]} in the new ward and {new_ward[1]} of those in 2026; "
                f"{dates.value_bins} bins of "
                f"dates up to {dates.max}, {len(release.measurements)} marginals",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("cache", type=Path)
    parser.add_argument("pipeline", choices=("preferences", "tables", "drift"))
    parser.add_argument("--draws", type=int, default=10)
    arguments = parser.parse_args()
    if arguments.pipeline == "tables":
        tables(arguments.data, arguments.draws)
    elif arguments.pipeline == "drift":
        drift(arguments.draws)
    else:
        preferences(arguments.data, arguments.cache, arguments.draws)
