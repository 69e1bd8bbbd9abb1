"""A reward from 240 UKP raters with five votes each, as a user runs it, and `rank` with that reward.

    python benchmarks/few_raters.py DATA FOLDER [MODEL]

Each of ten draws has other raters and fresh noise, in a new workspace at its defaults. It is tested on the
three topics that are set aside. Best-of-n picks among the arguments for one prompt, and an argument's worth
is the share of its human votes that it won.
"""

import json
import os
import random
import subprocess
import sys
from collections import defaultdict
from itertools import compress
from pathlib import Path

import numpy as np
from splits import debates

import hushtune
from hushtune.base.formats import encode_jsonl_lines, read_arrays, read_parquet

RATERS, VOTES, DRAWS = 240, 5, 10


def drawn(pairs: list[dict], seed: int) -> list[dict]:
    by_rater, rng = defaultdict(list), random.Random(seed)
    for pair in pairs:
        by_rater[pair["user"]].append(pair)
    raters = rng.sample([votes for votes in by_rater.values() if len(votes) >= VOTES], RATERS)
    return [pair for votes in raters for pair in rng.sample(votes, VOTES)]


def worths(pairs: list[dict]) -> dict[str, dict[str, float]]:
    """By prompt and reply."""
    points = defaultdict(lambda: defaultdict(list))
    for pair in pairs:
        points[pair["prompt"]][pair["chosen"]].append(1)
        points[pair["prompt"]][pair["rejected"]].append(0)
    return {prompt: {reply: np.mean(won) for reply, won in some.items()} for prompt, some in points.items()}


def ranked(workspace: Path, worth: dict) -> dict[str, dict[str, float]]:
    rows = ({"prompt": prompt, "replies": list(some)} for prompt, some in worth.items())
    (path := workspace.parent / "replies.jsonl").write_text("".join(encode_jsonl_lines(rows)))
    printed = subprocess.check_output([sys.executable, "-m", "hushtune", "rank", path], cwd=workspace)
    return {
        r["prompt"]: dict(zip(r["replies"], r["scores"], strict=True))
        for r in map(json.loads, printed.splitlines())
    }


def best_of(count: int, worth: dict, scores: dict) -> float:
    rng = random.Random(0)
    picks = (
        (p, max(rng.sample(list(worth[p]), count), key=scores[p].get)) for p in worth for _ in range(2000)
    )
    return np.mean([worth[prompt][reply] for prompt, reply in picks])


def figures(test: list[dict], worth: dict, scores: dict) -> list[float]:
    margins = [scores[p["prompt"]][p["chosen"]] - scores[p["prompt"]][p["rejected"]] for p in test]
    return [np.mean(np.sign(margins) + 1) / 2, *(best_of(count, worth, scores) for count in (1, 2, 4, 8))]


def main(data: Path, folder: Path, model: str = "auto") -> None:
    votes, os.environ["HUSHTUNE_HOME"] = (
        debates(data / "preferences/ukp_votes.parquet"),
        str(folder / "vault"),
    )
    train, test = (list(compress(votes.pairs, side)) for side in (~votes.aside, votes.aside))
    worth, workspace, rows = worths(test), hushtune.init(folder / "workspace"), []
    hushtune.open_budget("debates", epsilon=100, delta=1e-3, unit="user")
    settings = {
        "data.name": "debates",
        "data.private": str(folder / "votes.jsonl"),
        "data.user_column": "user",
        "data.rater_column": "user",
        "embed.model": model,
    }
    for seed in range(DRAWS):
        (folder / "votes.jsonl").write_text("".join(encode_jsonl_lines(drawn(train, seed))))
        hushtune.approve(workspace, overrides=settings, refresh=True)
        hushtune.run(workspace, overrides=settings, until="pairs")
        estimate = read_arrays(workspace / "out/releases/reward.safetensors")["calibration"]
        rows.append([*figures(test, worth, ranked(workspace, worth)), *estimate])
        print(
            f"{len(read_parquet(workspace / 'out/pairs.parquet'))} pairs:",
            np.round(100 * np.array(rows[-1]), 1),
            flush=True,
        )
    print(
        "agreement; best of 1, 2, 4, 8; the report's estimate and its error:",
        np.round(100 * np.mean(rows, axis=0), 1),
    )
    lengths = {prompt: {reply: len(reply) for reply in some} for prompt, some in worth.items()}
    print("the longer reply:", np.round(100 * np.array(figures(test, worth, lengths)), 1))


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:3]), *sys.argv[3:])
