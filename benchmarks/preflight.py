"""How often the preflight takes unrelated real data for a copy, and how often it finds a copy."""

import argparse
import random
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from hushtune.base.files import Json
from hushtune.engine.preflight.likeness import shares_rows, shares_texts, texts_in
from hushtune.readers.layouts.pairs import read_pairs
from hushtune.readers.layouts.prompts import each_prompt
from hushtune.readers.rows import read_rows

TRIALS = 3000


def table_trials(rows: list[Json], rng: random.Random) -> Iterator[tuple[str, bool]]:
    for _ in range(TRIALS):
        columns = rng.sample(list(rows[0]), rng.randint(2, len(rows[0])))
        size, other = rng.choice([10, 30, 100, 300, 1000, 3000]), rng.choice([3, 10, 30, 100, 300, 1000])
        drawn = [tuple(row[name] for name in columns) for row in rng.sample(rows, size + other)]
        first, rest = drawn[:size], drawn[size:]
        seconds = {
            "other people": rest,
            "a copy": first,
            "a copy that has grown": first + rest[: max(1, size // 20)],
            "half of it": first[: size // 2],
        }
        for name, second in seconds.items():
            width = "8 to 15" if len(columns) >= 8 else "2 to 7"
            yield f"{name}, {width} columns", shares_rows(Counter(first), Counter(second))


def prompt_trials(data: Path, rng: random.Random) -> Iterator[tuple[str, bool]]:
    for votes in sorted((data / "preferences").iterdir()):
        private = texts_in(read_pairs(votes))
        for prompts in sorted((data / "prompts").iterdir()):
            public = texts_in({"prompt": prompt} for prompt in each_prompt(prompts, None)).own
            yield "public prompts", shares_texts(public, private, one_is_enough=True)
            for count in (1, 5, 20) * 100:
                planted = np.union1d(public, rng.sample(private.own.tolist(), count))
                yield f"with {count} private turns", shares_texts(planted, private, one_is_enough=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data, rng = parser.parse_args().data, random.Random(0)
    rows = [row for _, row in read_rows(data / "tables/adult_train.csv.gz")]
    counts = Counter([*table_trials(rows, rng), *prompt_trials(data, rng)])
    for name in sorted({name for name, _ in counts}):
        print(f"{name:<45} refused {counts[name, True]} of {counts[name, True] + counts[name, False]}")


if __name__ == "__main__":
    main()
