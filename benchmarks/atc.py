"""The federate pipeline's methods at equal steps: python benchmarks/atc.py DATA WORK [METHOD ...]

Two sites each have halves of Banking77, SQuAD and SciTLDR. It runs the real pipeline in the folder WORK, and
keeps each run's metrics there, so a rerun goes on. For tuning, --validate scores rows of the training files.
"""

import argparse
import json
import os
import random
from pathlib import Path

import numpy as np
from scipy import stats

import hushtune
from hushtune.data.rows import read_rows
from hushtune.data.tables import jsonl_lines
from hushtune.files import Json, digest_of
from hushtune.settings import parse_overrides

# Each domain's task, its files, and the column that keeps related rows together.
DOMAINS = {
    "banking": ("classify", "banking77_train", "banking77_test", "text"),
    "squad": ("answer", "squad2_train", "squad2_test", "context"),
    "scitldr": ("summarise", "scitldr_train", "scitldr_test", "source"),
}
# Those with one warm-up follow each other, so that it is cached.
METHODS = {
    "atc": {},
    **{name: {"method": name} for name in ("no-contrast", "isolated", "no-assign", "fedavg", "fedprox")},
    "fedavg-tasks": {"method": "fedavg-tasks"},
}
SETTINGS = {
    "data.name": "study",
    "data.private": "private",
    "model": {"max_tokens": 160, "max_output": 32},
    "train": {"batch": 16, "learning_rate": 1e-3},
    "assign": {"rounds": 5, "steps": 6},
    "contrast": {"rounds": 12, "steps": 15},
}
TEST_ROWS = {"classify": 1000, "answer": 330, "summarise": 100}


def rows_of(data: Path, name: str) -> list[Json]:
    rows = [row for _, row in read_rows(data / f"text/{name}.jsonl.gz") if not row.get("is_impossible")]
    return random.Random(0).sample(rows, len(rows))


def write_sites(data: Path, root: Path, validating: bool) -> Json:
    sites = {}
    for domain, (task, training, testing, column) in DOMAINS.items():
        train, test = rows_of(data, training), rows_of(data, testing)
        if validating:
            train, test = ([r for r in train if (share(r[column], 6) == 0) == side] for side in (False, True))
        for half in range(2):
            name = f"{domain}-{half + 1}"
            own = [row for row in train if share(row[column] + " ", 2) == half]
            for file, rows in ((name, own), (f"{name}-test", test[half::2][: TEST_ROWS[task]])):
                (root / f"private/{file}.jsonl").write_text("".join(jsonl_lines(rows)))
            sites[name] = {"file": f"{name}.jsonl", "task": task, "test": f"{name}-test.jsonl"}
    return sites


def share(text: str, parts: int) -> int:
    return int(digest_of(text), 16) % parts


def interval(values: list[float], sign: str = "") -> str:
    """The mean, and the half-width of its 95% t interval over the seeds."""
    half = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values) if len(values) > 1 else np.nan
    return f"{100 * np.mean(values):{sign}.1f} ± {100 * half:.1f}"


def show(found: dict[str, list[Json]]) -> None:
    for method, runs in found.items():
        sites = [
            f"{s} {interval([run['sites'][s]['value'] for run in runs])}" for s in sorted(runs[0]["sites"])
        ]
        behind = [a["mean"] - b["mean"] for a, b in zip(found.get("atc", runs), runs, strict=True)]
        print(
            f"{method}: mean {interval([run['mean'] for run in runs])}; atc leads by {interval(behind, '+')}"
        )
        print(f"  {', '.join(sites)}\n  bytes {runs[0]['bytes_sent']}")
        for stage in runs[0]["groups"]:
            pairs = [
                (one.split("-")[0] == other.split("-")[0], part)
                for run in runs
                for one, parts in run["groups"][stage].items()
                for other, part in parts.items()
                if one != other
            ]
            within, across = (np.mean([p for same, p in pairs if same == side]) for side in (True, False))
            print(f"  {stage}: grouped {within:.0%} of the time within a domain, {across:.0%} across")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("methods", nargs="*", help=f"{'; '.join(METHODS)}; default: all")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--validate", action="store_true")
    arguments = parser.parse_args()
    work = arguments.work.resolve()
    os.environ["HUSHTUNE_HOME"], root = str(work / "vault"), work / "workspace"
    if not root.exists():
        (hushtune.init(root, pipeline="federate") / "private").mkdir()
    sites, found = write_sites(arguments.data, root, arguments.validate), {}
    for seed in arguments.seeds:
        for method in arguments.methods or METHODS:
            changes = {"federation.sites": sites, "seed": seed, **METHODS[method]} | parse_overrides(
                arguments.set
            )
            overrides = json.loads(json.dumps(SETTINGS)) | changes
            if not (kept := work / f"{digest_of([overrides, arguments.validate])[:16]}.json").exists():
                hushtune.run(root, overrides=overrides)
                kept.write_bytes((root / "restricted/metrics.json").read_bytes())
            found.setdefault(method, []).append(json.loads(kept.read_text()))
    show(found)


if __name__ == "__main__":
    main()
