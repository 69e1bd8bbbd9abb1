"""The released rewards, and the synthetic pairs, against labelled pairs. The figures are exact."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import cast

import numpy as np
import scipy
from scipy.special import expit

from hushtune.base.arrays import Arrays, Floats
from hushtune.base.files import Json
from hushtune.base.formats import read_parquet
from hushtune.engine import without_vault
from hushtune.engine.receipts import list_current_stages, read_receipt
from hushtune.engine.workspace import Workspace
from hushtune.pipelines.preferences.agreement import (
    Score,
    compute_wilson_interval,
    margins_to_points,
    measure_reply_lengths,
    summarize_agreement,
    tabulate_agreement,
)
from hushtune.pipelines.preferences.recipes.tuned import reply_features
from hushtune.pipelines.preferences.recipes.tuned.risk import in_context
from hushtune.pipelines.preferences.rewards.scoring import FEATURES, Rewards
from hushtune.pipelines.preferences.settings import Settings
from hushtune.privacy.rows import normalize_rows
from hushtune.readers.layouts.pairs import read_pairs
from hushtune.readers.sources import Source


def score_file(path: Source, workspace: Workspace) -> Score:
    settings = cast(Settings, workspace.settings)
    pairs = read_pairs(path, columns=settings.data.columns)
    arrays, excerpts = without_vault.load_releases(workspace)
    exported = read_receipt(workspace, workspace.stages["reward"]).get("id")
    made = exported == excerpts["reward"]["id"] and "pairs" in list_current_stages(workspace)
    synthetic = read_parquet(workspace.root / "out/pairs.parquet") if made else None
    rewards = Rewards.from_releases(arrays, excerpts)
    return evaluate_rewards(rewards, pairs, synthetic, settings.embed.model, workspace.root)


def evaluate_rewards(
    rewards: Rewards, pairs: Sequence[Json], synthetic: Sequence[Json] | None, model: str, root: Path
) -> Score:
    embedder = rewards.embedder(model, root)
    features = FEATURES[rewards.recipe].pair_features(pairs, *embedder)
    margins = rewards.margins(features)
    overall = summarize_agreement(
        tabulate_agreement(margins, rewards.reward["shares"], measure_reply_lengths(pairs))
    )
    by_cluster = dict(zip(rewards.reward["clusters"].tolist(), map(_accuracy, margins.T), strict=True))
    if not synthetic:
        return Score(**asdict(overall), by_cluster=by_cluster)
    # The same features for both recipes, so that the figure compares their pairs and nothing else.
    real = features if rewards.recipe == "tuned" else reply_features.compute_pair_features(pairs, *embedder)
    accuracy = _accuracy(
        _rows(real) @ fitted_reward(_rows(reply_features.compute_pair_features(synthetic, *embedder)))
    )
    return Score(
        **asdict(overall),
        by_cluster=by_cluster,
        synthetic_accuracy=accuracy,
        synthetic_interval=compute_wilson_interval(accuracy, len(pairs)),
    )


def fitted_reward(differences: Floats) -> Floats:
    """Logistic regression with no privacy, and a standard normal prior on the weights."""

    def loss(weights: Floats) -> tuple[float, Floats]:
        margins = differences @ weights
        value = np.logaddexp(0, -margins).sum() + weights @ weights / 2
        return float(value), weights - expit(-margins) @ differences

    return np.asarray(
        scipy.optimize.minimize(loss, np.zeros(differences.shape[1]), jac=True, method="L-BFGS-B").x
    )


def _rows(features: Arrays) -> Floats:
    return normalize_rows(in_context(features["differences"], features["angles"]))


def _accuracy(margins: Floats) -> float:
    return float(margins_to_points(margins).mean())
