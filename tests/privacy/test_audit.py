"""The audit passes the real mechanisms, and catches broken ones."""

import json

import numpy as np
import pytest

from hushtune.pipelines.preferences import canaries, private
from hushtune.pipelines.preferences.pipeline import PIPELINE
from hushtune.pipelines.tables import canaries as table_canaries
from hushtune.pipelines.text import canaries as text_canaries
from hushtune.privacy.audit import audit, lower_bound
from hushtune.privacy.boundary import newcomers
from hushtune.privacy.mechanisms import clipping, sums
from hushtune.privacy.mechanisms.allowance import Allowance
from hushtune.privacy.mechanisms.gaussian import Gaussian
from hushtune.privacy.noise import Noise

STAGES = ["pca", "cluster", "reward"]
OTHERS = ["pca-raters", "cluster-raters", "reward-tuned", "holdout", "finetune", "topics", "reward-batch"]
TABLES = [
    "schema-types",
    "schema-values",
    "schema-bins",
    "measure",
    "select",
    "select-naive",
    "select-corrected",
    "secure-sum",
]


def finding(stage, canary, trials):
    (experiment,) = (
        e for e in PIPELINE.experiments() if (e.mechanism, e.canary) == (f"preferences.{stage}", canary)
    )
    return audit(experiment, trials, Noise(np.random.default_rng(0).bytes))


@pytest.mark.parametrize("canary", [canaries.RECORD, canaries.USER])
@pytest.mark.parametrize("stage", STAGES)
def test_the_real_mechanisms_stand(stage, canary):
    found = finding(stage, canary, 2000)
    assert not found.refutes_claim and found.epsilon_claimed == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize(
    ("stage", "canary"),
    [*((s, canaries.USER) for s in OTHERS), *((s, canaries.AMONG_FEW) for s in OTHERS[:2])],
)
def test_the_other_mechanisms_stand_and_a_tenth_of_their_noise_is_caught(monkeypatch, stage, canary):
    found = finding(stage, canary, 600)
    assert not found.refutes_claim and found.epsilon_claimed == pytest.approx(1, abs=0.1)
    add_noise = Gaussian.add_noise
    monkeypatch.setattr(
        Gaussian, "add_noise", lambda self, total, l2_sensitivity: add_noise(self, total, l2_sensitivity / 10)
    )
    assert finding(stage, canary, 1500).refutes_claim


@pytest.mark.parametrize("stage", STAGES)
def test_it_catches_a_quarter_of_the_noise(monkeypatch, stage):
    add_noise = Gaussian.add_noise
    monkeypatch.setattr(
        Gaussian, "add_noise", lambda self, total, l2_sensitivity: add_noise(self, total, l2_sensitivity / 4)
    )
    assert finding(stage, canaries.USER, 15_000).refutes_claim


@pytest.mark.parametrize(
    ("stage", "canary"), [("pca", canaries.RECORD), *((s, canaries.USER) for s in STAGES)]
)
def test_it_catches_a_missing_clip(monkeypatch, stage, canary):
    monkeypatch.setattr(clipping, "_shrinkage", lambda rows, units, norm: np.ones((len(rows), 1)))
    assert finding(stage, canary, 600).refutes_claim


@pytest.mark.parametrize("stage", STAGES)
def test_it_catches_clipping_by_row_where_the_unit_is_the_user(monkeypatch, stage):
    def by_row(rows, slots, units, n_slots, norm):
        return clipping.clipped_sums(rows, slots, np.arange(len(rows)), n_slots, norm)

    monkeypatch.setattr(sums, "clipped_sums", by_row)
    monkeypatch.setattr(
        "hushtune.privacy.mechanisms.moments.clipped_second_moment",
        lambda rows, units: clipping.clipped_second_moment(rows, np.arange(len(rows))),
    )
    assert finding(stage, canaries.USER, 600).refutes_claim


def test_batches_stand_and_a_returning_user_who_passes_for_new_is_caught(monkeypatch):
    found = finding("batches", canaries.RETURNING, 300)
    assert not found.refutes_claim and found.epsilon_claimed == pytest.approx(1, abs=0.1)
    marks_of = newcomers.marks_of
    monkeypatch.setattr(newcomers, "marks_of", lambda key, unit, records: marks_of(key, "record", records))
    assert finding("batches", canaries.RETURNING, 3000).refutes_claim


def exact_sizes(slots, units, n_slots, mechanism):
    mechanism.add_noise(np.zeros(n_slots), 1)
    return np.bincount(slots, minlength=n_slots).astype(float)


def test_it_catches_an_exact_cluster_size(monkeypatch):
    monkeypatch.setattr(private, "noisy_counts", exact_sizes)
    assert finding("cluster", canaries.RECORD, 600).refutes_claim


def test_it_catches_an_exact_size_that_only_divides_the_gradient(monkeypatch):
    train = private.dp_sgd

    def leaky(rows, slots, units, batch_sizes, *rest):
        return train(rows, slots, units, np.maximum(np.bincount(slots, minlength=2), 0.5), *rest)

    monkeypatch.setattr(private, "dp_sgd", leaky)
    assert finding("reward", canaries.RECORD, 3000).refutes_claim


def test_the_bound_is_close_below_a_known_epsilon_and_keeps_its_confidence():
    """Randomised response has exactly the epsilon that it is built with."""
    rng, truthful = np.random.default_rng(0), np.e / (1 + np.e)
    bounds = np.array(
        [
            lower_bound(*((rng.random((3000, 1)) < p) * 1.0 for p in (1 - truthful, truthful)), 0)
            for _ in range(100)
        ]
    )
    assert np.median(bounds) > 0.85 and (bounds > 1).mean() <= 0.05


def test_an_output_that_is_no_number_counts_as_evidence():
    plain = np.random.default_rng(0).normal(size=(900, 2))
    assert lower_bound(plain, np.full((900, 2), np.nan), 1e-6) > 4
    assert lower_bound(plain, np.vstack([[np.inf, 0], plain[1:] + 50]), 1e-6) > 4


def of_tables(name, trials):
    (experiment,) = (e for e in table_canaries.experiments() if e.mechanism == f"tables.{name}")
    return audit(experiment, trials, Noise(np.random.default_rng(0).bytes))


@pytest.mark.parametrize("name", TABLES)
def test_the_tables_mechanisms_stand_and_a_tenth_of_their_noise_is_caught(monkeypatch, name):
    monkeypatch.setattr(table_canaries, "_OTHER_SITES", Noise(np.random.default_rng(1).bytes))
    found = of_tables(name, 600)
    assert not found.refutes_claim and found.epsilon_claimed == pytest.approx(1, abs=0.01)
    sigma = Allowance.sigma
    monkeypatch.setattr(Allowance, "sigma", lambda *arguments: sigma(*arguments) / 10)
    assert of_tables(name, 1500).refutes_claim


@pytest.mark.parametrize("number", range(4))
def test_the_text_release_stands_and_a_tenth_of_its_noise_or_a_missing_clip_is_caught(monkeypatch, number):
    def found():
        return audit(text_canaries.experiments()[number], 600, Noise(np.random.default_rng(0).bytes))

    assert not found().refutes_claim
    sigma = Allowance.sigma
    if number % 2:
        monkeypatch.setattr(clipping, "_shrinkage", lambda rows, units, norm: np.ones((len(rows), 1)))
    else:
        monkeypatch.setattr(Allowance, "sigma", lambda *arguments: sigma(*arguments) / 10)
    assert found().refutes_claim


def test_a_value_published_without_its_threshold_is_caught(monkeypatch):
    monkeypatch.setattr("hushtune.privacy.mechanisms.allowance.ndtri", lambda chance: 0)
    assert of_tables("schema-values", 600).refutes_claim


def test_the_command_spends_nothing_and_fails_when_a_claim_does(command, monkeypatch, tmp_path):
    monkeypatch.setenv("HUSHTUNE_HOME", str(tmp_path / "vault"))
    findings = json.loads(command("audit", "--json", "--trials", "100"))
    expected = {f"preferences.{stage}" for stage in STAGES + OTHERS} | {f"tables.{name}" for name in TABLES}
    assert {found["mechanism"] for found in findings} == expected | {
        "text.votes",
        "text.centroids",
        "federate.steps",
        "preferences.batches",
    }
    assert all(0 <= found["epsilon_lower_bound"] <= found["epsilon_claimed"] for found in findings)
    assert not (tmp_path / "vault").exists()
    monkeypatch.setattr(private, "noisy_counts", exact_sizes)
    assert "refutes the claim of preferences.cluster" in command("audit", "--trials", "100", status=1)
