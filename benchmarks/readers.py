"""What a reader adds to the reward's agreement with people, at epsilon 2 and default settings.

    python benchmarks/readers.py DATA CACHE [--model NAME] [--votes N] [--paper] [--forecast] SET...

DATA is the folder that docs/measurements.md describes, and CACHE keeps the models' states. A SET is one of
vote_sets.py. Each figure is cross-validated in five folds, which no conversation, topic or passage crosses.
"""

import argparse
from itertools import islice
from pathlib import Path

import junk
import numpy as np
import vote_sets
from splits import fetch_quick_models

from hushtune.base.cache import Cache
from hushtune.base.context import Context, activate
from hushtune.pipelines.preferences.agreement import margins_to_points
from hushtune.pipelines.preferences.benchmark import trials
from hushtune.pipelines.preferences.benchmark.sweep import compute_benchmark_features
from hushtune.pipelines.preferences.embedding import select_pairs
from hushtune.pipelines.preferences.feature_models import FeatureModels
from hushtune.pipelines.preferences.forecast import forecast_quality
from hushtune.pipelines.preferences.recipes.tuned import common_sense, reply_features
from hushtune.pipelines.preferences.settings import Embed
from hushtune.privacy.noise import Noise

DRAWS, JUNKED_REPLIES = 5, 50
TUNED = trials.build_trial_settings({"privacy.unit": "record"})
PAPER = trials.build_trial_settings({"privacy.unit": "record", "reward.recipe": "paper"})


def junk_pairs(data: Path) -> list[dict]:
    """Short replies of HH helpful, each against itself with each kind of junk. Others chose the weights."""
    pairs = vote_sets.load(data, "hh_helpful").pairs
    short = (pair for pair in pairs if len(pair["prompt"]) < 200 and 40 < len(pair["chosen"]) < 300)
    good = list(islice(short, JUNKED_REPLIES, 2 * JUNKED_REPLIES))
    return [pair | {"rejected": add(pair["chosen"])} for add in junk.FOR_REPORTING.values() for pair in good]


def beat_junk(features: dict, junked: dict) -> np.ndarray:
    """For each kind of junk, how often a reward from all these votes prefers the reply without it."""
    weights = [trials.draw_releases(TUNED, features, Noise())["reward"]["weights"] for _ in range(DRAWS)]
    points = [margins_to_points(reply_features.compute_margins(junked, {}, each)) for each in weights]
    return np.reshape(points, (DRAWS, len(junk.FOR_REPORTING), -1)).mean(axis=(0, 2))


def measure(votes: vote_sets.Votes, sides: dict[str, dict], junked: dict[str, dict]) -> None:
    folds, points = trials.assign_folds(votes.groups, 5), {}
    for side, features in sides.items():
        points[side] = np.array([trials.cross_validate(TUNED, features, folds) for _ in range(DRAWS)])
        agreement, longer, at_equal_length = 100 * np.nanmean(points[side], axis=(0, 1))
        gain, reach = trials.estimate_mean_with_interval(
            (points[side] - points["MiniLM"])[..., 0], votes.groups
        )
        by_kind = 100 * beat_junk(features, junked[side.partition(",")[0]])
        print(
            f"  {side}: {agreement:.1f} ({100 * gain:+.1f} +-{100 * reach:.1f}); equal length "
            f"{at_equal_length:.1f}; longer wins {longer:.1f}; "
            f"beats junk {by_kind.mean():.0f} {by_kind.round()}",
            flush=True,
        )


def check_forecast(votes: vote_sets.Votes, features: dict) -> None:
    """The lead over chance from so many votes, as a share of that from all the others without noise."""
    folds, rng = trials.assign_folds(votes.groups, 5), np.random.default_rng(0)
    whole = trials.cross_validate(TUNED, features, folds, noisy=False)[:, 0].mean()
    print(f"  reader, without noise: {100 * whole:.1f}")
    for size in (100, 300, 1000):
        points = []
        for fold in [*range(5)] * 2:
            kept = folds == fold
            kept[rng.permutation(np.flatnonzero(~kept))[:size]] = True
            points.append(trials.score_held_out(TUNED, select_pairs(features, kept), folds[kept] == fold))
        share = (np.concatenate(points)[:, 0].mean() - 0.5) / (whole - 0.5)
        low, high = forecast_quality(TUNED, size).figures["lead_kept"]
        print(f"  {size} votes keep {share:.0%} of the lead; forecast {low:.0%} to {high:.0%}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("cache", type=Path)
    parser.add_argument("sets", nargs="+")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--votes", type=int, help="Take at most so many of each set's votes.")
    parser.add_argument("--paper", action="store_true", help="Also try both models under the paper recipe.")
    parser.add_argument("--forecast", action="store_true", help="Also set fewer votes beside the forecast.")
    arguments = parser.parse_args()
    reader = FeatureModels.from_settings(Embed(model=arguments.model, prompt="auto"), Path())
    models = {"MiniLM": fetch_quick_models(), "reader": reader}
    with activate(Context(Cache(arguments.cache))):
        pairs = junk_pairs(arguments.data)
        junked = {side: compute_benchmark_features("tuned", pairs, each) for side, each in models.items()}
        for name in arguments.sets:
            votes = vote_sets.load(arguments.data, name, arguments.votes)
            sides = {side: compute_benchmark_features("tuned", votes.pairs, m) for side, m in models.items()}
            plain = {key: rows for key, rows in sides["reader"].items() if key != common_sense.JUNK_PAIRS}
            print(f"{name}, {len(votes.pairs)} votes")
            measure(votes, sides | {"reader, no public pairs": plain}, junked)
            # The control: what the public pairs teach by themselves.
            by_junk_score = margins_to_points(-sides["reader"]["differences"][:, -1])
            print(f"  the junk score alone, with no votes: {100 * by_junk_score.mean():.1f}", flush=True)
            if arguments.forecast:
                check_forecast(votes, sides["reader"])
            for side, each in models.items() if arguments.paper else ():
                features = compute_benchmark_features("paper", votes.pairs, each)
                points = trials.cross_validate(PAPER, features, trials.assign_folds(votes.groups, 5))
                print(f"  {side}, under paper: {100 * points[:, 0].mean():.1f}", flush=True)


if __name__ == "__main__":
    main()
