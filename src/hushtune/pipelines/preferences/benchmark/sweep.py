"""`hushtune benchmark`: agreement across epsilons, recipes and ablations, on a file that is public.

Its figures are exact and nothing is charged. So it refuses any file that it can tie to a real data set.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hushtune.base.arrays import Arrays
from hushtune.base.errors import BadInput
from hushtune.base.files import Json
from hushtune.base.progress import progress_bar
from hushtune.engine.budgeted_data import refuse_private_records
from hushtune.pipelines.preferences.agreement import measure_reply_lengths, summarize_agreement
from hushtune.pipelines.preferences.benchmark import trials
from hushtune.pipelines.preferences.embedding import join_blocks
from hushtune.pipelines.preferences.feature_models import FeatureModels
from hushtune.pipelines.preferences.model_choice import choose_for_machine
from hushtune.pipelines.preferences.recipes.registry import RECIPES
from hushtune.pipelines.preferences.settings import AUTO, Embed
from hushtune.readers.cells import get_value, is_blank
from hushtune.readers.faults import UnreadableFile
from hushtune.readers.layouts.mapping import Columns
from hushtune.readers.layouts.pairs import read_protected_pairs
from hushtune.readers.layouts.records import ReadOptions, read_records
from hushtune.readers.layouts.votes import expand_to_pairs
from hushtune.readers.sources import Source

EPSILONS = (0.5, 1.0, 2.0, 4.0, 8.0, None)
DELTA, FOLDS = 1e-5, 5
ABLATION_EPSILON = 2.0


@dataclass(frozen=True)
class Point:
    """The cross-validated agreement of one recipe, at one epsilon, with any ablation."""

    recipe: str
    ablation: str | None
    epsilon: float | None
    """None is the same recipe with no noise."""
    agreement: float
    half_interval: float
    longer_wins: float
    equal_length_agreement: float | None


def run_benchmark(
    path: Source,
    user_column: str | None,
    group_column: str | None,
    draws: int,
    model: str,
    columns: Columns | None = None,
) -> list[Point]:
    """Measure each recipe's cross-validated agreement on public pairs, at several epsilons.

    Args:
        path: The file of labelled pairs.
        user_column: The column of the raters, who are then the privacy unit. None protects records.
        group_column: A column whose values stay within one fold. None keeps conversations together.
        draws: How many times to draw the noise at each point.
        model: As `embed.model`. If it is a reader, `paper` gets the default encoder in its place.
        columns: Which column plays each role, if the layout is not recognised.

    Returns:
        A point for each recipe and epsilon, and then one for each ablation.

    Raises:
        BadInput: If the file cannot be read or split into folds.
        Refused: If the file holds records of a real data set.
    """
    if draws < 1:
        raise BadInput("A benchmark needs at least 1 draw.")
    refuse_private_records(path, _read_pairs_leniently, columns)
    pairs = read_protected_pairs(path, user_column, ReadOptions(columns))
    groups = read_split_groups(path, pairs, group_column, columns)
    name = choose_for_machine() if model == AUTO else model
    models = FeatureModels.from_settings(Embed(model=name, prompt="auto"), Path())
    # `paper` stands for the published method, which has a sentence encoder and no reader.
    by_recipe = {"tuned": models, "paper": models._replace(reader=None)}
    features = {recipe: compute_benchmark_features(recipe, pairs, each) for recipe, each in by_recipe.items()}
    return _measure_points(features, groups, bool(user_column), draws)


def compute_benchmark_features(recipe: str, pairs: Sequence[Json], models: FeatureModels) -> Arrays:
    """Return the named recipe's features of the pairs, with their replies' lengths."""
    features = join_blocks(RECIPES[recipe].embed_pairs(models, pairs, None))
    return features | {"lengths": measure_reply_lengths(pairs)}


def read_split_groups(
    path: Source, pairs: Sequence[Json], column: str | None, columns: Columns | None = None
) -> list[str]:
    """Return each pair's group, which no split may cut through: its `column`, or else its conversation."""
    groups = trials.list_first_turns(pairs)
    if column is not None:
        votes = (
            vote
            for record in read_records(path, ReadOptions(columns))
            for vote, _ in expand_to_pairs(record.votes)
        )
        values = [get_value(vote.row, column) for vote in votes]
        if any(map(is_blank, values)):
            raise BadInput(f"A row of {path} has no {column!r} to group by.")
        groups = list(map(str, values))
    if len(set(groups)) < FOLDS:
        raise BadInput(f"{path} has fewer than {FOLDS} different {column or 'first turn'}s to split by.")
    return groups


def _measure_points(
    features: dict[str, Arrays], groups: Sequence[str], by_user: bool, draws: int
) -> list[Point]:
    """Cross-validate every run of the benchmark on each recipe's features, and return a point for each."""
    folds, points = trials.assign_folds(groups, FOLDS), []
    runs = list(_list_runs(features["paper"]["differences"].shape[1], by_user))
    with progress_bar("Benchmark", len(runs)) as advance:
        for recipe, ablation, epsilon, changes in runs:
            privacy = {"epsilon": epsilon or 2.0, "delta": DELTA, "unit": "user" if by_user else "record"}
            settings = trials.build_trial_settings({"reward.recipe": recipe, "privacy": privacy, **changes})
            noisy = epsilon is not None
            tables = np.array(
                [
                    trials.cross_validate(settings, features[recipe], folds, noisy)
                    for _ in range(draws if noisy else 1)
                ]
            )
            mean = trials.estimate_mean_with_interval(tables[..., 0], groups)
            overall = summarize_agreement(tables.mean(axis=0))
            points.append(
                Point(recipe, ablation, epsilon, *mean, overall.longer_wins, overall.equal_length_agreement)
            )
            advance(1)
    return points


def _read_pairs_leniently(source: Source, user_column: str | None, columns: Columns | None) -> list[Json]:
    """Read a file's pairs with their users, or without them if it has no such column."""
    try:
        return read_protected_pairs(source, user_column, ReadOptions(columns))
    except UnreadableFile:
        return read_protected_pairs(source, None, ReadOptions(columns))


def _list_runs(width: int, by_user: bool) -> Iterator[tuple[str, str | None, float | None, Json]]:
    """Yield the recipe, ablation, epsilon and changed settings of each run of the benchmark."""
    for recipe in ("tuned", "paper"):
        yield from ((recipe, None, epsilon, {}) for epsilon in EPSILONS)
    # An ablated stage gives its share to the rewards. A full basis is a mere rotation.
    yield "paper", "no PCA", ABLATION_EPSILON, {"pca.dimensions": width, "pca.share": 0.001}
    yield (
        "paper",
        "no clustering",
        ABLATION_EPSILON,
        {"cluster.count": 1, "cluster.iterations": 1, "cluster.share": 0.03},
    )
    if by_user:
        yield "tuned", "no clustering", ABLATION_EPSILON, {"cluster.count": 1}
