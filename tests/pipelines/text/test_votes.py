"""Top-Q votes, their noise, and what is made of them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from table_helpers import seeded
from text_helpers import only, points, settings_with

from hushtune.base.errors import Refused
from hushtune.pipelines.text import quality, steering
from hushtune.pipelines.text.points import MAX_LENGTH, RADIUS, Points, quantize_embeddings
from hushtune.pipelines.text.recipes.wasp import private, ranking, selection
from hushtune.pipelines.text.recipes.wasp.private import CentralVoters
from hushtune.pipelines.text.settings import Votes
from hushtune.pipelines.text.steering import Tally
from hushtune.privacy.mechanisms.allowance import Allowance


def tally_of(voters, pool, rule):
    return private.tally_votes(voters, pool, rule).total.reshape(-1, len(pool.labels))


def test_the_tally_is_that_of_sorting_each_records_own_label(monkeypatch):
    monkeypatch.setattr(ranking, "PRODUCT_CELLS", 700)
    monkeypatch.setattr(ranking, "SCANNED_CELLS", 90)
    voters, pool, expected = points(200, labels=4), points(60, 1, labels=3), np.zeros((2, 60))
    for vector, label in zip(voters.vectors.astype(int), voters.labels, strict=True):
        own = np.flatnonzero(pool.labels == label)
        for side, sign in enumerate((-1, 1)):
            first = own[np.argsort(sign * (pool.vectors[own] @ vector), kind="stable")][:8]
            expected[side, first] += 0.5 ** np.arange(len(first))
    assert np.allclose(tally_of(voters, pool, Votes()), expected)


@given(
    st.integers(0, 99),
    st.integers(1, 12),
    st.sampled_from([1, 3, 8]),
    st.booleans(),
    st.sampled_from([None, 3]),
)
def test_a_unit_moves_the_tally_by_its_own_votes_and_no_more(seed, candidates, top, furthest, users):
    """With one dimension every distance is a tie."""
    width, rule = 1 + seed % 3, Votes(top=top, furthest=furthest)
    voters, pool = points(40, seed, 2, users, width), points(candidates, seed + 1, 2, width=width)
    own = voters.units == voters.units[0]
    moved = tally_of(voters, pool, rule) - tally_of(only(voters, ~own), pool, rule)
    assert np.allclose(moved, tally_of(only(voters, own), pool, rule))
    assert np.linalg.norm(moved) <= private.tally_votes(voters, pool, rule).l2_sensitivity + 1e-9


def test_the_bound_is_reached_by_a_record_and_by_a_user():
    for voters in (points(1), points(1000, users=1)):
        assert np.linalg.norm(tally_of(voters, points(30, 1), Votes())) == pytest.approx(1.633, abs=1e-3)


def test_a_vector_that_is_no_number_or_too_long_becomes_zero():
    assert not quantize_embeddings(np.array([[np.nan, 0], [np.inf, 0], [9, 9]], np.float32)).any()


def test_rounding_makes_no_vector_too_long_for_exact_similarities():
    # Each coordinate is rounded up to 1, which doubles the length.
    wide = np.full((1, MAX_LENGTH**2 + 1), 0.5001 / RADIUS, np.float32)
    assert not quantize_embeddings(wide).any() and quantize_embeddings(wide[:, 1:]).all()


@pytest.mark.parametrize("own_label", [0, 1])
@pytest.mark.parametrize(
    "change",
    [
        {"vectors": np.full((3, 8), 1449, np.int16)},
        {"vectors": np.full((3, 8), 0.1)},
        {"vectors": np.zeros((3, 7), np.int16)},
        {"vectors": np.zeros((2, 8), np.int16)},
        {"labels": np.full(3, -1)},
    ],
)
def test_a_site_refuses_an_unsound_pool_whatever_its_own_texts(change, own_label):
    worker = object.__new__(private.VotingWorker)
    worker.settings, worker.points = settings_with(), points(5)._replace(labels=np.full(5, own_label))
    pool = points(3, 1)._asdict()
    assert worker.total(pool).total.any() == (own_label == 0)
    with pytest.raises(Refused, match="It was sent candidates"):
        worker.total(pool | change)


@pytest.mark.parametrize(("rule", "sigma"), [({}, 3.531), ({"top": 1, "furthest": False}, 2.162)])
def test_the_noise_is_the_exact_gaussians_and_a_fifth_round_is_refused(rule, sigma):
    settings, pool = settings_with(votes=rule), points(5000)
    voting = CentralVoters(
        points(0), settings.votes, Allowance(private.calibrate_release_events(settings)["votes"][0], seeded())
    )
    voting.debit_stored_round()
    for number in (2, 3, 4):
        tally, _ = voting.vote(number, pool)
        assert tally.sigma == pytest.approx(sigma, abs=0.002) and tally.votes.std() == pytest.approx(
            sigma, rel=0.04
        )
    with pytest.raises(RuntimeError, match="more than was charged"):
        voting.vote(5, pool)


POOL = [{"label": "", "generator": number % 2, "text": str(number)} for number in range(100)]


def test_a_negative_sum_reverses_no_ranking():
    noisy = np.array([np.arange(100.0) - 500, -np.arange(100.0) - 500])
    examples = selection.select_examples("", POOL, Tally(noisy, 3), 2)
    assert [[text["text"] for text in some] for some in (examples.good, examples.bad)] == [
        ["99", "98"],
        ["0", "1"],
    ]
    assert selection.select_best_voted(POOL, Tally(noisy, 3), 0.03) == POOL[97:]


@pytest.mark.parametrize("mean", [-1, -1e-9, 0, 1e-9])
def test_a_sum_near_zero_leaves_the_weights_equal(mean):
    tally = Tally(np.array([np.tile([1.0, -1.0], 50) + mean]), 3.5)
    assert steering.compute_generator_weights(settings_with(), POOL, tally) == pytest.approx(
        [0.5, 0.5], abs=1e-6
    )


def test_weights_follow_the_votes_as_far_as_the_noise_and_the_costs_allow():
    def second(sigma, **weights):
        return steering.compute_generator_weights(
            settings_with(weights=weights), POOL, Tally(np.array([[0.0, 4.0] * 50]), sigma)
        )[1]

    assert second(1) > 0.99 and 0.5 < second(100) < 0.55 and second(1, temperature=None) == 0.5
    assert second(1, temperature=None, thrift=1) == pytest.approx(0.1)


@given(st.integers(0, 500), *[st.lists(st.floats(0.001, 1), min_size=1, max_size=6)] * 2)
def test_quotas_add_up_by_label_and_by_generator(size, labels, weights):
    labels, weights = (np.array(shares) / sum(shares) for shares in (labels, weights))
    quotas = steering.compute_quotas(size, labels, weights)
    assert quotas.sum() == size and quotas.min() >= 0
    assert (
        abs(quotas.sum(axis=1) - size * labels).max() < 1
        and abs(quotas.sum(axis=0) - size * weights).max() < 2
    )


def test_the_distance_is_frechets():
    from scipy.linalg import sqrtm

    one, other = points(300), only(points(400, 1), points(400, 1).vectors[:, 0] > 0)
    a, b = (some.vectors / 2048 for some in (one, other))
    s, t = np.cov(a.T, bias=True), np.cov(b.T, bias=True)
    expected = np.sum((a.mean(0) - b.mean(0)) ** 2) + np.trace(s + t - 2 * sqrtm(s @ t).real)
    assert quality.compute_frechet_distance(one, other) == pytest.approx(expected)


def test_accuracy_is_that_of_a_classifier_that_learnt_from_the_first_texts():
    train = [{"text": "my dog", "label": "pets"}, {"text": "my loan", "label": "money"}]
    test = [*train, {"text": "two dogs", "label": "pets"}, {"text": "loans", "label": "pets"}]
    assert (
        quality.measure_accuracy(train, test, ["text"])
        == 0.75
        == quality.measure_accuracy(train[:1], test, ["text"])
    )


def test_the_votes_decide_which_texts_are_strays():
    angles = np.array([0.0, 0.1, 1.4, 1.5, 3.0])
    vectors = quantize_embeddings(np.stack([np.cos(angles), np.sin(angles)], axis=1).astype(np.float32))
    points = Points(vectors, np.array([0, 0, 0, 1, 1]), np.arange(5))
    for voted, expected in ((3, [2]), (4, [3])):
        votes = np.zeros((1, 5))
        votes[0, [0, voted]] = 50
        assert np.flatnonzero(selection.find_strays(points, Tally(votes, 1.0))).tolist() == expected
