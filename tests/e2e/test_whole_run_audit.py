"""The replay, noise and coins audits pass real runs, and catch faults that a patch puts into them."""

import sys
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest

from hushtune import HushtuneError, cli
from hushtune.engine import ingest, snapshots
from hushtune.engine.preflight import gate, public_inputs
from hushtune.engine.preflight.refusal import PreflightContext
from hushtune.operations.audit import histories
from hushtune.operations.audit.coins import play_coin_game
from hushtune.operations.audit.games import build_games
from hushtune.operations.audit.histories import Neighbours, build_neighbours
from hushtune.operations.audit.replay import Replayer
from hushtune.operations.audit.sandbox import Sandbox
from hushtune.operations.audit.subjects import build_subjects
from hushtune.pipelines.preferences.recipes.paper import private
from hushtune.privacy import accounting
from hushtune.privacy.audit.noise_scale import measure_noise
from hushtune.privacy.boundary import newcomers, releases, signatures
from hushtune.privacy.events import GaussianEvent
from hushtune.privacy.mechanisms import allowance, gaussian
from hushtune.privacy.noise import Noise
from hushtune.sites import site

SUBJECTS = {subject.name: subject for subject in build_subjects()}
GAMES = {game.name: game for game in build_games()}
LAST_RELEASE = {"preferences": "reward", "tables": "marginals", "text": "votes", "federate": "contrast"}


@pytest.fixture(autouse=True)
def _seeded(monkeypatch):
    monkeypatch.setattr(Noise.__init__, "__defaults__", (np.random.default_rng(0).bytes,))


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    return Sandbox(tmp_path_factory.mktemp("audit"), cli.main)


def history(name, canary, until=None):
    """It leaves out the public stages, which take most of the time."""
    run = ("run", "--until", until or LAST_RELEASE[name.partition(".")[0]])
    (whole,) = (each for each in build_neighbours(SUBJECTS[name]) if each.canary == canary)
    sides = ([s._replace(command=run) if s.command == ("run",) else s for s in side] for side in whole[1:])
    return Neighbours(canary, *sides)


def faults_in(name, canary, sandbox, until=None):
    return " ".join(Replayer(SUBJECTS[name], sandbox).replay(history(name, canary, until)).faults)


def cut_noise(monkeypatch, factor):
    on_grid = gaussian.round_to_grid

    def with_less(total, l2_sensitivity, noise_multiplier, moved):
        return on_grid(total, l2_sensitivity, factor * noise_multiplier, moved)

    for module in (gaussian, allowance):
        monkeypatch.setattr(module, "round_to_grid", with_less)


@pytest.mark.parametrize("name", SUBJECTS)
def test_an_extreme_unit_stays_within_the_claim_and_a_fifth_less_noise_is_caught(name, sandbox, monkeypatch):
    replayer = Replayer(SUBJECTS[name], sandbox)
    canaries = (
        [histories.EXTREME, histories.NEWCOMER] if SUBJECTS[name].takes_batches else [histories.EXTREME]
    )
    for canary in canaries:
        finding = replayer.replay(history(name, canary))
        assert not finding.refutes_claim, finding.faults
        # Under the paper recipe, the run leaves out the fine-tuning that it has paid for.
        assert finding.mu_lower_bound > (0.5 if name == "preferences.paper" else 0.8) * finding.mu_claimed
    measured = measure_noise(name, replayer.recorded_calls(), risk=1e-5)
    assert measured and all(0.9 < each.mu_lower_bound / each.mu_claimed <= 1 for each in measured)
    cut_noise(monkeypatch, 0.8)
    assert all(each.refutes_claim for each in measure_noise(name, replayer.recorded_calls(), risk=1e-5))


def test_no_history_of_a_table_shows_its_unit(sandbox):
    replayer = Replayer(subject := SUBJECTS["tables.central"], sandbox)
    findings = [replayer.replay(history(subject.name, each.canary)) for each in build_neighbours(subject)]
    assert [(each.canary, each.faults) for each in findings if each.refutes_claim] == []


def test_it_catches_an_unattended_run_that_compares_a_public_file_with_the_records(sandbox, monkeypatch):
    assert not faults_in("preferences.paper", histories.GUESSED, sandbox, until="topics")
    monkeypatch.setattr(
        public_inputs,
        "require_pinned",
        lambda workspace, account, needed=(): gate.clear_public_inputs(
            workspace, account, PreflightContext()
        ),
    )
    faults = faults_in("preferences.paper", histories.GUESSED, sandbox, until="topics")
    assert "hushtune stage prompts: the exit status is 0 without the unit, and 3 with it." in faults


def test_it_catches_an_edited_record_that_passes_for_new(sandbox, monkeypatch):
    marks_of = newcomers.compute_marks
    monkeypatch.setattr(
        newcomers, "compute_marks", lambda key, records, has_keys=True: marks_of(key, records, False)
    )
    faults = faults_in("tables.central", histories.EDITED, sandbox)
    assert "The unit bore epsilon 3." in faults and "the ledger's total is 2." in faults


@pytest.mark.parametrize(
    ("name", "canary"),
    [("tables.central", histories.EMPTY_ID), ("preferences.tuned", histories.HALF_WRITTEN)],
)
def test_it_catches_one_faulty_row_that_stops_a_batch(name, canary, sandbox, monkeypatch):
    read = ingest._read_records
    monkeypatch.setattr(
        ingest, "_read_records", lambda workspace, reading, *rest: read(workspace, nullcontext(), *rest)
    )
    assert "the charges differ" in faults_in(name, canary, sandbox)


def test_it_catches_a_pasted_prompt_that_stops_a_batch(sandbox, monkeypatch):
    def compare_again(workspace, account):
        monkeypatch.setattr(public_inputs, "select_unpinned", lambda workspace, account, inputs: inputs)
        gate.clear_public_inputs(workspace, account, PreflightContext())

    monkeypatch.setattr(public_inputs, "require_pinned", compare_again)
    assert "the charges differ" in faults_in("preferences.tuned", histories.PASTING, sandbox)


def test_it_catches_a_log_line_that_says_the_file_has_changed(sandbox, monkeypatch):
    compare = snapshots._compare_with_file

    def aloud(*arguments, **named):
        snapshot = compare(*arguments, **named)
        return replace(snapshot, notes=snapshot.notes + snapshot.exact_notes)

    monkeypatch.setattr(snapshots, "_compare_with_file", aloud)
    faults = faults_in("tables.central", histories.ONLY_CHANGE, sandbox)
    assert "stdout has this only with the unit: The private file has changed." in faults


def test_it_catches_a_count_that_one_unit_moves_too_far_in_the_check_of_ids(sandbox, monkeypatch):
    excess = signatures.estimate_changed_ids
    monkeypatch.setattr(signatures, "estimate_changed_ids", lambda comparisons: 2 * excess(comparisons))
    assert "id_check moved by 2 times" in faults_in("tables.central", histories.NEWCOMER, sandbox)


def test_it_catches_an_exact_cluster_size(sandbox, monkeypatch):
    noisy_counts = private.noisy_counts

    def exact_sizes(slots, units, n_slots, mechanism):
        noisy_counts(slots, units, n_slots, mechanism)
        return np.bincount(slots, minlength=n_slots).astype(float)

    monkeypatch.setattr(private, "noisy_counts", exact_sizes)
    assert "these files differ" in faults_in("preferences.paper", histories.EXTREME, sandbox)


def test_it_catches_a_site_that_samples_more_than_was_charged(sandbox, monkeypatch):
    monkeypatch.setattr(site, "GaussianEvent", lambda *given: GaussianEvent(*given[:3], 1.0))
    assert "another rate" in faults_in("federate.full", histories.EXTREME, sandbox, until="assign")


def test_it_catches_a_secure_sum_that_forgets_the_colluder(sandbox, monkeypatch):
    noisy_part = site.noisy_part
    monkeypatch.setattr(site, "noisy_part", lambda *given: noisy_part(*given[:3], given[3] + 1))
    assert "too many sites" in faults_in("text.sites", histories.EXTREME, sandbox)


def test_it_catches_a_fixed_seed(sandbox, monkeypatch):
    monkeypatch.setattr(releases, "Noise", lambda: Noise(np.random.default_rng(7).bytes))
    assert "the same noise" in faults_in("text.centroids", histories.EXTREME, sandbox)


def test_it_catches_a_line_that_the_unit_causes_once_in_a_process(sandbox, monkeypatch):
    compare, said = snapshots._compare_with_file, []

    def aloud_once(*arguments, **named):
        snapshot = compare(*arguments, **named)
        if snapshot.exact_notes and not said:
            said.append(print("Changed.", file=sys.stderr))
        return snapshot

    monkeypatch.setattr(snapshots, "_compare_with_file", aloud_once)
    assert "stderr has this only with the unit" in faults_in("text.centroids", histories.ONLY_CHANGE, sandbox)


def test_the_coins_catch_noise_that_was_calibrated_to_another_epsilon(sandbox, monkeypatch):
    plain_mu = accounting._plain_mu
    monkeypatch.setattr(accounting, "_plain_mu", lambda events: 0.7 * plain_mu(events))
    found = play_coin_game(GAMES["tables.central"], sandbox, 750, np.random.default_rng(0), risk=0.2)
    assert found.refutes_claim and found.mu_lower_bound <= found.mu_claimed


def test_a_history_that_cannot_be_run_is_an_error_and_no_pass(sandbox):
    subject = SUBJECTS["tables.central"]
    broken = replace(subject, params=subject.params | {"fit": {"steps": -1}})
    with pytest.raises(HushtuneError, match=r"cannot run `hushtune .* fit\.steps"):
        Replayer(broken, sandbox).replay(next(build_neighbours(broken)))


@pytest.mark.parametrize("name", GAMES)
def test_the_coins_come_near_the_claim_and_catch_a_fifth_less_noise(name, sandbox, monkeypatch):
    def finding():
        return play_coin_game(GAMES[name], sandbox, 750, np.random.default_rng(0), risk=0.2)

    sound = finding()
    assert 0.8 <= sound.mu_lower_bound / sound.mu_claimed <= 1
    cut_noise(monkeypatch, 0.8)
    assert finding().refutes_claim
