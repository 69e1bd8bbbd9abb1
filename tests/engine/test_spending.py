"""When the budget is spent, when it is not, and when the ledger refuses."""

import json
import shutil
import stat
from pathlib import Path

import pytest
from helpers import NAME, RELEASES, charged, computed, spent, votes, write_jsonl

import hushtune
from hushtune.base.formats import read_parquet
from hushtune.engine.plan import RunPlan

TO_REWARD = ("run", "--until", "reward")


def actions(plan):
    return {stage.name: stage.action for stage in plan.stages}


def test_no_budget_no_run(unopened, command, no_noise):
    for arguments in ([*TO_REWARD, "--spend"], ["stage", "pca"], ["stage", "ingest"], ["approve"]):
        assert f"hushtune budget open {NAME}" in command(*arguments, status=3)
    assert not unopened.vault.exists() and not (unopened.root / "out").exists()


def test_real_data_needs_an_approval(site, command, no_noise):
    for arguments in (TO_REWARD, ["stage", "pca"], ["stage", "reward"]):
        assert "hushtune approve" in command(*arguments, status=3)
    assert spent() == 0


@pytest.mark.parametrize("too_much", ["privacy.epsilon=8.5", "privacy.delta=1.1e-5"])
def test_past_the_cap(finished, command, no_noise, too_much):
    assert "left of its cap" in command(*TO_REWARD, "--spend", "--set", too_much, status=3)
    assert "left of its cap" in command("approve", "--set", too_much, status=3)
    assert spent() == 2


def test_exactly_the_cap_can_be_spent(unopened, command):
    command("budget", "open", NAME, "--epsilon", "0.3", "--delta", "1e-6")
    command(*TO_REWARD, "--spend", "--set", "privacy.epsilon=0.3")
    budget = json.loads(command("budget", "show", NAME, "--json"))
    assert (budget["epsilon_spent"], budget["delta_spent"], budget["rule"]) == (
        0.3,
        1e-6,
        "basic-composition/1",
    )
    assert [release["stage"] for release in budget["releases"]] == RELEASES
    command(*TO_REWARD, "--spend", "--set", "privacy.epsilon=0.01", status=3)


def test_thirteen_default_runs_fit_and_a_fourteenth_does_not(finished, command):
    for count in range(6, 18):
        command("run", "--until", "pca", "--spend", "--set", f"pca.dimensions={count}")
    assert "left of its cap" in command("approve", "--set", "pca.dimensions=18", status=3)
    budget = hushtune.show_budget(NAME)
    assert (len(budget.charges), budget.rule, budget.delta_spent) == (13, "gaussian-filter/1", 1e-5)
    assert budget.epsilon_spent == pytest.approx(7.71, abs=0.01) and "is sound" in command("vault", "verify")


def test_a_budget_is_never_reset(finished, command):
    command("budget", "open", NAME, "--epsilon", "8", "--delta", "1e-5")
    assert "never reset" in command("budget", "open", NAME, "--epsilon", "80", "--delta", "1e-5", status=3)
    budget = hushtune.show_budget(NAME)
    assert (budget.epsilon_cap, budget.epsilon_spent) == (8, 2)


def test_an_approval_is_tied_to_its_settings_and_used_once(site, command):
    command("approve", "--set", "privacy.epsilon=1")
    command(*TO_REWARD, status=3)
    command(*TO_REWARD, "--set", "privacy.epsilon=1", "--set", "cluster.count=4", status=3)
    command(*TO_REWARD, "--set", "privacy.epsilon=1")
    command(*TO_REWARD, "--set", "privacy.epsilon=1", "--set", "tuned.steps=50", status=3)
    assert spent() == 1


def test_an_approval_is_tied_to_the_snapshot_that_it_saw(site, command):
    command("approve")
    write_jsonl(site.private, votes(5, seed=1), "a")
    command(*TO_REWARD)
    (copy,) = site.vault.rglob("*.parquet")
    assert len(read_parquet(copy)) == 60


def test_a_refresh_holds_its_snapshot_while_the_file_grows_on(finished, command):
    write_jsonl(finished.private, votes(5, seed=1), "a")
    command("approve", "--refresh")
    write_jsonl(finished.private, votes(5, seed=2), "a")
    assert "stays on the snapshot" in command("plan")
    command(*TO_REWARD)
    assert charged() == 4


def test_a_revoked_refresh_falls_back_to_the_paid_snapshot(finished, command, no_noise):
    before = finished.releases()
    write_jsonl(finished.private, votes(5, seed=1), "a")
    command("approve", "--refresh")
    command("stage", "ingest")
    assert "withdrawn: 1" in command("budget", "revoke", NAME)
    assert "stays on the snapshot" in command("plan")
    command(*TO_REWARD)
    assert finished.releases() == before and spent() == 2


def test_a_statement_covers_all_that_is_in_out(finished, command):
    command(*TO_REWARD, "--spend", "--set", "privacy.epsilon=6")
    assert finished.json("out/privacy.json")["epsilon"] == spent() and 6 < spent() < 6.5
    assert computed(command("run")) == ["report"]
    privacy = finished.json("out/privacy.json")
    assert (privacy["epsilon"], privacy["budget"]["epsilon_spent"]) == (2, spent())
    finished.set({"privacy.epsilon": 0.5})
    assert "needs pca to be up to date" in command("stage", "report", status=2)


def test_the_first_release_pays_for_the_whole_plan(site, command):
    assert "spent epsilon 2." in command("run", "--until", "pca", "--spend")
    assert [actions(hushtune.plan())[stage] for stage in RELEASES] == ["cached", "finish", "finish"]
    command(*TO_REWARD)
    assert spent() == 2 and len(hushtune.show_budget(NAME).charges) == 1


def test_redoing_one_stage_costs_only_that_stage(finished):
    before, overrides = finished.releases(), {"tuned.steps": 50}
    plan = hushtune.plan(overrides=overrides)
    assert [name for name, action in actions(plan).items() if action == "spend"] == ["reward"]
    assert 1.4 < plan.epsilon < 1.6
    hushtune.run(overrides=overrides, until="reward", spend=True)
    assert charged() == 2 + plan.epsilon
    changed = {name for name, content in finished.releases().items() if content != before[name]}
    assert changed == {"reward.json", "reward.safetensors"}
    hushtune.run(until="reward")
    assert finished.releases() == before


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


def test_order_path_format_and_unused_columns_are_no_change(finished, command, no_noise):
    rows = [{**row, "comment": "new"} for row in reversed(votes(60))]
    (finished.root / "private/moved.json").write_text(json.dumps(rows))
    finished.private.unlink()
    before = finished.releases()
    printed = command(*TO_REWARD, "--set", "data.private=private/moved.json", "--set", "privacy.epsilon=2")
    assert "cached" in printed and not list(finished.vault.rglob("private.log"))
    assert finished.releases() == before and spent() == 2


def test_spend_alone_does_not_move_to_a_grown_file(finished, command, no_noise):
    write_jsonl(finished.private, votes(5, seed=1), "a")
    command(*TO_REWARD, "--spend")
    assert (hushtune.plan().epsilon, hushtune.plan(refresh=True).epsilon, spent()) == (0, 2, 2)


def test_a_refresh_past_the_cap_leaves_the_workspace_running(finished, command, no_noise):
    write_jsonl(finished.private, votes(5, seed=1), "a")
    command("approve", "--refresh", "--set", "privacy.epsilon=8.5", status=3)
    command(*TO_REWARD)


def test_who_counts_as_a_user_is_fixed_by_the_first_charge(finished, command, no_noise):
    for until in ("ingest", "reward"):
        refusal = command("run", "--until", until, "--spend", "--set", "data.user_column=prompt", status=3)
        assert "the users in 'user_id'" in refusal
    assert finished.json("out/privacy.json")["user_column"] == "user_id"


def test_a_second_machine_does_not_start_a_second_budget(finished, command, monkeypatch, tmp_path, no_noise):
    monkeypatch.setenv("HUSHTUNE_HOME", str(tmp_path / "other"))
    command("budget", "open", NAME, "--epsilon", "8", "--delta", "1e-5")
    assert "Another ledger" in command(*TO_REWARD, "--spend", "--set", "privacy.epsilon=1", status=3)
    assert "spends nothing" in command(*TO_REWARD, "--spend")
    assert spent() == 0


def test_a_changed_release_does_not_pass_through(finished, command):
    shutil.rmtree(finished.vault)
    (finished.root / "out/releases/reward.safetensors").write_bytes(b"other")
    assert "reward" in command(*TO_REWARD, status=3)


def test_the_unit_is_the_budgets(site, command, no_noise):
    assert "protects each user" in command(*TO_REWARD, "--spend", "--set", "privacy.unit=record", status=3)


def test_record_level_needs_no_ids(unopened, command):
    unopened.set({"privacy.unit": "record"})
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


def test_the_vault_is_closed_to_others_and_outside_git(site, command, monkeypatch):
    assert stat.S_IMODE(site.vault.stat().st_mode) == 0o700
    monkeypatch.setenv("HUSHTUNE_HOME", "private/vault")
    assert "inside the Git tree" in command(
        "budget", "open", "x", "--epsilon", "1", "--delta", "1e-6", status=2
    )
    assert not Path("private/vault").exists()


def test_a_run_derives_its_plan_once(site, monkeypatch):
    described, describe = [], RunPlan._describe
    monkeypatch.setattr(
        RunPlan, "_describe", lambda *given: described.append(given[1].name) or describe(*given)
    )
    hushtune.run(until="reward", spend=True)
    assert described == RELEASES and spent() == 2
