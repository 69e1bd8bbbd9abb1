"""Raising a cap, backups, moves, purging, and a second budget."""

import json
import shutil
import sqlite3
import stat
import zipfile

import pytest
from helpers import NAME, charged, computed, spent, verify_vault, votes, write_jsonl
from toy_helpers import TO_MEAN

import hushtune
from hushtune import cli
from hushtune.privacy.boundary import vault

# What charges of epsilon 2 and 1 add up to.
TWO_AND_ONE = pytest.approx(2.22, abs=0.02)
SPEND_ONE = (*TO_MEAN, "--spend", "--set", "privacy.epsilon=1")


def test_raising_a_cap_is_explicit_and_logged(toy_finished, command):
    too_much = (*TO_MEAN, "--spend", "--set", "privacy.epsilon=8.5")
    assert "budget raise" in command(*too_much, status=3)
    assert "--reason" in command("budget", "raise", NAME, "--epsilon", "9", status=2)
    for caps in (["--epsilon", "7"], ["--epsilon", "9", "--delta", "1e-6"], ["--epsilon", "inf"], []):
        command("budget", "raise", NAME, *caps, "--reason", "x", status=2)
    command("budget", "raise", NAME, "--epsilon", "9", "--reason", "Board decision 12")
    command(*too_much)
    assert "epsilon 8 to 9, delta 1e-05 to 1e-05: Board decision 12" in command("budget", "show", NAME)
    assert charged() == 10.5 and "Board decision" not in (toy_finished.root / "hushtune.lock").read_text()


@pytest.fixture
def backup(toy_finished, command, tmp_path):
    command("vault", "backup", tmp_path / "backup.zip")
    return tmp_path / "backup.zip"


def test_a_backup_brings_back_a_lost_vault(toy_finished, backup, command):
    before = toy_finished.releases()
    assert stat.S_IMODE(backup.stat().st_mode) == 0o600
    shutil.rmtree(toy_finished.vault)
    shutil.rmtree(toy_finished.root / "out")
    toy_finished.private.unlink()
    command("vault", "restore", backup)
    command("vault", "verify")
    # The statement now names the restore.
    assert computed(command("run")) == ["report"] and toy_finished.releases() == before
    write_jsonl(toy_finished.private, votes(60))
    command(*SPEND_ONE)
    assert charged() == 3


def test_a_restore_repairs_files_and_never_rolls_back(toy_finished, backup, command, capsys):
    lost = list(toy_finished.vault.rglob("releases/*"))[:2]
    command(*SPEND_ONE)
    lost[0].unlink()
    lost[1].write_bytes(b"damaged")
    command("vault", "verify", status=3)
    assert cli.main(["vault", "backup", str(backup.with_name("2.zip"))]) == 0
    assert "".join(capsys.readouterr()).count("not in the archive") == 2
    command("vault", "restore", backup)
    command("vault", "verify")
    assert charged() == 3


def test_an_old_ledger_is_noticed_and_caught_up(toy_finished, backup, command):
    command(*SPEND_ONE)
    shutil.rmtree(toy_finished.vault)
    command("vault", "restore", backup)
    assert "budget reconcile" in command(*SPEND_ONE, status=3)
    for _ in range(2):
        command("budget", "reconcile")
        assert spent() == TWO_AND_ONE
    command(*SPEND_ONE)
    assert charged() == 4
    command("vault", "verify")


@pytest.mark.parametrize("by_command", [True, False])
def test_a_restore_does_not_finish_one_charge_twice(toy_finished, command, tmp_path, by_command):
    toy_finished.set({"privacy.epsilon": 1})
    command("run", "--until", "histogram", "--spend")
    command("vault", "backup", tmp_path / "backup.zip", "--now")
    shutil.copytree(toy_finished.vault, tmp_path / "plain-copy")
    command(*TO_MEAN)
    shutil.rmtree(toy_finished.vault)
    if by_command:
        command("vault", "restore", tmp_path / "backup.zip")
        (toy_finished.root / "hushtune.lock").unlink()
    else:
        (tmp_path / "plain-copy").rename(toy_finished.vault)
        assert "hushtune budget reconcile" in command(*TO_MEAN, status=3)
        command("budget", "reconcile")
    assert "hushtune approve" in command(*TO_MEAN, status=3) and charged() == 3


def test_a_restore_does_not_pass_over_what_the_backup_holds(toy_finished, backup, command):
    shutil.rmtree(toy_finished.vault)
    command("vault", "id")
    assert "empty folder" in command("vault", "restore", backup, status=3)


def test_a_backup_takes_in_a_data_set_that_was_opened_while_it_waited(
    toy_finished, command, tmp_path, monkeypatch
):
    locked, sole_access = [], vault.lock_account

    def slow(account):
        locked.append(account.name)
        hushtune.open_budget("late", epsilon=1, delta=1e-6, unit="user")
        return sole_access(account)

    monkeypatch.setattr(vault, "lock_account", slow)
    command("vault", "backup", tmp_path / "backup.zip")
    assert locked == [NAME, "late"]


@pytest.mark.parametrize(
    ("edit", "problem"),
    [
        ("UPDATE charges SET epsilon = '1.5'", "less than its events cost"),
        ("UPDATE data_sets SET epsilon_cap = '1'", "than the cap"),
        ("DELETE FROM charges", "refers to one that is gone"),
    ],
)
def test_verify_finds_an_edited_ledger(toy_finished, capsys, edit, problem):
    sqlite3.connect(toy_finished.vault / "ledger.sqlite", isolation_level=None).execute(
        edit
    ).connection.close()
    assert problem in verify_vault(capsys)


def test_bad_archives(toy_finished, backup, command, tmp_path):
    assert "not overwritten" in command("vault", "backup", backup, status=2)
    assert "inside the Git tree" in command("vault", "backup", "private/backup.zip", status=2)
    assert "is a backup" in command("vault", "import", backup, status=2)
    shutil.rmtree(toy_finished.vault)
    (cut := tmp_path / "cut.zip").write_bytes(backup.read_bytes()[:-500])
    assert "damaged" in command("vault", "restore", cut, status=2)
    with zipfile.ZipFile(newer := tmp_path / "newer.zip", "w") as zipped:
        zipped.writestr("manifest.json", json.dumps({"format": 99, "kind": "backup"}))
    assert "format 99" in command("vault", "restore", newer, status=3)
    assert not (toy_finished.vault / "ledger.sqlite").exists()
    with zipfile.ZipFile(backup, "a") as zipped:
        zipped.writestr("../../../stray", "x")
    command("vault", "restore", backup)
    assert not list(tmp_path.rglob("stray"))


@pytest.fixture
def on(toy_finished, command, monkeypatch, tmp_path):
    """Runs a command against the vault of a host. 'vault' is the first host."""

    def run(host, *arguments, status=0):
        monkeypatch.setenv("HUSHTUNE_HOME", str(tmp_path / host))
        return command(*arguments, status=status).strip()

    return run


def test_a_moved_data_set_spends_in_one_place_only(toy_finished, on, tmp_path):
    before, archive = toy_finished.releases(), tmp_path / "move.zip"
    second, third = on("second", "vault", "id"), on("third", "vault", "id")
    assert "not a vault's id" in on("vault", "vault", "export", NAME, archive, "--to", second[1:], status=2)
    on("vault", "vault", "export", NAME, archive, "--to", second)

    assert "closed here" in on("vault", *SPEND_ONE, status=3)
    on("vault", "budget", "open", NAME, "--epsilon", "8", "--delta", "1e-5", status=3)
    on("vault", "budget", "raise", NAME, "--epsilon", "9", "--reason", "x", status=3)
    on("vault", "vault", "export", NAME, tmp_path / "fork.zip", "--to", third, status=3)
    assert "another vault" in on("third", "vault", "import", archive, status=3)

    archive.unlink()
    on("vault", "vault", "export", NAME, archive, "--to", second)
    on("second", "vault", "import", archive)
    assert (spent(), hushtune.show_budget(NAME).epsilon_cap) == (2, 8)
    shutil.rmtree(toy_finished.root / "out")
    assert computed(on("second", "run")) == [] and toy_finished.releases() == before
    on("second", *SPEND_ONE)
    assert spent() == TWO_AND_ONE
    assert "used before" in on("second", "vault", "import", archive, status=3)


def test_a_data_set_can_come_back_but_an_old_archive_cannot(toy_finished, on, tmp_path):
    there, back = tmp_path / "there.zip", tmp_path / "back.zip"
    on("vault", "vault", "export", NAME, there, "--to", on("second", "vault", "id"))
    on("second", "vault", "import", there)
    on("second", "vault", "export", NAME, back, "--to", on("vault", "vault", "id"))
    on("vault", "vault", "purge", NAME)
    assert "used before" in on("second", "vault", "import", there, status=3)
    on("vault", "vault", "import", back)
    on("vault", *SPEND_ONE)
    assert spent() == TWO_AND_ONE


def test_a_backup_from_before_a_move_does_not_take_the_workspace_back(toy_finished, backup, on, tmp_path):
    on("vault", "vault", "export", NAME, tmp_path / "move.zip", "--to", on("second", "vault", "id"))
    on("second", "vault", "import", tmp_path / "move.zip")
    on("second", *TO_MEAN)
    on("replacement", "vault", "restore", backup)
    assert "Another ledger" in on("replacement", *SPEND_ONE, status=3)


def test_a_restored_vault_does_not_finish_an_imported_charge_twice(toy_finished, on, tmp_path):
    toy_finished.set({"privacy.epsilon": 1})
    on("vault", "run", "--until", "histogram", "--spend")
    on("vault", "vault", "export", NAME, tmp_path / "move.zip", "--to", on("second", "vault", "id"))
    on("second", "vault", "backup", tmp_path / "empty.zip")
    on("replacement", "vault", "restore", tmp_path / "empty.zip")
    for host, releases in (("second", 6), ("replacement", 4)):
        on(host, "vault", "import", tmp_path / "move.zip")
        assert len(hushtune.show_budget(NAME).releases) == releases and charged() == 3


def test_a_move_carries_no_other_data_set(toy_finished, on, tmp_path):
    on("vault", "budget", "open", "unrelated-study", "--unit", "user", "--epsilon", "1", "--delta", "1e-6")
    on("vault", "vault", "export", NAME, tmp_path / "move.zip", "--to", on("second", "vault", "id"))
    content = (tmp_path / "move.zip").read_bytes()
    assert NAME.encode() in content and b"unrelated-study" not in content


def test_purging_keeps_the_ledger_and_the_releases(toy_finished, command):
    def kept():
        return {
            path.parent.name for path in toy_finished.vault.glob("data_sets/*/*/*") if path.stat().st_size
        }

    assert kept() == {"snapshots", "stamps", "intermediates", "releases"}
    command("vault", "purge", NAME)
    assert kept() == {"releases"}
    shutil.rmtree(toy_finished.root / "out")
    assert computed(command("run")) == [] and spent() == 2
    assert kept() == {"releases", "stamps"}
    command("vault", "verify")
    write_jsonl(toy_finished.private, votes(2, seed=1), "a")
    assert "approve --refresh" in command(*SPEND_ONE, status=3) and spent() == 2
    write_jsonl(toy_finished.private, votes(60))
    command(*SPEND_ONE)


@pytest.fixture
def second_budget(toy_finished, command):
    toy_finished.set({"data.name": "again", "privacy.unit": "record"})
    command("budget", "open", "again", "--epsilon", "8", "--delta", "1e-5")
    return toy_finished


def test_one_record_in_common_makes_a_second_budget(second_budget, command):
    write_jsonl(second_budget.private, [{"prompt": "new", "chosen": "a", "rejected": "b"}, votes(60)[7]])
    assert "[second-budget]" in (said := command("approve", status=3)) and NAME in said
    assert NAME not in command("stage", "ingest", status=3)
    command("run", "--until", "histogram", "--spend", "--allow", "second-budget", "--reason", "A test row")
    assert [waiver.check for waiver in hushtune.show_budget("again").waivers] == ["second-budget"]


def test_other_records_do_not(second_budget, command):
    write_jsonl(second_budget.private, [{"prompt": "new", "chosen": "a", "rejected": "b"}])
    command("approve")


def test_the_same_file_is_recognised_after_a_purge(second_budget, command):
    command("vault", "purge", NAME)
    (second_budget.root / "hushtune.lock").unlink()
    assert "[second-budget]" in hushtune.plan().refusal


def test_another_budgets_records_are_no_public_input(second_budget, command):
    shutil.copy(second_budget.private, second_budget.root / "data/copy.jsonl")
    write_jsonl(second_budget.private, [{"prompt": "new", "chosen": "a", "rejected": "b"}])
    second_budget.set({"data.prompts": "data/copy.jsonl"})
    assert f"data.prompts holds records of {NAME}" in command("approve", "--inputs", status=3)


def test_a_waiver_outlives_an_older_backup(toy_finished, backup, command):
    command(*SPEND_ONE, "--allow", "tracked-file", "--reason", "The repository is encrypted")
    shutil.rmtree(toy_finished.vault)
    command("vault", "restore", backup)
    command("budget", "reconcile")
    assert [waiver.reason for waiver in hushtune.show_budget(NAME).waivers] == ["The repository is encrypted"]
