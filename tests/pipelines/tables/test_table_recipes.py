"""Each method's recipe: which settings select it, and which of them are in its release's key."""

import pytest
from table_helpers import ACROSS_SITES, find_stage, released, settings_with

from hushtune.engine.checks import SettingsCheck
from hushtune.pipelines.tables.pipeline import PIPELINE
from hushtune.privacy.boundary.checks import COLLUDERS

LISTED_SITES = {"federation.sites": {name: {"file": f"{name}.csv"} for name in ("north", "west")}}
ALWAYS = {
    "privacy.epsilon",
    "privacy.delta",
    "privacy.unit",
    "data.schema",
    "data.holdout",
    "marginals.method",
}
WORKLOAD = {"data.target", "marginals.workload"}
AIM = {"marginals.model_mb", *WORKLOAD}
DISTAIM = {*AIM, "federation.rounds", "federation.rate"}
FLAIM = {*DISTAIM, "federation.colluders", "federation.local_steps", "federation.measured_by"}
LISTED = {"marginals.workload": [["age", "ill"]]}


@pytest.mark.parametrize(
    ("method", "changes", "mechanism", "steering"),
    [
        ("aim", {}, "marginals/1", AIM),
        ("aim", LISTED, "marginals/1", AIM - {"data.target"}),
        ("aim", LISTED | {"data.holdout": 0.2}, "marginals/1", AIM),
        ("independent", {}, "marginals/1", set()),
        ("independent", {"data.holdout": 0.2}, "marginals/1", WORKLOAD),
        ("independent", LISTED_SITES, "marginals-sites/1", {"federation.colluders"}),
        ("flaim", {}, "marginals-sites/1", FLAIM),
        ("naive-flaim", LISTED, "marginals-sites/1", FLAIM - {"data.target"}),
        ("distaim", {}, "marginals-sites/1", DISTAIM),
    ],
)
def test_a_releases_key_has_only_what_steers_its_method(method, changes, mechanism, steering):
    stage = find_stage(settings_with(changes | {"marginals.method": method}), "marginals")
    assert (stage.mechanism, set(stage.reads)) == (mechanism, ALWAYS | steering)


def test_each_recipe_describes_its_own_release():
    settings = settings_with({})
    stages = [stage for recipe in PIPELINE.recipes for stage in recipe.stages(settings)]
    assert len({stage.about for stage in stages if stage.name == "marginals"}) == len(PIPELINE.recipes) == 6


@pytest.mark.parametrize("method", ["flaim", "naive-flaim", "independent", "distaim"])
def test_sites_that_add_the_noise_need_a_colluder(method):
    settings = settings_with(LISTED_SITES | {"marginals.method": method, "federation.colluders": 0})
    checks = find_stage(settings, "ingest").select_checks(SettingsCheck)
    found = [finding.check for check in checks for finding in check.run(settings)]
    assert found == ([] if method == "distaim" else [COLLUDERS])


@pytest.mark.parametrize("method", ["naive-flaim", "independent", "distaim"])
def test_a_baseline_across_sites_runs_to_a_report_that_says_whom_it_trusts(table, command, method):
    table.set(ACROSS_SITES | LISTED_SITES | {"marginals.method": method})
    command("run", "--spend")
    metrics, widest = table.json("out/metrics.json"), max(len(m.clique) for m in released(table).measurements)
    assert metrics["method"] == method and metrics["rows"] == pytest.approx(2000, abs=100)
    assert (widest == 1) == (method == "independent")
    limits = " ".join(table.json("out/privacy.json")["not_covered"])
    assert "federation.colluders" in limits and ("distaim" in limits) == (method == "distaim")


def test_a_release_is_not_reported_under_another_recipe(table, command, tmp_path, monkeypatch):
    table.set(ACROSS_SITES | {"marginals.method": "distaim"})
    command("run", "--spend", "--until", "rows")
    table.set({"marginals.method": "flaim"})
    command("stage", "report", status=2)
    monkeypatch.setenv("HUSHTUNE_HOME", str(tmp_path / "no-vault"))
    command("stage", "report", status=2)
    assert not (table.root / "out/privacy.json").exists()
