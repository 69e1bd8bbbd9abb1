"""The real releases with no ledger behind them, for measuring on public data. No weights are kept."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from hushtune.base.arrays import Arrays, Flags, Floats, Integers
from hushtune.base.files import Json, hash_json
from hushtune.base.settings import set_value, validate
from hushtune.engine.jobs import BaseRelease, ReleaseJob
from hushtune.engine.stage import ReleaseStage
from hushtune.pipelines.preferences import budget
from hushtune.pipelines.preferences.agreement import tabulate_agreement
from hushtune.pipelines.preferences.embedding import select_pairs
from hushtune.pipelines.preferences.recipes.registry import choose_recipe
from hushtune.pipelines.preferences.recipes.tuned import batches
from hushtune.pipelines.preferences.rewards.scoring import Rewards
from hushtune.pipelines.preferences.settings import Settings
from hushtune.privacy.mechanisms.gaussian import Gaussian, spending
from hushtune.privacy.noise import Noise
from hushtune.readers.dialogue import extract_user_turns

# A thousandth of what one unit can change.
_NO_NOISE = 1e-3


def build_trial_settings(changes: Mapping[str, Any]) -> Settings:
    """Return default settings at epsilon 2 that name no real files, with `changes` applied by dotted key."""
    params: Json = {
        "data": {"name": "trial", "private": "none", "prompts": "none"},
        "privacy": {"epsilon": 2},
    }
    for key, value in changes.items():
        set_value(params, key, value)
    return validate(Settings, params)


def draw_releases(
    settings: Settings, features: Arrays, noise: Noise, noisy: bool = True
) -> dict[str, Arrays]:
    """Run the recipe's pca, cluster and reward stages on features in memory, and return all by stage.

    Nothing is charged or stored. Unless `noisy`, the noise is negligible.
    """
    made, events = {"embed": features}, budget.plan_events(settings)
    for stage in choose_recipe(settings).build_releases(settings):
        charged = [e if noisy else replace(e, noise_multiplier=_NO_NOISE) for e in events[stage.name]]
        made[stage.name] = spending(charged, noise, partial(_run_stage, stage, settings, made))
    return made


def draw_batch_update(
    settings: Settings, made: dict[str, Arrays], features: Arrays, noise: Noise
) -> dict[str, Arrays]:
    """Return the releases in `made`, with the tuned recipe's reward updated by a batch of these features."""
    earlier = BaseRelease(made["reward"], budget.plan_events(settings)["reward"])
    made = made | {"embed": features}
    reward = spending(
        budget.plan_batch_events(settings)["reward"],
        noise,
        lambda mechanisms: batches.update_rewards(ReleaseJob(settings, made, mechanisms), earlier),
    )
    return made | {"reward": reward}


def _run_stage(
    stage: ReleaseStage, settings: Settings, made: dict[str, Arrays], noise: dict[str, Gaussian]
) -> Arrays:
    """Run one release stage on the earlier results in `made`, with these mechanisms."""
    return stage.run(ReleaseJob(settings, made, noise))


def score_held_out(settings: Settings, features: Arrays, test: Flags, noisy: bool = True) -> Floats:
    """Train rewards on the rows outside `test`, and return the test rows' table of agreement points.

    `features` must include `lengths`.
    """
    made = draw_releases(settings, select_pairs(features, ~test), Noise(), noisy)
    rewards = Rewards(made["pca"], made["reward"], {}, choose_recipe(settings))
    return tabulate_agreement(
        rewards.compute_margins(select_pairs(features, test)),
        made["reward"]["shares"],
        features["lengths"][test],
    )


def cross_validate(settings: Settings, features: Arrays, folds: Integers, noisy: bool = True) -> Floats:
    """Return every row's agreement points, each under rewards that were not trained on its fold."""
    points = np.empty((len(folds), 3))
    for fold in np.unique(folds):
        points[folds == fold] = score_held_out(settings, features, folds == fold, noisy)
    return points


def list_first_turns(pairs: Sequence[Json]) -> list[str]:
    """Return each pair's first user turn, which identifies the conversation that it comes from."""
    return [extract_user_turns(pair["prompt"])[0] for pair in pairs]


def assign_folds(groups: Sequence[str], count: int) -> Integers:
    """Return each row's fold, dealing whole groups into `count` folds in the order of their hashes."""
    fold = {group: place % count for place, group in enumerate(sorted(set(groups), key=hash_json))}
    return np.array([fold[group] for group in groups], np.int64)


def estimate_mean_with_interval(draws: Floats, groups: Sequence[str]) -> tuple[float, float]:
    """Return the mean of `draws`, shaped (noise draw, row), and the half-width of its 95% interval.

    The interval covers the draws and the choice of groups. Rows of one group are not independent.
    """
    from scipy.stats import t

    mean = float(draws.mean())
    _, group_of_row = np.unique(groups, return_inverse=True)
    sums = np.bincount(group_of_row, draws.mean(axis=0) - mean)
    variance = np.square(sums).sum() / draws.shape[1] ** 2 * len(sums) / (len(sums) - 1)
    if len(draws) > 1:
        variance += draws.mean(axis=1).var(ddof=1) / len(draws)
    return mean, float(t.ppf(0.975, len(sums) - 1) * np.sqrt(variance))
