"""The reader as users run it: its agreement through the CLI, and its time through each way of running.

    python benchmarks/readers_as_run.py DATA CACHE SET...     # agreement; readers.py has filled CACHE
    python benchmarks/readers_as_run.py DATA CACHE            # time and memory

Each run has a new vault and a new workspace, in which only `data.*`, the unit and any control model are set.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import compress
from pathlib import Path

import numpy as np
import vote_sets
from alignment import rewards_in
from ruamel.yaml import YAML

import hushtune
from hushtune.base.cache import Cache
from hushtune.base.context import Context, activate
from hushtune.base.formats import encode_jsonl_lines
from hushtune.pipelines.preferences.agreement import margins_to_points
from hushtune.pipelines.preferences.benchmark import trials
from hushtune.pipelines.preferences.benchmark.sweep import compute_benchmark_features
from hushtune.pipelines.preferences.embedding import select_pairs
from hushtune.pipelines.preferences.feature_models import FeatureModels
from hushtune.pipelines.preferences.model_choice import choose_for_machine
from hushtune.pipelines.preferences.settings import AUTO, QUICK_MODEL, Embed
from hushtune.privacy.boundary import vault

FLOW = """
from tasks import preferences as tasks
from prefect import flow
stages = tasks.ingest, tasks.embed, tasks.pca, tasks.cluster, tasks.reward
flow(lambda: [stage(".") for stage in stages], name="rewards")()
"""
COMMANDS = {
    "CLI": ["hushtune", "run", "--until", "reward"],
    "Python": [sys.executable, "-c", "import hushtune; hushtune.run(until='reward')"],
    "DVC": ["dvc", "repro", "reward"],
    "Prefect": [sys.executable, "-c", FLOW],
}
TIMED_VOTES = 150


@contextmanager
def approved_workspace(pairs: list[dict], model: str, cache: Path) -> Iterator[Path]:
    """Its vault starts with a copy of the cache, as if it had read those texts before."""
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["HUSHTUNE_HOME"] = f"{scratch}/vault"
        root, private = hushtune.init(Path(scratch) / "workspace"), Path(scratch) / "votes.jsonl"
        private.write_text("".join(encode_jsonl_lines(pairs)))
        params = YAML().load(root / "params.yaml")
        params["data"].update(name="votes", private=str(private), user_column=None, rater_column=None)
        params["privacy"]["unit"], params["embed"]["model"] = "record", model
        YAML().dump(params, root / "params.yaml")
        hushtune.open_budget("votes", epsilon=8, delta=1e-5, unit="record")
        (account,) = vault.list_real_accounts()
        shutil.copytree(cache, vault.account_folder(account) / "vectors")
        hushtune.approve(root)
        yield root


def run(root: Path, way: str) -> tuple[float, float]:
    """The seconds, and the largest process's peak memory in GB."""
    start = time.monotonic()
    process = subprocess.Popen(COMMANDS[way], cwd=root, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, f"{way} failed"
    return time.monotonic() - start, usage.ru_maxrss / 1e6


def cross_validate(votes: vote_sets.Votes, model: str, cache: Path) -> float:
    folds, points = trials.assign_folds(votes.groups, 5), []
    embed = Embed(model=choose_for_machine() if model == AUTO else model, prompt="auto")
    with activate(Context(Cache(cache))):
        features = compute_benchmark_features(
            "tuned", votes.pairs, FeatureModels.from_settings(embed, Path())
        )
    for fold in range(5):
        with approved_workspace(list(compress(votes.pairs, folds != fold)), model, cache) as root:
            run(root, "CLI")
            margins = rewards_in(root / "out").compute_margins(select_pairs(features, folds == fold))
        points.append(margins_to_points(margins[:, 0]))
    return 100 * float(np.concatenate(points).mean())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("cache", type=Path)
    parser.add_argument("sets", nargs="*")
    arguments = parser.parse_args()
    for name in arguments.sets:
        votes = vote_sets.load(arguments.data, name)
        reader, quick = (cross_validate(votes, model, arguments.cache) for model in (AUTO, QUICK_MODEL))
        print(f"{name}: reader {reader:.1f}, MiniLM {quick:.1f}, gain {reader - quick:+.1f}", flush=True)
    for way in () if arguments.sets else COMMANDS:
        pairs = vote_sets.load(arguments.data, "right_answers_test", TIMED_VOTES).pairs
        with approved_workspace(pairs, AUTO, arguments.cache) as root:
            print("{}: {:.0f} s, {:.2f} GB".format(way, *run(root, way)), flush=True)
