"""The federate pipeline's default under a budget: python benchmarks/heads.py DATA WORK six|small

`six` has the sites of atc.py. `small` has ten sites with 500 rows of Banking77 each, alone and together.
Each run is the real pipeline at epsilon 8, in the folder WORK.
"""

import argparse
import json
import os
import time
from pathlib import Path

import numpy as np
from atc import first_sentences, rows_of, under_a_budget, write_sites

import hushtune
from hushtune.base.files import Json
from hushtune.base.formats import encode_jsonl_lines

SITES, ROWS = 10, 500


def metrics_of(root: Path, sites: Json, method: str = "atc") -> Json:
    settings = {"data.name": "study", "data.private": "private", "privacy.epsilon": 8, "method": method}
    start = time.perf_counter()
    hushtune.run(root, overrides=settings | {"federation.sites": sites}, spend=True)
    metrics = json.loads((root / "out/report/metrics.json").read_text())
    megabytes = metrics["bytes_sent"]["from_sites"] / 1e6
    print(f"{method}: {time.perf_counter() - start:.0f} s, {megabytes:.0f} MB sent")
    return metrics


def six(data: Path, root: Path) -> None:
    metrics = metrics_of(root, under_a_budget(write_sites(data, root, validating=False), data))
    for name, site in metrics["sites"].items():
        partners = [other for other, share in metrics["groups"]["contrast"][name].items() if share]
        copied = f"; first sentence {first_sentences(root, name):.3f}" if site["task"] == "summarise" else ""
        scores = f"{site['value']:.3f} {np.round(site['interval'], 3)}, untrained {site['start']:.3f}"
        print(f"{name}: {scores}{copied}; group {partners}")


def small(data: Path, root: Path) -> None:
    train, test, sites = rows_of(data, "banking77_train"), rows_of(data, "banking77_test"), {}
    for number in range(SITES):
        own, tests = train[number * ROWS : (number + 1) * ROWS], test[number::SITES]
        (root / f"private/{number}.jsonl").write_text("".join(encode_jsonl_lines(own)))
        (root / f"data/{number}.jsonl").write_text("".join(encode_jsonl_lines(tests)))
        sites[f"bank-{number}"] = {"file": f"{number}.jsonl", "task": "classify", "test": f"{number}.jsonl"}
    for method in ("isolated", "atc"):
        found = metrics_of(root, under_a_budget(sites, data), method)["sites"].values()
        print({key: np.round([site[key] for site in found], 3).tolist() for key in ("value", "start")})
        print(f"mean {np.mean([site['value'] for site in found]):.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("part", choices=("six", "small"))
    arguments = parser.parse_args()
    work = arguments.work.resolve() / arguments.part
    os.environ["HUSHTUNE_HOME"] = str(work / "vault")
    root = hushtune.init(work / "workspace", pipeline="federate")
    (root / "private").mkdir()
    hushtune.open_budget("study", epsilon=100, delta=1e-3, unit="record")
    {"six": six, "small": small}[arguments.part](arguments.data, root)


if __name__ == "__main__":
    main()
