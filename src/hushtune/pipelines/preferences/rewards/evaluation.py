"""Testing the released rewards, and the synthetic pairs, against labelled pairs. The figures are exact."""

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
from hushtune.pipelines.preferences.feature_models import get_model_names
from hushtune.pipelines.preferences.recipes.tuned import reply_features
from hushtune.pipelines.preferences.recipes.tuned.risk import expand_by_risk
from hushtune.pipelines.preferences.rewards.scoring import Rewards
from hushtune.pipelines.preferences.settings import Settings
from hushtune.privacy.rows import normalize_rows
from hushtune.readers.layouts.pairs import read_pairs
from hushtune.readers.sources import Source


def score_file(path: Source, workspace: Workspace) -> Score:
    """Measure how well a workspace's released rewards agree with the labelled pairs in a file."""
    settings = cast(Settings, workspace.settings)
    pairs = read_pairs(path, columns=settings.data.columns)
    arrays, excerpts = without_vault.load_releases(workspace)
    exported = read_receipt(workspace, workspace.stages["reward"]).get("id")
    is_current = exported == excerpts["reward"]["id"] and "pairs" in list_current_stages(workspace)
    synthetic = read_parquet(workspace.root / "out/pairs.parquet") if is_current else None
    rewards = Rewards.from_releases(arrays, excerpts)
    return evaluate_rewards(rewards, pairs, synthetic, get_model_names(settings), workspace.root)


def evaluate_rewards(
    rewards: Rewards, pairs: Sequence[Json], synthetic: Sequence[Json] | None, names: Json, root: Path
) -> Score:
    """Measure the rewards' agreement with labelled pairs, overall and by cluster.

    Given `synthetic` pairs, it also trains a new reward on those alone, and tests that. `names` says
    where the features' models are, by setting.
    """
    models = rewards.fetch_models(names, root)
    featurize = rewards.recipe.build_featurizer(models, rewards.pca)
    features = featurize(pairs)
    margins = rewards.compute_margins(features)
    overall = summarize_agreement(
        tabulate_agreement(margins, rewards.reward["shares"], measure_reply_lengths(pairs))
    )
    by_cluster = dict(
        zip(rewards.reward["clusters"].tolist(), map(_compute_accuracy, margins.T), strict=True)
    )
    if not synthetic:
        return Score(**asdict(overall), by_cluster=by_cluster)
    # The same features under every recipe, so that the figure compares their pairs and nothing else.
    if rewards.recipe.build_featurizer is not reply_features.build_featurizer:
        featurize = reply_features.build_featurizer(models, rewards.pca)
        features = featurize(pairs)
    weights = _fit_plain_reward(_to_unit_votes(featurize(synthetic)))
    accuracy = _compute_accuracy(_to_unit_votes(features) @ weights)
    return Score(
        **asdict(overall),
        by_cluster=by_cluster,
        synthetic_accuracy=accuracy,
        synthetic_interval=compute_wilson_interval(accuracy, len(pairs)),
    )


def _fit_plain_reward(differences: Floats) -> Floats:
    """Fit linear reward weights to chosen-minus-rejected rows by logistic regression, with no privacy.

    The weights have a standard normal prior.
    """

    def compute_loss(weights: Floats) -> tuple[float, Floats]:
        """Return the penalised logistic loss and its gradient."""
        margins = differences @ weights
        value = np.logaddexp(0, -margins).sum() + weights @ weights / 2
        return float(value), weights - expit(-margins) @ differences

    return np.asarray(
        scipy.optimize.minimize(compute_loss, np.zeros(differences.shape[1]), jac=True, method="L-BFGS-B").x
    )


def _to_unit_votes(features: Arrays) -> Floats:
    """Turn pairs' features into the unit-length rows that the tuned recipe's rewards are trained on."""
    return normalize_rows(expand_by_risk(features["differences"], features["angles"]))


def _compute_accuracy(margins: Floats) -> float:
    """Return the share of margins that are positive, with a tie counting half."""
    return float(margins_to_points(margins).mean())
