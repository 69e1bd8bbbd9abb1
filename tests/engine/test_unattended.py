"""Whether an unattended run charges, fails or logs a line does not turn on one unit."""

import csv
import json
import shutil
import sys

import pytest
from chain_helpers import EVERY_RUN, NEW_ONLY, RUN, ids_of, observe, paid_ids, people, save, start, start_toy
from helpers import NAME, PROMPTS, Site, new_charges, pays_for_a_batch, spent, votes, write_jsonl
from table_helpers import ACROSS_SITES, stays, write_csv
from toy_helpers import TO_MEAN

import hushtune
from hushtune.base.formats import read_parquet
from hushtune.pipelines.tables.recipes.aim import private

SECRET = "Please send the results of my biopsy to room {}, where I am staying until the end of March."


def ask(site, texts):
    write_jsonl(site.root / "data/guesses.jsonl", [{"prompt": text} for text in [*PROMPTS, *texts]])


def actions():
    return [entry["action"] for entry in hushtune.show_budget(NAME).log]


@pytest.fixture
def with_a_secret(toy):
    write_jsonl(toy.private, [votes(1)[0] | {"prompt": SECRET.format(173)}], "a")
    hushtune.run(until="histogram", spend=True)
    return toy


@pytest.fixture
def table(table):
    """The shared table, without the second that DVC adds to each run."""
    return table.drop_dvc()


@pytest.fixture
def twins(tmp_path, monkeypatch):
    """Return a function that enters a new copy of the test's workspace and vault, as they are now."""
    original = Site(tmp_path / "workspace", tmp_path / "vault")
    return lambda name: original.copy(tmp_path / name).enter(monkeypatch)


@pytest.mark.parametrize("arguments", [("stage", "drafts"), ("run", "--until", "drafts")])
def test_a_run_answers_a_right_and_a_wrong_guess_alike(with_a_secret, capsys, arguments):
    with_a_secret.set({"data.prompts": "data/guesses.jsonl"})
    seen = []
    for room in (172, 173):
        ask(with_a_secret, [SECRET.format(room)])
        seen.append(observe(capsys, *arguments))
    assert seen[0] == seen[1] and seen[0][0] == 3 and "approve --inputs" in seen[0][2]


def test_a_public_test_is_no_way_to_guess_either(with_a_secret, capsys):
    with_a_secret.set({"data.public_test": "test.jsonl"})
    seen = []
    for room in (172, 173):
        pair = {"prompt": SECRET.format(room), "chosen": "Gladly.", "rejected": "Not now."}
        write_jsonl(with_a_secret.root / "test.jsonl", [pair])
        seen.append(observe(capsys, "stage", "ingest"))
    assert seen[0] == seen[1] and seen[0][0] == 3


def test_the_operators_comparison_is_logged_pins_what_passed_and_approves_nothing(with_a_secret, command):
    with_a_secret.set({"data.prompts": "data/guesses.jsonl"})
    ask(with_a_secret, [SECRET.format(173)])
    before = len(actions())
    assert "[public-input]" in command("approve", "--inputs", status=3)
    assert actions()[before:] == ["compare"]
    ask(with_a_secret, ["Name a tree."])
    command("approve", "--inputs")
    assert actions()[before:] == ["compare", "compare", "pin"]
    command("approve", "--inputs")
    assert actions()[before:] == ["compare", "compare", "pin"]
    assert "hushtune approve" in hushtune.plan(overrides={"privacy.epsilon": 1}).refusal
    assert "--refresh" in command("approve", "--inputs", "--refresh", status=2)


def test_a_samples_workspace_cannot_ask_about_a_real_budget(with_a_secret, new_site, tmp_path):
    sample = new_site.copy(tmp_path / "sample")
    hushtune.open_budget("sample-preferences", epsilon=8, delta=1e-5)
    sample.set({"data.name": "sample-preferences", "data.private": "data/sample_preferences.jsonl"})
    sample.set({"data.prompts": "data/guesses.jsonl"})
    ask(sample, [SECRET.format(173)])
    before = actions()
    assert hushtune.plan(sample.root).refusal is None and actions() == before


def test_a_datastore_cannot_ask_about_a_budget(
    with_a_secret, tiny_models, tmp_path, capsys, monkeypatch, command
):
    store = Site(hushtune.init(tmp_path / "store", pipeline="datastore"), with_a_secret.vault)
    store.enter(monkeypatch).set({"data.name": "notes", "data.private": "private/notes.jsonl"})
    store.set({"lm.model": tiny_models.chat})
    seen = []
    for room in (173, 172):
        write_jsonl(store.root / "private/notes.jsonl", [{"id": "a", "text": SECRET.format(room)}])
        seen.append(observe(capsys, "stage", "ingest"))
    assert seen[0] == seen[1] and seen[0][0] == 3
    command("approve", "--inputs")
    command("stage", "ingest")
    assert actions()[-1] == "compare"


@pytest.mark.parametrize("name", [NAME, "sample-preferences"])
def test_settings_that_nobody_approved_are_no_way_to_guess(site, capsys, name):
    write_jsonl(site.private, [votes(1)[0] | {"prompt": "room 173"}], "a")
    hushtune.open_budget(name, epsilon=8, delta=1e-5, unit="user")
    seen = []
    for guess in ("room 172", "room 173"):
        roles = {"prompt": "user_id", "first": "chosen", "second": "rejected", "winner": "prompt"}
        site.set({"data.name": name, "data.columns": roles | {"first_wins": guess, "second_wins": "none"}})
        seen.append(observe(capsys, "stage", "ingest"))
    assert seen[0] == seen[1] and seen[0][0] == 3


def test_an_approval_is_for_the_file_that_it_read(toy, command):
    start_toy(toy, people(0, 300))
    command("approve", "--set", "privacy.epsilon=1")
    write_csv(toy.root / "private/guess.csv", people(7, 8))
    toy.set({"privacy.epsilon": 1, "data.private": "private/guess.csv"})
    assert "hushtune approve" in command(*TO_MEAN, status=3)


def test_a_faulty_row_does_not_keep_the_file_from_being_compared(table, command):
    start(table, rows := people(0, 600))
    command("vault", "purge", NAME)
    save(table, [*rows, rows[0] | {"id": ""}])
    write_csv(table.root / "test.csv", rows[:300])
    assert "[public-input]" in command("approve", "--inputs", "--set", "data.public_test=test.csv", status=3)


def test_pins_outlive_a_restore(table, command, tmp_path):
    write_csv(table.root / "test.csv", stays(500, seed=9))
    table.set({"data.public_test": "test.csv"})
    table.set({"marginals.method": "independent", "fit.steps": 50})
    command(*RUN, "--spend")
    command("vault", "backup", tmp_path / "backup.zip")
    shutil.rmtree(table.vault)
    command("vault", "restore", tmp_path / "backup.zip")
    command("run")


def test_a_rater_who_pastes_a_public_prompt_does_not_stop_the_schedule(toy, command):
    toy.set({"data.prompts": "data/guesses.jsonl"})
    ask(toy, [SECRET.format(1)])
    command("run", "--until", "mean", "--spend")
    command(*EVERY_RUN)
    write_jsonl(toy.private, [votes(1, seed=1)[0] | {"prompt": SECRET.format(1)}], "a")
    assert pays_for_a_batch(command, *TO_MEAN)


@pytest.mark.parametrize("unit", ["user", "record"])
@pytest.mark.parametrize("tail", [",44,east,1,yes,7\n", "00900,44,ea", '00900,44,"ea', "00900,44,east,1,ye"])
def test_one_faulty_row_changes_nothing_that_a_schedule_shows(table, twins, capsys, unit, tail):
    start(table, people(0, 300), unit)
    hushtune.approve(standing=True, every=0)
    seen = []
    for name, end in (("sound", ""), ("faulty", tail)):
        twin = twins(name)
        with save(twin, people(0, 400)).open("a") as file:
            file.write(end)
        seen.append(observe(capsys, *RUN))
        assert paid_ids()[-1] == ids_of(people(300, 400))
    assert seen[0] == seen[1] and seen[0][0] == 0


@pytest.fixture
def json_file(table):
    """The private file of a table that has no schema and no header."""
    start(table, people(0, 300), spend=False).set({"data.schema": None, "data.private": "private/rows.jsonl"})
    return write_jsonl(table.root / "private/rows.jsonl", people(0, 300))


@pytest.fixture
def scheduled_json(json_file, command):
    command(*RUN, "--spend")
    command(*EVERY_RUN)
    return json_file


@pytest.mark.parametrize("others", [99, 101])
def test_no_vote_among_json_rows_decides_who_is_in_a_batch(scheduled_json, command, others):
    noted = [row | {"note": "new"} for row in people(400, 400 + others)]
    write_jsonl(scheduled_json, people(300, 400) + noted, "a")
    command(*RUN)
    assert paid_ids()[-1] == ids_of(people(300, 400 + others))


@pytest.mark.parametrize("row", [{"id": "new", "age": "44"}, people(300, 301)[0] | {"x\ud800": "1"}])
def test_the_keys_of_one_json_row_change_nothing_that_a_schedule_shows(scheduled_json, twins, capsys, row):
    seen = []
    for name, lines in (("empty", ""), ("odd", json.dumps(row) + "\n")):
        (twins(name).root / "private/rows.jsonl").write_text(lines)
        seen.append(observe(capsys, *RUN))
    assert seen[0] == seen[1] and seen[0][0] == 0


def test_a_public_test_that_cannot_be_compared_is_not_used(table, json_file, command):
    command(*RUN, "--spend")
    write_jsonl(table.root / "data/test.jsonl", [row | {"tags": ["a"]} for row in people(0, 100)])
    table.set({"data.public_test": "data/test.jsonl"})
    for arguments in (("approve", "--inputs"), ("run",), ("stage", "report")):
        assert "test.jsonl cannot be read" in command(*arguments, status=2)
    assert not (table.root / "out/metrics.json").exists()


def stop_after_the_charge(command, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(private, "estimate_schema", lambda *given: 1 / 0)
        command(*RUN, "--spend", status=1)


@pytest.mark.parametrize("is_finished", [True, False])
def test_a_batch_keeps_only_the_paid_columns(table, json_file, command, monkeypatch, is_finished):
    if is_finished:
        command(*RUN, "--spend")
    else:
        stop_after_the_charge(command, monkeypatch)
    command(*EVERY_RUN)
    write_jsonl(json_file, [people(300, 301)[0] | {f"key {number}": "1"} for number in range(50)], "a")
    command(*RUN)
    assert paid_ids()[-1] == {"00300"}
    assert not any("key 0" in read_parquet(copy)[0] for copy in table.vault.rglob("*.parquet"))


def test_only_an_operator_learns_whether_a_lost_copy_can_be_made_again(
    table, json_file, twins, capsys, command, monkeypatch
):
    stop_after_the_charge(command, monkeypatch)
    for copy in table.vault.glob("data_sets/*/snapshots/*"):
        copy.unlink()
    seen = []
    for name, rows in (("same", people(0, 300)), ("one more", people(0, 301))):
        write_jsonl(file := twins(name).root / "private/rows.jsonl", rows)
        seen.append(observe(capsys, *RUN))
    assert seen[0] == seen[1] and seen[0][0] == 3
    # Nobody has seen this column, whose name would be published.
    write_jsonl(file, [row | {"Unseen": "1"} for row in people(0, 300)])
    assert "approve --refresh" in command("approve", status=3)
    write_jsonl(file, people(0, 300))
    command("approve")
    command(*RUN)
    assert spent() == 2


def test_only_an_operator_learns_whether_a_site_can_make_its_lost_copy_again(table, twins, capsys, command):
    table.set(ACROSS_SITES | {"federation.rounds": 1})
    command("approve")
    for copy in table.vault.rglob("*.snapshot"):
        copy.unlink()
    seen = []
    for name, more in (("one more", 1), ("same", 0)):
        file = twins(name).root / "private/sites/north.csv"
        file.write_text(file.read_text() + file.read_text().splitlines(keepends=True)[-1] * more)
        seen.append(observe(capsys, *RUN))
    assert seen[0] == seen[1] and seen[0][0] == 3
    command("approve")
    command(*RUN)


@pytest.mark.parametrize("is_charged", [False, True])
def test_a_run_at_sites_does_not_tell_whether_a_forgotten_user_was_there(
    table, twins, capsys, command, monkeypatch, is_charged
):
    table.set(ACROSS_SITES | {"federation.rounds": 1, "privacy.unit": "user", "data.user_column": "id"})
    for file in (table.root / "private/sites").glob("*.csv"):
        rows = list(csv.DictReader(file.read_text().splitlines()))
        write_csv(file, [{"id": f"{file.stem}{number}"} | row for number, row in enumerate(rows)])
    hushtune.open_budget(NAME, epsilon=8, delta=1e-5, unit="user")
    command("approve")
    if is_charged:
        with monkeypatch.context() as patch:
            patch.setattr("hushtune.sites.roster.Sites.begin", lambda *given, **named: 1 / 0)
            command(*RUN, status=1)
    seen = []
    for user in ("north7", "nobody"):
        twins(user)
        command("forget", NAME, "--user", user)
        seen.append(observe(capsys, *RUN))
    assert seen[0] == seen[1] and seen[0][0] != 0
    command(*RUN, "--spend")


def test_a_column_that_the_releases_ignore_hides_no_renamed_ids(table, command):
    start(table, people(0, 300), spend=False).set({"data.schema": None})
    command(*RUN, "--spend")
    save(table, rows := [row | {"site": "x"} for row in people(0, 600)])
    command(*NEW_ONLY)
    command(*RUN)
    for renamed in (rows[:300], rows[300:]):
        save(table, [row | {"id": f"P{row['id']}"} for row in renamed])
        assert "[changed-units]" in command(*NEW_ONLY, status=3)


@pytest.mark.parametrize(("first", "status"), [(0, 3), (290, 0)])
def test_a_second_budget_on_the_same_ids_is_refused_after_a_purge(toy, command, first, status):
    start_toy(toy, people(0, 300))
    command("vault", "purge", NAME)
    write_csv(toy.root / "private/other.csv", people(first, first + 301))
    toy.set({"data.name": "other", "data.private": "private/other.csv"})
    hushtune.open_budget("other", epsilon=8, delta=1e-5, unit="user")
    assert ("[second-budget]" in command("approve", status=status)) == bool(status)


def test_one_users_faulty_rows_do_not_fail_a_quiet_week(scheduled_json, command):
    write_jsonl(scheduled_json, [people(300, 301)[0] | {"age": ["a list"]}] * 100)
    command(*RUN)
    write_jsonl(scheduled_json, [row | {"age": ["a list"]} for row in people(300, 400)])
    command(*RUN, status=2)


def test_an_export_that_loses_its_last_newline_still_gives_its_last_row(toy, command):
    start_toy(toy, people(0, 300))
    command(*EVERY_RUN)
    file = save(toy, people(0, 400))
    file.write_bytes(file.read_bytes().rstrip())
    command(*TO_MEAN)
    assert paid_ids()[-1] == ids_of(people(300, 400))


@pytest.mark.parametrize(
    ("form", "status"), [("{}@example.org", 3), ("7f3a9c1e-0b2d-4e5f-8a6b-0000000{}", 3), ("{}", 0)]
)
@pytest.mark.parametrize("state", ["approved", "paid", "purged"])
def test_one_shared_id_shows_a_second_budget_unless_it_is_a_serial_number(toy, command, form, status, state):
    def with_ids(rows, first):
        return [row | {"id": form.format(f"{number:05}")} for number, row in enumerate(rows, first)]

    start_toy(toy, with_ids(people(0, 60), 0), spend=state != "approved")
    command("vault", "purge", NAME) if state == "purged" else command("approve")
    if state != "approved":
        form = form.upper()
    rows = with_ids(people(1000, 1060), 59)
    write_jsonl(toy.root / "private/other.jsonl", rows)
    toy.set({"data.name": "other", "data.private": "private/other.jsonl"})
    hushtune.open_budget("other", epsilon=8, delta=1e-5, unit="user")
    assert ("[second-budget]" in command("approve", status=status)) == bool(status)


def test_a_row_whose_id_was_still_being_written_waits_for_the_next_batch(toy, command):
    start_toy(toy, people(0, 300), "record")
    command(*EVERY_RUN)
    file = save(toy, [dict(reversed(row.items())) for row in people(0, 400)])
    file.write_bytes(file.read_bytes()[:-4])
    command(*TO_MEAN)
    save(toy, people(0, 500))
    command(*TO_MEAN)
    assert paid_ids()[1:] == [ids_of(people(300, 399)), ids_of(people(399, 500))]


@pytest.mark.parametrize("fault", ["missing", "no id column"])
def test_a_fault_of_the_whole_file_fails_a_batch_that_is_due(toy, command, fault):
    start_toy(toy, people(0, 300))
    command(*EVERY_RUN)
    file = save(toy, [{name: row[name] for name in row if name != "id"} for row in people(0, 400)])
    if fault == "missing":
        file.unlink()
    assert "cannot be read" in command(*TO_MEAN, status=2) and spent() == 2


@pytest.mark.parametrize("is_paid", [False, True])
def test_only_a_terminal_and_the_private_log_learn_that_the_file_changed(
    toy, twins, capsys, monkeypatch, is_paid
):
    start_toy(toy, people(0, 300), spend=is_paid)
    hushtune.approve()
    hushtune.run_stage("ingest")
    seen = []
    for name, rows in (("same", people(0, 300)), ("one more", people(0, 301))):
        save(twin := twins(name), rows)
        seen.append(
            (
                observe(capsys, "stage", "ingest"),
                twin.json("hushtune.lock"),
                twin.json("out/receipts/ingest.json"),
            )
        )
    assert seen[0] == seen[1]
    assert "--refresh" in next(twin.vault.rglob("private.log")).read_text()
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "--refresh" in observe(capsys, "stage", "ingest")[2]


@pytest.mark.parametrize("user", ["00007", "nobody"])
def test_a_refresh_is_a_new_charge_whether_or_not_the_forgotten_user_was_there(toy, command, user):
    start_toy(toy, people(0, 300))
    command("forget", NAME, "--user", user)
    for _ in range(2):
        command("approve", "--refresh")
    assert [len(new_charges(command, *TO_MEAN)) for _ in range(2)] == [1, 0]
    assert paid_ids()[-1] == ids_of(people(0, 300)) - {user}


@pytest.mark.parametrize("unit", ["user", "record"])
def test_an_approval_is_spent_on_its_own_copy_whatever_the_file_has_become(toy, twins, capsys, unit):
    start_toy(toy, people(0, 300), unit, spend=False)
    hushtune.approve()
    seen = []
    for name, rows in (("same", people(0, 300)), ("one left", people(1, 310)), ("cut short", people(0, 9))):
        save(twins(name), rows)
        seen.append(observe(capsys, *TO_MEAN))
        assert paid_ids() == [ids_of(people(0, 300))]
    assert seen[0] == seen[1] == seen[2] and seen[0][3] == [2]


def test_a_user_who_is_forgotten_after_the_approval_is_not_spent_on(toy, command):
    start_toy(toy, people(0, 300), spend=False)
    command("approve")
    command("forget", NAME, "--user", "00000")
    command(*TO_MEAN)
    assert paid_ids() == [ids_of(people(1, 300))]


def test_an_approval_is_not_spent_once_its_file_is_taken_away(table, command):
    command("approve")
    (table.root / "private/rows.csv").unlink()
    command(*RUN, status=2)
    assert spent() == 0


def test_a_faulty_row_at_a_site_shows_to_the_operator_alone(table, twins, capsys, command):
    table.set(ACROSS_SITES | {"federation.rounds": 1})
    command("approve")
    seen = []
    for name, end in (("sound", ""), ("faulty", "44,east\n")):
        with (twins(name).root / "private/sites/north.csv").open("a") as file:
            file.write(end)
        seen.append(observe(capsys, "stage", "ingest"))
    assert seen[0] == seen[1]
    assert "fewer cells" in command("approve", status=2)
