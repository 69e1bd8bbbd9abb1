"""Voting beside the bare matrix product: python benchmarks/voting.py

100,000 private texts vote on 10,000 candidates, all of one label, which is the most work. The bare product
is made in blocks and thrown away, since whole it takes 4 GB.
"""

import resource
import time
from collections.abc import Callable

import numpy as np

from hushtune.pipelines.text.points import Points, quantize_embeddings
from hushtune.pipelines.text.recipes.wasp import private
from hushtune.pipelines.text.settings import Votes


def points(count: int, rows_of_user: int = 1) -> Points:
    vectors = np.random.default_rng(count).standard_normal((count, 384), np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return Points(quantize_embeddings(vectors), np.zeros(count, np.int64), np.arange(count) // rows_of_user)


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def product(voters: np.ndarray, pool: np.ndarray) -> None:
    out = np.empty((2000, len(pool)), np.float32)
    for start in range(0, len(voters), len(out)):
        np.matmul(voters[start : start + len(out)], pool.T, out=out)


if __name__ == "__main__":
    voters, pool = points(100_000, rows_of_user=4), points(10_000)
    ours = min(seconds(lambda: private.tally_votes(voters, pool, Votes())) for _ in range(2))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    a, b = voters.vectors.astype(np.float32), pool.vectors.astype(np.float32)
    bare = min(seconds(lambda: product(a, b)) for _ in range(2))
    print(f"{ours / bare:.2f} times the product ({ours:.1f} s against {bare:.1f} s), in {peak:.2f} GB")
