"""What another `embed.model` adds to the tuned reward's agreement with people, against the default one.

    python benchmarks/embedders.py DATA CACHE MODEL...

DATA holds hh_harmless.jsonl.gz and hh_helpful.jsonl.gz, and CACHE keeps their features. It cross-validates on
the folds of agreement.py, at epsilon 2.
"""

import argparse
import itertools
from pathlib import Path

import numpy as np
from agreement import DELTA, EPSILON
from splits import Labelled, conversations

from hushtune.base.formats import encode_arrays, read_arrays
from hushtune.base.terminal import format_table
from hushtune.models import hub
from hushtune.pipelines.preferences.benchmark import trials
from hushtune.pipelines.preferences.benchmark.sweep import compute_benchmark_features
from hushtune.pipelines.preferences.settings import Embed

DRAWS = 5


def points(data: Labelled, model: str, cache: Path) -> np.ndarray:
    """Shaped (noise draw, pair)."""
    if not (path := cache / f"{model.replace('/', '--')}.safetensors").exists():
        pairs = list(itertools.compress(data.pairs, ~data.aside))
        cache.mkdir(parents=True, exist_ok=True)
        path.write_bytes(encode_arrays(compute_benchmark_features("tuned", pairs, hub.fetch(model, Path()))))
    settings = trials.build_trial_settings(
        {"privacy": {"epsilon": EPSILON, "delta": DELTA, "unit": "record"}}
    )
    features, folds = read_arrays(path), data.folds[~data.aside]
    return np.array([trials.cross_validate(settings, features, folds)[:, 0] for _ in range(DRAWS)])


def rows_for(name: str, data: Labelled, models: list[str], cache: Path) -> list[tuple[str, ...]]:
    drawn = {model: points(data, model, cache / name) for model in (Embed().model, *models)}

    def cell(draws: np.ndarray) -> str:
        mean, reach = trials.estimate_mean_with_interval(draws, data.groups[~data.aside])
        return f"{100 * mean:.1f} +-{100 * reach:.1f}"

    return [(name, model, cell(own), cell(own - drawn[Embed().model])) for model, own in drawn.items()]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("cache", type=Path)
    parser.add_argument("models", nargs="+")
    arguments = parser.parse_args()
    rows = [("", "embed.model", "agreement", "gain, paired")]
    for name in ("hh_harmless", "hh_helpful"):
        data = conversations(arguments.data / f"{name}.jsonl.gz")
        rows += rows_for(name, data, arguments.models, arguments.cache)
    print("\n".join(format_table(rows)))
