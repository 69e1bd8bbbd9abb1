"""Batches of new units: who is in each, what they cost, and what keeps the record of who was used."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest
from helpers import NAME, PROMPTS, ROOT, Site, new_charges, pays_for_a_batch, spent, votes, write_jsonl
from hypothesis import given
from hypothesis import strategies as st
from table_helpers import released, stays, write_csv
from toy_helpers import TO_MEAN

import hushtune
from hushtune.base.formats import read_arrays
from hushtune.engine.workspace import Workspace
from hushtune.pipelines.tables.marginals.measurements import estimate_row_count
from hushtune.privacy.boundary import newcomers, snapshots, vault
from hushtune.privacy.ledger import accounts

TO_REWARD, TO_MARGINALS = ("run", "--until", "reward"), ("run", "--until", "marginals")
NEW_ONLY = ("approve", "--refresh", "--new-only")
EVERY_RUN = ("approve", "--standing", "--every", "0")
ONCE_CHECKED = pytest.approx(2.09, abs=0.01)


def users_in(rows):
    return {row.get("user") or row["user_id"] for row in rows}


def last_snapshot():
    account = vault.require_account(NAME)
    return list(snapshots.read_verified_records(account, snapshots.list_paid(account)[-1]))


def add_batch(site, command, rows, *options, run=TO_MEAN):
    write_jsonl(site.private, rows, "a")
    command(*NEW_ONLY, *options)
    return command(*run, *options)


def sql(site, statement):
    with closing(sqlite3.connect(site.vault / "ledger.sqlite", isolation_level=None)) as db:
        db.execute(statement)


def batches_of(files):
    used, batches = set(), []
    for file in files:
        new = newcomers.select_unused_units(b"key", file, used)
        used.update(newcomers.compute_marks(b"key", new))
        batches.append(sorted(json.dumps(row, sort_keys=True) for row in new))
    return batches


ROWS = st.lists(
    st.fixed_dictionaries({"user": st.sampled_from("abc"), "vote": st.integers(0, 2)}), max_size=6
)


@given(st.lists(ROWS, max_size=5))
def test_a_user_is_in_one_batch_at_most_and_moves_no_other_however_the_file_changes(files):
    without = batches_of([[row for row in file if row["user"] != "a"] for file in files])
    within = batches_of(files)
    assert [[row for row in batch if '"a"' not in row] for batch in within] == without
    assert sum(one != other for one, other in zip(within, without, strict=True)) <= 1


def test_new_users_cost_the_others_nothing_and_a_returning_users_votes_stay_out(toy_finished, command):
    before, returning = toy_finished.releases(), [row | {"chosen": "Again!"} for row in votes(4)]
    write_jsonl(toy_finished.private, votes(200, seed=1) + returning, "a")
    assert "--new-only" in command("plan")
    assert hushtune.plan(refresh=True, new_only=True).epsilon_total == 2
    command(*NEW_ONLY)
    assert "on new users only" in command("run")
    assert users_in(last_snapshot()) == users_in(votes(200, seed=1)) and spent() == 2
    assert {n for n, content in toy_finished.releases().items() if content != before[n]} == {
        "mean.json",
        "mean.safetensors",
    }
    privacy, metrics = toy_finished.json("out/privacy.json"), toy_finished.json("out/metrics.json")
    assert (privacy["epsilon"], privacy["delta"], len(privacy["charges"])) == (2, 1e-6, 2)
    assert len(metrics["history"]) == 2 and sum(b["share"] for b in metrics["history"]) == pytest.approx(1)
    assert "<h2>Batches</h2>" in (toy_finished.root / "out/report.html").read_text()
    assert "| 2 |" in hushtune.highlights("report")["batches"]
    command("vault", "verify")

    after = toy_finished.releases()
    assert "--refresh" not in command("plan")
    (toy_finished.root / "hushtune.lock").unlink()
    assert not new_charges(command, *TO_MEAN, "--spend") and toy_finished.releases() == after


def test_the_total_is_the_most_that_anyone_has_borne(toy_finished, command):
    add_batch(toy_finished, command, votes(20, seed=1), "--set", "privacy.epsilon=3")
    assert spent() == 3
    assert "cannot be drawn now" in command(*TO_MEAN, "--spend", status=3)
    add_batch(toy_finished, command, votes(20, seed=2))
    assert spent() == 3 and len(toy_finished.json("out/releases/mean.json")["earlier_charges"]) == 2
    command("approve", "--refresh")
    command(*TO_MEAN)
    assert 3.5 < spent() < 3.7 and len(last_snapshot()) == 100


def test_an_empty_batch_runs_and_looks_like_any_other(site, command, tmp_path, monkeypatch):
    site.drop_dvc().set({"topics.share": 0.1, "data.holdout": 0.2})
    command("run", "--until", "topics", "--spend")
    command(*TO_REWARD)
    printed, shapes = [], []
    for rows in ([], votes(2, seed=1)):
        twin = site.copy(tmp_path / str(len(rows))).enter(monkeypatch)
        printed.append(add_batch(twin, command, rows, run=TO_REWARD) + command("run", "--until", "topics"))
        files = ("releases/reward", "topics/topics")
        arrays = [read_arrays(twin.root / f"out/{name}.safetensors") for name in files]
        shapes.append([{name: values.shape for name, values in each.items()} for each in arrays])
        assert len(last_snapshot()) == len(rows) and spent() == 2
    assert printed[0] == printed[1] and shapes[0] == shapes[1]


def test_a_batch_keeps_the_settings(toy_finished, command, no_noise):
    assert "keeps all their settings" in command(*NEW_ONLY, "--set", "mean.steps=5", status=3)
    assert "--standing" in command("approve", "--every", "7", status=2)


@pytest.mark.parametrize(
    ("change", "release"), [("reward.recipe=paper", "pca"), ("finetune.epsilon=1", "finetune")]
)
def test_a_release_that_cannot_merge_takes_no_batch(finished, command, no_noise, change, release):
    assert f"{release} release cannot add" in command(*NEW_ONLY, "--set", change, status=2)


def test_preferences_take_a_scheduled_batch_to_the_report_and_to_a_score(finished, command):
    before = finished.drop_dvc().releases()
    command(*EVERY_RUN)
    write_jsonl(finished.private, votes(200, seed=1), "a")
    assert pays_for_a_batch(command, "run") and users_in(last_snapshot()) == users_in(votes(200, seed=1))
    changed = {name for name, content in finished.releases().items() if content != before[name]}
    assert changed == {"reward.json", "reward.safetensors"}
    first, batch = finished.json("out/metrics.json")["history"]
    assert first["share"] + batch["share"] == pytest.approx(1) and batch["agreement"]
    assert "<h2>Batches</h2>" in (finished.root / "out/report.html").read_text()
    assert "| 2 |" in hushtune.highlights("report")["batches"]
    hushtune.score(write_jsonl(finished.root / "test.jsonl", votes(4, seed=9)))
    assert spent() == ONCE_CHECKED and len(hushtune.show_budget(NAME).charges) == 3


def test_two_workspaces_neither_share_a_unit_nor_lose_a_batch(toy_finished, command, tmp_path):
    shutil.copytree(toy_finished.root, other := tmp_path / "other")
    for root in (toy_finished.root, other):
        write_jsonl(root / "private/votes.jsonl", votes(20, seed=1), "a")
    hushtune.approve(other, refresh=True, new_only=True)
    write_jsonl(toy_finished.private, votes(2, seed=2), "a")
    add_batch(toy_finished, command, [])
    with pytest.raises(hushtune.Refused, match="cannot be drawn now"):
        hushtune.run(other, until="mean")
    hushtune.approve(other, new_only=True)
    hushtune.run(other, until="mean")
    assert last_snapshot() == [] and len(read_arrays(other / "out/releases/mean.safetensors")["batches"]) == 3


def test_ids_that_were_all_changed_are_refused(toy_finished, command, no_noise):
    write_jsonl(toy_finished.private, [row | {"user_id": f"x{row['user_id']}"} for row in votes(60)])
    assert "[changed-units]" in command(*NEW_ONLY, status=3)
    write_jsonl(toy_finished.private, [row | {"prompt": f"{n}?"} for n, row in enumerate(votes(60, seed=1))])
    command(*NEW_ONLY)


def test_a_purge_a_backup_and_a_move_keep_the_record(toy_finished, command, tmp_path, monkeypatch):
    add_batch(toy_finished, command, votes(10, seed=1))
    command("vault", "purge", NAME)
    command("vault", "backup", tmp_path / "backup.zip")
    shutil.rmtree(toy_finished.vault)
    command("vault", "restore", tmp_path / "backup.zip")
    write_jsonl(toy_finished.private, votes(10, seed=2), "a")
    command(*NEW_ONLY, "--allow", "restored", "--reason", "Nothing ran after the backup")
    command(*TO_MEAN)
    assert users_in(last_snapshot()) == users_in(votes(10, seed=2))
    monkeypatch.setenv("HUSHTUNE_HOME", str(tmp_path / "new"))
    target = command("vault", "id").strip()
    with toy_finished.entered():
        command("vault", "export", NAME, tmp_path / "moved.zip", "--to", target)
    command("vault", "import", tmp_path / "moved.zip")
    add_batch(toy_finished, command, votes(10, seed=3))
    assert users_in(last_snapshot()) == users_in(votes(10, seed=3)) and spent() == 2


@pytest.mark.parametrize("loss", ["DELETE FROM units", "UPDATE units SET marks = substr(marks, 17)"])
def test_a_lost_record_makes_nobody_new(toy_finished, command, loss):
    add_batch(toy_finished, command, votes(10, seed=1))
    command("vault", "purge", NAME)
    sql(toy_finished, loss)
    assert "cannot tell who is new" in command(*NEW_ONLY, status=3)
    command("approve", "--refresh")
    command(*TO_MEAN)
    before = spent()
    add_batch(toy_finished, command, votes(10, seed=2))
    # Its users may have been in both of the lost charges, and have left the file for a while.
    assert users_in(last_snapshot()) == users_in(votes(10, seed=2)) and 2.8 < before < 2.9 < spent() < 3.6


def test_a_restore_from_before_a_batch_makes_nobody_new(toy_finished, command, tmp_path):
    command(*EVERY_RUN)
    command("vault", "backup", tmp_path / "backup.zip")
    write_jsonl(toy_finished.private, votes(10, seed=1), "a")
    command(*TO_MEAN)
    lock = (toy_finished.root / "hushtune.lock").read_bytes()
    shutil.rmtree(toy_finished.vault)
    command("vault", "restore", tmp_path / "backup.zip")
    toy_finished.sh("git", "checkout", "hushtune.lock")
    assert not new_charges(command, *TO_MEAN) and "[restored]" in command(*NEW_ONLY, status=3)
    (toy_finished.root / "hushtune.lock").write_bytes(lock)
    assert "hushtune budget reconcile" in command(*NEW_ONLY, status=3)
    command("budget", "reconcile")
    assert spent() == ONCE_CHECKED and "[restored]" in command(*NEW_ONLY, status=3)
    command(*NEW_ONLY, "--allow", "restored", "--reason", "It is reconciled")
    command(*TO_MEAN)
    # The ledger does not know whom the lost batch held, so the new one counts on top of it.
    assert spent() > 2.8


@pytest.mark.parametrize("is_purged", [False, True])
@pytest.mark.full
def test_a_vault_of_format_1_takes_a_batch(tmp_path, monkeypatch, command, is_purged):
    folder = ROOT / "tests/formats/1-tuned"
    stored = Site(folder / "workspace", folder / "vault").copy(tmp_path).enter(monkeypatch)
    write_jsonl(stored.root / "prompts.jsonl", [{"prompt": prompt} for prompt in PROMPTS])
    if is_purged:
        command("vault", "purge", NAME)
    write_jsonl(Workspace.load(".").private, votes(10, seed=99), "a")
    add_batch(stored, command, [], run=TO_REWARD)
    assert users_in(last_snapshot()) == users_in(votes(10, seed=99)) and spent() == 2


def test_a_standing_approval_spends_at_each_run_on_its_terms_until_it_is_revoked(toy_finished, command):
    assert "every run adds the new users" in command(*EVERY_RUN)
    for seed in (1, 2):
        write_jsonl(toy_finished.private, votes(10, seed), "a")
        for stage in ("ingest", "measure", "histogram", "count", "mean"):
            command("stage", stage)
        assert users_in(last_snapshot()) == users_in(votes(10, seed))
    command(*TO_MEAN)
    assert last_snapshot() == []
    for change in ("privacy.epsilon=1", "mean.steps=5"):
        command(*TO_MEAN, "--set", change, status=3)
    write_jsonl(toy_finished.root / "private/other.jsonl", votes(10, seed=3))
    assert "other settings" in command(*TO_MEAN, "--set", "data.private=private/other.jsonl")
    command("stage", "ingest")
    assert "withdrawn: 1" in command("budget", "revoke", NAME)
    command("stage", "mean", status=3)
    assert not new_charges(command, *TO_MEAN)
    assert spent() == ONCE_CHECKED and len(hushtune.show_budget(NAME).charges) == 5


def test_a_standing_approval_can_start_a_data_set_and_keeps_to_its_days(toy, command, monkeypatch):
    command("approve", "--standing", "--every", "7")
    for _ in range(2):
        command(*TO_MEAN)
        write_jsonl(toy.private, votes(10, seed=1), "a")
    assert len(hushtune.show_budget(NAME).charges) == 1
    monkeypatch.setattr(accounts, "now", lambda: "2999-01-01")
    assert pays_for_a_batch(command, *TO_MEAN) and spent() == ONCE_CHECKED


def test_a_batch_that_waits_is_not_paid_for_before_its_day(toy_finished, command, no_noise):
    command(*EVERY_RUN)
    command("stage", "ingest")
    assert "one run in 7 days" in command("approve", "--standing", "--every", "7")
    assert "hushtune approve" in command("stage", "histogram", status=3)


def test_a_schedule_says_and_spends_the_same_whoever_is_in_a_file_of_newcomers(toy_finished, command, capsys):
    command(*EVERY_RUN)
    command(*TO_MEAN)
    printed = []
    for rows in ([], [row | {"prompt": f"{n}?"} for n, row in enumerate(votes(200, seed=1))]):
        write_jsonl(toy_finished.private, rows)
        assert hushtune.cli.main(TO_MEAN) == 0
        printed.append(capsys.readouterr())
    assert printed[0] == printed[1] and len(hushtune.show_budget(NAME).charges) == 5


def test_a_killed_batch_is_finished_before_the_next_begins(toy_finished, command):
    command(*EVERY_RUN)
    write_jsonl(toy_finished.private, votes(10, seed=1), "a")
    command("run", "--until", "histogram")
    write_jsonl(toy_finished.private, votes(10, seed=2), "a")
    for lost in ("snapshots", "intermediates"):
        shutil.rmtree(next(toy_finished.vault.glob(f"data_sets/*/{lost}")))
    command(*TO_MEAN)
    account = vault.require_account(NAME)
    held = [
        users_in(snapshots.read_verified_records(account, each)) for each in snapshots.list_paid(account)[1:]
    ]
    assert held == [users_in(votes(10, seed)) for seed in (1, 2)]
    assert len(read_arrays(toy_finished.root / "out/releases/mean.safetensors")["batches"]) == 3


def test_runs_that_stop_before_the_last_release_still_take_batches(toy, command):
    toy.set({"longest.share": 0.1})
    command(*TO_MEAN, "--spend")
    for seed in (1, 2):
        add_batch(toy, command, votes(10, seed))
        assert users_in(last_snapshot()) == users_in(votes(10, seed))
    command("run", "--until", "longest")
    assert len(toy.json("out/longest/longest.json")["earlier_charges"]) == 2 and spent() == 2


def save_with_keys(table, rows):
    table.set({"data.record_column": "stay"})
    write_csv(table.root / "private/rows.csv", [{"stay": number, **row} for number, row in enumerate(rows)])


@pytest.mark.parametrize("changes", [{}, {"data.schema": None}, {"marginals.method": "independent"}])
def test_a_table_takes_batches_and_equal_rows_are_new_records(table, command, changes):
    table.drop_dvc().set(changes)
    save_with_keys(table, stays(3000))
    command(*TO_MARGINALS, "--spend")
    for rows in [stays(3000) + stays(3000, seed=1)] * 2:
        save_with_keys(table, rows)
        command(*NEW_ONLY)
        command("run")
        assert estimate_row_count(released(table).measurements) == pytest.approx(6000, abs=150)
    first, second, empty = (batch["share"] for batch in table.json("out/metrics.json")["history"])
    assert abs(first - second) < 0.2 and empty < 0.01 and spent() == 2
    assert table.json("out/privacy.json")["epsilon"] == 2


def test_a_column_that_left_an_estimated_schema_is_refused_before_the_charge(table, command):
    table.drop_dvc().set({"data.schema": None})
    save_with_keys(table, stays(3000))
    command(*TO_MARGINALS, "--spend")
    command(*EVERY_RUN)
    save_with_keys(table, [{"age": row["age"], "ill": row["ill"]} for row in stays(3000)])
    for arguments in (NEW_ONLY, TO_MARGINALS):
        assert "'ward'" in command(*arguments, status=2)
    assert len(hushtune.show_budget(NAME).charges) == 1
