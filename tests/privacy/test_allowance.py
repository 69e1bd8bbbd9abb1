"""The mechanisms that share one charged event."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from table_helpers import allowance, seeded

from hushtune.base.errors import Refused
from hushtune.privacy.accounting import compute_epsilon
from hushtune.privacy.events import AllowanceEvent, GaussianEvent
from hushtune.privacy.mechanisms.allowance import Allowance, exponential_epsilon
from hushtune.privacy.mechanisms.gaussian import Gaussian


def is_gaussian(drawn, sigma):
    fits = [stats.kstest(drawn, "norm", (0, factor * sigma)).pvalue > 1e-3 for factor in (0.7, 1, 1.3)]
    return fits == [False, True, False]


def test_a_share_gets_the_noise_that_it_pays_for():
    assert is_gaussian(allowance(3).add_noise(np.full(20000, 5.0), 2, 0.25) - 5, 12)


@pytest.mark.parametrize("parts", [1, 4])
def test_the_parts_of_the_noise_add_up_to_the_whole(parts):
    drawn = [allowance(3, seed).add_part_of_noise(np.zeros(20000), 1, 1, parts) for seed in range(parts)]
    assert is_gaussian(sum(steps for steps, _ in drawn) * drawn[0][1], 3)


@pytest.mark.parametrize("share", [0.51, -0.1, float("nan")])
def test_it_gives_no_more_than_was_charged(share):
    (half := allowance()).exponential_choice(np.zeros(2), 1, 0.5)
    with pytest.raises(RuntimeError, match="more than was charged"):
        half.add_noise(np.zeros(1), 1, share)


def test_an_event_yields_one_allowance_and_nothing_else():
    Allowance.of(mechanism := Gaussian(AllowanceEvent("x", 1), seeded())).delegate()
    for again in (lambda: Allowance.of(mechanism), lambda: mechanism.add_noise(np.zeros(1), 1)):
        with pytest.raises(RuntimeError, match="more noisy sums"):
            again()
    with pytest.raises(RuntimeError, match="not charged as an allowance"):
        Allowance.of(Gaussian(GaussianEvent("x", 1), seeded()))


def test_choices_follow_the_exponential_mechanism_among_those_allowed():
    scores, trials, source = np.array([0.0, 2, 5, 50]), 4000, allowance(1 / np.sqrt(4000))
    chosen = np.bincount(
        [source.exponential_choice(scores, 2, 1 / trials, lambda n: n != 3) for _ in range(trials)]
    )

    def fits(factor):
        law = special.softmax(factor * exponential_epsilon(1) * scores[:3] / 4)
        return stats.chisquare(chosen, law * trials).pvalue > 1e-3

    assert fits(1) and not fits(0.7) and not fits(1.3)
    assert allowance().exponential_choice(scores, 1, 1, lambda n: False) is None


@given(st.floats(0.01, 4), st.floats(-8, 8))
def test_no_event_tells_a_choices_neighbours_apart_better_than_the_gaussian_does(mu, log_odds):
    def gap(start):
        return stats.norm.ppf(special.expit(start + exponential_epsilon(mu))) - stats.norm.ppf(
            special.expit(start)
        )

    assert gap(log_odds) <= mu + 1e-6
    assert gap(-exponential_epsilon(mu) / 2) == pytest.approx(mu)


def test_a_value_that_one_unit_holds_shows_as_rarely_as_was_charged():
    lone = dict.fromkeys(range(20000), 1)
    found, other = allowance(2, threshold_delta=0.02).thresholded_counts([{**lone, -1: 30}, {}], 1)
    assert 150 < len(found) < 250 and list(found) == sorted(found) and -1 in found and not other


def test_a_threshold_must_be_paid_for():
    with pytest.raises(RuntimeError, match="threshold"):
        allowance().thresholded_counts([{"a": 1}], 1)
    paid = AllowanceEvent("x", 4, threshold_delta=9e-7)
    assert compute_epsilon([paid], 1e-6) == pytest.approx(compute_epsilon([GaussianEvent("x", 4)], 1e-7))
    assert compute_epsilon([paid, paid], 1e-6) == np.inf


def test_an_event_keeps_its_kind_in_the_ledger():
    event = AllowanceEvent("x", 4, threshold_delta=1e-7)
    assert GaussianEvent.from_json(event.to_json()) == event != GaussianEvent("x", 4)
    with pytest.raises(Refused, match="Upgrade"):
        GaussianEvent.from_json({**event.to_json(), "kind": "gaussian-allowance/2"})
