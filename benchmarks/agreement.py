"""How often the tuned rewards agree with real people, on pairs that they were not trained on.

    python benchmarks/agreement.py DATA CACHE [--set-aside]

DATA holds hh_harmless.jsonl.gz, hh_helpful.jsonl.gz and ukp_votes.parquet, and CACHE keeps their embeddings.
It cross-validates on four fifths of each set. With --set-aside it trains on those and tests on the last
fifth, which is for a finished recipe and never for choosing one.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import numpy as np
from scipy.special import expit
from splits import Labelled, conversations, debates, fetch_quick_models

from hushtune.base.formats import encode_arrays, read_arrays
from hushtune.base.terminal import format_table
from hushtune.models import hub
from hushtune.pipelines.preferences.agreement import tabulate_agreement
from hushtune.pipelines.preferences.benchmark import trials
from hushtune.pipelines.preferences.benchmark.sweep import compute_benchmark_features
from hushtune.pipelines.preferences.settings import Embed
from hushtune.privacy.accounting import calibrate
from hushtune.privacy.events import GaussianEvent
from hushtune.privacy.mechanisms.gaussian import Gaussian
from hushtune.privacy.mechanisms.sums import noisy_sums
from hushtune.privacy.noise import Noise
from hushtune.readers.layouts.pairs import flatten_pairs

EPSILON, DELTA = 2.0, 1e-5
# Step sizes of 10, 30 and 100 do no better on the folds.
PLAIN_STEPS, PLAIN_STEP_SIZE = 20, 3


def embedded(data: Labelled, cache: Path) -> dict:
    """The tuned features, and `plain`: the difference between the replies' usual embeddings."""
    if not cache.exists():
        from hushtune.models.embedding import Embedder

        folder, (_, replies) = hub.fetch(Embed().model, Path()), flatten_pairs(data.pairs)
        plain = Embedder(folder, Embed().max_tokens).embed([""] * len(replies), replies)
        features = compute_benchmark_features("tuned", data.pairs, fetch_quick_models()) | {
            "plain": np.subtract(*np.split(plain, 2))
        }
        cache.parent.mkdir(parents=True, exist_ok=True)
        cache.write_bytes(encode_arrays(features))
    return read_arrays(cache)


def load(folder: Path, cache: Path) -> dict[str, tuple[Labelled, dict]]:
    sets = {
        "HH harmless": conversations(folder / "hh_harmless.jsonl.gz"),
        "HH helpful": conversations(folder / "hh_helpful.jsonl.gz"),
        "UKP votes": debates(folder / "ukp_votes.parquet"),
    }
    loaded = {name: (data, embedded(data, cache / f"{name}.safetensors")) for name, data in sets.items()}
    (first, one), (second, other) = loaded["HH harmless"], loaded["HH helpful"]
    joined = (
        np.concatenate([getattr(first, name), getattr(second, name)]) for name in ("groups", "aside", "folds")
    )
    mixed = Labelled(first.pairs + second.pairs, *joined, "record")
    features = {name: np.concatenate([one[name], other[name]]) for name in one}
    return loaded | {"both mixed": (mixed, features | {"units": np.arange(len(mixed.pairs))})}


def plain_points(features: dict, test: np.ndarray) -> np.ndarray:
    """The baseline: one DP linear reward on the usual embeddings, by 20 full-batch steps."""

    def events(noise: float) -> list[GaussianEvent]:
        return [GaussianEvent("gradient", noise, PLAIN_STEPS)]

    mechanism = Gaussian(events(calibrate(events, EPSILON, DELTA))[0], Noise())
    rows, units = features["plain"][~test].astype(float), features["units"][~test]
    slots, weights = np.zeros(len(rows), int), np.zeros(rows.shape[1])
    # The baseline is given the exact count, which a release could not use.
    step_size = PLAIN_STEP_SIZE / len(np.unique(units))
    for _ in range(PLAIN_STEPS):
        gradients = expit(-rows @ weights)[:, None] * rows
        weights += step_size * noisy_sums(gradients, slots, units, 1, 0.5, mechanism)[0]
    return tabulate_agreement(
        (features["plain"][test] @ weights)[:, None], np.ones(1), features["lengths"][test]
    )


def measure(data: Labelled, features: dict, set_aside: bool, draws: int) -> tuple[str, ...]:
    settings = trials.build_trial_settings(
        {"privacy": {"epsilon": EPSILON, "delta": DELTA, "unit": data.unit}}
    )
    if set_aside:
        tests, groups = [data.aside], data.groups[data.aside]
    else:
        features = {name: rows[~data.aside] for name, rows in features.items()}
        tests = [data.folds[~data.aside] == fold for fold in np.unique(data.folds[~data.aside])]
        groups = np.concatenate([data.groups[~data.aside][test] for test in tests])

    def drawn(points_on: Callable, count: int = draws) -> np.ndarray:
        return np.array([np.concatenate([points_on(test) for test in tests]) for _ in range(count)])

    tuned = drawn(lambda test: trials.score_held_out(settings, features, test))
    exact = drawn(lambda test: trials.score_held_out(settings, features, test, noisy=False), 1)
    plain = drawn(lambda test: plain_points(features, test))
    estimates = (trials.estimate_mean_with_interval(p[..., 0], groups) for p in (tuned, tuned - plain))
    agreement, gain = (f"{100 * mean:.1f} +-{100 * reach:.1f}" for mean, reach in estimates)
    others = (exact[..., 0], plain[..., 0], tuned[..., 1], tuned[..., 2])
    return str(len(groups)), agreement, *(f"{100 * np.nanmean(points):.1f}" for points in others), gain


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("cache", type=Path)
    parser.add_argument("--set-aside", action="store_true")
    parser.add_argument("--draws", type=int, default=5)
    arguments = parser.parse_args()
    rows = [("", "pairs", "tuned", "no noise", "plain DP", "longer wins", "equal length", "tuned - plain")]
    for name, (data, features) in load(arguments.data, arguments.cache).items():
        rows.append((name, *measure(data, features, arguments.set_aside, arguments.draws)))
    print("\n".join(format_table(rows)))
