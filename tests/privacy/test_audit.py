"""The curve audit comes close to each true claim, and catches broken mechanisms."""

import json
from functools import cache

import numpy as np
import pytest
from scipy.special import ndtr

from hushtune import cli
from hushtune.engine.pipeline import load_pipeline
from hushtune.operations.audit import suite
from hushtune.pipelines.preferences import budget
from hushtune.pipelines.preferences.benchmark.trials import build_trial_settings
from hushtune.pipelines.preferences.recipes.tuned import measurements
from hushtune.privacy.audit import canaries
from hushtune.privacy.audit.curves import compute_loss, least_loss, least_pure_loss
from hushtune.privacy.audit.experiments import DELTA, RECORD, USER, bound_rates, run_experiment
from hushtune.privacy.events import GaussianEvent
from hushtune.privacy.mechanisms import clipping, sparse_vector, sums
from hushtune.privacy.mechanisms.allowance import Allowance
from hushtune.privacy.mechanisms.gaussian import Gaussian
from hushtune.privacy.noise import Noise

# With a risk this high, a few runs give about the bounds that the command gets from many.
TRIALS, RISK = 1200, 0.2


def experiments_of(pipeline):
    return canaries.experiments() if pipeline == "batches" else load_pipeline(pipeline).experiments()


def findings_of(experiments, trials=TRIALS, risk=RISK):
    noise = Noise(np.random.default_rng(0).bytes)
    return [run_experiment(experiment, trials, noise, risk) for experiment in experiments]


@cache
def sound_experiments(pipeline):
    return experiments_of(pipeline)


def selected(mechanism, canary):
    experiments = experiments_of(mechanism.partition(".")[0])
    chosen = [each for each in experiments if (each.mechanism, each.canary) == (mechanism, canary)]
    assert chosen
    return chosen


def cut_noise(monkeypatch, factor):
    add_noise, sigma, scale = Gaussian.add_noise, Allowance.sigma, sparse_vector._scale
    monkeypatch.setattr(
        Gaussian,
        "add_noise",
        lambda self, total, l2_sensitivity: add_noise(self, total, factor * l2_sensitivity),
    )
    monkeypatch.setattr(Allowance, "sigma", lambda *arguments: factor * sigma(*arguments))
    monkeypatch.setattr(sparse_vector, "_scale", lambda epsilon: int(factor * scale(epsilon)))


@pytest.mark.parametrize("pipeline", [*suite.AUDITED, "batches"])
def test_every_true_claim_stands_and_its_bound_reaches_four_fifths_of_it(pipeline):
    findings = findings_of(sound_experiments(pipeline), trials=2500, risk=0.05)
    assert [each for each in findings if not 0.8 <= each.mu_lower_bound / each.mu_claimed <= 1] == []


@pytest.mark.parametrize("pipeline", [*suite.AUDITED, "batches"])
def test_noise_that_is_a_fifth_too_small_is_caught_in_every_step(monkeypatch, pipeline):
    experiments = sound_experiments(pipeline)
    cut_noise(monkeypatch, 0.8)
    assert [each for each in findings_of(experiments) if not each.refutes_claim] == []


def test_every_event_of_the_preferences_pipeline_has_an_experiment():
    optional = {"privacy.unit": "user", "data.holdout": 0.1, "topics.share": 0.1}
    tuned = build_trial_settings(optional)
    paper = build_trial_settings(optional | {"reward": {"recipe": "paper", "steps": 4}})
    plans = [budget.plan_events(tuned), budget.plan_batch_events(tuned), budget.plan_events(paper)]
    charged = {event.name for plan in plans for events in plan.values() for event in events}
    assert charged <= {experiment.step for experiment in sound_experiments("preferences")}


def test_a_sensitivity_that_is_understated_for_one_small_event_is_caught(monkeypatch):
    def understated(points, units, mechanism):
        if mechanism.event.name == "typical_margin":
            add_noise = mechanism.add_noise
            mechanism.add_noise = lambda total, l2_sensitivity: add_noise(total, 0.8 * l2_sensitivity)
        return sums.noisy_wins(points, units, mechanism)

    monkeypatch.setattr(measurements, "noisy_wins", understated)
    findings = findings_of(selected("preferences.reward-tuned", USER), trials=3000, risk=0.001)
    assert [each.step for each in findings if each.refutes_claim] == ["typical_margin"]


@pytest.mark.parametrize(
    ("mechanism", "canary"),
    [
        ("preferences.pca", RECORD),
        ("preferences.cluster", USER),
        ("preferences.reward", USER),
        ("preferences.finetune", USER),
        ("text.centroids", USER),
        ("text.votes", USER),
        ("federate.steps", "one unit with a huge gradient"),
    ],
)
def test_it_catches_a_missing_clip(monkeypatch, mechanism, canary):
    monkeypatch.setattr(clipping, "_shrinkage", lambda rows, units, norm: np.ones((len(rows), 1)))
    assert all(each.refutes_claim for each in findings_of(selected(mechanism, canary), trials=400))


def test_it_catches_clipping_by_row_where_the_unit_is_the_user(monkeypatch):
    def by_row(rows, slots, units, n_slots, norm):
        return clipping.clipped_sums(rows, slots, np.arange(len(rows)), n_slots, norm)

    monkeypatch.setattr(sums, "clipped_sums", by_row)
    assert all(each.refutes_claim for each in findings_of(selected("preferences.cluster", USER), trials=400))


def test_it_catches_a_value_that_is_published_without_its_threshold(monkeypatch):
    monkeypatch.setattr("hushtune.privacy.mechanisms.allowance.ndtri", lambda chance: 0)
    (finding,) = findings_of(selected("tables.schema-values", RECORD))
    assert finding.refutes_claim


def test_sampled_steps_are_held_to_their_own_curve(monkeypatch):
    """Steps that take every unit obey the Gaussian curve of their noise, and were charged less than that."""
    monkeypatch.setattr(Noise, "poisson_sample", lambda self, population, rate: np.arange(population))
    (finding,) = findings_of(selected("preferences.finetune", USER), trials=2500)
    assert finding.refutes_claim


def test_a_bound_from_exact_rates_is_the_loss_itself():
    plain, nearly_plain = [GaussianEvent("sum", 1.0)], [GaussianEvent("sum", 1.0, sampling_rate=0.9999)]
    assert least_loss(ndtr(0.75), ndtr(-0.75), plain, DELTA).mu == pytest.approx(1.5)
    assert least_loss(ndtr(0.75), ndtr(-0.75), nearly_plain, DELTA).mu == pytest.approx(1.5, rel=0.01)
    assert least_loss(ndtr(0.5), ndtr(-0.5), plain, DELTA) == pytest.approx(compute_loss(plain, DELTA))
    assert least_pure_loss(0.6, 0.2).epsilon == pytest.approx(np.log(3))


def test_the_bound_is_wrong_no_more_often_than_its_risk():
    rng, events = np.random.default_rng(0), [GaussianEvent("sum", 0.5)]
    rates = [
        bound_rates(*(rng.normal(mean, size=(1000, 1)) for mean in (0, 2)), risk=0.1) for _ in range(200)
    ]
    bounds = np.array([least_loss(tpr, fpr, events, DELTA).mu for tpr, fpr in rates])
    assert np.median(bounds) > 1.7 and (bounds > 2).mean() <= 0.1


def test_an_output_that_is_no_number_counts_as_evidence():
    plain = np.random.default_rng(0).normal(size=(900, 2))
    for broken in (np.full((900, 2), np.nan), np.vstack([[np.inf, 0], plain[1:] + 50])):
        tpr, fpr = bound_rates(plain, broken, risk=0.05)
        assert tpr > 0.95 and fpr < 0.05


SHORT_WORKER = """
import runpy
from hushtune.operations.audit import whole_runs as audit
subjects, games, neighbours_of = audit.build_subjects, audit.build_games, audit.build_neighbours
audit.build_subjects = lambda: [each for each in subjects() if each.name == "text.centroids"]
audit.build_games = lambda: [each for each in games() if each.name == "text.centroids"]
audit.build_neighbours = lambda subject: list(neighbours_of(subject))[:1]
runpy.run_module("hushtune.cli.audit_worker", run_name="__main__")
"""


def test_the_command_gives_mu_beside_epsilon_and_touches_no_vault(command, monkeypatch, tmp_path):
    monkeypatch.setenv("HUSHTUNE_HOME", str(tmp_path / "vault"))
    monkeypatch.setattr(suite, "_WORKER", ("-c", SHORT_WORKER))
    findings = json.loads(command("audit", "--json", "--trials", "100", "--pipeline", "text"))
    assert {each["audit"] for each in findings} == {"curve", "coins", "replay", "noise"}
    for each in findings:
        assert {"mechanism", "canary", "delta", "trials"} <= each.keys() and each["faults"] == []
        assert 0 <= each["epsilon_lower_bound"] <= each["epsilon_claimed"]
        assert 0 <= each["mu_lower_bound"] <= each["mu_claimed"]
    assert not (tmp_path / "vault").exists()


def test_the_command_fails_on_half_the_noise_and_says_what_a_missing_extra_leaves_out(capsys, monkeypatch):
    monkeypatch.setattr(suite.extras, "is_installed", lambda extra: False)
    cut_noise(monkeypatch, 0.5)
    assert cli.main(["audit", "--trials", "500", "--pipeline", "tables"]) == 1
    printed = capsys.readouterr()
    assert "mu claimed" in printed.out and "REFUTED" in printed.out
    assert "leaves out whole runs of tables" in printed.err and "tables.measure" in printed.err


def test_a_worker_that_dies_fails_the_audit(command, monkeypatch):
    monkeypatch.setattr(suite, "_WORKER", ("-c", "raise MemoryError"))
    assert "ended with status 1. MemoryError" in command(
        "audit", "--trials", "100", "--pipeline", "text", status=1
    )


def test_bad_options_are_refused(command):
    assert "at least 100" in command("audit", "--trials", "99", status=2)
    assert "Choose from: preferences" in command("audit", "--pipeline", "datastore", status=2)
