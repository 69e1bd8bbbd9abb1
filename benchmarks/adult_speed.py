"""Central AIM on Adult, beside dpmm's: python benchmarks/adult_speed.py DATA [--peer PYTHON]

PYTHON is that of an environment with dpmm, whose versions conflict with ours. Each side has a new process,
so ours pays for JAX's compiling. Imports are timed on neither side.
"""

import argparse
import json
import multiprocessing
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from adult import SCHEMA, central, settings_with, synthetic, workload

from hushtune.pipelines.tables.cells.coding import encode_rows
from hushtune.pipelines.tables.cells.reading import read_table
from hushtune.pipelines.tables.cells.schema import list_bin_counts
from hushtune.pipelines.tables.evaluation import quality
from hushtune.pipelines.tables.marginals.measurements import MeasurementSet
from hushtune.pipelines.tables.marginals.workload import weigh_candidates
from hushtune.pipelines.tables.recipes.aim import algorithm  # noqa: F401 (so that its import is not timed)
from hushtune.pipelines.tables.recipes.aim.private import count_marginals

# Its defaults, 1000 steps and 80 MB, are slower than either. It gets our cap on the model's size.
PEER_OPTIONS = [{"n_iters": steps, "max_model_size": 8, "n_jobs": 1} for steps in (100, 1000)]


def apart(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def ours(path: Path) -> tuple[float, np.ndarray]:
    rows, start = read_table(path, list(SCHEMA)), time.perf_counter()
    made = synthetic(MeasurementSet.from_arrays(central(settings_with({}, 0), rows)), 0)
    return time.perf_counter() - start, encode_rows(made, SCHEMA)


def peers(python: str, codes: np.ndarray, options: dict[str, int]) -> tuple[float, np.ndarray]:
    names, privacy = list(SCHEMA), settings_with({}, 0).privacy
    job = {"epsilon": privacy.epsilon, "delta": privacy.delta, "options": options}
    job["domain"] = dict(zip(names, list_bin_counts(SCHEMA), strict=True))
    job["workload"] = [[names[column] for column in clique] for clique in workload(0)]
    with tempfile.TemporaryDirectory() as folder:
        (asked := Path(folder, "job.json")).write_text(json.dumps(job))
        np.save(rows := Path(folder, "rows.npy"), codes)
        command = [python, Path(__file__).with_name("adult_peer.py"), asked, rows]
        printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
        return float(printed.split()[-1]), np.load(rows)


def race(path: Path, python: str) -> Iterator[str]:
    codes = encode_rows(read_table(path, list(SCHEMA)), SCHEMA)
    seconds, made = apart(ours, path)
    yield f"hushtune: {seconds:.0f} s, error {quality.compute_workload_error(made, codes, workload(0)):.3f}"
    for options in PEER_OPTIONS:
        theirs, made = peers(python, codes, options)
        error = quality.compute_workload_error(made, codes, workload(0))
        yield f"dpmm, {options}: {theirs:.0f} s, error {error:.3f}: {theirs / seconds:.1f}x"


def stages(path: Path, times: int) -> dict[str, float]:
    """Epsilon shrinks as the rows grow, which keeps the noise, and so the rounds, as they were."""
    marks, settings = [time.perf_counter()], settings_with({"privacy.epsilon": 1 / times}, 0)
    rows = [row for _ in range(times) for row in read_table(path, list(SCHEMA))]
    marks.append(time.perf_counter())
    counts = count_marginals(rows, SCHEMA)
    for clique in weigh_candidates(workload(0)):
        counts[clique]
    marks.append(time.perf_counter())
    synthetic(MeasurementSet.from_arrays(central(settings, rows)), 0, len(rows) // times)
    marks.append(time.perf_counter())
    reading, counting, whole = np.diff(marks)
    return {"reading": reading, "counting": counting, "the rest": whole - counting}


def growth(path: Path) -> Iterator[str]:
    for times in (1, 10):
        spent = ", ".join(f"{name} {seconds:.1f} s" for name, seconds in apart(stages, path, times).items())
        yield f"{times} times the rows: {spent}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--peer", help="without it, the growth with the rows is timed")
    arguments = parser.parse_args()
    train = arguments.data / "tables/adult_train.csv.gz"
    for line in race(train, arguments.peer) if arguments.peer else growth(train):
        print(line, flush=True)
