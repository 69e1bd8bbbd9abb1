import os

import numpy as np
import pytest
from scipy import stats

from hushtune.privacy import noise as noise_module
from hushtune.privacy.events import GaussianEvent
from hushtune.privacy.mechanisms.gaussian import Gaussian
from hushtune.privacy.noise import Noise


def seeded(seed=0):
    return Noise(np.random.default_rng(seed).bytes)


@pytest.mark.parametrize(("multiplier", "sensitivity"), [(0.1, 1), (1, 1), (40, 0.3)])
def test_the_noise_is_gaussian_at_the_charged_scale(multiplier, sensitivity):
    drawn = (
        Gaussian(GaussianEvent("x", multiplier), seeded()).add_noise(np.full(20000, 3.3), sensitivity) - 3.3
    )

    def fits(factor):
        return stats.kstest(drawn, "norm", (0, factor * multiplier * sensitivity)).pvalue > 1e-3

    assert fits(1) and not fits(0.7) and not fits(1.3)


def test_the_sampler_is_exact_where_each_integer_can_be_counted(monkeypatch):
    monkeypatch.setattr(noise_module, "SIGMA", 2)
    drawn = np.clip(seeded().discrete_gaussian(400_000), -8, 8)
    support = np.arange(-40, 41)
    law = np.bincount(np.clip(support, -8, 8) + 8, np.exp(-(support**2) / 8))
    assert stats.chisquare(np.bincount(drawn + 8), law / law.sum() * len(drawn)).pvalue > 1e-3


def test_neighbouring_totals_come_out_on_one_grid():
    """Under the same noise, totals a hair apart give the very same floats: the low bits tell nothing."""
    first, second = (
        Gaussian(GaussianEvent("x", 1), seeded()).add_noise(np.full(100, total), 1) for total in (0.0, 1e-12)
    )
    assert np.array_equal(first, second)


def test_noise_too_wide_for_the_grid_carries_no_signal():
    first, second = (
        Gaussian(GaussianEvent("x", 1e7), seeded()).add_noise(np.full(100, total), 1) for total in (0.0, 1e9)
    )
    assert np.array_equal(first, second) and first.std() > 1e7


def test_by_default_noise_comes_from_the_system_and_ignores_seeds():
    def draw():
        np.random.seed(0)
        return Noise().discrete_gaussian(8).tolist()

    assert Noise()._entropy is os.urandom
    assert draw() != draw()


@pytest.mark.parametrize("rate", [0.004, 0.3, 0.95])
def test_poisson_sampling_has_the_charged_rate(rate):
    noise, population, rounds = seeded(), 50, 8000
    samples = [noise.poisson_sample(population, rate) for _ in range(rounds)]
    per_member = np.bincount(np.concatenate(samples), minlength=population)

    def fits(p):
        return stats.binomtest(int(per_member.sum()), population * rounds, p).pvalue > 1e-3

    assert fits(rate) and not fits(rate * 0.7)
    assert stats.chisquare(per_member).pvalue > 1e-3
    # A fixed batch size would have no variance.
    assert np.var([len(s) for s in samples]) == pytest.approx(population * rate * (1 - rate), rel=0.1)


def test_nobody_to_sample():
    assert len(seeded().poisson_sample(0, 0.5)) == 0


def test_no_more_sums_than_were_charged():
    mechanism = Gaussian(GaussianEvent("x", 1, count=1), seeded())
    mechanism.add_noise(np.zeros(1), 1)
    with pytest.raises(RuntimeError, match="more noisy sums"):
        mechanism.add_noise(np.zeros(1), 1)


def test_a_sample_is_good_for_one_sum():
    mechanism = Gaussian(GaussianEvent("x", 1, count=2, sampling_rate=0.5), seeded())
    mechanism.sample_units(10)
    mechanism.add_noise(np.zeros(1), 1)
    with pytest.raises(RuntimeError, match="fresh sample"):
        mechanism.add_noise(np.zeros(1), 1)


def test_a_sum_gets_no_second_sample():
    mechanism = Gaussian(GaussianEvent("x", 1, count=2, sampling_rate=0.5), seeded())
    for _ in range(2):
        mechanism.sample_units(10)
        with pytest.raises(RuntimeError, match="only one sample"):
            mechanism.sample_units(10)
        mechanism.add_noise(np.zeros(1), 1)
