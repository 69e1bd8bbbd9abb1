import pytest
from opacus.accountants import PRVAccountant

from hushtune import Refused
from hushtune.pipelines.preferences import budget
from hushtune.pipelines.preferences.benchmark.trials import build_trial_settings
from hushtune.privacy.accounting import calibrate, compute_epsilon, round_up
from hushtune.privacy.events import GaussianEvent


def planned(epsilon, delta=1e-6):
    privacy = {"epsilon": epsilon, "delta": delta}
    return budget.plan_events(build_trial_settings({"privacy": privacy, "reward.recipe": "paper"}))


def together(events):
    return [event for stage in events.values() for event in stage]


@pytest.mark.parametrize(
    ("event", "delta", "epsilon"),
    [
        (GaussianEvent("one", 1.9938), 1e-5, 2.000),
        (GaussianEvent("five", 2.8284, 5), 1e-5, 3.341),
        (GaussianEvent("hh", 0.556, 17866, 4 / 17866), 1 / 160800, 1.452),
        (GaussianEvent("openassistant", 0.671, 1574, 4 / 1574), 1 / 14167, 1.459),
    ],
)
def test_known_answers(event, delta, epsilon):
    assert compute_epsilon([event], delta) == pytest.approx(epsilon, abs=1e-3)


def test_calibration_finds_the_known_noise():
    assert calibrate(lambda noise: [GaussianEvent("one", noise)], 2, 1e-5) == pytest.approx(1.9938, rel=2e-3)


@pytest.mark.parametrize(("epsilon", "delta"), [(0.01, 1e-6), (0.73, 1e-9), (2, 1e-6), (100, 1e-5)])
def test_a_plan_uses_its_epsilon_and_no_more(epsilon, delta):
    events = planned(epsilon, delta)
    assert 0.99 * epsilon <= compute_epsilon(together(events), delta, near=epsilon) <= epsilon
    for stage in ("pca", "cluster"):
        assert compute_epsilon(events[stage], delta) == pytest.approx(epsilon / 8, rel=0.01)


@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::UserWarning")
@pytest.mark.parametrize("epsilon", [0.5, 2, 8])
def test_a_second_accountant_agrees(epsilon):
    """Opacus's PRV accountant shares no code with dp_accounting."""
    other = PRVAccountant()
    other.history = [(e.noise_multiplier, e.sampling_rate, e.count) for e in together(planned(epsilon))]
    assert other.get_epsilon(1e-6, eps_error=0.004 * epsilon) == pytest.approx(epsilon, rel=0.01)


@pytest.mark.parametrize(("value", "rounded"), [(1.97001, 1.971), (0.25, 0.25), (123.41, 123.5), (0, 0)])
def test_costs_round_up(value, rounded):
    assert round_up(value) == rounded


def test_an_unknown_event_is_an_error():
    event = GaussianEvent("one", 2.0, 3, 0.5)
    assert GaussianEvent.from_json(event.to_json()) == event
    with pytest.raises(Refused, match="Upgrade"):
        GaussianEvent.from_json({**event.to_json(), "kind": "laplace/1"})
