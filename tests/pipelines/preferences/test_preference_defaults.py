"""The configuration that a new workspace gets: what it means, and that it runs whole."""

import json

import pytest
from helpers import ROOT, computed

import hushtune
from hushtune.base.settings import get_setting, list_keys, read_params, validate
from hushtune.pipelines.preferences.settings import QUICK_MODEL, Settings

REQUIRED = {"data": ("name", "private", "prompts"), "privacy": ("epsilon",)}


def test_only_four_lines_of_params_yaml_change_the_run_if_deleted_and_each_says_so():
    params = read_params(ROOT / "params.yaml", {})
    bare = {section: {key: params[section][key] for key in keys} for section, keys in REQUIRED.items()}
    stated, default = validate(Settings, params), validate(Settings, bare)
    keys = [key for key in list_keys(Settings) if get_setting(stated, key) != get_setting(default, key)]
    # Workspaces that leave these out have paid under these values.
    assert {key: get_setting(default, key) for key in keys} == {
        "privacy.unit": "record",
        "embed.model": QUICK_MODEL,
        "embed.prompt": None,
        "topics.share": None,
    }
    lines = [
        line.strip() for line in (ROOT / "params.yaml").read_text().splitlines() if "if left out" in line
    ]
    assert [line.partition(":")[0] for line in lines if line[0] != "#"] == [
        "unit",
        "model",
        "prompt",
        "share",
    ]


@pytest.mark.full
def test_the_default_configuration_runs_whole_on_the_real_models(tmp_path, monkeypatch, command):
    """Only `prompts.count` differs. Of 25 prompts, 16 are tuned on, 4 check the rounds and 5 are judged."""
    monkeypatch.setenv("HUSHTUNE_HOME", str(tmp_path / "vault"))
    monkeypatch.chdir(hushtune.init(tmp_path / "workspace"))
    out = tmp_path / "workspace/out"
    hushtune.open_budget("sample-preferences", epsilon=8, delta=1e-5)
    # The prompts are embedded before the charge, as part of the first release, so that stage shows as cached.
    assert computed(command("run", "--set", "prompts.count=25")) == [
        *("ingest", "embed", "pca", "cluster", "reward", "topics"),
        *("prompts", "candidates", "pairs", "align", "judge", "report"),
    ]
    privacy, metrics, record = (
        json.loads((out / name).read_text()) for name in ("privacy.json", "metrics.json", "model/rounds.json")
    )
    assert {release["stage"] for release in privacy["releases"]} == {"pca", "cluster", "reward", "topics"}
    assert privacy["epsilon"] == hushtune.show_budget("sample-preferences").epsilon_spent == 2
    assert len((out / "prompts/prompts.jsonl").read_text().splitlines()) == 25
    assert metrics["taste"]["clusters"] == 2 and metrics["calibration"]["interval"][0] > 0.5
    assert metrics["guards"]["applied"] == ["repeats", "length", "perplexity"]

    checks = record["checks"]
    kept = [check for check in checks if not check["failed"]]
    assert record["sft_epochs"] == 0 and kept and all(0 < check["drift"] <= 0.5 for check in kept)
    # The rounds end early only at the drift limit.
    assert checks[-1]["round"] == 3 or "drift" in checks[-1]["failed"] or kept[-1]["drift"] > 0.36
    assert "sample-preferences" in (out / "report.html").read_text()
