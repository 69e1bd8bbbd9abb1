"""What a batch does to the rewards, on made-up features."""

import numpy as np
import pytest
from table_helpers import seeded

from hushtune.pipelines.preferences import budget
from hushtune.pipelines.preferences.benchmark.trials import (
    build_trial_settings,
    draw_batch_update,
    draw_releases,
)
from hushtune.privacy.accounting import compute_epsilon
from hushtune.privacy.mechanisms.gaussian import Gaussian

WIDTH = 20
SETTINGS = build_trial_settings({"privacy.unit": "user", "tuned.steps": 20})
EAST, NORTH = np.eye(WIDTH)[:2]


def raters(*camps, votes=8, seed=0):
    """Each camp is a taste and a number of raters. They get one vote in ten wrong."""
    rng = np.random.default_rng(seed)
    tastes = np.concatenate([np.tile(taste, (count * votes, 1)) for taste, count in camps])
    rows = rng.normal(size=tastes.shape)
    rows *= (np.sign((rows * tastes).sum(axis=1)) * rng.choice([1, -1], len(rows), p=[0.9, 0.1]))[:, None]
    flags = np.zeros(len(rows), bool)
    return {
        "differences": rows,
        "units": np.arange(len(rows)) // votes,
        "angles": 1.0 * flags,
        "calibrating": flags,
        "lengths": np.ones((len(rows), 2), np.int64),
    }


def cosines(made, taste):
    weights = made["reward"]["weights"][:, :WIDTH]
    return weights @ taste / np.linalg.norm(weights, axis=1)


def after(first, *batches, seed=0):
    made = draw_releases(SETTINGS, first, noise := seeded(seed))
    for batch in batches:
        made = draw_batch_update(SETTINGS, made, batch, noise)
    return made


@pytest.mark.parametrize("changes", [{}, {"data.holdout": 0.2, "topics.share": 0.3}])
def test_a_batch_uses_the_whole_epsilon_and_no_more(changes):
    events = [
        event for some in budget.plan_batch_events(build_trial_settings(changes)).values() for event in some
    ]
    assert 1.99 < compute_epsilon(events, 1e-6) <= 2


def test_small_batches_add_up_to_a_better_reward():
    first, *later = (raters((EAST, 40), votes=2, seed=seed) for seed in range(12))

    def error(*batches):
        # With 40 raters, one draw says little.
        return np.mean([1 - cosines(after(first, *batches, seed=seed), EAST)[0] for seed in range(5)])

    assert error(*later) < error() / 2


def test_empty_batches_leave_the_reward_as_it_was():
    first = raters((EAST, 600))
    before, then = after(first)["reward"], after(first, *[raters((EAST, 0))] * 10)["reward"]
    assert np.linalg.norm(then["weights"] - before["weights"]) < 0.1 * np.linalg.norm(before["weights"])
    assert then["batches"][0, 1] > 0.9 and then["slope"] == pytest.approx(before["slope"], rel=0.2)


@pytest.mark.parametrize("taste", [NORTH, -EAST])
def test_a_taste_that_shifts_is_followed_within_a_batch(taste):
    earlier = [raters((EAST, 400), seed=seed) for seed in range(5)]
    made = after(*earlier, raters((taste, 400), seed=5))
    assert cosines(made, taste)[0] > 0.9 and made["reward"]["batches"][-1, 1] > 0.9
    assert made["reward"]["tests"][-1, 0] < 0.6 < 0.75 < made["reward"]["calibration"][0]
    assert after(*earlier)["reward"]["batches"][:, 1] == pytest.approx(0.2, abs=0.08)


def test_clusters_keep_their_meaning_when_the_smaller_one_grows():
    first = raters((EAST, 700), (-EAST, 300), votes=16)
    before, then = after(first), after(first, raters((EAST, 100), (-EAST, 1900), votes=16, seed=1))
    assert before["reward"]["shares"] == pytest.approx([0.7, 0.3], abs=0.06)
    assert then["reward"]["shares"] == pytest.approx([0.27, 0.73], abs=0.06)
    assert (cosines(then, EAST) * [1, -1] > 0.9).all()


@pytest.mark.parametrize("others", [0, 50])
def test_no_unit_moves_any_sum_of_a_batch_past_its_sensitivity(monkeypatch, others):
    made, crowd = after(raters((EAST, 700), (-EAST, 300), votes=16)), raters((EAST, others))
    odd = raters((NORTH, 1), votes=300, seed=1)
    odd["differences"][:3] = [[np.nan], [1e30], [0]]
    within = {
        name: np.concatenate([crowd[name], odd[name] + others if name == "units" else odd[name]])
        for name in odd
    }
    add_noise, sums, moves = Gaussian.add_noise, [], []

    def noted(self, total, norm):
        sums.append((total, noisy := add_noise(self, total, norm)))
        return noisy

    def replayed(self, total, norm):
        add_noise(self, total, norm)
        exact, noisy = sums[len(moves)]
        moves.append(np.linalg.norm(total - exact) / norm)
        return noisy

    for hook, features in ((noted, crowd), (replayed, within)):
        monkeypatch.setattr(Gaussian, "add_noise", hook)
        draw_batch_update(SETTINGS, made, features, seeded())
    assert len(moves) == 25 and 0.99 < max(moves) <= 1 + 1e-9
