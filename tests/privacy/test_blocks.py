"""Working in blocks, on threads or in compiled loops gives what the plain formula gives."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from privacy_helpers import Probe
from scipy.special import expit

from hushtune.base.formats import encode_arrays, map_arrays
from hushtune.pipelines.preferences.benchmark import trials
from hushtune.pipelines.preferences.recipes.tuned import clusters
from hushtune.privacy import blocks
from hushtune.privacy.mechanisms import bradley_terry, clipping
from hushtune.privacy.noise import Noise
from hushtune.privacy.rows import normalize_rows

UNITS = st.lists(st.integers(0, 30) | st.just(3), max_size=120).map(lambda units: np.array(units, np.int64))


def rows_for(units):
    rows = np.random.default_rng(len(units)).normal(size=(len(units), 4))
    rows[::7] *= 1000
    rows[1::13], rows[2::17], rows[3::19] = np.nan, 1e200, 0
    return rows


@given(UNITS)
def test_small_blocks_change_no_sum(units):
    rows, slots = rows_for(units), np.arange(len(units)) % 3

    def sums():
        return (
            clipping.clipped_sums(rows, slots, units, 3, 0.5).total,
            clipping.clipped_second_moment(rows, units).total,
            clipping.clipped_cross_moment(rows, units).total,
            clusters.project_rater_tastes(rows, units, np.eye(4)[:, :2]),
        )

    at_once = sums()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "BLOCK_NUMBERS", 1)
        for expected, in_blocks in zip(at_once, sums(), strict=True):
            np.testing.assert_allclose(in_blocks, expected, atol=1e-9)


@given(UNITS)
def test_the_compiled_gradient_is_the_clipped_sum_of_the_plain_ones(units):
    rng, rows = np.random.default_rng(0), rows_for(units)
    scales, weights = rng.normal(size=(len(rows), 2)), rng.normal(size=(3, 8)) / 100
    slots, active = units % 3, rng.random(len(rows)) < 0.8
    votes = np.hstack([scale[:, None] * normalize_rows(rows) for scale in scales.T])
    plain = (active * expit(-np.einsum("nd,nd->n", votes, weights[slots])))[:, None] * votes
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bradley_terry, "_BLOCK_ROWS", 2)
        total = bradley_terry.Gradients(rows, scales, slots, units).noisy(weights, active, 0.5, Probe())
    np.testing.assert_allclose(total, clipping.clipped_sums(plain, slots, units, 3, 0.5).total, atol=1e-9)


@pytest.mark.parametrize(("recipe", "unit"), [("paper", "record"), ("tuned", "record"), ("tuned", "user")])
def test_the_releases_never_hold_all_the_rows(tmp_path, recipe, unit):
    rng, count = np.random.default_rng(0), 200_000
    units = np.arange(count) if unit == "record" else rng.integers(5000, size=count)
    features = {"differences": rng.random((count, 256), np.float32) - 0.5, "units": units}
    features |= {
        "angles": np.zeros(count),
        "calibrating": units % 5 == 0,
        "lengths": np.ones((count, 2), np.int64),
    }
    (tmp_path / "f").write_bytes(encode_arrays(features))
    changes = {
        "reward.recipe": recipe,
        "privacy.unit": unit,
        "tuned.steps": 2,
        "reward.steps": 20,
        "pca.dimensions": 4,
    }
    trials.draw_releases(
        settings := trials.build_trial_settings(changes), {n: f[:9] for n, f in features.items()}, Noise()
    )
    tracemalloc.start()
    try:
        trials.draw_releases(settings, map_arrays(tmp_path / "f"), Noise())
        assert tracemalloc.get_traced_memory()[1] < features["differences"].nbytes / 2
    finally:
        tracemalloc.stop()
