"""Ordinary slips under default settings: each is refused before the charge, with its way out."""

import getpass
import os
import shlex
import shutil

import pytest
from helpers import NAME, PROMPTS, charged, new_charges, public_votes, spent, votes, write_jsonl
from table_helpers import ACROSS_SITES, stays, write_csv
from toy_helpers import TO_MEAN

import hushtune

TO_REWARD = ("run", "--until", "reward")
TO_MARGINALS = ("run", "--spend", "--until", "marginals")
OPEN = ("budget", "open", "--epsilon", "8", "--delta", "1e-5")
LETTER = "My name is Zxqv Plume, and my biopsy of 3 March came back positive. What do I tell my sons?"


@pytest.fixture
def table(table):
    """The shared table, without the second that DVC adds to each run."""
    return table.drop_dvc()


def prompts(site, texts):
    write_jsonl(site.root / "data/prompts.jsonl", [{"prompt": text} for text in texts])


def advice_in(said):
    """The last command that was advised, as a shell would split it."""
    return shlex.split(said.strip().splitlines()[-1].rpartition(": hushtune ")[2])


@pytest.mark.parametrize("key", ["data.prompts", "data.public_test"])
def test_a_copy_of_the_private_file_is_no_public_input(site, command, no_noise, key):
    shutil.copy(site.private, site.root / "data/copy.jsonl")
    site.set({key: "data/copy.jsonl"})
    assert f"[public-input] {key}" in hushtune.plan().refusal
    for arguments in (["approve"], [*TO_REWARD, "--spend"]):
        assert "--allow public-input --reason" in command(*arguments, status=3)
    assert spent() == 0


@pytest.mark.parametrize("wrapping", ["Customer asks: {}", '"{}"'])
def test_private_prompts_are_refused_in_any_wrapping(toy, command, wrapping):
    asked = [f"Why was order {number} sent to my old address?" for number in range(40)]
    write_jsonl(toy.private, [votes(1)[0] | {"prompt": text} for text in asked], "a")
    prompts(toy, map(wrapping.format, asked))
    assert "[public-input]" in command("approve", status=3)


def test_prompts_that_turn_private_after_the_approval_reach_no_stage(toy, command):
    write_jsonl(toy.private, [votes(1)[0] | {"prompt": LETTER}], "a")
    command("approve")
    prompts(toy, [*PROMPTS, LETTER.upper()])
    for stage in ("drafts", "histogram"):
        said = command("stage", stage, status=3)
        assert "hushtune approve --inputs" in said and "public-input" not in said
    assert not (toy.root / "out/drafts.json").exists() and spent() == 0


def test_prompts_are_compared_before_any_budget_is_open(toy_unopened, command):
    prompts(toy_unopened, [row["prompt"] for row in votes(60)])
    assert "hushtune budget open" in command("stage", "drafts", status=3)
    assert "[public-input]" in command("plan")


def test_a_prompt_that_has_left_the_file_is_private_still(toy, command):
    write_jsonl(toy.private, [votes(1)[0] | {"prompt": LETTER}], "a")
    command(*TO_MEAN, "--spend")
    write_jsonl(toy.private, votes(60))
    prompts(toy, [*PROMPTS, LETTER])
    assert "[public-input]" in command("approve", "--inputs", status=3)


def test_common_prompts_need_no_pruning_and_a_growing_file_stops_no_schedule(toy_finished, command):
    common = ["Hi", "What is the capital of France?"]
    write_jsonl(toy_finished.private, [votes(1)[0] | {"prompt": text} for text in common], "a")
    prompts(toy_finished, [*PROMPTS, *common])
    command("approve", "--refresh")
    write_jsonl(toy_finished.private, [votes(1)[0] | {"prompt": text} for text in PROMPTS], "a")
    command("stage", "drafts")


def test_a_waiver_is_logged_is_published_and_covers_one_content(toy_finished, command):
    voted_on = sorted({row["prompt"] for row in votes(60)})
    prompts(toy_finished, voted_on)
    refusal = command(*advice_in(command("run", status=3)), status=3)
    command(*advice_in(refusal)[:-1], "<b>Raters</b> saw public prompts")
    command("run")
    (waiver,) = toy_finished.json("out/privacy.json")["waivers"]
    assert (waiver["check"], waiver["reason"]) == ("public-input", "<b>Raters</b> saw public prompts")
    assert "&lt;b&gt;Raters" in (toy_finished.root / "out/report.html").read_text()
    log = {entry["action"]: entry["detail"] for entry in hushtune.show_budget(NAME).log}
    assert all(f"by {getpass.getuser()}" in log[action] for action in ("approve", "waive"))
    prompts(toy_finished, [*voted_on, "Name a tree."])
    command("stage", "drafts", status=3)


def test_a_waiver_is_on_the_card_of_an_export(finished, command, tmp_path):
    prompts(finished.drop_dvc(), sorted({row["prompt"] for row in votes(60)}))
    command("run", "--until", "pairs", "--allow", "public-input", "--reason", "Raters saw public prompts")
    command("export", tmp_path / "pairs")
    assert "`public-input`" in (tmp_path / "pairs/README.md").read_text()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--allow", "public-input"], "go together"),
        (["--reason", "Because"], "go together"),
        (["--allow", "outdated", "--reason", "Because"], "no waiver for 'outdated'"),
    ],
)
def test_a_waiver_needs_a_reason_and_a_check_that_has_one(toy, command, flags, cause):
    assert cause in command("approve", *flags, status=2)


def test_a_test_table_that_is_cut_from_the_private_one(table, command):
    write_csv(table.root / "test.csv", stays(3000, seed=9))
    table.set({"data.public_test": "test.csv"})
    command("approve")
    write_csv(table.root / "test.csv", stays(3000)[:2700])
    assert "[public-input]" in command("approve", status=3)
    command("stage", "ingest", status=3)
    assert "public_test" not in (table.root / "hushtune.lock").read_text()


def with_a_regular(column, count=156):
    rows = [row | {column: f"p{number}@example.invalid"} for number, row in enumerate(stays(1000))]
    return [row | {column: "ann@example.invalid"} for row in rows[:count]] + rows[count:]


@pytest.fixture
def unchosen(new_table, any_size, tmp_path, monkeypatch):
    """A table whose budget was opened with no --unit, and so took the sample's."""
    site = new_table.copy(tmp_path).enter(monkeypatch).drop_dvc()
    hushtune.open_budget(NAME, epsilon=8, delta=1e-5)
    return site


@pytest.mark.parametrize("column", ["user_id", "Patient ID", "contact"])
def test_repeated_ids_are_refused_until_the_unit_is_the_user(unchosen, command, column):
    write_csv(unchosen.root / "private/rows.csv", with_a_regular(column))
    unchosen.set({"data.schema": None})
    said = command(*TO_MARGINALS, status=3)
    assert "[repeated-ids]" in said and repr(column) in said and "ann@" not in said and spent() == 0
    unchosen.set({"privacy.unit": "user", "data.user_column": column})
    command(*advice_in(command("plan", status=3)))
    assert hushtune.plan().unit == "user" and "hushtune approve" in hushtune.plan().refusal


def test_on_real_data_the_record_must_be_asked_for_and_repeated_ids_are_then_shown(unchosen, command):
    assert "--unit record" in command(*OPEN, NAME)
    assert "[repeated-ids]" in command("approve", status=3)
    write_csv(unchosen.root / "private/rows.csv", with_a_regular("user_id"))
    command(*OPEN, NAME, "--unit", "record")
    with pytest.warns(match="'user_id'"):
        hushtune.approve()


@pytest.mark.parametrize("unit", ["user", "record"])
def test_a_test_file_of_the_same_people_is_refused_though_its_rows_differ(table, command, unit):
    def with_ids(rows, first):
        return [row | {"user_id": f"{first + number // 3:05}"} for number, row in enumerate(rows)]

    table.set({"privacy.unit": unit, "data.public_test": "test.csv"})
    command(*OPEN, NAME, "--unit", unit)
    write_csv(table.root / "private/rows.csv", with_ids(stays(3000), 0))
    write_csv(table.root / "test.csv", with_ids(stays(300, seed=9), 999))
    assert "[public-input] data.public_test has ids" in command("approve", status=3)
    write_csv(table.root / "test.csv", with_ids(stays(300, seed=9), 1000))
    command("approve")


def test_a_test_file_of_the_same_raters_is_refused(site, command):
    write_jsonl(site.root / "test.jsonl", public_votes(10, seed=0))
    assert "has ids that" in command("approve", "--set", "data.public_test=test.jsonl", status=3)


def test_a_plans_waiver_goes_with_its_approval(unchosen, command):
    write_csv(unchosen.root / "private/rows.csv", with_a_regular("user_id"))
    waive = ("approve", "--allow", "repeated-ids", "--reason", "An id is a ward's")
    command(*waive)
    command("budget", "revoke", NAME)
    command("approve", status=3)
    command(*waive)
    command("stage", "marginals")
    command(*TO_MARGINALS, "--set", "privacy.epsilon=1", status=3)
    assert spent() == 2


def test_a_workspace_that_chose_the_record_is_not_told_to_choose_it(unopened, command):
    unopened.set({"privacy.unit": "record"})
    assert "--unit" not in command(*OPEN, NAME) and hushtune.show_budget(NAME).unit == "record"


def test_a_budget_needs_its_unit_and_keeps_it_from_the_first_charge(toy, command):
    assert "--unit user or --unit record" in command(*OPEN, "other", status=2)
    for flags, unit in ((["--unit", "record"], "record"), ([], "user")):
        command(*OPEN, NAME, *flags)
        assert hushtune.show_budget(NAME).unit == unit
    command(*TO_MEAN, "--spend")
    command(*OPEN, NAME, "--unit", "record", status=3)
    assert hushtune.show_budget(NAME).unit == "user"


@pytest.mark.parametrize("changes", [{}, ACROSS_SITES])
def test_a_new_charge_leaves_out_whoever_has_left_the_file(table, command, changes):
    table.set(changes)
    file, seed, count = ("sites/north.csv", 1, 1000) if changes else ("rows.csv", 0, 3000)
    command(*TO_MARGINALS)
    write_csv(table.root / "private" / file, stays(count, seed)[1:])
    cheaper = ("--set", "privacy.epsilon=1")
    command(*TO_MARGINALS, *cheaper, status=3)
    command(*advice_in(command("approve", *cheaper, status=3)))

    # Nor does an approval that waits hold on to anyone, though the file may grow.
    write_csv(table.root / "private" / file, stays(count, seed)[2:])
    assert "approve --refresh" in command("run", "--spend", *cheaper, status=3) and spent() == 2
    write_csv(table.root / "private" / file, stays(count + 5, seed)[1:])
    command("run", "--until", "marginals", *cheaper)
    assert charged() == 3


def test_a_new_charge_needs_the_file(toy_finished, command, no_noise):
    toy_finished.private.unlink()
    assert "no such file" in command(*TO_MEAN, "--spend", "--set", "privacy.epsilon=1", status=2)


def test_a_lost_lock_file_buys_no_second_release(toy_finished, command, no_noise):
    before = toy_finished.releases()
    (toy_finished.root / "hushtune.lock").unlink()
    write_jsonl(toy_finished.private, votes(1, seed=1), "a")
    assert "hushtune.lock" in command(*TO_MEAN, "--spend")
    assert not new_charges(command, *TO_MEAN, "--spend") and "approve --refresh" in command("plan")
    assert toy_finished.releases() == before and spent() == 2


@pytest.mark.parametrize("flags", [["--refresh"], ["--refresh", "--set", "privacy.epsilon=1"]])
def test_the_approval_that_a_plan_advises_is_for_that_plan(toy_finished, command, flags):
    write_jsonl(toy_finished.private, votes(2, seed=1), "a")
    assert advice_in(command("plan", *flags)) == ["approve", *flags]
    command("approve", *flags)
    assert new_charges(command, *TO_MEAN, *flags[1:])


def test_a_first_row_is_no_header_until_a_setting_names_it(table, command):
    (table.root / "private/rows.csv").write_text("Ann Lee,leeds,cancer\nBo Wu,york,flu\n")
    table.set({"data.schema": None, "data.target": None})
    said = command(*TO_MARGINALS, status=2)
    assert "data.target" in said and "Lee" not in said and spent() == 0
    write_csv(table.root / "private/rows.csv", [{"2023": 1, "2024": 2}, {"2023": 3, "2024": 4}])
    command("approve", "--set", "marginals.workload=[['2023', '2024']]")


@pytest.mark.parametrize("change", ["none", "fewer columns", "renamed", "grown", "purged", "another vault"])
def test_a_new_name_gets_no_second_budget(table, command, monkeypatch, tmp_path, change):
    command(*TO_MARGINALS)
    rows = stays(3100 if change == "grown" else 3000)
    if change in ("fewer columns", "purged"):
        rows = [{name: row[name] for name in ("age", "ill")} for row in rows]
    if change == "renamed":
        rows = [{"years": row["age"], "unit": row["ward"], "ill": row["ill"]} for row in rows]
    if change == "purged":
        command("vault", "purge", NAME)
    if change == "another vault":
        monkeypatch.setenv("HUSHTUNE_HOME", str(tmp_path / "other"))
    file = "private/rows.csv" if change in ("purged", "another vault") else "private/again.csv"
    write_csv(table.root / file, rows)
    table.set({"data.name": "again", "data.private": file, "data.schema": None})
    command(*OPEN, "again", "--unit", "record")
    assert "[second-budget]" in (said := command(*TO_MARGINALS, status=3)) and NAME in said
    assert hushtune.show_budget("again").epsilon_spent == 0


def test_other_people_with_the_same_columns_get_their_own_budget(table, command):
    command(*TO_MARGINALS)
    write_csv(table.root / "private/rows.csv", stays(3000, seed=7))
    table.set({"data.name": "again"})
    command(*OPEN, "again", "--unit", "record")
    command("approve")


def test_another_budget_does_not_outrun_an_approval(table, command):
    command("approve")
    command(*OPEN, "again", "--unit", "record")
    assert "[second-budget]" in command(*TO_MARGINALS, "--set", "data.name=again", status=3)
    assert hushtune.show_budget("again").epsilon_spent == 0


@pytest.mark.parametrize("method", ["aim", "flaim"])
@pytest.mark.parametrize("count", [1000, 1040])
def test_a_file_that_was_downloaded_twice(table, command, method, count):
    write_csv(table.root / "private/sites/north (1).csv", stays(count, 1))
    table.set(ACROSS_SITES | {"marginals.method": method})
    assert "[duplicate-files] north (1).csv and north.csv" in command(*TO_MARGINALS, status=3)
    assert spent() == 0


def test_by_default_a_site_cannot_take_away_noise_that_the_claim_needs(table, command):
    table.set(ACROSS_SITES)
    assert "[colluders]" in command(*TO_MARGINALS, "--set", "federation.colluders=0", status=3)
    command(*TO_MARGINALS)
    assert table.json("out/releases/marginals.json")["settings"]["federation.colluders"] == 1


@pytest.mark.parametrize("private", ["data/my [1] votes.jsonl", "shards", "shards/*.jsonl"])
def test_git_cannot_take_the_private_file(toy, command, private):
    write_jsonl(toy.root / private.replace("/*.jsonl", "").replace("shards", "shards/votes.jsonl"), votes(4))
    toy.set({"data.private": private})
    command("plan")
    toy.sh("git", "add", ".")
    listed = toy.sh("git", "ls-files")
    assert "data/prompts.jsonl" in listed and "votes" not in listed
    command("approve")


@pytest.mark.parametrize("tool", [("git", "add", "--force"), ("dvc", "add")])
def test_a_tracked_file_gets_no_new_charge_and_still_replays(toy_in_dvc, command, no_noise, tool):
    toy_in_dvc.private.rename("data/votes.jsonl")
    toy_in_dvc.set({"data.private": "data/votes.jsonl"})
    toy_in_dvc.sh(*tool, "data/votes.jsonl")
    assert "tracks the private file" in command(*TO_MEAN)
    assert "[tracked-file]" in command(*TO_MEAN, "--spend", "--set", "privacy.epsilon=1", status=3)


@pytest.mark.parametrize("raters", ["rater", "User ID"])
def test_a_rater_column_that_would_turn_tastes_off_in_silence(site, command, no_noise, raters):
    site.set({"data.rater_column": raters})
    assert "data.rater_column" in command(*TO_REWARD, "--spend", status=2)
    command("approve", "--set", "data.rater_column=null")


def test_an_out_that_cannot_be_written_is_found_before_the_charge(toy, command, monkeypatch, no_noise):
    command("approve")
    command("run", "--until", "measure")
    # Modes do not bind root, whom a container's tests run as.
    access = os.access
    monkeypatch.setattr(os, "access", lambda path, mode: path != toy.root / "out" and access(path, mode))
    assert str(toy.root / "out") in command("stage", "histogram", status=2) and spent() == 0


def test_a_name_that_recurs_among_unique_ones_is_an_id(table, command):
    rows = [row | {"Who": "Jane Roe" if n < 156 else f"Name {n}"} for n, row in enumerate(stays(1000))]
    write_csv(table.root / "private/rows.csv", rows)
    assert "[people-column] The column 'Who'" in command("approve", "--set", "data.schema=null", status=3)


def test_an_export_that_was_pasted_in_twice(table, command):
    write_csv(table.root / "private/rows.csv", stays(1000) * 2)
    assert "[duplicate-files]" in command("approve", status=3)


def test_a_user_unit_that_was_asked_for_is_not_weakened_by_a_default(table, command):
    command(*OPEN, NAME, "--unit", "user")
    command(*OPEN, NAME)
    assert hushtune.show_budget(NAME).unit == "user"
