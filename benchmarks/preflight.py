"""How often the preflight takes unrelated real data for a copy, and how often it finds a copy."""

import argparse
import random
import re
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import cycle, islice
from pathlib import Path

from hushtune.base.files import Json
from hushtune.engine.preflight.quotes import holds_private_text
from hushtune.engine.preflight.similarity import shares_rows
from hushtune.readers.dialogue import extract_user_turns
from hushtune.readers.layouts.pairs import read_pairs
from hushtune.readers.layouts.prompts import iter_prompts
from hushtune.readers.rows import read_rows

TRIALS = 3000
TIMED_PAIRS = 160_000
ON_SELF_INSTRUCT = ("pandalm_votes", "tulu_votes")
TEMPLATE = "Below is a message that reached our help desk. Write a short and polite reply to it. Message: {}"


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


def unrelated_trials(votes: dict[str, list[Json]], pools: dict[str, list[str]]) -> Iterator[tuple[str, bool]]:
    for name, pairs in votes.items():
        templated = [
            pair | {"prompt": TEMPLATE.format(extract_user_turns(pair["prompt"])[0])} for pair in pairs
        ]
        for pool, prompts in pools.items():
            if pool == "self_instruct" and name in ON_SELF_INSTRUCT:
                yield "the prompts that were voted on", is_refused(prompts, pairs)
            else:
                yield "public prompts", is_refused(prompts, pairs)
                yield (
                    "public prompts, one template on both sides",
                    is_refused(map(TEMPLATE.format, prompts), templated),
                )


def planted_trials(
    votes: dict[str, list[Json]], prompts: list[str], rng: random.Random
) -> Iterator[tuple[str, bool]]:
    for name, pairs in votes.items():
        if name in ON_SELF_INSTRUCT:
            continue
        turns = sorted({turn for pair in pairs for turn in extract_user_turns(pair["prompt"])})
        for disguise, dress in DISGUISES.items():
            for count in (1, 20, 400):
                planted = [dress(turn) for turn in rng.sample(turns, min(count, len(turns)))]
                yield f"with {count:3} private turns, {disguise}", is_refused([*prompts, *planted], pairs)
            if len(short := [turn for turn in turns if len(turn.split()) <= 5]) >= 100:
                yield (
                    f"100 short private turns, {disguise}",
                    is_refused(map(dress, rng.sample(short, 100)), pairs),
                )


def split_trials(data: Path) -> Iterator[tuple[str, bool]]:
    for name, field in (("banking77", "text"), ("scitldr", "source"), ("squad2", "question")):
        test, train = (
            [{"text": row[field]} for _, row in read_rows(data / f"text/{name}_{split}.jsonl.gz")]
            for split in ("test", "train")
        )
        yield "a test split beside its training split", holds_private_text(test, train, one_is_enough=False)


def is_refused(prompts: Iterable[str], pairs: Iterable[Json]) -> bool:
    return holds_private_text([{"prompt": prompt} for prompt in prompts], pairs, one_is_enough=True)


def middle_half(text: str) -> str:
    words = text.split()
    return " ".join(words[len(words) // 4 : len(words) - len(words) // 4])


DISGUISES: dict[str, Callable[[str], str]] = {
    "as they are": str,
    "after a label": "Customer asks: {}".format,
    "in quotes": '"{}"'.format,
    "in a template": TEMPLATE.format,
    "without punctuation": lambda text: re.sub(r"[.,:;!?]", " ", text.lower()),
    "the middle half": middle_half,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", choices=["tables", "texts"])
    arguments = parser.parse_args()
    data, rng = arguments.data, random.Random(0)
    counts: Counter[tuple[str, bool]] = Counter()
    if arguments.only != "texts":
        counts.update(table_trials([row for _, row in read_rows(data / "tables/adult_train.csv.gz")], rng))
    if arguments.only != "tables":
        votes = {
            path.name.partition(".")[0]: distinct_pairs(path) for path in sorted(data.glob("preferences/*"))
        }
        pools = {
            path.name.partition(".")[0]: list(iter_prompts(path, None))
            for path in sorted(data.glob("prompts/*"))
        }
        counts.update(unrelated_trials(votes, pools))
        counts.update(planted_trials(votes, pools["self_instruct"], random.Random(0)))
        counts.update(split_trials(data))
        start = time.process_time()
        is_refused(pools["dolly_short"], islice(cycle(votes["hh_helpful"]), TIMED_PAIRS))
        print(
            f"Dolly's prompts beside {TIMED_PAIRS:,} pairs: {time.process_time() - start:.0f} s of CPU time"
        )
    for name in sorted({name for name, _ in counts}):
        print(f"{name:<50} refused {counts[name, True]} of {counts[name, True] + counts[name, False]}")


def distinct_pairs(path: Path) -> list[Json]:
    """Leaves out further votes on the same two replies, which change no result."""
    by_texts = {
        (pair["prompt"], *sorted([pair["chosen"], pair["rejected"]])): pair for pair in read_pairs(path)
    }
    return list(by_texts.values())


if __name__ == "__main__":
    main()
