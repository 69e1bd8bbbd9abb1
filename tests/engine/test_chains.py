"""That a unit is new is proved by its key, and whatever cannot be proved apart adds up."""

import shutil

import numpy as np
import pytest
from chain_helpers import EVERY_RUN, NEW_ONLY, ids_of, paid_ids, people, save, start_toy
from helpers import NAME, new_charges, pays_for_a_batch, spent
from table_helpers import SCHEMA
from toy_helpers import TO_MEAN

import hushtune
from hushtune.privacy.ledger import accounts
from hushtune.privacy.noise import Noise

# Epsilon 2 with the noisy check of ids, and twice and three times epsilon 2.
ONCE_CHECKED, TWICE, THRICE = (pytest.approx(total, abs=0.01) for total in (2.09, 2.83, 3.49))


@pytest.fixture(autouse=True)
def _seeded_check(monkeypatch):
    rng = np.random.default_rng(0)
    monkeypatch.setattr("hushtune.privacy.boundary.id_check.Noise", lambda: Noise(rng.bytes))


def add_batch(site, rows, **options):
    save(site, rows)
    hushtune.approve(site.root, new_only=True, **options)
    hushtune.run(site.root, until="mean")


def colleague(site, tmp_path, changes):
    """Another workspace on the same budget, which has paid for nothing."""
    other = type(site)(tmp_path / "colleague", site.vault)
    shutil.copytree(site.root, other.root, ignore=shutil.ignore_patterns("out", "hushtune.lock"))
    other.set(changes)
    return other


def restore(site, command, backup):
    shutil.rmtree(site.vault)
    command("vault", "restore", backup)


def test_records_with_no_key_take_no_batch(toy, command):
    start_toy(toy, people(0, 300), "record", spend=False).set({"data.record_column": None})
    command(*TO_MEAN, "--spend")
    for arguments in (NEW_ONLY, EVERY_RUN):
        assert "data.record_column" in command(*arguments, status=2)


def test_releases_that_were_paid_for_with_no_key_or_another_need_one_refresh(toy, command):
    start_toy(toy, [row | {"bed": f"b{row['id']}"} for row in people(0, 300)], "record", spend=False)
    for column in (None, "bed"):
        toy.set({"data.record_column": column})
        command("approve", "--refresh")
        command(*TO_MEAN)
        toy.set({"data.record_column": "id"})
        assert "cannot tell who is new" in command(*NEW_ONLY, status=3)
    command("approve", "--refresh")
    command(*TO_MEAN)
    add_batch(toy, people(0, 400))
    # The batch's records may be in the first two charges, under no key or the other one.
    assert len(hushtune.show_budget(NAME).charges[-1]["batch"]["apart_from"]) == 1 and spent() == THRICE


def test_a_key_that_groups_rows_cannot_follow_a_charge_on_single_rows(toy, command):
    start_toy(toy, people(0, 100) + people(0, 100)[:50], "record", spend=False)
    command(*TO_MEAN, "--spend", "--set", "data.record_column=null")
    assert "[repeated-ids] Several rows share a key" in command("approve", "--refresh", status=3)


def test_a_checkout_from_before_a_refresh_goes_on_with_the_same_chain(toy, command, tmp_path):
    start_toy(toy, people(0, 300))
    shutil.copytree(toy.root, stale := tmp_path / "stale")
    command("approve", "--refresh")
    command(*TO_MEAN)
    command(*EVERY_RUN, "--allow", "changed-units", "--reason", "The ids are a database's")
    shutil.copy(save(toy, people(0, 400)), stale / "private")
    for root in (stale, toy.root):
        hushtune.run(root, until="mean")
    assert paid_ids()[2:] == [ids_of(people(300, 400)), set()] and spent() == TWICE


def test_an_edited_record_is_never_new_and_a_rolling_file_loses_no_newcomer(toy, command):
    # Nearly every row has an equal among those that expire.
    def alike(first, end):
        return [row | {"cost": "0"} for row in people(first, end)]

    start_toy(toy, alike(0, 1000), "record")
    command(*EVERY_RUN)
    for week in (1, 2, 3):
        edited = alike(0, 1)[0] | {"age": str(20 + week)}
        save(toy, [edited, *alike(1000 * week - 500, 1000 * week + 1000)])
        command(*TO_MEAN)
    assert paid_ids() == [ids_of(people(1000 * week, 1000 * week + 1000)) for week in range(4)]
    assert toy.json("out/releases/mean.json")["data_set"]["record_column"] == "id"
    assert spent() == ONCE_CHECKED
    command("vault", "verify")


def test_a_batch_counts_on_top_of_a_charge_on_other_columns(toy, command, tmp_path):
    start_toy(toy, people(0, 600), "record", spend=False).set({"privacy.epsilon": 7})
    command(*TO_MEAN, "--spend")
    other = colleague(toy, tmp_path, {"data.fields": list(SCHEMA), "privacy.epsilon": 1})
    save(other, people(0, 300))
    hushtune.run(other.root, until="mean", spend=True)
    other.set({"privacy.epsilon": 7})
    with pytest.raises(hushtune.Refused, match="hushtune budget raise"):
        add_batch(other, people(0, 600))


def test_a_colleagues_charge_takes_nobody_from_the_schedule_and_counts_too(toy, command, tmp_path):
    start_toy(toy, people(0, 300))
    command(*EVERY_RUN, "--allow", "changed-units", "--reason", "The ids are a database's")
    save(toy, people(0, 600))
    other = colleague(toy, tmp_path, {"privacy.epsilon": 0.5})
    hushtune.run(other.root, until="mean", spend=True)
    command(*TO_MEAN)
    assert paid_ids()[-1] == ids_of(people(300, 600))
    first, _, batch = hushtune.show_budget(NAME).charges
    assert batch["batch"]["apart_from"] == [first["id"]] and 2.01 < spent() < 2.1


def test_two_chains_add_up_however_many_batches_each_has(toy, tmp_path):
    start_toy(toy, people(0, 100))
    other = colleague(toy, tmp_path, {"data.fields": list(SCHEMA)})
    hushtune.run(other.root, until="mean", spend=True)
    for end in (200, 300, 400):
        for site in (toy, other):
            add_batch(site, people(0, end))
    # Every user is in two charges. The other chain's first charge is counted beside one of its batches.
    assert paid_ids()[-2:] == [ids_of(people(300, 400))] * 2 and spent() == THRICE


def test_a_refresh_keeps_the_chain_so_someone_who_returns_is_not_new(toy, command):
    start_toy(toy, people(0, 200))
    add_batch(toy, people(0, 300))
    save(toy, people(100, 200))
    command("approve", "--refresh")
    command(*TO_MEAN)
    add_batch(toy, people(0, 400))
    assert paid_ids()[-1] == ids_of(people(300, 400)) and spent() == TWICE


def saved_by_pandas(rows):
    return [row | {"id": str(int(row["id"])), "cost": f"{row['cost']}.0"} for row in rows]


def renamed(rows):
    return [row | {"id": f"x{row['id']}"} for row in rows]


CHANGES = {
    "saved by pandas": saved_by_pandas,
    "renamed, with the old rows kept": lambda rows: rows + renamed(rows),
    "renamed, and most with one more row": lambda rows: renamed(
        rows + [row | {"cost": str(number)} for number, row in enumerate(rows) if number % 10]
    ),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_changed_ids_are_refused_by_hand_and_halt_a_schedule(toy, command, change):
    start_toy(toy, rows := people(0, 1500))
    command(*EVERY_RUN)
    save(toy, change(rows))
    assert "[changed-units]" in command(*NEW_ONLY, status=3)
    assert "[changed-units]" in command(*TO_MEAN, status=3)
    save(toy, people(0, 1600))
    assert "[changed-units]" in command(*TO_MEAN, status=3) and len(paid_ids()) == 1
    command(*EVERY_RUN)
    assert [charge["epsilon"] for charge in new_charges(command, *TO_MEAN)] == [0.1, 2]
    assert paid_ids()[1] == ids_of(people(1500, 1600))


def test_changed_ids_are_noticed_after_a_purge_and_one_respelt_id_is_enough(toy, command):
    start_toy(toy, rows := people(0, 100))
    command("vault", "purge", NAME)
    for changed in (rows + renamed(rows), [*saved_by_pandas(rows[:1]), *rows[1:]]):
        save(toy, changed)
        assert "[changed-units]" in command(*NEW_ONLY, status=3)


def test_the_check_is_charged_once_is_published_and_needs_room_under_the_cap(toy, command):
    start_toy(toy, people(0, 300))
    assert "also charges epsilon 0.1" in command(*EVERY_RUN)
    for _ in range(3):
        command("run")
        command(*EVERY_RUN)
    privacy = toy.json("out/privacy.json")
    assert sorted(charge["epsilon"] for charge in privacy["charges"]) == [0.1, 2, 2, 2, 2]
    assert privacy["epsilon"] == spent() == ONCE_CHECKED
    hushtune.open_budget("tight", epsilon=2, delta=1e-6, unit="user")
    assert "--allow changed-units" in command(*EVERY_RUN, "--set", "data.name=tight", status=3)


def test_every_restore_is_flagged_until_the_chain_is_paid_for_again(toy, command, tmp_path):
    start_toy(toy, people(0, 300))
    command("vault", "backup", tmp_path / "backup.zip")
    lock = (toy.root / "hushtune.lock").read_bytes()
    add_batch(toy, people(0, 600))
    restore(toy, command, tmp_path / "backup.zip")
    (toy.root / "hushtune.lock").write_bytes(lock)
    hushtune.run(colleague(toy, tmp_path, {"privacy.epsilon": 0.5}).root, until="mean", spend=True)
    for arguments in (NEW_ONLY, EVERY_RUN):
        assert "[restored]" in command(*arguments, status=3)
    command("run")
    privacy = toy.json("out/privacy.json")
    assert any("restored from a backup" in limit for limit in privacy["not_covered"])
    assert "the cap is no bound" in privacy["composition"]
    command("approve", "--refresh")
    command(*TO_MEAN)
    command(*NEW_ONLY)


def kill_a_batch_after_its_charge(site, command, monkeypatch):
    def killed(*given):
        raise KeyboardInterrupt

    save(site, people(0, 400))
    command(*NEW_ONLY)
    with monkeypatch.context() as patch:
        patch.setattr("hushtune.privacy.boundary.releases.draw", killed)
        command(*TO_MEAN, status=130)


def test_a_batch_that_a_restore_gave_up_is_passed_over(toy, command, monkeypatch, tmp_path):
    start_toy(toy, people(0, 300))
    kill_a_batch_after_its_charge(toy, command, monkeypatch)
    command("vault", "backup", tmp_path / "backup.zip", "--now")
    restore(toy, command, tmp_path / "backup.zip")
    command("budget", "reconcile")
    assert not new_charges(command, *TO_MEAN)
    add_batch(toy, people(0, 500), allow=["restored"], reason="Nothing ran after the backup")
    command("run")
    assert len(toy.json("out/metrics.json")["history"]) == 2 and spent() == 2


@pytest.mark.parametrize("unit", ["user", "record"])
def test_a_batch_that_was_purged_unfinished_is_finished_from_the_file(toy, command, monkeypatch, unit):
    start_toy(toy, people(0, 300), unit)
    kill_a_batch_after_its_charge(toy, command, monkeypatch)
    command("vault", "purge", NAME)
    add_batch(toy, people(310, 500))
    command("run")
    assert len(toy.json("out/metrics.json")["history"]) == 3 and spent() == 2


def test_with_no_interval_a_standing_approval_pays_for_one_run_a_day(toy, command, monkeypatch):
    start_toy(toy, people(0, 300))
    command("approve", "--standing")
    assert [pays_for_a_batch(command, *TO_MEAN) for _ in range(2)] == [True, False]
    monkeypatch.setattr(accounts, "now", lambda: "2999-01-01")
    assert pays_for_a_batch(command, *TO_MEAN)
    assert "--standing or --refresh" in command("approve", "--standing", "--refresh", status=2)
