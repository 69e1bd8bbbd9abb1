"""Sites, secure sums, dropouts, and FLAIM on top of them."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from table_helpers import SCHEMA, Sitting, allowance, find_stage, settings_with, stays

from hushtune.base.errors import HushtuneError, Refused
from hushtune.engine.jobs import SiteJob, draw_without_storing
from hushtune.pipelines.tables import splitting
from hushtune.pipelines.tables.cells.reading import USER
from hushtune.pipelines.tables.cells.schema import parse_schema
from hushtune.pipelines.tables.marginals.descent import refit_model
from hushtune.pipelines.tables.marginals.model import Model
from hushtune.pipelines.tables.recipes.aim.private import count_marginals
from hushtune.pipelines.tables.recipes.flaim import coordinator, queries
from hushtune.privacy.mechanisms.marginals import ModelMarginals, compute_errors
from hushtune.sites import messages
from hushtune.sites.masking import Masker, sum_masked
from hushtune.sites.store import FolderStore

WIDE = {"data.schema": {**SCHEMA, "age": {"type": "integer", "min": 1, "max": 5000, "bins": 5000}}}
CORRECTIONS = {"flaim": coordinator.ALL_CORRECTIONS, "naive-flaim": coordinator.NO_CORRECTIONS}
AGES = queries.encode_cliques([(0,)])


def sitting(sites=3, changes=None, rows=50):
    return Sitting({chr(97 + number): stays(rows, number) for number in range(sites)}, changes)


def exact_ages(group, names):
    return count_marginals(
        [row for name in names for row in group.parts[name]], parse_schema(WIDE["data.schema"])
    )[0,]


def spent_by(store):
    return sum(
        json.loads(sent.partition(b"\n")[0])["share"] for name, sent in store.items() if ".sent" in name
    )


def is_kind(content, kind):
    return isinstance(messages.decode(content), kind)


def test_masks_cancel_only_over_the_whole_roster_and_for_one_purpose():
    maskers = [Masker(bytes([number]) * 32, "run") for number in range(3)]
    roster, ones = [masker.public_key for masker in maskers], np.ones(2000, np.int64)
    parts = [masker.add_masks(ones, "sum", roster) for masker in maskers]
    assert (sum_masked(parts) == 3).all()
    other = maskers[2].add_masks(ones, "another sum", roster)
    for seen in (parts[0], sum_masked(parts[:2]), sum_masked([*parts[:2], other]), parts[2] - other):
        assert stats.kstest(seen / 2.0**64, "uniform", (-0.5, 1)).pvalue > 1e-3
    with pytest.raises(ValueError, match="twice"):
        maskers[0].add_masks(ones, "sum", [roster[0]] * 3)


@pytest.mark.parametrize(("sites", "colluders", "variance"), [(1, 0, 1), (4, 0, 1), (4, 2, 2), (2, 5, 2)])
def test_a_secure_sum_has_all_of_its_noise(sites, colluders, variance):
    federation = (group := sitting(sites, WIDE)).begin(2, colluders=colluders)
    summed = federation.secure_sum("ages", federation.roll_call(federation.names), 0.25, AGES)
    noise, sigma = summed.total - exact_ages(group, federation.names), 4 * variance**0.5
    assert [stats.kstest(noise, "norm", (0, f * sigma)).pvalue > 1e-3 for f in (0.7, 1, 1.3)] == [0, 1, 0]
    assert summed.sigma == pytest.approx(sigma, rel=0.01)


def test_a_site_that_is_away_leaves_the_others_to_add_all_the_noise():
    federation = (group := sitting(3, WIDE)).begin(4)
    group.is_lost = lambda name, request: name == "b"
    summed = federation.secure_sum("ages", federation.roll_call(federation.names), 1, AGES)
    assert summed.sites == ("a", "c") and federation.end_round()["dropped"] == ["b"]
    assert (summed.total - exact_ages(group, "ac")).std() == pytest.approx(4, rel=0.05)


def test_a_site_that_drops_out_of_a_sum_loses_it_for_good():
    federation = (group := sitting()).begin()
    group.is_lost = lambda name, request: name == "b" and is_kind(request, messages.Contribute)
    assert federation.secure_sum("ages", federation.roll_call(federation.names), 0.5, AGES) is None
    assert federation.end_round()["lost_sums"] == 1
    # Even a coordinator that tries again without it gets only the parts that it has.
    assert federation.secure_sum("ages", ["a", "c"], 0.5, AGES) is None
    assert [spent_by(store) for store in group.stores.values()] == [0.5] * 3


def test_a_site_that_restarts_sends_the_same_bytes_and_knows_what_it_has_spent():
    federation = (group := sitting()).begin()
    names = federation.roll_call(federation.names)
    first = federation.secure_sum("ages", names, 0.6, AGES)
    sent = group.heard[-3:]
    group.restart()
    assert np.array_equal(federation.secure_sum("ages", names, 0.6, AGES).total, first.total)
    assert group.heard[-3:] == sent
    with pytest.raises(RuntimeError, match="more than was charged"):
        federation.secure_sum("more", names, 0.6, AGES)


def test_a_message_that_was_lost_is_neither_drawn_again_nor_refunded():
    federation = (group := sitting(1)).begin()
    federation.secure_sum("ages", federation.roll_call(["a"]), 0.6, AGES)
    del group.stores["a"][next(name for name in group.stores["a"] if name.endswith(".sent"))]
    assert federation.secure_sum("ages", ["a"], 0.1, AGES) is None
    assert "never drawn again" in messages.decode(group.heard[-1][1]).text
    federation.end_round()
    with pytest.raises(HushtuneError, match="Site a: A message"):
        federation.secure_sum("ages", ["a"], 0.6, AGES, essential=True)
    federation.end_round()
    with pytest.raises(RuntimeError, match="more than was charged"):
        federation.secure_sum("more", ["a"], 0.6, AGES)


def test_a_damaged_message_is_not_sent():
    federation = (group := sitting(1)).begin()
    assert federation.secure_sum("ages", federation.roll_call(["a"]), 1, AGES)
    name = next(name for name in group.stores["a"] if name.endswith(".sent"))
    group.stores["a"][name] = group.stores["a"][name][:-1] + bytes([group.stores["a"][name][-1] ^ 1])
    assert federation.secure_sum("ages", ["a"], 1, AGES) is None


def test_of_two_actors_of_one_site_the_first_message_stands(tmp_path):
    assert [FolderStore(tmp_path / "store").setdefault("m", content) for content in (b"1", b"2")] == [
        b"1"
    ] * 2


def test_a_message_that_cannot_be_stored_is_not_sent():
    class FullDisk(dict):
        def setdefault(self, name, content):
            if name.endswith(".sent"):
                raise HushtuneError("The disk is full.")
            return super().setdefault(name, content)

    group = sitting(1)
    group.stores["a"] = FullDisk(group.stores["a"])
    group.restart()
    federation = group.begin()
    assert federation.secure_sum("ages", federation.roll_call(["a"]), 1, AGES) is None
    assert is_kind(group.heard[-1][1], messages.Fault)


def test_a_sum_without_noise_needs_a_trusted_coordinator():
    for trusted in (False, True):
        federation = (group := sitting(2, WIDE)).begin(trusted=trusted)
        summed = federation.secure_sum("ages", federation.roll_call(federation.names), 0, AGES)
        assert np.array_equal(summed.total, exact_ages(group, "ab")) if trusted else summed is None


def test_the_run_stops_when_nobody_answers_or_the_first_sum_fails():
    group = sitting()
    for is_lost, why in (
        (lambda name, request: True, "No site answers"),
        (lambda name, request: name == "c" and is_kind(request, messages.Contribute), "Site c dropped"),
        (lambda name, request: name == "c", "Site c is needed"),
    ):
        group.is_lost = is_lost
        with pytest.raises(HushtuneError, match=why):
            coordinator.run_flaim(group.settings, group.begin(), draw_without_storing)
    group.is_lost = lambda name, request: False
    assert not any(
        found.facts["lost_sums"]
        for found in coordinator.run_flaim(group.settings, group.begin(), draw_without_storing)
    )


@given(st.integers(1, 12), st.integers(1, 12), st.floats(0.01, 1), st.sampled_from(list(CORRECTIONS)))
def test_no_schedule_asks_a_site_for_more_than_it_has(sites, rounds, rate, method):
    cohorts = sitting(sites, rows=1).begin().schedule_cohorts(rounds, rate)
    turns = coordinator.plan_turns(cohorts, CORRECTIONS[method])
    assert all(len(set(cohort)) == max(1, round(rate * sites)) for cohort in cohorts)
    asked = [
        sum(t.share * (name in t.cohort) + coordinator.ONE_WAY_SHARE * (name in t.newcomers) for t in turns)
        for name in set().union(*cohorts)
    ]
    assert max(asked) == pytest.approx(1)


@pytest.mark.parametrize("measured_by", ["everyone", "pickers"])
@pytest.mark.parametrize(("method", "steps"), [("flaim", 1), ("flaim", 3), ("naive-flaim", 2)])
def test_flaim_finds_the_relation_and_charges_every_step(method, steps, measured_by):
    changes = {"federation.local_steps": steps, "federation.measured_by": measured_by, "federation.rate": 0.5}
    group = sitting(4, {**changes, "marginals.method": method, "federation.rounds": 4}, rows=800)
    rounds = coordinator.run_flaim(group.settings, group.begin(1), draw_without_storing, CORRECTIONS[method])
    assert not any(found.facts["dropped"] for found in rounds)
    assert max(map(spent_by, group.stores.values())) == pytest.approx(1)
    picks = [
        queries.decode_cliques(messages.decode(r).arrays)
        for _, r in group.heard
        if is_kind(r, messages.Answer)
    ]
    assert {len(set(picked)) for picked in picks} == {steps}
    assert sum(f.facts["bytes_from_sites"] for f in rounds) == sum(len(reply) for _, reply in group.heard)
    estimates, total = CORRECTIONS[method].scale([m for f in rounds for m in f.measurements], 4)
    old_and_ill = refit_model(Model((3, 2, 2, 3)), estimates, total, 300).marginal((0, 2))[2, 1]
    assert total == pytest.approx(3200, rel=0.02) and old_and_ill == pytest.approx(0.3, abs=0.05)


def test_the_correction_keeps_a_site_from_picking_what_only_it_gets_wrong():
    """The model knows the whole table but for the relation. The site has only the east ward."""
    whole, cliques = count_marginals(stays(3000), parse_schema(SCHEMA)), [(0, 3), (1, 2)]
    laws = [whole[column,] / 3000 for column in range(4)]
    model = Model(whole.sizes, {(column,): np.log(law) for column, law in enumerate(laws)})
    site = count_marginals([row for row in stays(3000) if row["ward"] == "east"], parse_schema(SCHEMA))
    naive, corrected = (
        compute_errors(site, ModelMarginals(model.marginal, None, known), cliques)[0] for known in ([], laws)
    )
    assert corrected[0, 3] - corrected[1, 2] > naive[0, 3] - naive[1, 2] + 400


@pytest.mark.parametrize(("by", "skewed"), [("iid", False), ("label", True), ("clustered", True)])
def test_a_split_deals_every_row_once_and_keeps_users_whole(by, skewed):
    rows = [row | {"": str(number)} for number, row in enumerate(stays(1000)) for _ in range(2)]
    parts = splitting.deal_rows(rows, 20, by, "ill", 0.1, np.random.default_rng(0))
    assert all(parts) and sum(map(len, parts)) == 2000
    assert sum(len({row[""] for row in part}) for part in parts) == 1000
    assert (np.std([np.mean([row["ill"] == "yes" for row in part]) for part in parts]) > 0.25) == skewed


@pytest.mark.parametrize("method", ["distaim", "independent"])
def test_a_site_makes_no_pick_under_a_method_that_has_none(method):
    settings = settings_with({"marginals.method": method, "federation.sites": {"a": {"file": "a.csv"}}})
    worker = find_stage(settings, "marginals").at_sites.worker(SiteJob(settings, stays(10)))
    with pytest.raises(Refused):
        worker.answer({}, allowance(), 1)


@pytest.mark.parametrize("name", ["../beside", "a/b", "run\n", "", 7])
def test_a_site_refuses_a_run_or_a_snapshot_that_is_no_plain_name(name):
    group = sitting(1)
    site = group.sites["a"]
    snapshot = messages.decode(site.handle(messages.encode(messages.Identify()))).id
    requests, stored = [messages.Hold(name), messages.Screen(name)], dict(group.stores["a"])
    for terms in (messages.Terms(name, snapshot, 1.0), messages.Terms("run", name, 1.0)):
        requests += [
            messages.RollCall(terms),
            messages.Ask(terms, "pick", 0.5, {}),
            messages.Contribute(terms, "ages", 0.5, [], AGES),
            messages.Train(terms, "round", 1, {}),
        ]
    for request in requests:
        fault = messages.decode(site.handle(messages.encode(request)))
        assert fault.kind == "refused" and "may hold only" in fault.text
    assert group.stores["a"] == stored


def count_units_at_a_site(rows, unit):
    settings = sitting(1, {"privacy.unit": unit, "data.user_column": "patient"}).settings
    worker = find_stage(settings, "marginals").at_sites.worker(SiteJob(settings, rows))
    return worker.total(AGES).total.sum()


def test_the_first_row_does_not_decide_the_unit_of_the_others():
    first, *others = stays(11)
    named = [row | {USER: "one"} for row in others]
    assert count_units_at_a_site(named, "user") == pytest.approx(1)
    for rows in ([first, *named], [*named, first]):
        assert count_units_at_a_site(rows, "record") == pytest.approx(2)
        assert count_marginals(rows, parse_schema(SCHEMA))[0,].sum() == pytest.approx(2)


def test_under_the_user_unit_a_site_does_not_count_rows_as_records():
    with pytest.raises(KeyError):
        count_units_at_a_site(stays(5), "user")
