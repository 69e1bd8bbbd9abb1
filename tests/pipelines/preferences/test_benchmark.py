"""`hushtune benchmark` measures public pairs, and is no way round a ledger."""

import json
import shutil

import numpy as np
import pytest
from helpers import NAME, spent, votes, write_jsonl

from hushtune.pipelines.preferences.benchmark import sweep, trials


@pytest.fixture
def public(tmp_path):
    rows = [{**row, "prompt": f"Question {n % 10}?"} for n, row in enumerate(votes(600, seed=7))]
    return write_jsonl(tmp_path / "public.jsonl", rows)


def test_it_sweeps_and_plots_and_charges_nothing(
    finished, tiny_models, command, public, tmp_path, monkeypatch
):
    monkeypatch.setattr(sweep, "FOLDS", 2)
    monkeypatch.setattr(sweep, "EPSILONS", (2.0, None))
    settings_with = trials.build_trial_settings
    monkeypatch.setattr(
        trials, "build_trial_settings", lambda changes: settings_with({**changes, "reward.steps": 20})
    )
    arguments = (
        "--public",
        "--model",
        tiny_models.embedder,
        "--draws",
        "1",
        "--user-column",
        "user_id",
        "--plot",
        tmp_path / "sweep.png",
        "--json",
    )
    points = json.loads(command("benchmark", public, *arguments))
    assert [(p["recipe"], p["ablation"], p["epsilon"]) for p in points[3:]] == [
        ("paper", None, None),
        ("paper", "no PCA", 2),
        ("paper", "no clustering", 2),
        ("tuned", "no clustering", 2),
    ]
    assert points[1]["agreement"] == 1 and (tmp_path / "sweep.png").read_bytes().startswith(b"\x89PNG")
    assert spent() == 2


def test_it_refuses_a_real_data_sets_records_wherever_they_are(
    finished, command, public, tmp_path, monkeypatch
):
    assert NAME in command("benchmark", finished.private, "--public", status=3)
    monkeypatch.chdir(tmp_path)
    assert NAME in command("benchmark", finished.private, "--public", status=3)
    write_jsonl(public, votes(1), "a")
    assert NAME in command("benchmark", public, "--public", status=3)


def test_it_refuses_what_a_workspace_calls_private_before_any_ingest(unopened, command, public, tmp_path):
    beside = shutil.copy(public, unopened.private.with_name("more.jsonl"))
    for path in (beside, write_jsonl(tmp_path / "part.jsonl", votes(3))):
        assert NAME in command("benchmark", path, "--public", status=3)
    assert "no such file" in command("benchmark", "nowhere.jsonl", "--public", status=2)


def test_a_purge_does_not_lift_the_refusal(finished, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command("vault", "purge", "clinic")
    copy = shutil.copy(finished.private, tmp_path / "copy.jsonl")
    assert NAME in command("benchmark", copy, "--public", status=3)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "--public"),
        ("--public --draws 0", "at least 1 draw"),
        ("--public --group-column topic", "'topic'"),
        ("--public --group-column rejected", "fewer than 5"),
        ("--public --plot a.txt", "png, svg or pdf"),
        ("--public --plot out/a.png", "out/"),
    ],
)
def test_bad_input(finished, command, public, arguments, cause):
    assert cause in command("benchmark", public, *arguments.split(), status=2)


def test_an_interval_counts_groups_and_not_rows():
    rng = np.random.default_rng(0)
    by_group = np.repeat(rng.random(8), 500)[None]
    _, reach = trials.estimate_mean_with_interval(by_group, np.repeat(list("abcdefgh"), 500))
    assert reach == pytest.approx(2.365 * by_group[0, ::500].std(ddof=1) / np.sqrt(8), rel=1e-3)
