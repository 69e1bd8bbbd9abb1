"""When the budget is spent, when it is not, and when the ledger refuses."""

import json
import shutil
import stat
from pathlib import Path

import pytest
from helpers import NAME, charged, computed, new_charges, spent, votes, write_jsonl
from toy_helpers import RELEASES, TO_MEAN

import hushtune
from hushtune.base.formats import read_parquet
from hushtune.engine.plan import RunPlan

TO_REWARD = ("run", "--until", "reward")


def actions(plan):
    return {stage.name: stage.action for stage in plan.stages}


def test_no_budget_no_run(toy_unopened, command, no_noise):
    for arguments in ([*TO_MEAN, "--spend"], ["stage", "histogram"], ["stage", "ingest"], ["approve"]):
        assert f"hushtune budget open {NAME}" in command(*arguments, status=3)
    assert not toy_unopened.vault.exists() and not (toy_unopened.root / "out").exists()


def test_real_data_needs_an_approval(toy, command, no_noise):
    for arguments in (TO_MEAN, ["stage", "histogram"], ["stage", "mean"]):
        assert "hushtune approve" in command(*arguments, status=3)
    assert spent() == 0


@pytest.mark.parametrize("too_much", ["privacy.epsilon=8.5", "privacy.delta=1.1e-5"])
def test_past_the_cap(toy_finished, command, no_noise, too_much):
    assert "hushtune budget raise" in command(*TO_MEAN, "--spend", "--set", too_much, status=3)
    assert "hushtune budget raise" in command("approve", "--set", too_much, status=3)
    assert spent() == 2


def test_exactly_the_cap_can_be_spent(toy_unopened, command):
    command("budget", "open", NAME, "--epsilon", "0.3", "--delta", "1e-6")
    command(*TO_MEAN, "--spend", "--set", "privacy.epsilon=0.3")
    budget = json.loads(command("budget", "show", NAME, "--json"))
    assert (budget["epsilon_spent"], budget["delta_spent"], budget["rule"]) == (
        0.3,
        1e-6,
        "basic-composition/1",
    )
    assert [release["stage"] for release in budget["releases"]] == RELEASES
    command(*TO_MEAN, "--spend", "--set", "privacy.epsilon=0.01", status=3)


def test_thirteen_default_runs_fit_and_a_fourteenth_does_not(toy_finished, command):
    for count in range(6, 18):
        command("run", "--until", "histogram", "--spend", "--set", f"histogram.bins={count}")
    assert "hushtune budget raise" in command("approve", "--set", "histogram.bins=18", status=3)
    budget = hushtune.show_budget(NAME)
    assert (len(budget.charges), budget.rule, budget.delta_spent) == (13, "gaussian-filter/1", 1e-5)
    assert budget.epsilon_spent == pytest.approx(7.71, abs=0.01)
    command("vault", "verify")


def test_a_budget_is_never_reset(toy_finished, command):
    command("budget", "open", NAME, "--epsilon", "8", "--delta", "1e-5")
    command("budget", "open", NAME, "--epsilon", "80", "--delta", "1e-5", status=3)
    budget = hushtune.show_budget(NAME)
    assert (budget.epsilon_cap, budget.epsilon_spent) == (8, 2)


def test_an_approval_is_tied_to_its_settings_and_used_once(toy, command):
    command("approve", "--set", "privacy.epsilon=1")
    command(*TO_MEAN, status=3)
    command(*TO_MEAN, "--set", "privacy.epsilon=1", "--set", "histogram.bins=5", status=3)
    command(*TO_MEAN, "--set", "privacy.epsilon=1")
    command(*TO_MEAN, "--set", "privacy.epsilon=1", "--set", "mean.steps=50", status=3)
    assert spent() == 1


def test_an_approval_is_tied_to_the_snapshot_that_it_saw(toy, command):
    command("approve")
    write_jsonl(toy.private, votes(5, seed=1), "a")
    command(*TO_MEAN)
    (copy,) = toy.vault.rglob("*.parquet")
    assert len(read_parquet(copy)) == 60


def test_a_refresh_holds_its_snapshot_while_the_file_grows_on(toy_finished, command):
    write_jsonl(toy_finished.private, votes(5, seed=1), "a")
    command("approve", "--refresh")
    write_jsonl(toy_finished.private, votes(5, seed=2), "a")
    assert "approve --refresh" in command("plan") and hushtune.plan().epsilon == 2
    command(*TO_MEAN)
    assert charged() == 4


def test_a_revoked_refresh_falls_back_to_the_paid_snapshot(toy_finished, command, no_noise):
    before = toy_finished.releases()
    write_jsonl(toy_finished.private, votes(5, seed=1), "a")
    command("approve", "--refresh")
    command("stage", "ingest")
    assert hushtune.revoke_approvals(NAME) == 1
    assert "approve --refresh" in command("plan") and hushtune.plan().epsilon == 0
    command(*TO_MEAN)
    assert toy_finished.releases() == before and spent() == 2


def test_a_statement_covers_all_that_is_in_out(toy_finished, command):
    command(*TO_MEAN, "--spend", "--set", "privacy.epsilon=6")
    assert toy_finished.json("out/privacy.json")["epsilon"] == spent() and 6 < spent() < 6.5
    assert computed(command("run")) == ["report"]
    privacy = toy_finished.json("out/privacy.json")
    assert (privacy["epsilon"], privacy["budget"]["epsilon_spent"]) == (2, spent())
    toy_finished.set({"privacy.epsilon": 0.5})
    assert "histogram" in command("stage", "report", status=2)


def test_the_first_release_pays_for_the_whole_plan(toy, command):
    assert "spent epsilon 2." in command("run", "--until", "histogram", "--spend") and spent() == 2
    assert [actions(hushtune.plan())[stage] for stage in RELEASES] == ["cached", "finish", "finish"]
    command(*TO_MEAN)
    assert spent() == 2 and len(hushtune.show_budget(NAME).charges) == 1


def test_redoing_one_stage_costs_only_that_stage(toy_finished):
    before, overrides = toy_finished.releases(), {"mean.steps": 50}
    plan = hushtune.plan(overrides=overrides)
    assert [name for name, action in actions(plan).items() if action == "spend"] == ["mean"]
    assert 1.3 < plan.epsilon < 1.45
    hushtune.run(overrides=overrides, until="mean", spend=True)
    assert charged() == 2 + plan.epsilon
    changed = {name for name, content in toy_finished.releases().items() if content != before[name]}
    assert changed == {"mean.json", "mean.safetensors"}
    hushtune.run(until="mean")
    assert toy_finished.releases() == before


def test_a_new_epsilon_reuses_embeddings_and_candidates(finished):
    plan = actions(hushtune.plan(overrides={"privacy.epsilon": 1}))
    assert [plan[stage] for stage in ("embed", "pca", "candidates", "pairs")] == [
        "cached",
        "spend",
        "cached",
        "run",
    ]


def test_planning_changes_nothing_but_the_log(site, command, no_noise):
    def files():
        paths = (path for path in site.root.parent.rglob("*") if path.name != "ledger.sqlite")
        return {path: path.read_bytes() for path in paths if path.is_file()}

    before = files()
    assert json.loads(command("plan", "--json"))["epsilon"] == 2
    assert '"noise_multiplier": 4.07' in command("plan", "--json")
    assert '"noise_multiplier": 15.4' in command("plan", "--json", "--set", "reward.recipe=paper")
    assert files() == before
    assert {entry["action"] for entry in hushtune.show_budget(NAME).log} == {"open", "preflight", "compare"}


def test_order_path_format_and_unused_columns_are_no_change(toy_finished, command, no_noise):
    rows = [{**row, "comment": "new"} for row in reversed(votes(60))]
    (toy_finished.root / "private/moved.json").write_text(json.dumps(rows))
    toy_finished.private.unlink()
    before = toy_finished.releases()
    printed = command(*TO_MEAN, "--set", "data.private=private/moved.json", "--set", "privacy.epsilon=2")
    assert "cached" in printed and not list(toy_finished.vault.rglob("private.log"))
    assert toy_finished.releases() == before and spent() == 2


def test_spend_alone_does_not_move_to_a_grown_file(toy_finished, command, no_noise):
    write_jsonl(toy_finished.private, votes(5, seed=1), "a")
    command(*TO_MEAN, "--spend")
    assert (hushtune.plan().epsilon, hushtune.plan(refresh=True).epsilon, spent()) == (0, 2, 2)


def test_a_refresh_past_the_cap_leaves_the_workspace_running(toy_finished, command, no_noise):
    write_jsonl(toy_finished.private, votes(5, seed=1), "a")
    command("approve", "--refresh", "--set", "privacy.epsilon=8.5", status=3)
    command(*TO_MEAN)


def test_who_counts_as_a_user_is_fixed_by_the_first_charge(toy_finished, command, no_noise):
    for until in ("ingest", "mean"):
        refusal = command("run", "--until", until, "--spend", "--set", "data.user_column=prompt", status=3)
        assert "'user_id'" in refusal
    assert toy_finished.json("out/privacy.json")["user_column"] == "user_id"


def test_a_second_machine_does_not_start_a_second_budget(
    toy_finished, command, monkeypatch, tmp_path, no_noise
):
    monkeypatch.setenv("HUSHTUNE_HOME", str(tmp_path / "other"))
    command("budget", "open", NAME, "--epsilon", "8", "--delta", "1e-5")
    assert "Another ledger" in command(*TO_MEAN, "--spend", "--set", "privacy.epsilon=1", status=3)
    assert not new_charges(command, *TO_MEAN, "--spend")
    assert spent() == 0


def test_a_changed_release_does_not_pass_through(toy_finished, command):
    shutil.rmtree(toy_finished.vault)
    (toy_finished.root / "out/releases/mean.safetensors").write_bytes(b"other")
    assert "mean" in command(*TO_MEAN, status=3)


def test_the_unit_is_the_budgets(toy, command, no_noise):
    assert "protects each user" in command(*TO_MEAN, "--spend", "--set", "privacy.unit=record", status=3)


def test_record_level_needs_no_ids(unopened, any_size, command):
    unopened.drop_dvc().set({"privacy.unit": "record"})
    write_jsonl(unopened.private, [{**row, "user_id": None} for row in votes(20)])
    command("budget", "open", NAME, "--epsilon", "8", "--delta", "1e-5")
    command(*TO_REWARD, "--spend")
    assert unopened.json("out/releases/reward.json")["data_set"]["unit"] == "record"


@pytest.mark.parametrize("unit", ["user", "record"])
def test_a_samples_budget_takes_the_sample_unapproved_and_nothing_else(unopened, command, unit):
    unopened.set({"data.name": "sample-preferences", "privacy.unit": unit})
    command("budget", "open", "sample-preferences", "--epsilon", "8", "--delta", "1e-5")
    assert "not the bundled sample" in command(*TO_REWARD, status=3)
    unopened.set({"data.private": "data/sample_preferences.jsonl"})
    assert hushtune.plan().refusal is None
    write_jsonl(unopened.root / "data/sample_preferences.jsonl", votes(1), "a")
    assert "not the bundled sample" in command(*TO_REWARD, status=3)


def test_the_vault_is_closed_to_others_and_outside_git(toy, command, monkeypatch):
    assert stat.S_IMODE(toy.vault.stat().st_mode) == 0o700
    monkeypatch.setenv("HUSHTUNE_HOME", "private/vault")
    assert "inside the Git tree" in command(
        "budget", "open", "x", "--epsilon", "1", "--delta", "1e-6", status=2
    )
    assert not Path("private/vault").exists()


def test_a_run_derives_its_plan_once(toy, monkeypatch):
    asked, describe = [], RunPlan.describe_stage
    monkeypatch.setattr(
        RunPlan, "describe_stage", lambda plan, stage: asked.append(stage.name) or describe(plan, stage)
    )
    hushtune.run(until="mean", spend=True)
    assert [name for name in asked if name in RELEASES] == RELEASES and spent() == 2


def test_where_work_is_done_is_in_no_key(finished):
    plan = hushtune.plan(
        overrides={"compute": {"ray": "auto", "ray_private": True, "devices": 2, "requests": 1}}
    )
    assert {stage.action for stage in plan.stages} == {"cached"}
