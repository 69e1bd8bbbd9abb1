"""hushtune beside the plain library call, on the same work in the same run.

    python benchmarks/speed.py [--data DATA] [embedding generation releases growth dpo cached]
    python benchmarks/speed.py [--data DATA] embedding-runtimes generation-runtimes reader

Each side has a process of its own, since hushtune also tunes the memory allocator. Loading a model is timed
on neither side. Without DATA, the texts are the sample's.
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import speed_models as models
import speed_reader as reading
import speed_releases as releases
import speed_runtimes as peers

from hushtune.readers.layouts.pairs import flatten_pairs, read_pairs
from hushtune.readers.layouts.prompts import read_prompts

ROOT = Path(__file__).parents[1]
PAIRS, TEXTS, PROMPTS, DPO_PAIRS, READ_PAIRS = 160_800, 1000, 48, 24, 24
PEER_BATCHES, TURNS = (12, 24, 48), 3


def apart(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def pairs_in(data: Path | None) -> list[dict]:
    return read_pairs(
        data / "preferences/hh_helpful.jsonl.gz" if data else ROOT / "data/sample_preferences.jsonl"
    )


def embedding(data: Path | None) -> Iterator[str]:
    return _embedding_against(data, {"sentence-transformers": models.encode})


def embedding_runtimes(data: Path | None) -> Iterator[str]:
    runtimes = {"ONNX Runtime": peers.onnx_runtime, "OpenVINO": peers.open_vino}
    batched = {
        f"{name} at {n}": partial(run, batch_size=n) for name, run in runtimes.items() for n in (4, 16)
    }
    return _embedding_against(data, {"sentence-transformers": models.encode} | batched)


def _embedding_against(data: Path | None, others: dict[str, Callable]) -> Iterator[str]:
    """The sides take turns, so that a slow minute of the machine falls on all of them."""
    # Distinct, or hushtune would gain by embedding a repeated text once.
    texts = list(dict.fromkeys(flatten_pairs(pairs_in(data)[:TEXTS])[1]))[:TEXTS]
    turns = [[apart(side, texts) for side in (models.embed, *others.values())] for _ in range(TURNS)]
    ours, *seconds = np.median([[taken for taken, _ in turn] for turn in turns], axis=0)
    for name, peer, (_, expected) in zip(others, seconds, turns[0][1:], strict=True):
        cosine = np.einsum("nd,nd->n", expected, turns[0][0][1]).min()
        yield f"embedding, {name}: {_ratio(peer, ours)}; least cosine {cosine:.5f}"


def reader(data: Path | None) -> Iterator[str]:
    """Each peer has the better of two ways to use the cores: on one text together, or on a text each."""
    pairs = pairs_in(data)
    texts = list(zip(*flatten_pairs(pairs[:: len(pairs) // READ_PAIRS][:READ_PAIRS]), strict=True))
    with tempfile.TemporaryDirectory() as folder:
        tokens = apart(reading.prepare, texts, Path(folder))
        for precision, others in reading.list_peers().items():
            ours, states, memory = apart(reading.read, texts, precision)
            yield f"reader, {precision}: {sum(map(len, tokens)) / ours:.0f} tokens/s in {memory / 1e9:.2f} GB"
            for name, load in others.items():
                runs = [apart(reading.time_peer, load, Path(folder), precision, tokens, n) for n in (1, 2)]
                peer, expected = min(runs, key=lambda run: run[0])
                cosine = np.einsum("nd,nd->n", expected, states).min()
                yield f"reader, {precision}, {name}: {_ratio(peer, ours)}; least cosine {cosine:.5f}"


def generation(data: Path | None) -> Iterator[str]:
    batched = {f"generate at {size}": partial(models.generate, batch_size=size) for size in PEER_BATCHES}
    return _generation_against(data, batched)


def generation_runtimes(data: Path | None) -> Iterator[str]:
    ways = product(("float32", "int8"), ((48, 1), (24, 2)))
    batched = {
        f"CTranslate2, {precision}, {workers} x {size}": partial(
            peers.c_translate, precision=precision, batch_size=size, workers=workers
        )
        for precision, (size, workers) in ways
    }
    return _generation_against(data, batched)


def _generation_against(data: Path | None, others: dict[str, Callable]) -> Iterator[str]:
    path = data / "prompts/dolly_short.jsonl.gz" if data else ROOT / "data/sample_prompts.jsonl"
    ours = apart(models.write, prompts := read_prompts(path).tuning[:PROMPTS])
    for name, side in others.items():
        peer = apart(side, prompts)
        yield f"generation, {name}: {ours / peer:.2f}x ({ours:.0f} tokens/s against {peer:.0f})"


def release_stages(data: Path | None) -> Iterator[str]:
    peer = apart(releases.opacus_loop, PAIRS)
    for case, (seconds, _) in _timed_releases(PAIRS).items():
        yield f"releases, {case}: {_ratio(peer, seconds)}"


def growth(data: Path | None) -> Iterator[str]:
    small, large = _timed_releases(PAIRS), _timed_releases(10 * PAIRS)
    for case, (seconds, memory) in large.items():
        times = seconds / small[case][0]
        yield f"growth, {case}: {times:.1f} times as long ({seconds:.0f} s), in {memory / 1e9:.2f} GB"


def dpo(data: Path | None) -> Iterator[str]:
    # About as long as the pipeline's own pairs.
    pairs = [pair for pair in pairs_in(data) if all(0 < len(text) < 320 for text in pair.values())][
        :DPO_PAIRS
    ]
    (peer, expected), (ours, loss) = (apart(side, pairs) for side in (models.trl_dpo, models.our_dpo))
    yield f"dpo: {_ratio(peer, ours)}; mean loss {loss:.3f} against {expected:.3f}"


def cached(data: Path | None) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:

        def seconds(*arguments: str, inside: str = "workspace") -> float:
            env, start = {**os.environ, "HUSHTUNE_HOME": f"{folder}/vault"}, time.perf_counter()
            command = [sys.executable, "-m", "hushtune", *arguments]
            subprocess.run(command, cwd=Path(folder, inside), env=env, check=True, stdout=subprocess.DEVNULL)
            return time.perf_counter() - start

        seconds("init", "workspace", inside=".")
        seconds("budget", "open", "sample-preferences", "--epsilon", "8", "--delta", "1e-5")
        first, again = seconds("run"), float(np.median([seconds("run") for _ in range(3)]))
    yield f"cached run: {100 * again / first:.2f}% ({again:.2f} s against {first:.0f} s)"


def _ratio(peer: float, ours: float) -> str:
    return f"{peer / ours:.2f}x ({ours:.1f} s against {peer:.1f} s)"


def _timed_releases(count: int) -> dict[str, tuple[float, int]]:
    with tempfile.TemporaryDirectory() as folder:
        apart(releases.write_embeddings, path := Path(folder) / "embeddings.safetensors", count)
        return {
            f"{recipe} by {unit}": apart(releases.stages, path, recipe, unit)
            for recipe, unit in releases.CASES
        }


WORKS = {"embedding": embedding, "generation": generation, "releases": release_stages}
WORKS |= {"growth": growth, "dpo": dpo, "cached": cached}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    parser.add_argument("works", nargs="*", metavar="WORK", help=", ".join(WORKS))
    arguments = parser.parse_args()
    works = WORKS | {"embedding-runtimes": embedding_runtimes, "generation-runtimes": generation_runtimes}
    works |= {"reader": reader}
    if unknown := set(arguments.works) - works.keys():
        parser.error(f"there is no work {unknown.pop()!r}")
    for name in arguments.works or WORKS:
        for line in works[name](arguments.data):
            print(line, flush=True)
