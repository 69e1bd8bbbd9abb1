"""How charges add up. dp_accounting is the second accountant."""

import math

import numpy as np
import pytest
from dp_accounting import GaussianDpEvent, PoissonSampledDpEvent
from dp_accounting.pld import PLDAccountant
from hypothesis import given
from hypothesis import strategies as st

from hushtune.privacy.accounting import SLACK_SHARE, calibrate_events, gaussian_bound, gaussian_delta
from hushtune.privacy.composition import BASIC, FILTER, Cost, choose_rule, compute_total, fits_under_cap
from hushtune.privacy.events import AllowanceEvent, GaussianEvent

CAP = Cost(8, 1e-5)
KINDS = {
    "plain": lambda delta: lambda m: [GaussianEvent("sum", m, 60)],
    "threshold": lambda delta: lambda m: [AllowanceEvent("schema", m, threshold_delta=SLACK_SHARE * delta)],
    "format 1": lambda delta: lambda m: [AllowanceEvent("schema", m, threshold_delta=delta / 2)],
    "sampled": lambda delta: lambda m: [GaussianEvent("step", m, 50, 0.02)],
}


def charge(epsilon=2, delta=1e-6, kind="plain", name="", **batch):
    events = [event.to_json() for event in calibrate_events(KINDS[kind](delta), epsilon, delta)]
    terms = {"batch": {"apart_from": [], "adds_to": [], **batch}} if batch else {}
    return {"id": name, "epsilon": epsilon, "delta": delta, "events": events, **terms}


def second_accountant(charges):
    accountant = PLDAccountant(value_discretization_interval=1e-3)
    for event in (event for each in charges for event in each["events"]):
        noise = GaussianDpEvent(event["noise_multiplier"])
        rate = event["sampling_rate"]
        accountant.compose(PoissonSampledDpEvent(rate, noise) if rate < 1 else noise, event["count"])
    return accountant


@pytest.mark.parametrize(
    ("kind", "most"), [("plain", 13), ("threshold", 13), ("sampled", 13), ("format 1", 10)]
)
def test_so_many_default_runs_fit_under_the_usual_cap(kind, most):
    one = charge(kind=kind)
    assert fits_under_cap([one] * most, CAP, FILTER) and not fits_under_cap([one] * (most + 1), CAP, FILTER)
    thresholds = most * one["events"][0].get("threshold_delta", 0)
    spent = compute_total([one] * most, CAP)
    assert second_accountant([one] * most).get_epsilon(spent.delta - thresholds) <= spent.epsilon + 0.01 <= 8


def test_the_total_of_plain_runs_is_exact():
    one = charge()
    assert compute_total([one], CAP) == (2, 1e-6)
    for count in (2, 4, 13):
        spent = compute_total([one] * count, CAP)
        assert spent.delta == pytest.approx(min(count * 1e-6, 1e-5))
        assert spent.epsilon == pytest.approx(
            second_accountant([one] * count).get_epsilon(spent.delta), abs=0.01
        )
    assert compute_total([one | {"delta": 2.5e-6}] * 4, CAP).epsilon == pytest.approx(3.86, abs=0.01)


@pytest.mark.parametrize(("steps", "rate", "noise"), [(50, 0.02, 0.9), (1000, 0.004, 0.8), (4, 0.5, 3.0)])
def test_a_sampled_plans_curve_lies_under_its_bound_and_not_under_a_smaller_one(steps, rate, noise):
    event = GaussianEvent("step", noise, steps, rate)
    mu, slack = gaussian_bound([event], 1e-6)
    accountant, epsilons = second_accountant([{"events": [event.to_json()]}]), np.linspace(0, 8, 81)
    curve = np.array([accountant.get_delta(epsilon) for epsilon in epsilons])
    assert slack == SLACK_SHARE * 1e-6 and mu < math.sqrt(steps) / noise
    assert (curve <= 1.01 * (slack + gaussian_delta(mu, epsilons))).all()
    assert (curve > slack + gaussian_delta(0.95 * mu, epsilons)).any()


def test_an_analyst_who_adapts_cannot_pass_the_cap():
    """After one run, the rest of the cap's delta could go to a threshold when the loss so far is low, and to
    more noise when it is high. With fixed halves, even both at once stay within it."""
    one = charge()
    assert not fits_under_cap([one, charge(1, 1e-5, "format 1"), charge(1, 1e-6, "format 1")], CAP, FILTER)
    most = [*[one] * 12, charge(1.5, 1e-5, "format 1")]
    assert fits_under_cap(most, CAP, FILTER) and second_accountant(most).get_delta(8) + 5e-6 <= 1e-5


@given(
    st.lists(st.tuples(st.sampled_from([0.1, 0.5, 2, 5]), st.sampled_from([1e-9, 1e-6, 4e-6]), st.booleans()))
)
def test_what_fitted_by_adding_still_fits_and_never_shows_more(plans):
    charges = []
    for epsilon, delta, has_threshold in plans[:6]:
        new = charge(epsilon, delta, "format 1" if has_threshold else "plain")
        charges += [new] * fits_under_cap([*charges, new], CAP, BASIC)
    spent = compute_total(charges, CAP)
    assert fits_under_cap(charges, CAP, FILTER)
    assert spent.epsilon <= sum(c["epsilon"] for c in charges) + 1e-12
    assert spent.delta <= sum(c["delta"] for c in charges) * (1 + 1e-12)


def test_one_plan_may_take_the_whole_cap_and_unknown_events_are_added_up():
    assert choose_rule([charge(8, 1e-5)], CAP) == BASIC and fits_under_cap([charge(8, 1e-5)], CAP, BASIC)
    unknown = charge() | {"events": [{"kind": "later/1"}]}
    assert choose_rule([unknown], CAP) == BASIC and compute_total([unknown, charge()], CAP) == (4, 2e-6)


def test_what_is_admitted_is_shown_within_the_cap():
    charges = [charge(2, 1e-5, "sampled"), charge(0.01, 1e-6)]
    assert fits_under_cap(charges, CAP, FILTER) and compute_total(charges, CAP).delta == 1e-5


def test_the_total_is_the_most_that_one_unit_can_have_borne():
    first, later = charge(name="first"), charge(name="later")
    batches = [charge(name=f"{n}", apart_from=["first"]) for n in range(40)]
    twice, thrice = (compute_total([first] * count, CAP) for count in (2, 3))
    assert compute_total([first, *batches], CAP) == (2, 1e-6) and fits_under_cap(
        [first, *batches], Cost(2, 1e-6), BASIC
    )
    assert compute_total([first, charge(3, name="larger", apart_from=["first"])], CAP) == (3, 1e-6)
    assert (
        compute_total([first, *batches, later], CAP) == twice == compute_total([later, *batches, first], CAP)
    )
    assert compute_total([first, *batches, charge(apart_from=["first"], adds_to=["0"]), later], CAP) == thrice
    assert compute_total([first, charge(apart_from=[])], CAP) == twice
