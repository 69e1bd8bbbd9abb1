"""Whether the tuned recipe finds two simulated clusters of raters, 60/40, at user-level epsilon 2.

    python benchmarks/clusters.py FEATURES

1,000 raters cast 20 votes each by their cluster's linear taste, and slip on one in ten. FEATURES is a file
that agreement.py left in its cache, so that the replies can also be real ones.
"""

import argparse
from pathlib import Path

import numpy as np

from hushtune.base.formats import read_arrays
from hushtune.base.terminal import format_table
from hushtune.pipelines.preferences.benchmark import trials
from hushtune.privacy.noise import Noise
from hushtune.privacy.rows import normalize_rows

RATERS, VOTES, MAJORITY, SLIP_RATE = 1000, 20, 0.6, 0.1


def recovered(pool: np.ndarray, tastes: np.ndarray, rng: np.random.Generator) -> list[float] | None:
    """The lesser cosine, the lesser correlation of scores, and the error in the shares."""
    raters = np.repeat(np.arange(RATERS), VOTES)
    rows, clusters = rng.choice(pool, len(raters)), (raters >= MAJORITY * RATERS).astype(int)
    signs = np.sign((rows * tastes[clusters]).sum(axis=1)) * np.where(
        rng.random(len(rows)) < SLIP_RATE, -1, 1
    )
    features = {
        "differences": rows * signs[:, None],
        "angles": np.zeros(len(rows)),
        "units": raters,
        "calibrating": raters % 5 == 0,
        "lengths": np.ones((len(rows), 2), np.int64),
    }
    settings = trials.build_trial_settings({"privacy": {"epsilon": 2, "delta": 1e-5, "unit": "user"}})
    reward = trials.draw_releases(settings, features, Noise())["reward"]
    if len(reward["shares"]) != 2:
        return None
    weights = reward["weights"][:, : pool.shape[1]]
    likeness = [
        (normalize_rows(found) * normalize_rows(true)).sum(axis=1).min()
        for found, true in ((weights, tastes), (weights @ pool.T, tastes @ pool.T))
    ]
    return [*likeness, abs(reward["shares"][0] - MAJORITY)]


def cases(real: np.ndarray, rng: np.random.Generator) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    made_up, axes = rng.normal(size=(20_000, 20)), np.linalg.svd(real, full_matrices=False)[2]
    opposite = np.array([[1.0], [-1.0]])
    return {
        "20 Gaussian features, opposite tastes": (made_up, opposite * rng.normal(size=20)),
        "20 Gaussian features, orthogonal tastes": (made_up, np.eye(20)[:2]),
        "real features, opposite on the 1st principal axis": (real, opposite * axes[0]),
        "real features, opposite on the 6th": (real, opposite * axes[5]),
        "real features, opposite on a random axis": (real, opposite * rng.normal(size=real.shape[1])),
        "real features, the 2nd axis against the 3rd": (real, axes[1:3]),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("features", type=Path)
    parser.add_argument("--draws", type=int, default=5)
    arguments, rng = parser.parse_args(), np.random.default_rng(0)
    lines = [("", "two clusters found", "cosine", "correlation", "error in shares")]
    for name, case in cases(read_arrays(arguments.features)["differences"].astype(float), rng).items():
        found = [result for _ in range(arguments.draws) if (result := recovered(*case, rng))]
        means = [f"{mean:.2f}" for mean in np.mean(found, axis=0)] if found else [""] * 3
        lines.append((name, f"{len(found)} of {arguments.draws}", *means))
    print("\n".join(format_table(lines)))
