"""How well the check of ids tells changed ids from new people, on real data.

python benchmarks/changed_ids.py DATA
"""

import argparse
import random
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from hushtune.base.files import Json
from hushtune.base.terminal import format_table, say
from hushtune.pipelines.tables.cells.reading import read_table
from hushtune.privacy.boundary import signatures
from hushtune.privacy.mechanisms.sparse_vector import AboveThreshold
from hushtune.privacy.noise import Noise
from hushtune.readers.layouts.pairs import read_pairs

Unit = list[Json]
UNITS, SPLITS, DRAWS = 1500, 20, 50


def populations(data: Path) -> Iterator[tuple[str, list[Unit]]]:
    by_rater = defaultdict(list)
    for pair in read_pairs(data / "preferences/ukp_votes.parquet", "user_id"):
        by_rater[pair["user"]].append(pair)
    yield "UKP raters", list(by_rater.values())
    yield "HH helpful records", [[pair] for pair in read_pairs(data / "preferences/hh_helpful.jsonl.gz")]
    adult = read_table(data / "tables/adult_train.csv.gz", None)
    yield "Adult rows", [[row] for row in adult]
    five = ["age", "education", "race", "sex", "income"]
    yield "Adult rows, five columns", [[{name: row[name] for name in five}] for row in adult]


def sign(secret: bytes, prefix: str, units: list[Unit]) -> signatures.Signatures:
    records = [record | {"user": f"{prefix}{n}"} for n, unit in enumerate(units) for record in unit]
    return signatures.sign_units(secret, [record["user"].encode() for record in records], records, "user")


def cases(used: list[Unit], others: list[Unit]) -> dict[str, list[Unit]]:
    grown = [unit + other[: bool(n % 10)] for n, (unit, other) in enumerate(zip(used, others, strict=True))]
    return {
        "new people": others,
        "renamed": used,
        "renamed, 90% with one more": grown,
        "renamed, beside 20% new": used + others[: UNITS // 5],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    rng, noise, start = random.Random(0), Noise(), time.process_time()
    rows = [("data", "case", "least count", "most", "refused by hand, %", "alarm, %")]
    for name, units in populations(parser.parse_args().data):
        results = defaultdict(list)
        for _ in range(SPLITS):
            secret, drawn = rng.randbytes(32), rng.sample(units, 2 * UNITS)
            used = sign(secret, "old", drawn[:UNITS])
            for case, new in cases(drawn[:UNITS], drawn[UNITS:]).items():
                results[case].append(signatures.compare(used, sign(secret, "new", new), set()))
        for case, comparisons in results.items():
            counts = list(map(signatures.estimate_changed_ids, comparisons))
            refused = sum(map(signatures.is_beyond_chance, comparisons)) / SPLITS
            alarms = [AboveThreshold.start(0.1, noise).is_above(count) for count in counts * DRAWS]
            rates = (f"{100 * rate:.0f}" for rate in (refused, sum(alarms) / len(alarms)))
            rows.append((name, case, str(min(counts)), str(max(counts)), *rates))
    say(*format_table(rows), f"{time.process_time() - start:.0f} CPU seconds")


if __name__ == "__main__":
    main()
