"""Every charge of a budget protects the same records, and a site's own budget reaches its copies."""

import shutil

import pytest
from federate_helpers import NAME, PRIVATE, SITES
from helpers import write_jsonl

import hushtune
from hushtune.engine import runner
from hushtune.engine.preflight import private_data
from hushtune.engine.preflight.waivers import WaiverRequest
from hushtune.operations import migrations
from hushtune.pipelines.federate.records import read_records
from hushtune.pipelines.federate.settings import Settings
from hushtune.privacy.boundary import vault

pytestmark = pytest.mark.filterwarnings("ignore")

RUN = ("run", "--until", "contrast")


def set_up_one_site(workspace, unit="record", **site):
    """Gives the workspace a site with three questions on each passage, and opens two budgets."""
    rows = [
        {"context": f"Patient {n} has a rash.", "question": f"{word}?", "answer": "rash", "user_id": f"u{n}"}
        for n in range(9)
        for word in ("What", "Which", "Why")
    ]
    write_jsonl(workspace.root / "private/clinic-answers.jsonl", rows)
    workspace.set(PRIVATE | {"method": "isolated", "federation.sites": {"ward": SITES["ward"] | site}})
    workspace.set({"privacy.unit": unit, "data.user_column": "user_id"} if unit == "user" else {})
    for name in (NAME, "own"):
        hushtune.open_budget(name, epsilon=8, delta=1e-5, unit=unit)


def test_a_restored_budget_goes_on_by_passage(small, command, tmp_path, monkeypatch):
    set_up_one_site(small, budget="own")
    command("vault", "backup", tmp_path / "backup.zip")
    command(*RUN, "--spend")
    monkeypatch.setenv("HUSHTUNE_HOME", str(tmp_path / "restored"))
    command("vault", "restore", tmp_path / "backup.zip")
    command("budget", "reconcile")
    command(*RUN, "--spend")
    for name in (NAME, "own"):
        releases = [each.description for each in vault.require_account(name).releases()]
        assert {each["settings"].get("privacy.by_passage") for each in releases if "round" not in each} == {
            True
        }


@pytest.mark.parametrize("is_restored", [False, True])
def test_another_task_on_the_same_rows_is_not_charged_by_row(
    small, command, tmp_path, monkeypatch, is_restored
):
    set_up_one_site(small)
    command("vault", "backup", tmp_path / "backup.zip")
    command(*RUN, "--spend")
    if is_restored:
        monkeypatch.setenv("HUSHTUNE_HOME", str(tmp_path / "restored"))
        command("vault", "restore", tmp_path / "backup.zip")
        command("budget", "reconcile")
    site = {"task": "summarise", "columns": {"text": "context", "summary": "answer"}}
    small.set({f"federation.sites.ward.{key}": value for key, value in site.items()})
    assert "[repeated-ids]" in command(*RUN, "--spend", status=3)


def test_each_site_is_held_to_its_own_grouping(small, command):
    set_up_one_site(small)
    rows = [{"context": f"Boat {n} left at dawn.", "question": "When?", "answer": "dawn"} for n in range(9)]
    write_jsonl(small.root / "private/quay.jsonl", rows)
    quay = {"file": "quay.jsonl", "task": "summarise", "budget": "own"}
    quay["columns"] = {"text": "context", "summary": "answer"}
    small.set({"federation.sites.quay": quay})
    command(*RUN, "--spend")
    small.set({"federation.sites.quay": {"file": "quay.jsonl", "task": "answer", "budget": "own"}})
    assert "[repeated-ids]" in command("approve", status=3)
    small.set({"federation.sites": {"quay": quay}})
    command(*RUN, "--spend")


def test_a_sites_own_budget_refuses_another_federation_that_charges_by_row(small, command):
    set_up_one_site(small, budget="own")
    command(*RUN, "--spend")
    site = {"task": "summarise", "columns": {"text": "context", "summary": "answer"}}
    small.set(
        {"data.name": "second"} | {f"federation.sites.ward.{key}": value for key, value in site.items()}
    )
    hushtune.open_budget("second", epsilon=8, delta=1e-5, unit="record")
    refusal = command(*RUN, "--spend", "--allow", "second-budget", "--reason", "It is a test.", status=3)
    assert "first charge of own" in refusal and len(hushtune.show_budget("own").charges) == 1


def test_forgetting_does_not_hide_a_second_budget_on_the_same_file(small, command):
    set_up_one_site(small, "user")
    command(*RUN, "--spend")
    command("forget", NAME, "--user", "u3")
    small.set({"data.name": "own"})
    assert "[second-budget]" in command("approve", status=3)


def test_a_run_that_waited_for_the_first_charge_keeps_to_its_kind_of_record(small, command):
    set_up_one_site(small)
    waiting = migrations.load(small.root, {"privacy.by_passage": False})
    command(*RUN, "--spend")
    with pytest.raises(hushtune.Refused, match="repeated-ids"):
        runner.run(waiting, "contrast", True, WaiverRequest(), lambda result: None)


@pytest.mark.parametrize("user", ["u3", "nobody"])
def test_forgetting_at_a_sites_own_budget_stops_an_approved_plan_whoever_it_held(small, command, user):
    set_up_one_site(small, "user", budget="own")
    command("approve")
    command("forget", "own", "--user", user)
    assert not list(small.vault.rglob("*.snapshot"))
    assert "hushtune approve" in command(*RUN, status=3)
    assert hushtune.show_budget("own").epsilon_spent == 0


def add_quay(workspace, **site):
    """Gives the workspace a second site, which summarises, and returns its settings."""
    rows = [{"text": f"Boat {n} left at dawn.", "summary": "dawn"} for n in range(9)]
    write_jsonl(workspace.root / "private/quay.jsonl", rows)
    quay = {"file": "quay.jsonl", "task": "summarise"} | site
    workspace.set({"federation.sites.quay": quay})
    return quay


BY_ROW = {"task": "summarise", "columns": {"text": "context", "summary": "answer"}}


def test_a_renamed_site_is_held_to_its_grouping(small, command):
    set_up_one_site(small)
    quay = add_quay(small)
    command(*RUN, "--spend")
    small.set({"federation.sites": {"quay": quay, "clinic": SITES["ward"] | BY_ROW}})
    assert "[repeated-ids]" in command("approve", status=3)
    small.set({"federation.sites": {"quay": quay, "clinic": SITES["ward"]}})
    command("approve")


def test_a_sites_own_budget_is_held_to_its_grouping_under_another_sites_name(small, command):
    set_up_one_site(small, budget="own")
    add_quay(small)
    command(*RUN, "--spend")
    small.set({"federation.sites": {"quay": SITES["ward"] | BY_ROW | {"budget": "own"}}})
    waiver = ("--allow", "repeated-ids", "--reason", "It is a test.")
    assert "first charge of own" in command(*RUN, "--spend", *waiver, status=3)
    assert len(hushtune.show_budget("own").charges) == len(hushtune.show_budget(NAME).charges) == 1


@pytest.mark.parametrize("federation", [NAME, "second"])
def test_an_entry_with_its_federations_terms_does_not_stop_a_site_that_went_by_row(
    small, command, monkeypatch, federation
):
    set_up_one_site(small, budget="own")
    add_quay(small, budget="quays")
    for name in ("quays", "second"):
        hushtune.open_budget(name, epsilon=8, delta=1e-5, unit="record")
    with monkeypatch.context() as older:
        older.setattr(Settings, "record_terms", lambda self, site: {"privacy.by_passage": True})
        command(*RUN, "--spend")
    small.set({"data.name": federation, "privacy.epsilon": 1})
    command(*RUN, "--spend")
    assert len(hushtune.show_budget("quays").charges) == 2


def test_a_reconciled_charge_keeps_its_grouping_though_the_task_has_changed(
    small, command, tmp_path, monkeypatch
):
    set_up_one_site(small, budget="own")
    command("vault", "backup", tmp_path / "backup.zip")
    command(*RUN, "--spend")
    monkeypatch.setenv("HUSHTUNE_HOME", str(tmp_path / "restored"))
    command("vault", "restore", tmp_path / "backup.zip")
    small.set({f"federation.sites.ward.{key}": value for key, value in BY_ROW.items()})
    command("budget", "reconcile")
    (release,) = vault.require_account("own").releases()
    assert release.description["settings"] == {"privacy.by_passage": True}


def test_a_site_on_another_node_compares_its_ids_with_the_budgets_there(small, command):
    set_up_one_site(small, "user")
    rows = [
        {
            "context": f"Patient {n} has a rash.",
            "question": "What?",
            "answer": "rash",
            "user_id": f"{n}@a.org",
        }
        for n in range(9)
    ]
    write_jsonl(small.root / "private/clinic-answers.jsonl", rows)
    command(*RUN, "--spend")
    settings = migrations.load(small.root, {"data.name": "second"}).settings
    for user, expected in (("3@a.org", ["second-budget"]), ("3@b.org", [])):
        row = {"context": "A boat left at dawn.", "question": "When?", "answer": "dawn", "user_id": user}
        write_jsonl(file := small.root / "private/far.jsonl", [row])
        records = list(read_records(file, settings.sites["ward"], "user_id"))
        found = [name for name, _ in private_data.screen_at_node(settings, "ward", file, records)]
        assert [name for name in found if name == "second-budget"] == expected


def restore_backup(command, tmp_path, monkeypatch):
    monkeypatch.setenv("HUSHTUNE_HOME", str(tmp_path / "restored"))
    command("vault", "restore", tmp_path / "backup.zip")


def test_a_charge_that_has_happened_is_reconciled_past_the_cap_of_a_sites_own_budget(
    small, command, tmp_path, monkeypatch
):
    set_up_one_site(small, budget="tight")
    hushtune.open_budget("tight", epsilon=1, delta=1e-5, unit="record")
    command("vault", "backup", tmp_path / "backup.zip")
    command("budget", "raise", "tight", "--epsilon", 8, "--reason", "It is a test.")
    command(*RUN, "--spend")
    restore_backup(command, tmp_path, monkeypatch)
    for _ in range(2):
        command("budget", "reconcile")
    budget = hushtune.show_budget("tight")
    assert [charge["epsilon"] for charge in budget.charges] == [2] and budget.epsilon_cap == 1
    assert budget.log[-1]["action"] == "reconcile"
    command(*RUN, "--spend", "--set", "privacy.epsilon=0.5", status=3)
    assert len(hushtune.show_budget("tight").charges) == 1


def test_a_sites_budget_that_the_backup_lacks_does_not_stop_another_from_being_reconciled(
    small, command, tmp_path, monkeypatch
):
    set_up_one_site(small, budget="own")
    add_quay(small, budget="later")
    command("vault", "backup", tmp_path / "backup.zip")
    hushtune.open_budget("later", epsilon=8, delta=1e-5, unit="record")
    command(*RUN, "--spend")
    restore_backup(command, tmp_path, monkeypatch)
    command("budget", "reconcile", status=3)
    assert len(hushtune.show_budget("own").charges) == 1
    hushtune.open_budget("later", epsilon=8, delta=1e-5, unit="record")
    command("budget", "reconcile")
    assert [len(hushtune.show_budget(name).charges) for name in ("own", "later")] == [1, 1]


def test_a_reconciled_charge_with_no_excerpt_takes_the_grouping_of_the_first(
    small, command, tmp_path, monkeypatch
):
    set_up_one_site(small)
    command(*RUN, "--spend", "--set", "privacy.by_passage=false")
    command("vault", "backup", tmp_path / "backup.zip")
    small.set({"federation.sites.ward.budget": "own", "privacy.epsilon": 1})
    command(*RUN, "--spend")
    restore_backup(command, tmp_path, monkeypatch)
    shutil.rmtree(small.root / "out")
    command("budget", "reconcile")
    (release,) = vault.require_account("own").releases()
    assert release.description["settings"] == {}


def test_a_charge_whose_grouping_is_lost_is_not_taken_to_be_by_passage(small, command, tmp_path, monkeypatch):
    set_up_one_site(small)
    command("vault", "backup", tmp_path / "backup.zip")
    command(*RUN, "--spend", "--set", "privacy.by_passage=false")
    restore_backup(command, tmp_path, monkeypatch)
    shutil.rmtree(small.root / "out")
    command("budget", "reconcile")
    assert "[repeated-ids]" in command("approve", status=3)
    command("approve", "--set", "privacy.by_passage=false")


@pytest.mark.parametrize("is_swapped", [False, True])
def test_a_file_that_goes_to_a_site_with_another_task_is_held_to_its_grouping(small, command, is_swapped):
    set_up_one_site(small)
    add_quay(small)
    command(*RUN, "--spend")
    rows = [{"context": f"Boat {n} left at dawn.", "question": "When?", "answer": "dawn"} for n in range(9)]
    write_jsonl(small.root / "private/boats.jsonl", rows)
    ward = {"ward": SITES["ward"] | {"file": "boats.jsonl"}} if is_swapped else {}
    small.set({"federation.sites": ward | {"quay": SITES["ward"] | BY_ROW}})
    assert "[repeated-ids]" in command("approve", "--refresh", status=3)
    command("approve", "--refresh", "--allow", "repeated-ids", "--reason", "It is a test.")


@pytest.fixture
def toy_beside(new_toy, tmp_path):
    """A workspace of the toy pipeline, to run on the federation's vault."""
    return new_toy.copy(tmp_path / "toy").drop_dvc()


def charge_own_budget_by_key(toy, small, column, **options):
    """Has another pipeline pay for the site's file from the site's own budget, with a key for its records."""
    file = small.root / "private/clinic-answers.jsonl"
    data = {"name": "own", "private": str(file), "fields": ["context"], "record_column": column}
    toy.set({f"data.{key}": value for key, value in data.items()} | {"privacy.unit": "record"})
    hushtune.run(toy.root, until="mean", spend=True, **options)


def set_up_keyed_site(small):
    """Gives the workspace a site that goes by row, in whose file `stay` repeats and `line` does not."""
    set_up_one_site(small, budget="own", **BY_ROW)
    rows = [
        {"context": f"Patient {n} has a rash.", "answer": "rash", "stay": f"s{n // 3}", "line": f"l{n}"}
        for n in range(27)
    ]
    write_jsonl(small.root / "private/clinic-answers.jsonl", rows)


@pytest.mark.parametrize("column", ["stay", "line"])
def test_a_sites_own_budget_is_held_to_the_key_by_which_another_pipeline_grouped_rows(
    toy_beside, small, command, column
):
    set_up_keyed_site(small)
    charge_own_budget_by_key(toy_beside, small, column)
    if column == "stay":
        assert "[repeated-ids]" in command("approve", status=3)
    else:
        command("approve")


def test_a_key_that_groups_rows_cannot_follow_a_sites_charge_on_single_rows(toy_beside, small, command):
    set_up_keyed_site(small)
    command(*RUN, "--spend")
    with pytest.raises(hushtune.Refused, match=r"\[repeated-ids\]"):
        charge_own_budget_by_key(toy_beside, small, "stay", allow=["second-budget"], reason="It is a test.")
    charge_own_budget_by_key(toy_beside, small, "line", allow=["second-budget"], reason="It is a test.")
