"""The federate pipeline's methods at equal steps: python benchmarks/atc.py DATA WORK [METHOD ...]

Two sites each have halves of Banking77, SQuAD and SciTLDR. It runs the real pipeline in the folder WORK, and
keeps each run's metrics there, so a rerun goes on. For tuning, --validate scores rows of the training files.
With --epsilon the sites train all weights by DP-SGD, and the test files are declared public.
"""

import argparse
import copy
import json
import os
import random
from pathlib import Path

import numpy as np
from rouge_score.rouge_scorer import RougeScorer
from scipy import stats

import hushtune
from hushtune.base.files import Json, hash_json
from hushtune.base.formats import encode_jsonl_lines
from hushtune.base.settings import parse_overrides
from hushtune.pipelines.federate.records import parse_targets, read_records
from hushtune.readers.rows import read_rows

# Each domain's task, its files, and the column that keeps related rows together.
DOMAINS = {
    "banking": ("classify", "banking77_train", "banking77_test", "text"),
    "squad": ("answer", "squad2_train", "squad2_test", "context"),
    "scitldr": ("summarise", "scitldr_train", "scitldr_test", "source"),
}
NAMES = [f"{domain}-{half}" for domain in DOMAINS for half in (1, 2)]
# Those with one warm-up follow each other, so that it is cached.
METHODS = {
    "atc": {},
    "no-loss": {"contrast.weight": 0.0},
    **{name: {"method": name} for name in ("no-contrast", "isolated", "no-assign", "fedavg", "fedprox")},
    "fedavg-tasks": {"method": "fedavg-tasks"},
}
SETTINGS = {
    "data.name": "study",
    "privacy.epsilon": "none",
    "data.private": "private",
    "model": {"max_tokens": 160, "max_output": 32},
    "train": {"batch": 16, "learning_rate": 1e-3},
    "assign": {"rounds": 5, "steps": 6},
    "contrast": {"rounds": 12, "steps": 15},
}
# A step takes about 100 rows at a banking site, and 20 at the others.
PRIVATE = {"recipe": "full", "privacy.sampling_rate": 0.02, "train.batch": 64}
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
            tests = test[half::2][: TEST_ROWS[task]]
            # Under a budget the test rows are public, and a public file may not lie in private/.
            files = {f"private/{name}": own, f"private/{name}-test": tests, f"data/{name}-test": tests}
            for file, rows in files.items():
                (root / f"{file}.jsonl").write_text("".join(encode_jsonl_lines(rows)))
            sites[name] = {"file": f"{name}.jsonl", "task": task, "test": f"{name}-test.jsonl"}
    return sites


def under_a_budget(sites: Json, data: Path) -> Json:
    labels = sorted({str(row["label"]) for row in rows_of(data, "banking77_test")})
    return {
        name: {"file": site["file"], "task": site["task"], "public_test": f"data/{site['test']}"}
        | ({"labels": labels} if site["task"] == "classify" else {})
        for name, site in sites.items()
    }


def share(text: str, parts: int) -> int:
    return int(hash_json(text), 16) % parts


def interval(values: list[float], sign: str = "") -> str:
    """The mean, and the half-width of its 95% t interval over the seeds."""
    mean = f"{100 * np.mean(values):{sign}.1f}"
    if len(values) == 1:
        return mean
    return f"{mean} ± {100 * stats.t.ppf(0.975, len(values) - 1) * stats.sem(values):.1f}"


def together(runs: list[Json], stage: str) -> np.ndarray:
    """In NAMES' order: the share of the rounds in which a row's site took the update of a column's."""
    return np.mean([[[run["groups"][stage][a][b] for b in NAMES] for a in NAMES] for run in runs], axis=0)


def show(found: dict[str, list[Json]]) -> None:
    domains = np.array([name.partition("-")[0] for name in NAMES])
    same, others = domains[:, None] == domains, ~np.eye(len(NAMES), dtype=bool)
    for method, runs in found.items():
        print(f"{method}: mean {interval([run['mean'] for run in runs])}")
        if method != "atc" and "atc" in found:
            behind = [a["mean"] - b["mean"] for a, b in zip(found["atc"], runs, strict=True)]
            print(f"  atc leads by {interval(behind, '+')}")
        print("  " + ", ".join(f"{s} {interval([run['sites'][s]['value'] for run in runs])}" for s in NAMES))
        for way in ("from_sites", "to_sites"):
            print(f"  MB {way}: {np.mean([run['bytes_sent'][way] for run in runs]) / 1e6:.0f}")
        for stage in runs[0]["groups"]:
            within, across = (together(runs, stage)[cells].mean() for cells in (same & others, ~same))
            print(f"  {stage}: grouped {within:.0%} of the time within a domain, {across:.0%} across")


def first_sentences(root: Path, site: str) -> float:
    """The ROUGE-L of a summariser that only copies."""
    rouge = RougeScorer(["rougeL"], use_stemmer=True)
    tests = read_records(root / f"private/{site}-test.jsonl", {"task": "summarise"})
    copies = [(test["text"].partition(". ")[0], parse_targets(test)) for test in tests]
    return np.mean([rouge.score_multi(targets, copied)["rougeL"].fmeasure for copied, targets in copies])


def plot(runs: list[Json], path: Path) -> None:
    from matplotlib.figure import Figure

    figure, stages = Figure(figsize=(7.5, 3.6), layout="constrained"), list(runs[0]["groups"])
    for axes, stage in zip(figure.subplots(1, len(stages), squeeze=False)[0], stages, strict=True):
        shares = np.ma.masked_array(together(runs, stage), np.eye(len(NAMES)))
        axes.imshow(shares, cmap="Blues", vmin=-0.1, vmax=1.3)
        for (row, column), part in np.ma.ndenumerate(shares):
            axes.text(
                column, row, f"{100 * part:.0f}", ha="center", va="center", color="w" if part > 0.7 else "k"
            )
        axes.set_xticks(range(len(NAMES)), NAMES, rotation=45, ha="right")
        axes.set_yticks(range(len(NAMES)), NAMES)
        axes.set_title(f"{stage.capitalize()}: % of rounds")
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("methods", nargs="*", help=f"{'; '.join(METHODS)}; default: all")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--validate", action="store_true")
    parser.add_argument("--epsilon", type=float)
    parser.add_argument("--plot", type=Path, help="draws the groups of atc")
    arguments = parser.parse_args()
    work = arguments.work.resolve()
    os.environ["HUSHTUNE_HOME"], root = str(work / "vault"), work / "workspace"
    if not root.exists():
        (hushtune.init(root, pipeline="federate") / "private").mkdir()
    sites, found = write_sites(arguments.data, root, arguments.validate), {}
    common = {"federation.sites": sites}
    if arguments.epsilon:
        hushtune.open_budget(SETTINGS["data.name"], epsilon=1000, delta=1e-3, unit="record")
        common = PRIVATE | {"federation.sites": under_a_budget(sites, arguments.data)}
        common["privacy.epsilon"] = arguments.epsilon
    # A release does not follow the seed, so more of them would only replay it.
    for seed in arguments.seeds[: 1 if arguments.epsilon else None]:
        for method in arguments.methods or METHODS:
            changes = common | {"seed": seed} | METHODS[method] | parse_overrides(arguments.set)
            overrides = copy.deepcopy(SETTINGS) | changes
            kept = work / f"{hash_json([overrides, arguments.validate])[:16]}.json"
            if not kept.exists():
                hushtune.run(root, overrides=overrides, spend=bool(arguments.epsilon))
                results = root / ("out/report" if arguments.epsilon else "restricted")
                kept.write_bytes((results / "metrics.json").read_bytes())
            found.setdefault(method, []).append(json.loads(kept.read_text()))
    show(found)
    for site in (name for name in NAMES if sites[name]["task"] == "summarise"):
        print(f"{site}: the first sentence scores {100 * first_sentences(root, site):.1f}")
    if arguments.plot:
        plot(found["atc"], arguments.plot)


if __name__ == "__main__":
    main()
