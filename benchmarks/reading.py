"""Large and awkward files: python benchmarks/reading.py DATA WORK [awkward|pairs|memory|tenfold|rows]

Each command runs in its own process. Its peer is the same command on a small file of the same kind.
"""

import argparse
import csv
import gzip
import itertools
import os
import random
import subprocess
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

import openpyxl

import hushtune
from hushtune.base.files import Json
from hushtune.base.formats import encode_jsonl_lines
from hushtune.engine.settings import Embed
from hushtune.readers.layouts.pairs import read_pairs

PAIR = {"prompt": "Name a fruit.", "chosen": "A pear.", "rejected": "A shoe."}
OURS = ["data.name=study", "data.private=private/file", "data.public_test=null", "privacy.unit=record"]
# The public stages are not what is measured.
QUICK = [
    "candidates.max_prompts=4",
    "candidates.max_tokens=4",
    "judge.max_tokens=4",
    "pairs.min_confidence=0.5",
]
ONE_THIN_LAYER = """
import sys
from sentence_transformers import SentenceTransformer
thin, anew = {"num_hidden_layers": 1, "intermediate_size": 8}, {"ignore_mismatched_sizes": True}
SentenceTransformer(sys.argv[1], config_kwargs=thin, model_kwargs=anew).save(sys.argv[2])
"""


def cost(root: Path, *arguments: str) -> tuple[float, float]:
    """CPU seconds, and the peak of memory in GB."""
    command = [sys.executable, "-m", "hushtune", *arguments]
    process = subprocess.Popen(command, cwd=root, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{' '.join(arguments)} failed in {root}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e6


def workspace(folder: Path, pipeline: str, write: Callable[[Path], object], unit: str = "record") -> Path:
    os.environ["HUSHTUNE_HOME"] = str(folder / "vault")
    root = hushtune.init(folder / "workspace", pipeline=pipeline)
    (root / "private").mkdir()
    write(root / "private/file")
    hushtune.open_budget("study", epsilon=8, delta=1e-5, unit=unit)
    return root


def flags(settings: list[str]) -> list[str]:
    return [word for setting in settings for word in ("--set", setting)]


def show(name: str, small: tuple[float, float], large: tuple[float, float]) -> None:
    print(
        f"{name:<40} {large[0]:5.1f} s {large[1]:5.2f} GB; small {small[0]:5.1f} s {small[1]:5.2f} GB", end=""
    )
    print(f"; {large[0] / small[0]:.1f}x", flush=True)


def write_jsonl(path: Path, rows: Iterable[Json]) -> None:
    with path.open("w") as file:
        file.writelines(encode_jsonl_lines(rows))


def write_csv(path: Path, rows: list[list[object]]) -> None:
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)


def long_reply(path: Path, is_large: bool) -> None:
    write_jsonl(path, [PAIR, PAIR | {"chosen": "It is a ripe pear. " * (1_580_000 if is_large else 100)}])


def coloured_sheet(path: Path, is_large: bool) -> None:
    sheet = (book := openpyxl.Workbook()).active
    for number, row in enumerate([list(PAIR), *[list(PAIR.values())] * 2000], 1):
        sheet.append(row)
        sheet.cell(number, 16_384 if is_large else 4).style = "Note"
    book.save(path)


def wide_csv(path: Path, is_large: bool) -> None:
    more = range(20_001 if is_large else 1)
    write_csv(path, [[*(f"feature {n}" for n in more), *PAIR], *[[*more, *PAIR.values()]] * 200])


def awkward(data: Path, work: Path) -> None:
    for write, command in (
        (long_reply, ["check", "private/file"]),
        (long_reply, ["run", "--spend", "--until", "reward", *flags(OURS)]),
        (coloured_sheet, ["check", "private/file"]),
        (wide_csv, ["check", "private/file"]),
    ):
        name, costs = f"{write.__name__}, {command[0]}", []
        for is_large in (False, True):
            root = workspace(work / f"{name} {is_large}", "preferences", lambda p: write(p, is_large))  # noqa: B023
            costs.append(cost(root, *command))
        show(name, *costs)


def cached(
    work: Path, pipeline: str, sizes: tuple[int, int], write: Callable[[Path, int], None], more: list[str]
) -> None:
    costs = []
    for size in sizes:
        root = workspace(work / f"{pipeline} {size}", pipeline, lambda path: write(path, size))  # noqa: B023
        first = cost(root, "run", "--spend", *flags(OURS + more))
        costs.append(cost(root, "run", *flags(OURS + more)))
    megabytes = (root / "private/file").stat().st_size / 1e6
    show(f"cached run on {size:,}, {megabytes:.0f} MB", *costs)
    print(f"  its first run took {first[0]:.0f} s and {first[1]:.1f} GB")


def pairs(data: Path, work: Path) -> None:
    """Few texts recur, so that embedding them is quick."""
    real = read_pairs(data / "preferences/hh_helpful.jsonl.gz")[:200]

    def write(path: Path, size: int) -> None:
        write_jsonl(path, [pair | {"id": n} for n, pair in zip(range(size), itertools.cycle(real))])

    cached(work, "preferences", (200, 160_000), write, QUICK)


def memory(data: Path, work: Path) -> None:
    """The paper's number of pairs, all different."""
    numbered = zip(range(160_800), itertools.cycle(read_pairs(data / "preferences/hh_helpful.jsonl.gz")))
    distinct = ({field: f"{text} ({n})" for field, text in pair.items()} for n, pair in numbered)
    root = workspace(work / "memory", "preferences", lambda path: write_jsonl(path, distinct))
    print("check:", "{:.0f} s, {:.2f} GB".format(*cost(root, "check", "private/file")), flush=True)
    embed_thinly(root, OURS)


def tenfold(data: Path, work: Path) -> None:
    """Each pair has its own user. The texts recur, which saves two hours of embedding."""
    real = read_pairs(data / "preferences/hh_helpful.jsonl.gz")[:200]
    votes = (pair | {"user_id": n} for n, pair in zip(range(1_608_000), itertools.cycle(real)))
    root = workspace(work / "tenfold", "preferences", lambda path: write_jsonl(path, votes), "user")
    embed_thinly(root, [*OURS, "privacy.unit=user", "data.rater_column=null"])


def embed_thinly(root: Path, settings: list[str]) -> None:
    """The embedder has one thin layer and reads 16 tokens, which leaves the features their size."""
    # In another process: a child's peak starts at its parent's size.
    subprocess.run([sys.executable, "-c", ONE_THIN_LAYER, Embed().model, root / "embedder"], check=True)
    thin = flags([*settings, "embed.model=embedder", "embed.max_tokens=16"])
    print("{:.0f} s, {:.2f} GB".format(*cost(root, "run", "--spend", "--until", "reward", *thin)), flush=True)


def rows(data: Path, work: Path) -> None:
    with gzip.open(data / "tables/adult_train.csv.gz", "rt", newline="") as file:
        header, *real = csv.reader(file)

    def write(path: Path, size: int) -> None:
        write_csv(path, [header, *random.Random(0).choices(real, k=size)])

    settings = ["data.schema=null", "data.target=income", "marginals.method=independent", "rows.count=1000"]
    cached(work, "tables", (3000, 300_000), write, settings)


def main() -> None:
    parts = {part.__name__: part for part in (awkward, pairs, memory, tenfold, rows)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("parts", nargs="*", help=f"{', '.join(parts)}; default: all")
    arguments = parser.parse_args()
    for name in arguments.parts or parts:
        parts[name](arguments.data, arguments.work.resolve())


if __name__ == "__main__":
    main()
