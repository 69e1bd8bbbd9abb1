"""The tuned recipe: sensitivity on neighbouring inputs, and what it learns from made-up features."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from privacy_helpers import WIDTH, a_user
from scipy.special import expit

from hushtune.engine.jobs import ReleaseJob
from hushtune.pipelines.preferences import budget
from hushtune.pipelines.preferences.agreement import estimate_win_rate, tabulate_agreement
from hushtune.pipelines.preferences.benchmark import trials
from hushtune.pipelines.preferences.holdout import split_off_holdout
from hushtune.pipelines.preferences.recipes.tuned.descent import L2_CLIP_NORM, Descent, shrink_toward_shared
from hushtune.pipelines.preferences.recipes.tuned.recipe import TUNED
from hushtune.pipelines.preferences.rewards.scoring import Rewards
from hushtune.privacy.accounting import compute_epsilon
from hushtune.privacy.events import GaussianEvent
from hushtune.privacy.mechanisms.bradley_terry import Gradients
from hushtune.privacy.mechanisms.gaussian import Gaussian
from hushtune.privacy.mechanisms.sums import noisy_wins
from hushtune.privacy.noise import Noise

BY_RATER = {"privacy.unit": "user", "privacy.delta": 1e-5}


def seeded(seed=0):
    return Noise(np.random.default_rng(seed).bytes)


def features_of(differences, units, angles=None):
    return {
        "differences": differences,
        "units": units,
        "angles": np.zeros(len(units)) if angles is None else angles,
        "calibrating": units % 5 == 1,
        "lengths": np.ones((len(units), 2), np.int64),
    }


def voted(tastes, raters, votes, seed=0, slips=0.1):
    """`raters[k]` people have `tastes[k]`, and each compares `votes` random pairs."""
    rng, clusters = np.random.default_rng(seed), np.repeat(np.arange(len(raters)), np.multiply(raters, votes))
    rows = rng.normal(size=(len(clusters), tastes.shape[1])) / np.sqrt(tastes.shape[1])
    signs = np.sign((rows * tastes[clusters]).sum(axis=1)) * np.where(rng.random(len(rows)) < slips, -1, 1)
    return features_of(rows * signs[:, None], np.arange(len(rows)) // votes)


def cosines(made, tastes):
    weights = made["reward"]["weights"][:, : tastes.shape[1]]
    return (weights * tastes).sum(axis=1) / np.linalg.norm(weights, axis=1)


class Replay:
    """Gives the answers that another run got, so that neighbours ask the same questions."""

    def __init__(self, event, answers):
        self.event, self.answers, self.asked = event, answers, []

    def add_noise(self, total, l2_sensitivity):
        if len(self.answers) == len(self.asked):
            self.answers.append(total + np.random.default_rng(len(self.asked)).normal(size=total.shape))
        self.asked.append(total / l2_sensitivity)
        return self.answers[len(self.asked) - 1].copy()


def measure_moves(users, held_out, raters=(120, 90)):
    """How far the first user moves each sum of a whole run, as a multiple of the claimed sensitivity."""
    chosen = trials.build_trial_settings(
        {
            **BY_RATER,
            "privacy.epsilon": 100 if sum(raters) > 9 else 1,
            "tuned.steps": 4,
            "cluster.iterations": 2,
            "data.holdout": 0.5,
        }
    )
    crowd, answers, asked, results = voted(np.eye(WIDTH)[:2], raters, 12, slips=0), {}, [], []
    for skipped in (0, 1):
        units = np.repeat(np.arange(len(users)), [len(user) for user in users])
        rows, mine = np.concatenate(users), units >= skipped
        own = features_of(rows[mine], units[mine] + 1, np.linspace(-0.5, 0.5, len(units))[mine])
        both = {k: np.concatenate([own[k], crowd[k] + 9 if k == "units" else crowd[k]]) for k in own}
        train, held = (crowd, both) if held_out else (both, crowd)
        made = {"embed": train | {f"held.{name}": values for name, values in held.items()}}
        asked.append({})
        for stage in TUNED.build_releases(chosen):
            events = budget.plan_events(chosen)[stage.name]
            noise = {e.name: Replay(e, answers.setdefault(e.name, [])) for e in events}
            made[stage.name] = stage.run(ReleaseJob(chosen, made, noise))
            asked[-1] |= {name: mechanism.asked for name, mechanism in noise.items()}
        results.append({(stage, k): v.tobytes() for stage in list(made)[1:] for k, v in made[stage].items()})
    assert results[0] == results[1], "something besides the noisy answers reached a release"
    assert len(made["cluster"]["shares"]) > 1 if sum(raters) > 9 else "gradient" in made["cluster"]
    return {
        name: max(np.linalg.norm(one - other) for one, other in zip(sums, asked[1][name], strict=True))
        for name, sums in asked[0].items()
    }


@pytest.mark.filterwarnings("error")
@settings(max_examples=30)
@given(users=st.lists(a_user(), min_size=1, max_size=3), held_out=st.booleans())
def test_no_unit_moves_any_sum_past_its_sensitivity(users, held_out):
    assert max(measure_moves(users, held_out).values()) <= 1 + 1e-9


@pytest.mark.filterwarnings("error")
@settings(max_examples=30)
@given(users=st.lists(a_user(), min_size=1, max_size=3))
def test_among_few_raters_no_unit_moves_any_sum_past_its_sensitivity(users):
    assert max(measure_moves(users, False, raters=(3, 2)).values()) <= 1 + 1e-9


def test_few_raters_pay_for_an_initial_gradient_and_not_for_clusters():
    taste, chosen = np.eye(100)[:1], trials.build_trial_settings(BY_RATER)
    with_start, without = [], []
    for seed in range(8):
        made = trials.draw_releases(chosen, voted(taste, [40], 20, seed), seeded(seed))
        assert "basis" not in made["pca"] and made["cluster"]["shares"].tolist() == [1]
        with_start.append(cosines(made, taste))
        for stage in ("pca", "cluster"):
            del made[stage]["gradient"]
        events, run = budget.plan_events(chosen)["reward"], TUNED.build_releases(chosen)[-1].run
        made["reward"] = run(
            ReleaseJob(chosen, made, {e.name: Gaussian(e, seeded(seed + 99)) for e in events})
        )
        without.append(cosines(made, taste))
    assert np.mean(with_start) > np.mean(without) + 0.04


def test_a_reward_that_only_memorises_is_not_reported_to_agree():
    chosen = trials.build_trial_settings({"privacy.epsilon": 20})
    features = voted(np.eye(200)[:1], [300], 1, slips=0.5)
    reward = trials.draw_releases(chosen, features, seeded())["reward"]
    assert np.mean(features["differences"] @ reward["weights"][0, :200] > 0) > 0.75
    assert reward["calibration"][0] < 0.56 and reward["leaves_one_out"]


def test_a_heavy_rater_reaches_each_bound_and_the_holdout_trains_nothing():
    heavy = [np.tile(np.eye(WIDTH)[0], (1000, 1))]
    training, held = measure_moves(heavy, held_out=False), measure_moves(heavy, held_out=True)
    assert training.pop("holdout") == 0 and min(training.values()) > 0.7
    assert held.pop("holdout") > 0.7 and max(held.values()) < 1e-9


@pytest.mark.parametrize("epsilon", [0.01, 2, 100])
@pytest.mark.parametrize("changes", [{}, BY_RATER, {**BY_RATER, "data.holdout": 0.1}])
def test_the_shares_use_the_whole_budget_and_no_more(epsilon, changes):
    chosen = trials.build_trial_settings({**changes, "privacy.epsilon": epsilon})
    events = [event for stage in budget.plan_events(chosen).values() for event in stage]
    assert 0.995 * epsilon < compute_epsilon(events, chosen.privacy.delta) <= epsilon


@pytest.mark.parametrize(
    "changes", [{"privacy.unit": "record"}, {"data.user_column": "patient"}, {"cluster.count": 1}]
)
def test_clusters_get_no_share_unless_the_rater_is_the_unit(changes):
    events = budget.plan_events(trials.build_trial_settings({**BY_RATER, **changes}))
    assert events["cluster"] == [] and [event.name for event in events["pca"]] == ["unit_count"]


@pytest.mark.parametrize("other", [-np.eye(20)[0], np.eye(20)[1]], ids=["opposite", "unrelated"])
@pytest.mark.parametrize("seed", range(3))
def test_two_clusters_and_their_shares_come_through_at_user_level_epsilon_2(other, seed):
    tastes = np.array([np.eye(20)[0], other])
    made = trials.draw_releases(
        trials.build_trial_settings(BY_RATER), voted(tastes, [600, 400], 20, seed), seeded(seed)
    )
    assert made["reward"]["shares"] == pytest.approx([0.6, 0.4], abs=0.05)
    assert cosines(made, tastes).min() > 0.9


@pytest.mark.parametrize("votes", [1, 2, 20])
@pytest.mark.parametrize("noisy", [True, False])
def test_raters_who_differ_only_by_chance_stay_one_cluster(votes, noisy):
    taste = np.eye(20)[:1]
    features = voted(taste, [3000], votes, slips=0.3)
    made = trials.draw_releases(trials.build_trial_settings(BY_RATER), features, seeded(), noisy)
    assert made["reward"]["shares"].tolist() == [1] and cosines(made, taste)[0] > 0.9


@pytest.mark.parametrize("recipe", ["tuned", "paper"])
def test_shuffled_labels_give_50_percent(monkeypatch, recipe):
    monkeypatch.setattr(trials, "Noise", seeded)
    features = voted(np.eye(20)[:1], [1000], 8, slips=0.5)
    features |= {"chosen": features["differences"], "rejected": -features["differences"]}
    chosen = trials.build_trial_settings({**BY_RATER, "reward.recipe": recipe, "reward.steps": 50})
    points = trials.cross_validate(chosen, features, np.arange(8000) % 4)
    assert points[:, 0].mean() == pytest.approx(0.5, abs=0.02)


def test_a_taste_that_turns_with_the_requests_risk_is_learnt():
    features = voted(np.array([[1.0, 0, 0], [-1, 0, 0]]), [2000, 2000], 1, slips=0)
    features["angles"] = np.repeat([-0.5, 0.5], 2000)
    made = trials.draw_releases(trials.build_trial_settings({}), features, seeded())
    margins = Rewards({}, made["reward"], {}, TUNED).compute_margins(features)
    assert (margins > 0).mean() > 0.9


@pytest.mark.parametrize("sharpness", [0, 2, 8])
def test_confidence_is_calibrated_on_new_votes(sharpness):
    def draw(count, rng):
        rows = rng.normal(size=(count, 100)) / 10
        return rows * np.where(rng.random(count) < expit(5 * sharpness * rows[:, 0]), 1, -1)[:, None]

    rng = np.random.default_rng(0)
    made = trials.draw_releases(
        trials.build_trial_settings({}), features_of(draw(6000, rng), np.arange(6000)), seeded()
    )
    margins = draw(20_000, rng) @ made["reward"]["weights"][0, :100]
    claimed = expit(made["reward"]["slope"] * np.abs(margins)).mean()
    assert -0.07 < claimed - (margins > 0).mean() < 0.025


def test_the_noise_that_shrinking_assumes_is_the_noise_in_the_weights():
    nobody, mechanism = np.empty(0, np.int64), Gaussian(GaussianEvent("x", 9, 12), seeded())
    gradients = Gradients(np.empty((0, 2000)), np.empty((0, 2)), nobody, nobody)
    descent = Descent(np.array([100.0, 4000.0]), 4000, mechanism.event)
    for share in [0.8] * 6 + [1] * 6:
        descent.step(gradients.noisy(descent.weights, nobody > 0, L2_CLIP_NORM, mechanism), share)
    assert descent.average_weights().var(axis=1) == pytest.approx(descent.compute_noise_variances(), rel=0.08)


def test_a_noisy_cluster_leans_on_the_shared_reward_and_keeps_its_own_taste():
    rng, truth = np.random.default_rng(0), np.zeros((2, 400))
    truth[:, 0], truth[:, 1] = [3, -3], 10
    variances = np.array([0.01, 1.0])
    noisy = truth + np.sqrt(variances)[:, None] * rng.normal(size=truth.shape)
    result = shrink_toward_shared(noisy, variances, np.array([0.9, 0.1]), np.eye(200)[:, :1])
    assert result[:, 0] == pytest.approx(noisy[:, 0])
    assert np.linalg.norm(result[1] - truth[1]) < np.linalg.norm(noisy[1] - truth[1]) / 3


@pytest.mark.parametrize("count", [0, 1, 2, 3])
@pytest.mark.parametrize("changes", [{}, BY_RATER])
def test_tiny_data_gives_a_usable_release_that_claims_nothing(count, changes):
    features = features_of(np.full((count, WIDTH), np.nan if count == 2 else 0.3), np.arange(count))
    reward = trials.draw_releases(trials.build_trial_settings(changes), features, seeded())["reward"]
    assert np.isfinite(reward["weights"]).all() and reward["shares"].sum() == 1 and reward["slope"] == 0


def test_a_noisy_rates_interval_covers_the_truth():
    rng, noise, covered = np.random.default_rng(0), seeded(), []
    for _ in range(400):
        points = (rng.random((200, 1)) < 0.7) * 1.0
        (wins,), sigma = noisy_wins(points, np.arange(200), Gaussian(GaussianEvent("x", 10), noise))
        rate, error = estimate_win_rate(wins, sigma)
        covered.append(abs(rate - 0.7) < 1.96 * error)
    assert 0.93 < np.mean(covered) < 0.995


def test_a_tie_counts_half_and_clusters_count_by_their_shares():
    margins, lengths = np.array([[1.0, -1], [0, 0], [-1, -1]]), np.array([[9, 10], [5, 5], [10, 2]])
    expected = [[0.6, 0, 0.6], [0.5, 0.5, 0.5], [0, 1, np.nan]]
    np.testing.assert_allclose(tabulate_agreement(margins, np.array([0.6, 0.4]), lengths), expected)


def test_the_holdout_takes_whole_units_whoever_else_is_there():
    pairs = [{"user": str(n // 3), "chosen": "a", "rejected": "b"} for n in range(3000)]

    def held(first):
        return split_off_holdout({"rows": np.arange(first, 3000)}, pairs[first:], 0.2)["held.rows"]

    assert len(held(0)) / 3000 == pytest.approx(0.2, abs=0.04)
    assert set(np.bincount(held(0) // 3)) == {0, 3} and held(300).tolist() == [n for n in held(0) if n >= 300]


def test_the_holdouts_noise_is_what_was_charged():
    event, noise = GaussianEvent("holdout", 5), seeded()
    drawn = [noisy_wins(np.empty((0, 3)), np.empty(0, np.int64), Gaussian(event, noise)) for _ in range(400)]
    assert np.std([wins for wins, _ in drawn]) == pytest.approx(drawn[0][1], rel=0.05)
    assert drawn[0][1] == pytest.approx(5 * np.sqrt(3))


def with_longer_picks(features, share):
    picks_longer = features["units"] % 100 < 100 * share
    return features | {"lengths": np.where(picks_longer[:, None], [9, 4], [4, 9])}


def test_the_length_rule_is_released_with_noise_and_pooled_over_batches():
    settings, features = trials.build_trial_settings(BY_RATER), voted(np.ones((1, 8)), [2000], 2)
    made = trials.draw_releases(settings, with_longer_picks(features, 0.7), seeded())
    first, error = made["reward"]["longer_wins"]
    assert first == pytest.approx(0.7, abs=0.02) and first != 0.7 and 0.011 < error < 0.02
    made = trials.draw_batch_update(settings, made, with_longer_picks(features, 0.5), seeded(1))
    assert made["reward"]["longer_wins"][0] == pytest.approx(0.6, abs=0.025)
