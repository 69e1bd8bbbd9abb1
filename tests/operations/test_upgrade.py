"""An older workspace is brought up to date, with nothing spent and nothing of the user's lost."""

import shutil
from dataclasses import replace

import pytest
from helpers import PROMPTS, ROOT, Site, computed, spent, write_jsonl
from ruamel.yaml import YAML

import hushtune
from hushtune.base.settings import get_setting
from hushtune.engine.workspace import Workspace

FORMATS = ROOT / "tests/formats"


@pytest.fixture
def stored(tmp_path, monkeypatch):
    def enter(name):
        site = Site(FORMATS / name / "workspace", FORMATS / name / "vault").copy(tmp_path)
        site.vault.chmod(0o700)
        write_jsonl(site.root / "prompts.jsonl", [{"prompt": prompt} for prompt in PROMPTS])
        return site.enter(monkeypatch)

    return enter


def without(site, section, key):
    params = YAML().load(site.root / "params.yaml")
    params.get(section, {}).pop(key, None)
    YAML().dump(params, site.root / "params.yaml")


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "last"), [("1", "reward"), ("1-tables-sites", "marginals"), ("1-text-sites", "votes")]
)
def test_after_an_upgrade_dvc_replays_what_was_paid_for(stored, name, last, command):
    site = stored(name)
    plan = hushtune.plan()
    assert "dvc.yaml" in command("upgrade") and "is up to date" in command("upgrade")
    # Each plan adds its preflight to the budget's log, and only the first advises the upgrade.
    notes = [note for note in plan.notes if not note.endswith("hushtune upgrade")]
    assert replace(hushtune.plan(), budget=None) == replace(plan, budget=None, notes=notes)
    site.sh("dvc", "init", "--no-scm")
    assert computed(log := site.sh("dvc", "repro", last)) == [] and "upgrade" not in log and spent() == 2


@pytest.mark.parametrize(
    ("name", "key", "value"), [("1-tables-sites", "marginals.model_mb", 8), ("1-text", "weights.thrift", 0)]
)
def test_stating_a_default_costs_nothing_and_another_value_does(stored, name, key, value):
    stored(name)
    assert [hushtune.plan(overrides={key: v}).epsilon > 0 for v in (value, value + 1)] == [False, True]


def test_a_colleague_with_no_vault_can_upgrade(stored, command):
    shutil.rmtree(stored("1-text").vault)
    command("upgrade")
    assert "spends nothing" in command("run", "--until", "votes")


def test_an_upgrade_that_sees_no_payment_leaves_it_paid(stored, command, monkeypatch, tmp_path):
    without(site := stored("1-text-sites"), "federation", "colluders")
    shutil.rmtree(site.root / "out")
    with monkeypatch.context() as patch:
        patch.setenv("HUSHTUNE_HOME", str(tmp_path / "elsewhere"))
        command("upgrade")
    assert hushtune.plan().epsilon == 0


@pytest.mark.full
def test_an_override_never_changes_a_stated_recipe(stored):
    stored("1").set({"reward.recipe": "tuned"})
    hushtune.plan(overrides={"reward": {"epochs": 2}})
    assert Workspace.load(".").settings.reward.recipe == "tuned"


@pytest.mark.parametrize(
    ("name", "key", "former"),
    [
        pytest.param("1", "reward.recipe", "paper", marks=pytest.mark.full),
        ("1-text-sites", "federation.colluders", 0),
    ],
)
def test_only_an_upgrade_writes_in_a_former_default_that_was_paid_for(stored, name, key, former):
    site, (section, leaf) = stored(name), key.split(".")
    without(site, section, leaf)
    before = (site.root / "params.yaml").read_text()
    plan = hushtune.plan()
    assert plan.epsilon == 0 and any(key in note for note in plan.notes)
    assert (site.root / "params.yaml").read_text() == before
    assert get_setting(Workspace.load(".").settings, key) != former
    hushtune.upgrade()
    assert Workspace.load(".").params[section][leaf] == former
    plan = hushtune.plan()
    assert plan.epsilon == 0 and not any(key in note for note in plan.notes)


def test_an_upgrade_keeps_the_settings_and_what_the_user_wrote(unopened, command):
    root, own = unopened.root, {"cmd": "echo hello", "deps": ["out/pairs.jsonl"]}
    for name in ("dvc.yaml", "params.yaml"):
        shutil.copy(FORMATS / "1/template" / name, root)
    without(unopened, "privacy", "unit")
    listed = YAML().load(root / "dvc.yaml")
    listed["stages"]["mine"], listed["stages"]["align"]["frozen"] = own, True
    listed["stages"]["align"]["deps"].append("models/mine")
    YAML().dump(listed, root / "dvc.yaml")
    for name in ("flows/preferences.py", "prefect.yaml", "params.yaml"):
        with (root / name).open("a") as file:
            file.write("# Mine.\n")
    before = Workspace.load(".")

    assert ".hushtune/replaced/" in command("upgrade")
    after, stages = Workspace.load("."), YAML().load(root / "dvc.yaml")["stages"]
    assert after.settings.model_dump() == before.settings.model_dump() and "tuned" in after.params
    assert "unit" not in after.params["privacy"] and "privacy" in stages["ingest"]["params"]
    assert stages["mine"] == own and stages["align"]["frozen"] and "finetune" in stages
    assert stages["align"]["deps"][-2:] == ["hushtune.lock", "models/mine"]
    kept = [root / "prefect.yaml", root / "params.yaml", *root.glob(".hushtune/replaced/*/flows/*")]
    assert [path.read_text().count("# Mine.") for path in kept] == [1, 1, 1]
    assert (root / "flows/preferences.py").read_text() == (ROOT / "flows/preferences.py").read_text()


@pytest.mark.parametrize("text", ["stages: [", "- a", "stages: {pairs: {cmd: python mine.py}}"])
def test_a_dvc_yaml_that_cannot_be_kept_stops_the_upgrade_before_any_change(unopened, command, text):
    without(unopened, "align", "rounds")
    (unopened.root / "dvc.yaml").write_text(text)
    before = {name: (unopened.root / name).read_text() for name in ("dvc.yaml", "params.yaml")}
    assert "dvc.yaml" in command("upgrade", status=2)
    assert before == {name: (unopened.root / name).read_text() for name in before}


WHOLE_JUDGE = "model: null, url: null, max_prompts: 3, max_test_pairs: 3, max_tokens: 4"


@pytest.mark.parametrize("judge", ["*shared", f"{{<<: *shared, {WHOLE_JUDGE}}}"], ids=["alias", "merge"])
def test_sections_that_share_a_yaml_anchor_each_get_their_own_keys(unopened, command, judge):
    path = unopened.root / "params.yaml"
    params = YAML().load(path)
    del params["candidates"], params["judge"]
    YAML().dump(params, path)
    with path.open("a") as file:
        file.write(f"candidates: &shared\n  backend: local  # Mine.\njudge: {judge}\n")
    before = Workspace.load(".").settings
    assert Workspace.load(".", {"candidates.per_prompt": 2}).settings.judge == before.judge
    command("upgrade")
    after = Workspace.load(".")
    assert after.settings.model_dump() == before.model_dump() and "per_prompt" in after.params["candidates"]
    assert "# Mine." in path.read_text() and "is up to date" in command("upgrade")
