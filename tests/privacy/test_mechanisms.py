"""The paper's releases: sensitivity on neighbouring inputs, the noise that is added, and what is learnt."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from opacus import GradSampleModule
from opacus.optimizers import DPOptimizer
from privacy_helpers import WIDTH, Probe, a_user
from scipy import stats
from scipy.special import expit

from hushtune.engine.jobs import ReleaseJob
from hushtune.pipelines.preferences import budget
from hushtune.pipelines.preferences.recipes.paper import kmeans, private, stages
from hushtune.pipelines.preferences.recipes.projection import project_rows
from hushtune.pipelines.preferences.settings import Reward, Settings
from hushtune.privacy.events import GaussianEvent
from hushtune.privacy.mechanisms.dp_sgd import SampledRows, noisy_gradient
from hushtune.privacy.mechanisms.gaussian import Gaussian
from hushtune.privacy.mechanisms.moments import noisy_second_moment
from hushtune.privacy.mechanisms.sums import noisy_counts, noisy_sums
from hushtune.privacy.noise import Noise

CLUSTERS = 4
RNG = np.random.default_rng(0)
BASIS = np.linalg.qr(RNG.normal(size=(WIDTH, 3)))[0]
CENTRES = kmeans.make_initial_centres(CLUSTERS, 3)
WEIGHTS = 3 * RNG.normal(size=(CLUSTERS, 3))


def gradient(rows, units, mechanism):
    projected = project_rows(rows, BASIS)
    slots = kmeans.assign_to_nearest(projected, CENTRES)
    gradients = -expit(-np.einsum("np,np->n", projected, WEIGHTS[slots]))[:, None] * projected
    return SampledRows(slots, units, CLUSTERS).noisy_gradient(gradients.__getitem__, 0.5, mechanism)


def histogram(rows, units, mechanism):
    return noisy_counts(
        kmeans.assign_to_nearest(project_rows(rows, BASIS), CENTRES), units, CLUSTERS, mechanism
    )


# Each goes from raw differences, as the stage does.
QUERIES = {
    "second_moment": noisy_second_moment,
    "lloyd_step": lambda rows, units, m: private.run_lloyd_step(project_rows(rows, BASIS), units, CENTRES, m),
    "histogram": histogram,
    "gradient": gradient,
}


def stretch(query, users):
    """How far the last user moves the sum, as a multiple of the claimed sensitivity."""
    probes = []
    for present in (users, users[:-1]):
        rows = np.concatenate([np.empty((0, WIDTH)), *present])
        units = np.repeat(np.arange(len(present)), [len(user) for user in present]).astype(np.int64)
        probes.append(Probe())
        QUERIES[query](rows, units, probes[-1])
    return np.linalg.norm(probes[0].total - probes[1].total) / probes[0].claimed


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("query", QUERIES)
@given(users=st.lists(a_user(), min_size=1, max_size=4))
def test_no_unit_moves_a_sum_past_its_sensitivity(query, users):
    assert stretch(query, users) <= 1 + 1e-9


@pytest.mark.parametrize("query", QUERIES)
def test_a_user_with_1000_rows_over_all_clusters_reaches_the_bound_and_no_more(query):
    spread = np.random.default_rng(1).normal(size=(1000, WIDTH))
    assert len(set(kmeans.assign_to_nearest(project_rows(spread, BASIS), CENTRES))) == CLUSTERS
    assert 0.3 < stretch(query, [spread]) <= 1 + 1e-9
    assert max(stretch(query, [np.tile(row, (1000, 1))]) for row in spread[:5]) == pytest.approx(1)


def test_a_row_in_no_slot_adds_nothing():
    slots, units = np.array([0, -1, 2]), np.ones(3, np.int64)
    assert noisy_sums(np.ones((3, 1)), slots, units, 2, 1, Probe()).tolist() == [[1], [0]]


def test_a_unit_cannot_bring_several_gradients():
    with pytest.raises(ValueError, match="longer"):
        noisy_gradient(Probe(), ["unit"], lambda units: np.ones((50, 1)), 1, 1)


def mechanism(multiplier, count=1, rate=1.0, seed=0):
    return Gaussian(GaussianEvent("x", multiplier, count, rate), Noise(np.random.default_rng(seed).bytes))


NOBODY = np.empty(0, np.int64)


def pca_noise():
    return np.concatenate(
        [np.diag(noisy_second_moment(np.empty((0, 50)), NOBODY, mechanism(3, seed=s))) for s in range(40)]
    )


def lloyd_noise():
    """One heavy cluster at the origin: its centre is the noise over its count."""
    centre = private.run_lloyd_step(
        np.zeros((2000, 2000)), np.arange(2000), np.zeros((1, 2000)), mechanism(3)
    )
    return centre[0] * 2000 / np.sqrt(2)


def histogram_noise():
    return noisy_counts(NOBODY, NOBODY, 2000, mechanism(3))


def gradient_noise():
    settings = Reward(steps=1, epochs=1, learning_rate=1, l2_clip_norm=0.5)
    return (
        private.train_dp_sgd(np.empty((0, 1000)), NOBODY, NOBODY, np.ones(2), settings, mechanism(3)).ravel()
        / 0.5
    )


@pytest.mark.parametrize("noise_of", [pca_noise, lloyd_noise, histogram_noise, gradient_noise])
def test_each_mechanism_adds_the_charged_noise_even_to_nothing(noise_of):
    drawn = noise_of()
    fits = {factor: stats.kstest(drawn, "norm", (0, 3 * factor)).pvalue > 1e-3 for factor in (0.7, 1, 1.3)}
    assert fits == {0.7: False, 1: True, 1.3: False}


def test_a_step_equals_opacus_on_the_same_batch_and_noise(monkeypatch):
    rows = np.random.default_rng(2).normal(size=(9, 3)) * np.linspace(0.1, 3, 9)[:, None]
    drawn = mechanism(1.1, 2, seed=5)
    noises = [drawn.add_noise(np.zeros((1, 3)), 0.7) for _ in range(2)]
    settings = Reward(steps=2, epochs=2, learning_rate=0.1, l2_clip_norm=0.7)
    ours = private.train_dp_sgd(
        rows, np.zeros(9, int), np.arange(9), np.array([4.0]), settings, mechanism(1.1, 2, seed=5)
    )

    layer = torch.nn.Linear(3, 1, bias=False).double()
    torch.nn.init.zeros_(layer.weight)
    model = GradSampleModule(layer)
    optimizer = DPOptimizer(
        torch.optim.SGD(model.parameters(), lr=0.1),
        noise_multiplier=1.1,
        max_grad_norm=0.7,
        expected_batch_size=4,
    )
    monkeypatch.setattr(
        "opacus.optimizers.optimizer._generate_noise", lambda **_: torch.tensor(noises.pop(0))
    )
    for _ in range(2):
        optimizer.zero_grad()
        torch.nn.functional.softplus(-model(torch.tensor(rows, requires_grad=True))).mean().backward()
        optimizer.step()
    np.testing.assert_allclose(ours, layer.weight.detach().numpy(), atol=1e-6)


def test_a_sampled_user_brings_all_their_rows_and_only_theirs():
    units, batches, steps = np.array([5, 2, 5, 9, 2, 5]), [], mechanism(1, 400, 0.25)

    def gradients_of(rows):
        batches.append(units[rows])
        return np.ones((len(rows), 2))

    for _ in range(400):
        SampledRows(np.zeros(6, int), units, 1).noisy_gradient(gradients_of, 1, steps)
    counts = np.array([[(batch == user).sum() for user in (2, 5, 9)] for batch in batches])
    assert [set(column) for column in counts.T] == [{0, 2}, {0, 3}, {0, 1}]
    assert (counts > 0).mean() == pytest.approx(0.25, abs=0.04)


def run_releases(differences, units):
    settings = Settings.model_validate(
        {
            "data": {"name": "x", "private": "a", "prompts": "b"},
            "privacy": {"epsilon": 2},
            "pca": {"dimensions": 3},
            "reward": {"recipe": "paper", "steps": 200},
        }
    )
    noise, made = (
        Noise(np.random.default_rng(1).bytes),
        {"embed": {"differences": differences, "units": units}},
    )
    for stage in stages.build_releases(settings):
        name = stage.name
        mechanisms = {event.name: Gaussian(event, noise) for event in budget.plan_events(settings)[name]}
        made[name] = stage.run(ReleaseJob(settings, made, mechanisms))
        assert [m.used for m in mechanisms.values()] == [m.event.count for m in mechanisms.values()]
    return made


@pytest.mark.parametrize("count", [0, 1, 2, 3])
def test_tiny_data_uses_the_same_shares_and_gives_a_usable_release(count):
    made = run_releases(np.full((count, WIDTH), np.nan if count == 2 else 0.3), np.arange(count))
    assert np.isfinite(made["reward"]["weights"]).all()
    assert made["reward"]["shares"].sum() == pytest.approx(1)


def test_two_tastes_and_their_shares_come_through_at_epsilon_2():
    rng = np.random.default_rng(3)
    tastes = np.eye(WIDTH)[:2]
    differences = np.repeat(tastes, [7000, 3000], axis=0) + 0.02 * rng.normal(size=(10000, WIDTH))
    made = run_releases(differences, np.arange(10000))
    learnt = made["reward"]["weights"] @ made["pca"]["basis"].T
    cosines = learnt @ tastes.T / np.linalg.norm(learnt, axis=1, keepdims=True)
    assert made["reward"]["shares"] @ (cosines > 0.9) == pytest.approx([0.7, 0.3], abs=0.05)


def test_small_clusters_are_dropped_by_their_noisy_size():
    assert kmeans.compute_cluster_shares(np.array([600.0, 300, 100, -20, 0])) == pytest.approx(
        [2 / 3, 1 / 3, 0, 0, 0]
    )
    assert kmeans.compute_cluster_shares(np.array([-5.0, -9])).sum() == 1
