"""The sparse vector technique, and the count of changed ids that a schedule puts to it."""

import math
import random
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from hushtune.privacy.accounting import gaussian_delta
from hushtune.privacy.boundary import signatures
from hushtune.privacy.mechanisms import sparse_vector
from hushtune.privacy.mechanisms.sparse_vector import AboveThreshold
from hushtune.privacy.noise import Noise


def seeded():
    return Noise(np.random.default_rng(0).bytes)


def test_the_noise_is_geometric_at_its_scale_and_a_smaller_scale_would_show():
    noise = seeded()
    counts = np.bincount(np.minimum([noise.geometric(10) for _ in range(2000)], 20))

    def fit(scale):
        tails = np.exp(-np.arange(21) / scale)
        return chisquare(counts, 2000 * (tails - np.append(tails[1:], 0))).pvalue

    assert fit(10) > 0.01 and fit(7) < 1e-6


class Scripted:
    """Stands in for the sampler, to find the noise at which an answer turns."""

    def __init__(self, value):
        self.value, self.scales = value, set()

    def geometric(self, scale):
        self.scales.add(scale)
        return self.value


def chances(counts, epsilon):
    """The exact chance that each count gets the first yes, and that none does."""
    probe = Scripted(0)
    check = AboveThreshold.start(epsilon, probe)
    lowest = next(count for count in range(1000) if check.is_above(count))
    (scale,) = probe.scales
    thresholds = np.arange(2000)
    running = np.exp(-thresholds / scale) * (1 - math.exp(-1 / scale))
    found = []
    for count in counts:
        yes = np.exp(-np.maximum(lowest + thresholds - count, 0) / scale)
        found.append(running @ yes)
        running = running * (1 - yes)
    return np.array([*found, running.sum()])


@given(st.lists(st.tuples(st.integers(0, 80), st.integers(-1, 1)), min_size=1, max_size=8))
def test_no_neighbouring_counts_change_an_outcomes_chance_by_more_than_epsilon(pairs):
    one, other = chances([c for c, _ in pairs], 0.5), chances([c + change for c, change in pairs], 0.5)
    assert np.abs(np.log(one / other)).max() <= 0.5 + 1e-9


def test_the_answer_follows_both_noises_and_false_alarms_are_as_rare_as_stated():
    limit = sparse_vector.threshold(0.1)
    assert AboveThreshold(0.1, 5, Scripted(5)).is_above(limit)
    assert not AboveThreshold(0.1, 6, Scripted(5)).is_above(limit)
    assert chances([0], 0.1)[0] <= sparse_vector.FALSE_ALARM_RATE and chances([400], 0.1)[0] > 0.99


@pytest.mark.parametrize("epsilon", [0.005, 0.1, 2])
def test_the_charged_curve_covers_pure_dp_and_is_tight(epsilon):
    mu, grid = 1 / sparse_vector.build_event("check", epsilon).noise_multiplier, np.linspace(0, epsilon, 50)
    randomised_response = (math.exp(epsilon) - np.exp(grid)) / (1 + math.exp(epsilon))
    assert (gaussian_delta(mu, grid) >= randomised_response).all()
    assert gaussian_delta(0.99 * mu, 0) < randomised_response[0]


def signed(units):
    records = [{"user": user, "vote": str(vote)} for user, votes in units.items() for vote in votes]
    return signatures.sign_units(b"key", [record["user"].encode() for record in records], records, "user")


def compared(used, new, in_file=()):
    return signatures.compare(signed(used), signed(new), {user.encode() for user in in_file})


VOTES = st.lists(st.integers(0, 3), min_size=1, max_size=4)
IDS = st.sampled_from(["1", "01", "001", "2", "02", "a", "A", "b"])


@given(st.dictionaries(IDS, st.tuples(VOTES, st.sampled_from(["new", "gone", "here"])), min_size=1))
def test_one_unit_moves_the_count_by_at_most_one(units):
    def count(some):
        used, new = ({u: v for u, (v, kind) in some.items() if (kind == "new") == n} for n in (False, True))
        return signatures.estimate_changed_ids(
            compared(used, new, [u for u, (_, kind) in some.items() if kind != "gone"])
        )

    for user in units:
        assert abs(count(units) - count({u: units[u] for u in units if u != user})) <= 1


@pytest.mark.parametrize("kinds", [10, 1000, 10_000, 10**9])
@pytest.mark.parametrize("newcomers", [300, 3000])
def test_strangers_pass_however_common_their_records_are(kinds, newcomers):
    rng = random.Random(0)
    used, new = (
        {f"{s}{n}": [rng.randrange(kinds)] for n in range(c)} for s, c in (("u", 3000), ("n", newcomers))
    )
    found = compared(used, new)
    assert signatures.estimate_changed_ids(found) < 50 and not signatures.is_beyond_chance(found)


@pytest.mark.parametrize("kinds", [1000, 10**9])
def test_renamed_units_are_counted(kinds):
    rng = random.Random(0)
    used = {f"u{n}": [rng.randrange(kinds)] for n in range(3000)}
    found = compared(used, {f"n{user}": votes for user, votes in used.items()})
    distinct = len(Counter(vote for (vote,) in used.values()))
    assert signatures.estimate_changed_ids(found) == distinct and signatures.is_beyond_chance(found)


@pytest.mark.parametrize(
    ("one", "other"), [("00865", "865.0"), ("0", "0.00"), ("1,50", "1.5"), ("TRUE", "true"), ("NA", "")]
)
def test_values_are_compared_as_parsed(one, other):
    assert signatures.normalize_value(one) == signatures.normalize_value(other)
    assert len(set(map(signatures.normalize_value, ["1", "10", "0.1", "-1", "1.01", "one"]))) == 6
