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
from hushtune.pipelines.preferences.recipes.tuned import private
from hushtune.pipelines.preferences.rewards.scoring import Rewards
from hushtune.pipelines.preferences.settings import Settings
from hushtune.pipelines.preferences.stages import releases_for
from hushtune.privacy.mechanisms.gaussian import Gaussian, spending
from hushtune.privacy.noise import Noise
from hushtune.readers.dialogue import extract_user_turns

# A thousandth of what one unit can change.
_NO_NOISE = 1e-3


def build_trial_settings(changes: Mapping[str, Any]) -> Settings:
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
    made, events = {"embed": features}, budget.plan_events(settings)
    for stage in releases_for(settings):
        charged = [e if noisy else replace(e, noise_multiplier=_NO_NOISE) for e in events[stage.name]]
        made[stage.name] = spending(charged, noise, partial(_released, stage, settings, made))
    return made


def draw_batch_update(
    settings: Settings, made: dict[str, Arrays], features: Arrays, noise: Noise
) -> dict[str, Arrays]:
    """The releases in `made`, once a batch with these features has been folded in."""
    made, earlier = (
        made | {"embed": features},
        BaseRelease(made["reward"], budget.plan_events(settings)["reward"]),
    )
    reward = spending(
        budget.plan_batch_events(settings)["reward"],
        noise,
        lambda mechanisms: private.update_rewards(ReleaseJob(settings, made, mechanisms), earlier),
    )
    return made | {"reward": reward}


def _released(
    stage: ReleaseStage, settings: Settings, made: dict[str, Arrays], noise: dict[str, Gaussian]
) -> Arrays:
    return stage.run(ReleaseJob(settings, made, noise))


def score_held_out(settings: Settings, features: Arrays, test: Flags, noisy: bool = True) -> Floats:
    """Trains on the other rows, and gives `tabulate_agreement` the test rows. `features` includes `lengths`."""
    made = draw_releases(settings, _part(features, ~test), Noise(), noisy)
    rewards = Rewards(made["pca"], made["reward"], {}, settings.reward.recipe)
    return tabulate_agreement(
        rewards.margins(_part(features, test)), made["reward"]["shares"], features["lengths"][test]
    )


def cross_validate(settings: Settings, features: Arrays, folds: Integers, noisy: bool = True) -> Floats:
    """The points of every row, each from a release that was not trained on its fold."""
    points = np.empty((len(folds), 3))
    for fold in np.unique(folds):
        points[folds == fold] = score_held_out(settings, features, folds == fold, noisy)
    return points


def list_first_turns(pairs: Sequence[Json]) -> list[str]:
    """By the first turn, which the pairs of one conversation share."""
    return [extract_user_turns(pair["prompt"])[0] for pair in pairs]


def assign_folds(groups: Sequence[str], count: int) -> Integers:
    """Deals whole groups into folds, in the order of their hashes."""
    fold = {group: place % count for place, group in enumerate(sorted(set(groups), key=hash_json))}
    return np.array([fold[group] for group in groups], np.int64)


def estimate_mean_with_interval(draws: Floats, groups: Sequence[str]) -> tuple[float, float]:
    """`draws` is shaped (noise draw, row). Gives the mean and the half-width of its 95% interval, which
    covers the draws and the choice of groups. Rows of one group are not independent."""
    from scipy.stats import t

    mean, (_, group_of_row) = float(draws.mean()), np.unique(groups, return_inverse=True)
    sums = np.bincount(group_of_row, draws.mean(axis=0) - mean)
    variance = np.square(sums).sum() / draws.shape[1] ** 2 * len(sums) / (len(sums) - 1)
    if len(draws) > 1:
        variance += draws.mean(axis=1).var(ddof=1) / len(draws)
    return mean, float(t.ppf(0.975, len(sums) - 1) * np.sqrt(variance))


def _part(features: Arrays, rows: Flags) -> Arrays:
    return {name: values[rows] for name, values in features.items()}
