"""The steering model against mbi's, the sensitivities on real neighbours, and what AIM finds."""

from itertools import combinations, product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from table_helpers import SCHEMA, allowance, stays

from hushtune.base.settings import validate
from hushtune.engine.jobs import draw_without_storing
from hushtune.pipelines.tables.cells.schema import parse_schema
from hushtune.pipelines.tables.generation.fitting import fit_model
from hushtune.pipelines.tables.marginals import pgm
from hushtune.pipelines.tables.marginals.descent import refit_model
from hushtune.pipelines.tables.marginals.measurements import Measurement, MeasurementSet, estimate_row_count
from hushtune.pipelines.tables.marginals.model import Model, expand_axes
from hushtune.pipelines.tables.marginals.workload import build_workload, list_target_pairs, weigh_candidates
from hushtune.pipelines.tables.recipes.aim import algorithm
from hushtune.pipelines.tables.recipes.aim.private import count_marginals
from hushtune.pipelines.tables.recipes.flaim import scaling
from hushtune.pipelines.tables.settings import Settings
from hushtune.privacy.mechanisms.marginals import (
    ExactMarginals,
    ModelMarginals,
    NoisyMarginals,
    compute_errors,
)
from hushtune.privacy.units import number_units

SIZES = (2, 3, 1, 4, 2, 3)
CLIQUES = [clique for width in (1, 2, 3) for clique in combinations(range(6), width)]


def random_model(cliques, seed=0, scale=2):
    rng = np.random.default_rng(seed)
    return Model(SIZES, {c: rng.normal(0, scale, [SIZES[column] for column in c]) for c in cliques})


@given(st.sets(st.sampled_from(CLIQUES), max_size=6), st.sampled_from([2, 500]))
def test_every_marginal_is_that_of_the_whole_joint(cliques, scale):
    model = random_model(cliques, scale=scale)
    logits = np.zeros(SIZES) + sum(expand_axes(table, c, range(6)) for c, table in model.potentials.items())
    joint = np.exp(logits - logits.max())
    for clique in CLIQUES:
        exact = joint.sum(axis=tuple(set(range(6)) - set(clique))) / joint.sum()
        np.testing.assert_allclose(model.marginal(clique), exact, atol=1e-9)


def test_the_steering_fit_agrees_with_mbis():
    truth, rng = random_model([(0, 1), (1, 3), (0, 3)], scale=0.7), np.random.default_rng(0)
    measured = [
        Measurement(
            c, 5000 * truth.marginal(c).ravel() + rng.normal(0, sigma, truth.count_cells(c)), sigma, ("a",)
        )
        for c, sigma in [
            ((0,), 9),
            ((1,), 9),
            ((3,), 9),
            ((0, 1), 20),
            ((1, 3), 5),
            ((0, 3), 10),
            ((0, 1), 10),
        ]
    ]
    schema = {str(n): {"type": "category", "values": list(range(size))} for n, size in enumerate(SIZES)}
    release = MeasurementSet(measured, {"schema": schema, "sites": ["a", "b"], "method": "flaim"})
    estimates, total = scaling.estimate_with_corrections(release)
    assert any(estimate.trust is not None for estimate in estimates)
    ours, theirs = (
        refit_model(Model(SIZES), estimates, total, 2000),
        fit_model(release, 20000, scaling.estimate_with_corrections),
    )
    theirs = Model(
        SIZES, {c: theirs[str(n)] for n, c in enumerate([(0, 1), (0, 3), (1, 3), (2,), (4,), (5,)])}
    )
    assert np.abs(ours.marginal((0, 1, 3)) - theirs.marginal((0, 1, 3))).sum() < 0.01
    assert np.abs(ours.marginal((0, 1, 3)) - truth.marginal((0, 1, 3))).sum() < 0.1


rows = st.tuples(*(st.integers(0, size - 1) for size in SIZES))


@settings(max_examples=100)
@given(st.lists(rows, max_size=8), st.lists(rows, min_size=1, max_size=5), st.integers(0, 9))
def test_one_user_moves_no_count_or_error_by_more_than_is_claimed(others, own, seed):
    def counts(added):
        users = [*map(str, range(len(others))), *["canary"] * len(added)]
        return ExactMarginals(np.array(others + added, np.int64).reshape(-1, 6).T, SIZES, number_units(users))

    model, laws = random_model([(0, 1), (3, 4)], seed, 5), random_model([(n,) for n in range(6)], seed + 1, 5)
    without, with_user = counts([]), counts(own)
    assert all(np.abs(with_user[c] - without[c]).sum() == pytest.approx(1) for c in CLIQUES)
    # Not a distribution: the bound must hold whatever it is given.
    one_ways = [3 * laws.marginal((n,)) for n in range(6)]
    for total, skew in product((4.5, None), ([], one_ways)):
        belief = ModelMarginals(model.marginal, total, skew)
        (before, claimed), (after, _) = (
            compute_errors(exact, belief, CLIQUES) for exact in (without, with_user)
        )
        assert max(abs(after[c] - before[c]) for c in CLIQUES) <= claimed + 1e-9


def test_the_doubled_sensitivities_are_needed():
    model = Model((2, 2), {(0, 1): np.array([[0.0, -40], [-40, -40]])})
    crowd, more = (ExactMarginals(np.array([[0, 0]] * 9 + [[1, 1]] * extra).T, (2, 2)) for extra in (0, 1))
    for laws, reached in (([], 2), ([np.array([0.0, 1])] * 2, 2), ([np.array([1.0, 0])] * 2, 0)):
        (before, claimed), (after, _) = (
            compute_errors(c, ModelMarginals(model.marginal, None, laws), [(0, 1)]) for c in (crowd, more)
        )
        assert after[0, 1] - before[0, 1] == pytest.approx(reached) and claimed >= reached


@pytest.mark.parametrize("cells", [1, 3])
def test_a_distribution_of_the_wrong_size_is_refused(cells):
    counts = ExactMarginals(np.zeros((2, 5), np.int64), (2, 2))
    for belief in (
        ModelMarginals(lambda clique: np.ones(cells)),
        ModelMarginals(Model((2, 2)).marginal, one_ways=[np.ones(cells)] * 2),
    ):
        with pytest.raises(ValueError, match=f"a distribution over {cells} cells"):
            compute_errors(counts, belief, [(0, 1)])


def run_aim(megabytes, opening=(), again=lambda measured: None):
    counts, budget = count_marginals(stays(3000), parse_schema(SCHEMA)), allowance(3)
    table, candidates = (
        NoisyMarginals(counts, budget),
        weigh_candidates(build_workload(list(SCHEMA), None, "ill")),
    )
    return (
        counts,
        budget,
        algorithm.run_aim(table, counts.sizes, candidates, megabytes, draw_without_storing, again, opening),
    )


def test_aim_finds_the_relation_anneals_and_spends_everything():
    counts, budget, measured = run_aim(8)
    assert {0, 3} <= set(measured[4].clique) and budget.left < 1e-6
    sigmas = [measurement.sigma for measurement in measured[4:]]
    assert len(sigmas) < 60 and min(sigmas) <= sigmas[0] / 2
    model = refit_model(Model(counts.sizes), measured, estimate_row_count(measured), 300)
    assert np.abs(model.marginal((0, 3)).ravel() - counts[0, 3] / 3000).sum() < 0.03


def opening_for(workload, target):
    data = {"name": "stays", "private": "none", "schema": SCHEMA, "target": target}
    params = {"data": data, "privacy": {"epsilon": 1}, "marginals": {"workload": workload}}
    return list_target_pairs(validate(Settings, params), list(SCHEMA))


def test_each_column_is_measured_beside_the_target_within_the_allowance():
    _, budget, measured = run_aim(8, opening_for(None, "ill"))
    assert [m.clique for m in measured[4:7]] == [(0, 3), (1, 3), (2, 3)] and budget.spent == pytest.approx(1)


def test_a_column_that_stays_in_doubt_leaves_budget_for_the_picks():
    _, budget, measured = run_aim(8, opening_for(None, "ill"), again=lambda measured: 0)
    assert [m.clique for m in measured[7:14]] == [(0,)] * 7 and budget.spent == pytest.approx(1)
    assert len(measured) > 15 and max(len(m.clique) for m in measured[14:]) > 1


def test_a_target_that_is_free_to_change_steers_nothing():
    assert opening_for([list(SCHEMA)[:2]], "ill") == opening_for(None, None) == []


def test_the_model_stays_within_its_cap():
    counts, _, measured = run_aim(cap := 12 * 8 / 2**20, opening_for(None, "ill"))
    cliques = pgm.find_maximal_cliques([measurement.clique for measurement in measured])
    assert pgm.compute_megabytes(counts.sizes, cliques) <= cap and max(map(len, cliques)) == 2


def test_reweighting_takes_a_groups_skew_out_and_keeps_its_odds():
    table = np.array([[4000.0, 1000], [1000, 4000]])
    group = table * np.array([[0.9], [0.1]])
    measured = [Measurement((0, 1), group.ravel(), 1, ("a",))]
    measured += [Measurement((axis,), table.sum(axis=1 - axis), 1, ("a", "b")) for axis in (0, 1)]
    for scale, corrected in ((scaling.scale_to_whole_table, True), (scaling.scale_naively, False)):
        estimates, total = scale(measured, 2)
        error = np.abs(next(m for m in estimates if m.clique == (0, 1)).counts - table.ravel()).sum()
        assert total == 10000 and (error < 10 if corrected else error > 5000)


def test_a_group_whose_count_is_lost_in_the_noise_is_left_out():
    measured = [Measurement((0,), np.array([60.0, 40]), 1, ("a", "b"))]
    measured.append(Measurement((0, 1), np.array([9.0, -12, 1, -3]), 10, ("a",)))
    for scale in (scaling.scale_to_whole_table, scaling.scale_naively):
        assert [m.clique for m in scale(measured, 2)[0]] == [(0,)]
