"""How well the released topics pick in-domain prompts from a pool, and whether that helps the tuned model.

    python benchmarks/topics.py DATA [--tune FOLDER]

500 prompts of the domain are hidden among Dolly's, and 3,000 others are private. With --tune, two models are
tuned by one reward on HH helpful: on the picked prompts, and on as many taken from the pool at random.
"""

import argparse
import json
import random
import shutil
from pathlib import Path

import numpy as np
from arms import Study
from splits import fetch_quick_models

import hushtune
from hushtune.base.formats import encode_jsonl_lines
from hushtune.engine.jobs import ReleaseJob
from hushtune.pipelines.preferences import budget
from hushtune.pipelines.preferences.benchmark import trials
from hushtune.pipelines.preferences.report.reward_wins import tally_margins
from hushtune.pipelines.preferences.topics import private, selection
from hushtune.pipelines.preferences.topics.embedder import build_prompt_embedder
from hushtune.privacy.mechanisms.gaussian import spending
from hushtune.privacy.noise import Noise
from hushtune.readers.layouts.pairs import read_pairs
from hushtune.readers.rows import read_rows

HIDDEN, PICKED, DRAWS = 500, 200, 10
SETTINGS = trials.build_trial_settings({"topics.share": 0.1})


def texts_in(path: Path, field: str) -> list[str]:
    return list(dict.fromkeys(row[field] for _, row in read_rows(path)))


def embedded(texts: list[str]) -> np.ndarray:
    return build_prompt_embedder(fetch_quick_models())(texts)


def in_domain(domain: np.ndarray, others: np.ndarray, records: int, seed: int) -> float:
    """Of those picked. If none are, the first of the pool would be taken."""
    hidden, vectors = np.split(np.random.default_rng(seed).permutation(domain)[: HIDDEN + records], [HIDDEN])
    inputs = {"embed_prompts": {"vectors": vectors, "units": np.arange(records)}}
    released = spending(
        budget.plan_events(SETTINGS)["topics"],
        Noise(),
        lambda noise: private.release_mean_prompt(ReleaseJob(SETTINGS, inputs, noise)),
    )
    order = selection.rank_by_topic(np.vstack([hidden, others]), released)
    return HIDDEN / (HIDDEN + len(others)) if order is None else float(np.mean(order[:PICKED] < HIDDEN))


def picking(data: Path) -> None:
    dolly = embedded(texts_in(data / "prompts/dolly_short.jsonl.gz", "prompt"))
    domains = {
        "HH helpful": list(
            dict.fromkeys(trials.list_first_turns(read_pairs(data / "preferences/hh_helpful.jsonl.gz")))
        ),
        "SQuAD": texts_in(data / "text/squad2_train.jsonl.gz", "question"),
        "Banking77": texts_in(data / "text/banking77_train.jsonl.gz", "text"),
    }
    for name, texts in domains.items():
        domain = embedded(random.Random(0).sample(texts, 4500))
        for records in (3000, 1000, 300):
            shares = [100 * in_domain(domain, dolly, records, seed) for seed in range(DRAWS)]
            print(
                f"{name}, {records} records: {np.mean(shares):.1f} ({min(shares):.1f} to {max(shares):.1f})",
                flush=True,
            )


def tuning(data: Path, folder: Path) -> None:
    study = Study(data, folder)
    public = random.Random(0).sample(sorted(set(trials.list_first_turns(study.halves[1]))), HIDDEN + 200)
    hidden, study.test_prompts = public[:HIDDEN], public[HIDDEN:]
    pool = hidden + texts_in(data / "prompts/dolly_short.jsonl.gz", "prompt")
    replies = {}
    for name, prompts in (
        ("picked", pool),
        ("at random", random.Random(0).sample(pool, 250)),
        ("base", None),
    ):
        if not (kept := folder / f"topics-{name}.json").exists():
            adapter = folder / f"topics-{name}"
            if prompts:
                (path := study.workspace / "data/pool.jsonl").write_text(
                    "".join(encode_jsonl_lines({"prompt": p} for p in prompts))
                )
                study.run("helpful", "align", {"data.prompts": str(path), "topics.share": 0.1})
                taken = texts_in(study.workspace / "out/prompts/prompts.jsonl", "prompt")
                print(
                    f"{name}: {len(set(taken) & set(hidden))} of {len(taken)} prompts are in-domain",
                    flush=True,
                )
                shutil.copytree(study.workspace / "out/model", adapter, dirs_exist_ok=True)
            kept.write_text(json.dumps(study.replies(adapter)))
        replies[name] = list(json.loads(kept.read_text()).values())
    reward = hushtune.load_reward(study.workspace)
    scores = {name: np.array(reward(study.test_prompts, some)) for name, some in replies.items()}
    for one, other in (("picked", "base"), ("at random", "base"), ("picked", "at random")):
        contest = tally_margins(scores[one] - scores[other], replies[one], replies[other], 0)
        low, high = 100 * np.array(contest["interval"])
        print(f"{one} against {other}: {100 * contest['win_rate']:.1f} ({low:.1f} to {high:.1f})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--tune", type=Path, metavar="FOLDER")
    arguments = parser.parse_args()
    tuning(arguments.data, arguments.tune.resolve()) if arguments.tune else picking(arguments.data)
